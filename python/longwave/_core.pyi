"""The types of binding.cpp. include/longwave/engine.hpp says what they mean."""

import enum
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

VERSION: str
PAGE_TOKENS: int

class EngineOptions:
    device: str
    threads: int
    max_seq_length: int
    max_num_batched_requests: int
    max_num_batched_tokens: int
    kv_cache_tokens: int
    gpu_memory_utilization: float
    hf_overrides: str

class SamplingParams:
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int | None
    max_tokens: int | None
    stop_token_ids: list[int]
    ignore_eos: bool

class FinishReason(enum.Enum):
    NONE = 0
    STOP = 1
    LENGTH = 2
    ERROR = 3

class TokenEvent:
    request: int
    token: int
    finish: FinishReason
    error: str

class EngineInfo:
    device: str
    device_name: str
    vocab_size: int
    max_seq_length: int
    max_num_batched_requests: int
    weight_bytes_per_step: int
    kv_bytes_per_token: int
    notes: list[str]

class Engine:
    info: EngineInfo
    def __init__(
        self, model: str, options: EngineOptions, on_progress: Callable[[int, int], None], /
    ) -> None: ...
    def submit(self, prompt: Sequence[int], params: SamplingParams, /) -> int: ...
    def cancel(self, request: int, /) -> None: ...
    def step(self) -> list[TokenEvent]: ...
    def logits(self, tokens: Sequence[int], stepwise: bool, /) -> npt.NDArray[np.float32]: ...

class Components:
    cpu_kernels: str
    cpu_vector_target: str
    cuda: bool

class DeviceDescription:
    device: str
    name: str
    dies: int
    workers: int
    memory_bytes: int
    cache_bytes: int
    problem: str

class Machine:
    devices: list[DeviceDescription]
    notes: list[str]

def components() -> Components: ...
def describe_machine() -> Machine: ...
def measure_read_rate(device: str, threads: int, /) -> float: ...
def check_config(json: str, options: EngineOptions, /) -> None: ...
def context_limit(model: str, options: EngineOptions, /) -> int: ...
def attention(
    tensors: dict[str, object], causal: bool, scale: float | None, stream: int, /
) -> None: ...
