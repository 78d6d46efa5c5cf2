"""The types of binding.cpp. include/longwave/engine.hpp says what they mean."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

VERSION: str
PAGE_TOKENS: int
MAX_TOP_LOGPROBS: int
MAX_BIASED_TOKENS: int

class EngineOptions:
    device: str
    tensor_parallel: int
    threads: int
    max_seq_length: int
    max_num_batched_requests: int
    max_num_batched_tokens: int
    kv_cache_tokens: int
    fill_gpu_memory: bool
    warm_up: bool
    enable_prefix_caching: bool
    gpu_memory_utilization: float
    placement: str
    window: int
    sync: str
    weights: str
    cache_type_k: str
    cache_type_v: str
    cache_type_k_cpu: str
    cache_type_v_cpu: str
    n_gpu_layers: int
    cpu_moe: bool
    kv_first_tokens: int
    kv_recent_tokens: int
    kv_protected_layers: int
    kv_centre_keys: bool
    speculate: str
    num_speculative_tokens: int
    lora: str
    batch_invariant: bool
    quantization: str
    load_format: str
    hf_overrides: str

class SamplingParams:
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int | None
    max_tokens: int | None
    min_tokens: int
    cache_salt: int
    streamed: bool
    stop_token_ids: list[int]
    ignore_eos: bool
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: dict[int, float]
    logprobs: int | None
    prompt_logprobs: bool

class FinishReason(enum.Enum):
    NONE = 0
    STOP = 1
    LENGTH = 2
    ERROR = 3

class Admission:
    cached_tokens: int
    queued_seconds: float

class TokenEvent:
    request: int
    token: int
    finish: FinishReason
    error: str
    in_prompt: bool
    logprob: float
    top_logprobs: list[tuple[int, float]]
    admission: Admission

class DraftStats:
    count: int
    drafted_tokens: int
    accepted_tokens: int

class ExpertStats:
    layers: int
    distinct: int

class EngineStats:
    running: int
    waiting: int
    held_kv_tokens: int
    preemptions: int
    drafts: DraftStats
    experts: ExpertStats

class EngineInfo:
    device: str
    device_name: str
    vocab_size: int
    max_seq_length: int
    max_num_batched_requests: int
    eos_token_ids: list[int]
    weight_bytes: int
    weight_bytes_per_step: int
    experts_per_token: int
    expert_bytes: int
    kv_bytes_per_token: int
    kv_bytes_per_sequence: int
    state_bytes: int
    kv_cache_tokens: int
    notes: list[str]
    def kv_read_bytes(self, tokens: int, /) -> int: ...

class Engine:
    info: EngineInfo
    def __init__(
        self, model: str, options: EngineOptions, on_progress: Callable[[int, int], None], /
    ) -> None: ...
    def check(self, prompt: Sequence[int], /) -> None: ...
    def submit(self, prompt: Sequence[int], params: SamplingParams, /) -> int: ...
    def cancel(self, request: int, /) -> None: ...
    def step(self) -> list[TokenEvent]: ...
    def logits(self, tokens: Sequence[int], stepwise: bool, /) -> npt.NDArray[np.float32]: ...
    def stats(self) -> EngineStats: ...

class EngineThread:
    def __init__(self, engine: Engine, /) -> None: ...
    def submit(
        self, prompts: Sequence[Sequence[int]], params: SamplingParams, choices: int, /
    ) -> int: ...
    def cancel(self, request: int, /) -> None: ...
    def close(self) -> None: ...
    def fileno(self) -> int: ...
    def take_events(self, most: int, /) -> list[TokenEvent]: ...
    def failure(self) -> str | None: ...
    def stats(self) -> EngineStats: ...

class Grammar:
    def constrain(self, params: SamplingParams, /) -> None: ...

class Vocabulary:
    def __init__(
        self, library: str, tokens: bytes, lengths: list[int], end_tokens: list[int], /
    ) -> None: ...
    def compile(self, grammar: str, /) -> Grammar: ...

class Codec:
    vector_bytes: int
    def __init__(self, type: str, head_dim: int, qjl: bool, /) -> None: ...
    def encode(self, vectors: npt.NDArray[np.float32], codes: npt.NDArray[np.uint8], /) -> None: ...
    def decode(self, codes: npt.NDArray[np.uint8], vectors: npt.NDArray[np.float32], /) -> None: ...

class Components:
    cpu_kernels: str
    cpu_vector_target: str
    cuda: bool
    hip: bool
    emulator: bool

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

class Traffic:
    tasks: int
    cross_die_signals: int
    per_tile_signals: int
    hbm_read_bytes: int
    compulsory_bytes: int
    busiest_die: float
    l2_hit_rate: float

class WeightPatch:
    die: int
    worker: int
    first_row: int
    rows: int
    first_col: int
    cols: int
    row_tile: int

class MatrixReaders:
    name: str
    rows: int
    cols: int
    patches: list[WeightPatch]

class RanksReport:
    algorithm: str
    all_reduces: int
    message_bytes: int
    mesh_us: float
    ring_us: float
    mesh_step_ms: float
    ring_step_ms: float

class PlanReport:
    placement: str
    die_workers: list[int]
    traffic: Traffic
    matrices: list[MatrixReaders]
    ranks: RanksReport | None
    weight_bytes: int
    card_bytes: int
    distinct_experts: float

class TraceEvent:
    die: int
    worker: int
    kind: str
    task: str
    reached_ns: int
    started_ns: int
    finished_ns: int

class Trace:
    device: str
    device_name: str
    events: list[TraceEvent]

def report_plan(
    model: str, options: EngineOptions, target: str, batch: int, context: int, /
) -> PlanReport: ...
def trace_step(model: str, options: EngineOptions, batch: int, context: int, /) -> Trace: ...
def check_wave_library(device: str, /) -> dict[str, str]: ...
def rank_tilings(
    m: int, n: int, k: int, target: str, dtype: str, tiles: Sequence[Sequence[int]], /
) -> list[dict[str, Any]]: ...
def select_tile(
    m: int, n: int, k: int, target: str, dtype: str, tiles: Sequence[Sequence[int]], /
) -> tuple[int, int, int]: ...
def draw_gemm_schedule(target: str, schedule: str, /) -> str: ...
def known_opcodes() -> list[str]: ...
def emulate(
    code: bytes,
    target: str,
    kernel: str,
    grid: Sequence[int],
    block: Sequence[int],
    lds_bytes: int,
    arguments_for: Callable[[list[int]], Sequence[npt.NDArray[np.uint8]]],
    seed: int,
    in_turn: bool,
    check_lds_races: bool,
    strict_releases: bool,
    /,
) -> dict[str, int]: ...
def components() -> Components: ...
def describe_machine() -> Machine: ...
def measure_read_rate(device: str, threads: int, /) -> float: ...
def follows(options: EngineOptions, /) -> bool: ...
def follow(model: str, options: EngineOptions, /) -> None: ...
def check_options(options: EngineOptions, /) -> None: ...
def check_sampling(params: SamplingParams, vocab_size: int, /) -> None: ...
def holds_trained_draft(folder: str, /) -> bool: ...
def check_config(folder: str, options: EngineOptions, /) -> None: ...
def context_limit(model: str, options: EngineOptions, /) -> int: ...
def attention(
    tensors: dict[str, object], causal: bool, scale: float | None, stream: int, /
) -> None: ...
