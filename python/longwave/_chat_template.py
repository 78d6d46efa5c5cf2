"""Renders a conversation with a checkpoint's Jinja template, which is not trusted."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ._files import read_settings, read_text

Message = Mapping[str, Any]


def find_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    template = read_settings(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        named = {item.get("name"): item.get("template") for item in template if type(item) is dict}
        template = named.get("default")
    return template if isinstance(template, str) else None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so.)

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which the models never saw."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _flatten(message: Message) -> dict[str, Any]:
    """Templates expect content as one string; OpenAI's clients may send a list of parts."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise ValueError('each message must be like {"role": "user", "content": "..."}')
    content = message.get("content") or ""
    if isinstance(content, list):
        for part in content:
            kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
            if kind != "text" or not isinstance(part.get("text"), str):
                raise ValueError(f"a message has a part of type {kind}; only text is supported")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError("a message's content must be a string or a list of text parts")
    return {**message, "content": content}


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens,
            raise_exception=_refuse,
            strftime_now=lambda pattern: datetime.now().strftime(pattern),
        )
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(
                f"the chat template is not valid Jinja (line {error.lineno}): {error.message}"
            ) from None

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        if not messages:
            raise ValueError("the conversation has no messages")
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        flat = [_flatten(message) for message in messages]
        try:
            return self._template.render({**defaults, **variables, "messages": flat})
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ValueError(f"the chat template failed: {error}") from None
