"""The fields that completions and chat share, and what a request comes to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .. import _checks, _core
from .._request import Prompt
from .._sampling import NUMBER_SETTINGS, SamplingParams, stop_strings
from .errors import ApiError
from .fields import Fields
from .served_model import ServedModel

MAX_N = 128
MAX_STOPS = 64
MAX_STOP_CHARS = 1024
MAX_TEMPERATURE = 2
# OpenAI's top_p may be 0, which keeps the likeliest token alone. So does this.
_LEAST_TOP_P = 1e-30

Json = dict[str, Any]


@dataclass(frozen=True)
class Delta:
    """What a choice has gained since it was last read."""

    text: str
    tokens: list[_core.TokenEvent]
    """With any of the prompt's first."""
    finish_reason: str | None


class ChoiceWriter(Protocol):
    """Spells one choice, less its index, for one endpoint."""

    def whole(self, delta: Delta) -> Json: ...
    def chunks(self, delta: Delta) -> list[Json]: ...


@dataclass(frozen=True, kw_only=True)
class Settings:
    params: SamplingParams
    n: int
    stream: bool
    final_usage: bool
    running_usage: bool
    returns_token_ids: bool


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    id_prefix: str
    whole_object: str
    chunk_object: str
    settings: Settings
    prompts: list[Prompt]
    writer: Callable[[Prompt], ChoiceWriter]
    logprobs: int | None = None
    prompt_logprobs: bool = False
    prompt_only: bool = False
    """The engine always draws a token, and this one is dropped."""


def _take_logit_bias(fields: Fields) -> dict[int, float]:
    biases = fields.take("logit_bias", dict) or {}
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in biases):
        fields.refuse("logit_bias", 'must have token ids as its keys, as in {"42": -100}')
    return {int(key): bias for key, bias in biases.items()}


def _take_sampling(fields: Fields, max_tokens: int | None) -> SamplingParams:
    numbers: dict[str, Any] = {name: fields.take(name, float) for name in NUMBER_SETTINGS}
    if (numbers["temperature"] or 0) > MAX_TEMPERATURE:
        fields.refuse("temperature", f"must be from 0 to {MAX_TEMPERATURE}")
    if numbers["top_p"] == 0:
        numbers["top_p"] = _LEAST_TOP_P
    stop = fields.take_any("stop")
    if not isinstance(stop, str | list | None):
        fields.refuse("stop", "must be a string or an array of strings")
    params = SamplingParams(
        **numbers,
        top_k=fields.take("top_k", int),
        seed=fields.take("seed", int),
        max_tokens=max_tokens,
        stop=stop,
        stop_token_ids=fields.take("stop_token_ids", list),
        ignore_eos=fields.flag("ignore_eos"),
        logit_bias=_take_logit_bias(fields),
    )
    stops = stop_strings(params)
    if len(stops) > MAX_STOPS or any(len(each) > MAX_STOP_CHARS for each in stops):
        fields.refuse("stop", f"may hold {MAX_STOPS} strings of {MAX_STOP_CHARS} characters")
    if len(params.stop_token_ids or ()) > MAX_STOPS:
        fields.refuse("stop_token_ids", f"may hold {MAX_STOPS} ids")
    return params


def take_max_tokens(fields: Fields, least: int) -> int | None:
    older = fields.integer("max_tokens", least, _checks.INT_MAX)
    newer = fields.integer("max_completion_tokens", least, _checks.INT_MAX)
    return older if newer is None else newer


def take_settings(fields: Fields, max_tokens: int | None) -> Settings:
    stream = fields.flag("stream")
    options = fields.take("stream_options", dict)
    if options and not stream:
        fields.refuse("stream_options", "needs stream to be true")
    stream_options = Fields(options or {}, "stream_options.")
    settings = Settings(
        params=_take_sampling(fields, max_tokens),
        n=fields.integer("n", 1, MAX_N) or 1,
        stream=stream,
        final_usage=stream_options.flag("include_usage"),
        running_usage=stream_options.flag("continuous_usage_stats"),
        returns_token_ids=fields.flag("return_token_ids"),
    )
    stream_options.refuse_the_rest()
    return settings


def check_room(prompt: Prompt, max_tokens: int | None, model: ServedModel, param: str) -> None:
    length = len(prompt.token_ids)
    if length == 0:
        raise ApiError("the prompt is empty; give at least one token", param)
    if length + (max_tokens or 1) > model.context:
        raise ApiError(
            f"this model's maximum context length is {model.context} tokens, but the prompt has "
            f"{length} and the answer needs {max_tokens or 1}; shorten one of them",
            param,
            code="context_length_exceeded",
        )
