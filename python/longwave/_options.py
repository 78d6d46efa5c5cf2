"""The options of a model's load, as keywords of `LLM` and flags of the command line."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from . import _checks, _core
from ._files import read_text
from ._formats import CALL_FORMATS, REASONING_FORMATS
from ._notes import note
from ._text_front import TextOptions


@dataclass(frozen=True)
class Option:
    name: str
    kind: Callable[[str], Any]
    help: str
    vllm_name: str | None = None
    short_flag: str | None = None
    least: int = 1


def token_count(text: str) -> int:
    """As vLLM reads it: 4k is 4,000 and 4K is 4,096. With auto, -1 or 0 it is the default."""
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM])", text):
        scale = {"k": 1000, "K": 1 << 10, "m": 10**6, "M": 1 << 20}[found[2]]
        return round(float(found[1]) * scale)
    return -1 if text in ("auto", "0") else int(text)


_CACHE_TYPES = "bf16 (the default), q8_0, turbo4, turbo3 or turbo2, or by layer: 0-1:bf16,turbo4"

ENGINE_OPTIONS = (
    Option("device", str, "auto (the default), cpu, cuda[:N], hip[:N] or emu:TARGET"),
    Option("tensor_parallel", int, "ranks that divide the model", "tensor_parallel_size", "-tp"),
    Option(
        "threads", int, "CPU threads of each rank (default: one for each core)", short_flag="-t"
    ),
    Option(
        "max_seq_length", token_count, "longest prompt and answer together", "max_model_len", "-c"
    ),
    Option("max_num_batched_requests", int, "sequences in one step", "max_num_seqs", "-np"),
    Option("max_num_batched_tokens", token_count, "tokens in one step", short_flag="-b"),
    Option("gpu_memory_utilization", float, "share of the card's memory that may be taken"),
    Option("kv_cache_tokens", int, "size of the pool of KV pages"),
    Option("batch_invariant", bool, "give a request the same bits whatever shares its steps"),
    Option("enable_prefix_caching", bool, "reuse the pages of prompts that start alike"),
    Option("weights", str, "auto (the default), bf16, or packed losslessly in 12 bits"),
    Option(
        "quantization",
        str,
        "round a 16-bit checkpoint as it loads: fp8, int8, int4 or nvfp4",
        short_flag="-q",
    ),
    Option("load_format", str, "auto (the default), or dummy: seeded weights for a bare config"),
    Option("placement", str, "of a GPU's work: auto (the default), m-tile, m-split or flat"),
    Option("window", int, "row tiles that read a weight together under m-tile (default: all)"),
    Option("sync", str, "between a GPU's dies: hierarchical (the default) or flat"),
    Option("cache_type_k", str, f"of the keys: {_CACHE_TYPES}", short_flag="-ctk"),
    Option("cache_type_v", str, "the same for the values", short_flag="-ctv"),
    Option("cache_type_k_cpu", str, "of the keys of layers on the CPU", short_flag="-ctk-cpu"),
    Option("cache_type_v_cpu", str, "of the values of layers on the CPU", short_flag="-ctv-cpu"),
    Option("kv_cache_dtype", str, "one type for keys and values"),
    Option(
        "n_gpu_layers", int, "last layers on the GPU (default: all)", short_flag="-ngl", least=-1
    ),
    Option("cpu_moe", bool, "keep a mixture's experts on the CPU, and the rest on the GPU"),
    Option("kv_first_tokens", int, "first tokens that stay exact (default: 64)", least=0),
    Option("kv_recent_tokens", int, "latest tokens that stay exact (default: 128)", least=0),
    Option("kv_protected_layers", int, "at each end that get q8_0 (default: 1)", least=0),
    Option("kv_centre_keys", bool, "centre keys before they are compressed (the default)"),
    Option("speculate", str, "off (the default), ngram, mtp, a trained draft or a small model"),
    Option("num_speculative_tokens", int, "draft tokens in a step, at most (default: 7)"),
    Option("speculative_config", str, "those two as vLLM's JSON object"),
    Option(
        "lora", str, "the folder or hub name of a PEFT adapter, which is merged as the model loads"
    ),
    Option("hf_overrides", str, "a JSON object that amends the model's config.json"),
)

# Other engines' options that have no bearing on Longwave, and whether each takes a value.
IDLE_OPTIONS = {
    "async_scheduling": False,
    "block_size": True,
    "compilation_config": True,
    "disable_custom_all_reduce": False,
    "disable_log_requests": False,
    "disable_log_stats": False,
    "distributed_executor_backend": True,
    "enable_chunked_prefill": False,
    "enforce_eager": False,
    "jinja": False,
    "max_seq_len_to_capture": True,
    "swap_space": True,
    "trust_remote_code": False,
    "use_tqdm_on_load": False,
}
_DTYPES = ("auto", "bfloat16", "half", "float16")
_OWN_DRAFTS = {"ngram": "ngram", "mtp": "mtp", "qwen3_5_mtp": "mtp", "qwen3_next_mtp": "mtp"}
_DRAFT_MODELS = ("eagle3", "dflash", "dspark", "draft_model")
_CACHE_DTYPES = {"auto": "bf16", "bfloat16": "bf16"}


def _convert(option: Option, name: str, value: object) -> object:
    if option.kind is token_count:
        try:
            value = token_count(value) if isinstance(value, str) else value
        except ValueError:
            raise ValueError(f"{name} is {value!r}; it must be like 4096, 4K or auto") from None
        return 0 if value == -1 else _checks.integer(name, value, option.least)
    if option.kind is int:
        return _checks.integer(name, value, option.least)
    if option.kind is bool:
        if not isinstance(value, bool):
            raise ValueError(f"{name} is {value!r}; it must be True or False")
        return value
    if option.kind is float:
        return _checks.number(name, value)
    if option.name == "hf_overrides" and isinstance(value, Mapping):
        return json.dumps(dict(value))
    if option.name in ("speculate", "lora") and isinstance(value, Path):
        return str(value.absolute())
    if not isinstance(value, str):
        raise ValueError(f"{name} is {value!r}; it must be a string")
    return value


def _take_speculative_config(given: dict[str, object]) -> list[str]:
    """A draft's own config says what kind it is, so `method` matters only where there is none."""
    config = text = given.pop("speculative_config", None)
    if text is None:
        return []
    if isinstance(text, str):
        with suppress(ValueError, RecursionError):
            config = json.loads(text)
    if not isinstance(config, Mapping):
        raise ValueError(f"speculative_config is {text!r}; it must be a JSON object, or a dict")
    rest = {name: value for name, value in config.items() if value is not None}
    method, model = rest.pop("method", None), rest.pop("model", None)
    if method not in (None, *_OWN_DRAFTS, *_DRAFT_MODELS):
        known = ", ".join((*_OWN_DRAFTS, *_DRAFT_MODELS))
        raise ValueError(f"speculative_config's method is {method!r}; it must be one of {known}")
    speculate = _OWN_DRAFTS.get(method, model)
    if speculate is None:
        raise ValueError("speculative_config must name a model, or the method ngram or mtp")
    count = rest.pop("num_speculative_tokens", None)
    for name, value in (("speculate", speculate), ("num_speculative_tokens", count)):
        if value is not None and given.setdefault(name, value) != value:
            raise ValueError(f"speculative_config and {name} disagree; give one of them")
    return [f"these of speculative_config are ignored: {', '.join(map(str, rest))}"] if rest else []


