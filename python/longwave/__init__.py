"""Longwave runs a language model's whole decode step as one persistent GPU kernel.

from longwave import LLM, SamplingParams

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
print(llm.generate("The sky is", SamplingParams(max_tokens=16))[0].text)
"""

TYPE_CHECKING = False  # Even typing takes a while to import.
if TYPE_CHECKING:
    from . import kv, schedule
    from ._attention import attention
    from ._emulate import emulate
    from ._llm import LLM
    from ._request import Result
    from ._sampling import SamplingParams
    from ._structured import StructuredOutputsParams
    from ._tiles import select_tile

    __version__: str

__all__ = [
    "LLM",
    "Result",
    "SamplingParams",
    "StructuredOutputsParams",
    "attention",
    "emulate",
    "kv",
    "schedule",
    "select_tile",
]

# Imported when first used, so that the command can take over Ctrl-C before anything slow.
_MODULES = {
    "LLM": "_llm",
    "Result": "_request",
    "SamplingParams": "_sampling",
    "StructuredOutputsParams": "_structured",
    "attention": "_attention",
    "emulate": "_emulate",
    "select_tile": "_tiles",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("kv", "schedule"):
            return import_module(f".{name}", __name__)
        if name == "__version__":
            return import_module("._core", __name__).VERSION
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        return value
