"""Longwave runs a language model's whole decode step as one persistent GPU kernel.

from longwave import LLM, SamplingParams

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
print(llm.generate("The sky is", SamplingParams(max_tokens=16))[0].text)
"""

from . import kv
from ._attention import attention
from ._core import VERSION
from ._llm import LLM
from ._request import Result
from ._sampling import SamplingParams
from ._tiles import select_tile

__all__ = ["LLM", "Result", "SamplingParams", "attention", "kv", "select_tile"]
__version__ = VERSION