def _take_foreign(given: dict[str, object]) -> list[str]:
    """Takes other engines' options and values, and returns the notes that they need."""
    notes = _take_speculative_config(given)
    if idle := [name for name in IDLE_OPTIONS if given.pop(name, None) is not None]:
        notes.append(f"these have no bearing on Longwave, and are ignored: {', '.join(idle)}")
    dtype = str(given.pop("dtype", "auto")).removeprefix("torch.")
    if dtype not in _DTYPES:
        raise ValueError(f"dtype {dtype} is not supported; it must be {' or '.join(_DTYPES[:3])}")
    if dtype in _DTYPES[2:]:
        notes.append(f"dtype {dtype} runs in bfloat16")
    if (cache := given.pop("kv_cache_dtype", None)) is not None:
        if not isinstance(cache, str):
            raise ValueError(f"kv_cache_dtype is {cache!r}; it must be a string")
        if cache in ("fp8", "fp8_e4m3", "fp8_e5m2"):
            notes.append(f"kv_cache_dtype {cache} is taken as q8_0")
            cache = "q8_0"
        for name in ("cache_type_k", "cache_type_v"):
            given.setdefault(name, _CACHE_DTYPES.get(cache, cache))
    return notes


def engine_options(keywords: Mapping[str, object], notes: bool = True) -> _core.EngineOptions:
    """Checks the keywords. One that is None keeps its default."""
    options = _core.EngineOptions()
    given = {name: value for name, value in keywords.items() if value is not None}
    needed_notes = _take_foreign(given)
    for option in ENGINE_OPTIONS:
        if option.name in given and option.vllm_name in given:
            raise ValueError(f"{option.name} and {option.vllm_name} are one option; give it once")
        name = option.vllm_name if option.vllm_name in given else option.name
        if name in given:
            setattr(options, option.name, _convert(option, name, given.pop(name)))
    if given:
        *others, last = given
        named = f"options {', '.join(others)} and {last} are" if others else f"option {last} is"
        known = ", ".join(option.name for option in ENGINE_OPTIONS)
        raise ValueError(f"the {named} not supported; there are {known}")
    for each in needed_notes if notes else ():
        note(each)
    return options


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def _template_source(template: object) -> str:
    """A string is the source, unless it is plainly a file's name."""
    if isinstance(template, str) and ("{" in template or not template.endswith(".jinja")):
        return template
    if not isinstance(template, str | os.PathLike):
        raise ValueError(f"chat_template is {template!r}; it must be a template, or its file")
    return read_text(Path(template))


