"""Finds tool calls in an answer, the same way however the text is cut.

A call is given whole, once it has ended. Text that only looks like one stays in the answer.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from .fields import parse_object
from .markers import split_at


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """A JSON object."""


class ToolCallFinder(Protocol):
    def push(self, text: str, last: bool) -> tuple[str, list[ToolCall]]:
        """The new text of the answer, and the new calls."""


def _parse_call(text: str) -> ToolCall | None:
    try:
        call = parse_object(text, "a tool call")
        name, arguments = call.get("name"), call.get("arguments", call.get("parameters", {}))
        if isinstance(name, str) and isinstance(arguments, dict):
            return ToolCall(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))
    except ValueError:
        pass
    return None


class HermesCalls:
    """Qwen's format: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, among text."""

    _OPEN, _CLOSE = "<tool_call>", "</tool_call>"

    def __init__(self) -> None:
        self._held = ""
        self._in_call = False
        self._after_call = False

    def push(self, text: str, last: bool) -> tuple[str, list[ToolCall]]:
        self._held += text
        answer = ""
        calls: list[ToolCall] = []
        while True:
            if not self._in_call:
                if self._after_call:
                    self._held = self._held.lstrip()
                    self._after_call = not self._held
                sure, self._held, self._in_call = split_at(self._held, self._OPEN, last)
                answer += sure
                if not self._in_call:
                    return answer, calls
            call = self._take_call(last)
            if call is None:
                return answer + (self._OPEN + self._held if last else ""), calls
            calls.append(call)
            self._in_call, self._after_call = False, True

    def _take_call(self, last: bool) -> ToolCall | None:
        # An argument may hold the closing marker, and a model may end before it writes one.
        ends = [match.start() for match in re.finditer(self._CLOSE, self._held)]
        for end in ends + [len(self._held)] * last:
            if call := _parse_call(self._held[:end]):
                self._held = self._held[end + len(self._CLOSE) :]
                return call
        return None


class LlamaCalls:
    """Llama 3's: the whole answer is `{"name": ..., "parameters": {...}}`, or several with `;`."""

    # It has no text where the tokenizer counts it as special.
    _TAG = "<|python_tag|>"

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._held = ""
        self._is_text = False

    def push(self, text: str, last: bool) -> tuple[str, list[ToolCall]]:
        text, self._held = self._held + text, ""
        if self._is_text:
            return text, []
        body = text.lstrip().removeprefix(self._TAG).lstrip()
        if last:
            calls = self._parse(body)
            return "" if calls else text, calls
        if body.startswith("{") or not body or self._TAG.startswith(text.lstrip()):
            self._held = text
            return "", []
        self._is_text = True
        return text, []

    def _parse(self, text: str) -> list[ToolCall]:
        calls = []
        while text:
            try:
                end = json.JSONDecoder().raw_decode(text)[1]
            except (ValueError, RecursionError):
                return []
            # With no markers, only its name tells a call from an answer in JSON.
            call = _parse_call(text[:end])
            if call is None or call.name not in self._tools:
                return []
            calls.append(call)
            text = text[end:].lstrip("; \n")
        return calls


def format_of_template(template: str) -> str | None:
    """By vLLM's name for it."""
    if "<tool_call>" in template:
        return "hermes"
    return "llama3_json" if "ipython" in template and "tools" in template else None


def make_finder(tool_format: str, tools: Collection[str]) -> ToolCallFinder:
    return HermesCalls() if tool_format == "hermes" else LlamaCalls(tools)
