"""/v1/chat/completions: answers a conversation, through the chat template."""

import uuid
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._request import Prompt
from .errors import ApiError
from .fields import Fields, parse_object
from .job import Delta, Job, Json, check_room, take_max_tokens, take_settings
from .logprobs import chat_logprobs
from .reasoning import ReasoningSplitter
from .served_model import ServedModel
from .tool_calls import make_finder

_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Conversation:
    prompt: Prompt
    callable_tools: list[str]


class _Writer:
    def __init__(
        self, model: ServedModel, conversation: Conversation, scores: bool, several_calls: bool
    ) -> None:
        self._model = model
        self._scores = scores
        self._several_calls = several_calls
        prompt, tools = conversation.prompt.text or "", conversation.callable_tools
        self._splitter = ReasoningSplitter(prompt) if model.splits_reasoning else None
        self._finder = (
            make_finder(model.tool_format, tools) if tools and model.tool_format else None
        )
        self._calls = 0
        self._opened = False

    def whole(self, delta: Delta) -> Json:
        parts = self._parts(delta)
        for call in parts.get("tool_calls", ()):
            del call["index"]
        blank = {"role": "assistant", "content": None if parts else "", "refusal": None}
        return self._choice(delta, message=blank | parts)

    def chunks(self, delta: Delta) -> list[Json]:
        chunks: list[Json] = []
        if not self._opened:
            self._opened = True
            opening = {"role": "assistant", "content": ""}
            chunks.append({"delta": opening, "logprobs": None, "finish_reason": None})
        return [*chunks, self._choice(delta, delta=self._parts(delta))]

    def _choice(self, gained: Delta, **body: Json) -> Json:
        called = self._calls > 0 and gained.finish_reason == "stop"
        return {
            **body,
            "logprobs": chat_logprobs(gained.tokens, self._model.text) if self._scores else None,
            "finish_reason": "tool_calls" if called else gained.finish_reason,
        }

    def _parts(self, delta: Delta) -> Json:
        text, last = delta.text, delta.finish_reason is not None
        parts: Json = {}
        if self._splitter:
            reasoning, text = self._splitter.push(text, last)
            if reasoning:  # vLLM's name for it, and the one that it had before.
                parts["reasoning"] = parts["reasoning_content"] = reasoning
        if self._finder:
            text, calls = self._finder.push(text, last)
            for call in calls if self._several_calls else calls[: 1 - self._calls]:
                parts.setdefault("tool_calls", []).append(
                    {
                        "index": self._calls,
                        "id": f"call_{uuid.uuid4().hex}",
                        "type": "function",
                        "function": {"name": call.name, "arguments": call.arguments},
                    }
                )
                self._calls += 1
        if text:
            parts["content"] = text
        return parts


def _function_of(entry: Any, where: str) -> Json:
    """Of a tool, or of a call to one."""
    function = entry.get("function") if isinstance(entry, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        example = '{"type": "function", "function": {"name": ...}}'
        raise ApiError(f"each entry of {where} must be like {example}", where)
    return function


def _for_template(message: object, where: str) -> Json:
    if not isinstance(message, dict):
        raise ApiError(f'{where} must be like {{"role": "user", "content": "..."}}', where)
    message = {name: value for name, value in message.items() if value is not None}
    fields = Fields(message, f"{where}.")
    role = fields.need("role", str)
    if role not in _ROLES:
        fields.refuse("role", f"is {role!r}; it must be one of {', '.join(_ROLES)}")
    if not isinstance(message.get("content", "" if role == "assistant" else None), str | list):
        fields.refuse("content", "must be a string or an array of text parts")
    if role == "developer":
        message["role"] = "system"
    if "reasoning" in message:
        message.setdefault("reasoning_content", message["reasoning"])
    # Templates want arguments as objects, and take even an empty list of calls for a call.
    message.pop("tool_calls", None)
    for call in fields.take("tool_calls", list) or ():
        function = _function_of(call, f"{where}.tool_calls")
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            arguments = parse_object(arguments, f"a call's arguments in {where}")
        parsed = {**call, "function": {**function, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(parsed)
    return message


def _take_tools(fields: Fields, model: ServedModel) -> tuple[list[Any], list[str]]:
    """The tools that the template is shown, and the names of those that may be called."""
    tools = fields.take("tools", list) or []
    functions = [_function_of(tool, "tools") for tool in tools]
    choice = fields.take_any("tool_choice")
    if choice == "none":
        return [], []
    lacking = "unsupported_parameter"
    if choice not in (None, "auto"):
        fields.refuse("tool_choice", 'cannot force a call; it must be "auto" or "none"', lacking)
    if any(function.get("strict") for function in functions):
        fields.refuse("tools", "cannot be strict, since decoding is not constrained", lacking)
    if tools and model.tool_format is None:
        problem = "cannot be used: this model's chat template shows no known format for calls"
        fields.refuse("tools", f"{problem}; see --chat-template and --tool-call-parser", lacking)
    return tools, [function["name"] for function in functions]


def take_conversation(fields: Fields, model: ServedModel) -> Conversation:
    variables = {"add_generation_prompt": fields.flag("add_generation_prompt", True)}
    variables |= fields.take("chat_template_kwargs", dict) or {}
    tools, names = _take_tools(fields, model)
    try:
        messages = [
            _for_template(message, f"messages[{index}]")
            for index, message in enumerate(fields.need("messages", list))
        ]
        prompt = model.text.chat_prompt(messages, {**variables, "tools": tools or None})
    except ValueError as error:
        raise ApiError(str(error), "messages") from None
    return Conversation(prompt, names)


def read_chat(fields: Fields, model: ServedModel) -> Job:
    name = model.take_name(fields)
    scores = fields.flag("logprobs")
    top = fields.integer("top_logprobs", 0, _core.MAX_TOP_LOGPROBS) or 0
    if top and not scores:
        fields.refuse("top_logprobs", "needs logprobs to be true")
    several_calls = fields.flag("parallel_tool_calls", True)
    max_tokens = take_max_tokens(fields, least=1)
    settings = take_settings(fields, max_tokens)
    conversation = take_conversation(fields, model)
    fields.refuse_the_rest()
    check_room(conversation.prompt, max_tokens, model, "messages")
    return Job(
        model=name,
        id_prefix="chatcmpl-",
        whole_object="chat.completion",
        chunk_object="chat.completion.chunk",
        settings=settings,
        prompts=[conversation.prompt],
        writer=lambda _: _Writer(model, conversation, scores, several_calls),
        logprobs=top if scores else None,
    )
