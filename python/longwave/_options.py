"""The options of a model's load, as keywords of `LLM` and flags of the command line."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _checks, _core


@dataclass(frozen=True)
class Option:
    name: str
    kind: Callable[[str], Any]
    help: str
    vllm_name: str | None = None


ENGINE_OPTIONS = (
    Option("device", str, "auto (the default), cpu, cuda or cuda:N"),
    Option("threads", int, "CPU threads (default: one for each core)"),
    Option("max_seq_length", int, "longest prompt and answer together", "max_model_len"),
    Option("max_num_batched_requests", int, "sequences in one step", "max_num_seqs"),
    Option("max_num_batched_tokens", int, "tokens in one step"),
    Option("gpu_memory_utilization", float, "share of the card's memory that may be taken"),
    Option("hf_overrides", str, "a JSON object that amends the model's config.json"),
)

# vLLM's options, with those of their values that describe what Longwave does anyway.
FIXED_OPTIONS = {
    "dtype": ("auto", "bfloat16"),
    "kv_cache_dtype": ("auto", "bfloat16", "bf16"),
    "tensor_parallel_size": ("1",),
}


def _convert(option: Option, name: str, value: object) -> object:
    if option.kind is int:
        return _checks.integer(name, value, 1)
    if option.kind is float:
        return _checks.number(name, value)
    if option.name == "hf_overrides" and isinstance(value, Mapping):
        return json.dumps(dict(value))
    if not isinstance(value, str):
        raise ValueError(f"{name} is {value!r}; it must be a string")
    return value


def engine_options(keywords: Mapping[str, object]) -> _core.EngineOptions:
    """Checks the keywords. One that is None keeps its default."""
    options = _core.EngineOptions()
    given = {name: value for name, value in keywords.items() if value is not None}
    for option in ENGINE_OPTIONS:
        if option.name in given and option.vllm_name in given:
            raise ValueError(f"{option.name} and {option.vllm_name} are one option; give it once")
        name = option.vllm_name if option.vllm_name in given else option.name
        if name in given:
            setattr(options, option.name, _convert(option, name, given.pop(name)))
    for name, value in given.items():
        if name not in FIXED_OPTIONS:
            known = ", ".join(option.name for option in ENGINE_OPTIONS)
            raise ValueError(f"the option {name} is not supported; there are {known}")
        if str(value) not in FIXED_OPTIONS[name]:
            allowed = " or ".join(FIXED_OPTIONS[name])
            raise ValueError(f"{name} {value} is not supported; it must be {allowed}")
    return options