def take_text_options(keywords: dict[str, Any]) -> TextOptions:
    """Removes them from the keywords."""
    taken = {each.name: keywords.pop(each.name, None) for each in fields(TextOptions)}
    given = {name: value for name, value in taken.items() if value is not None}
    for name, value in given.items():
        if name == "seed":
            given[name] = _checks.integer(name, value, -(2**63), 2**64 - 1)
        elif name == "parse_special_tokens":
            _checks.flag(name, value)
        elif name.endswith("_parser"):
            _check_choice(name, value, CALL_FORMATS if "call" in name else REASONING_FORMATS)
        elif name == "generation_config":
            given[name] = str(value)
        elif name == "chat_template":
            given[name] = _template_source(value)
        elif not isinstance(value, Mapping):
            raise ValueError(f"{name} is {value!r}; it must be a JSON object, or a dict")
    return TextOptions(**given)


def other_names(keywords: Mapping[str, object]) -> dict[str, str]:
    """The engine's options that were given under another name."""
    given = {name for name, value in keywords.items() if value is not None}
    names = {each.name: each.vllm_name for each in ENGINE_OPTIONS if each.vllm_name}
    names |= dict.fromkeys({"cache_type_k", "cache_type_v"} - given, "kv_cache_dtype")
    return {ours: theirs for ours, theirs in names.items() if theirs in given and ours not in given}


@contextmanager
def naming_as_typed(names: Mapping[str, str]) -> Iterator[None]:
    """The engine knows each option by one name, which the user may never have seen."""
    try:
        yield
    except ValueError as error:
        message = re.sub(
            r"(?<![\w/-])\w+_\w+\b", lambda word: names.get(word[0], word[0]), str(error)
        )
        if message == str(error):
            raise
        raise ValueError(message) from None
