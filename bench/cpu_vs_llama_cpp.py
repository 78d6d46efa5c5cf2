"""Times Longwave's CPU back end beside llama.cpp, on the same model and threads.

    pip install llama-cpp-python      # from source, which builds for this CPU
    python llama.cpp/convert_hf_to_gguf.py FOLDER --outtype bf16 --outfile bf16.gguf    # and f16
    python bench/cpu_vs_llama_cpp.py --model FOLDER bf16.gguf f16.gguf

    llama-quantize bf16.gguf q4_0.gguf Q4_0
    python bench/cpu_vs_llama_cpp.py --model FOLDER --quantization int4 q4_0.gguf

llama.cpp runs each file with and without flash attention, and is compared at its fastest. The
engines take turns, so a disturbance falls on all of them. Decoding is greedy, sampling included.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import numpy as np
import numpy.typing as npt

from longwave import LLM, SamplingParams

Logits = npt.NDArray[np.float32]

# Each engine rounds to 16 bits in its own places; another model would be out by about 1.
MAX_RELATIVE_DIFFERENCE = 0.1
# Rounding to four bits moves a small model's logits by up to half of that.
MAX_QUANTISED_DIFFERENCE = 0.6
# Lets the last engine's threads stop spinning.
PAUSE_S = 0.2


class Timing(NamedTuple):
    prompt_ms: float
    token_ms: float


class Longwave:
    name = "Longwave"

    def __init__(self, model: str, quantization: str | None, threads: int, context: int) -> None:
        self._llm = LLM(
            model, device="cpu", quantization=quantization, threads=threads, max_seq_length=context
        )

    def last_logits(self, prompt: Sequence[int]) -> Logits:
        logits: Logits = self._llm.logits(prompt)[-1]
        return logits

    def run(self, prompt: Sequence[int], tokens: int) -> Timing:
        params = SamplingParams(max_tokens=tokens, temperature=0, ignore_eos=True)
        result = self._llm.generate([prompt], params)[0]
        assert result.tpot_ms is not None
        return Timing(result.ttft_ms, result.tpot_ms)


class LlamaCpp:
    def __init__(self, gguf: Path, flash: bool, threads: int, context: int) -> None:
        self.name = f"llama.cpp, {gguf.name}" + (", flash attention" if flash else "")
        self._llm = llama_cpp.Llama(
            str(gguf),
            n_ctx=context,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash,
            verbose=False,
        )

    def _feed(self, tokens: Sequence[int]) -> Logits:
        self._llm.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(self._llm.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._llm.n_vocab(),))

    def last_logits(self, prompt: Sequence[int]) -> Logits:
        self._llm.reset()
        return self._feed(prompt)

    def run(self, prompt: Sequence[int], tokens: int) -> Timing:
        start = time.perf_counter()
        token = int(self.last_logits(prompt).argmax())
        first = time.perf_counter()
        for _ in range(tokens - 1):
            token = int(self._feed([token]).argmax())
        return Timing(1e3 * (first - start), 1e3 * (time.perf_counter() - first) / (tokens - 1))


def check_agreement(
    ours: Longwave, peers: Sequence[LlamaCpp], prompt: Sequence[int], limit: float
) -> None:
    expected = ours.last_logits(prompt)
    for peer in peers:
        difference = np.std(peer.last_logits(prompt) - expected) / np.std(expected)
        if not difference <= limit:
            sys.exit(f"{peer.name} differs by {difference:.0%} in its logits; is it this model?")


def report(title: str, times_ms: dict[str, list[float]]) -> None:
    print(f"\n{title:<50}{'median':>9}{'best':>9}{'worst':>9}")
    medians = {name: statistics.median(times) for name, times in times_ms.items()}
    for name, times in times_ms.items():
        print(f"{name:<50}{medians[name]:9.2f}{min(times):9.2f}{max(times):9.2f}")
    ours = medians.pop(Longwave.name)
    print(f"Longwave is {min(medians.values()) / ours:.2f} times as fast as llama.cpp's fastest")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gguf", type=Path, nargs="+", help="the same model, for llama.cpp")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantization", help="Longwave's, for files that are quantised")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--input-len", type=int, default=512)
    parser.add_argument("--output-len", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    context = args.input_len + args.output_len
    ours = Longwave(args.model, args.quantization, args.threads, context)
    peers = [
        LlamaCpp(gguf, flash, args.threads, context)
        for gguf in args.gguf
        for flash in (False, True)
    ]
    prompt = np.random.default_rng(0).integers(100, 1000, args.input_len).tolist()
    limit = MAX_QUANTISED_DIFFERENCE if args.quantization else MAX_RELATIVE_DIFFERENCE
    check_agreement(ours, peers, prompt, limit)  # This warms every engine up, too.

    engines: list[Longwave | LlamaCpp] = [ours, *peers]
    timings: dict[str, list[Timing]] = {engine.name: [] for engine in engines}
    for _ in range(args.rounds):
        for engine in engines:
            time.sleep(PAUSE_S)
            timings[engine.name].append(engine.run(prompt, args.output_len))

    print(f"{args.model}, {args.threads} threads, llama-cpp-python {llama_cpp.__version__}")
    print(llama_cpp.llama_print_system_info().decode())
    report(
        f"prompt of {args.input_len} tokens, ms",
        {name: [run.prompt_ms for run in runs] for name, runs in timings.items()},
    )
    report(
        f"each of the next {args.output_len - 1} tokens, ms",
        {name: [run.token_ms for run in runs] for name, runs in timings.items()},
    )


if __name__ == "__main__":
    main()
