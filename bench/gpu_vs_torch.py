"""Prints Longwave's figures on an NVIDIA GPU beside those of PyTorch at its best, from one run.

    python bench/gpu_vs_torch.py [decode] [batch] [long] [prefill] [attention]

Longwave is timed by the host's clock, and the peer by CUDA events, with no host time.
"""

import argparse
import functools
import random
import statistics
from typing import NamedTuple

import torch
from torch.nn.attention import sdpa_kernel
from torch_peer import ATTENTION_KERNELS, SHAPES, Graph, Peer, draw

from longwave import _core, attention
from longwave._cli.bench import Timings, summarise, time_batch


class Case(NamedTuple):
    model: str
    batch: int
    input_len: int = 64
    output_len: int = 1024
    """With 1, the case is the time to the first token."""


CASES = {
    "decode": [
        Case("qwen3-8b", 1),
        Case("qwen3-8b", 8),
        Case("llama-3.2-1b", 1),
        Case("qwen3-0.6b", 1),
    ],
    "batch": [Case("qwen3-8b", batch) for batch in (16, 32, 64)],
    "long": [Case("qwen3-8b", 1, 32736, 64), Case("qwen3-8b", 8, 8128, 128)],
    "prefill": [Case("qwen3-8b", 1, 2048, 1), Case("qwen3-8b", 1, 16384, 1)],
}
# Sequences, tokens, heads, KV heads, head size, causal.
ATTENTION_CASES = [
    (4, 4096, 32, 8, 128, True),
    (1, 16384, 32, 8, 128, True),
    (1, 512, 8, 8, 64, False),
]


def time_longwave(engine: _core.Engine, case: Case, output_len: int) -> Timings:
    params = _core.SamplingParams()
    params.temperature = 0
    params.ignore_eos = True
    params.max_tokens = 1 if output_len == 1 else None
    vocabulary = range(engine.info.vocab_size)
    prompts = [random.choices(vocabulary, k=case.input_len) for _ in range(case.batch)]
    return time_batch(engine, prompts, params, output_len)


def time_first_tokens(engine: _core.Engine, peer: Peer, case: Case) -> tuple[float, float, str]:
    """Ours and the peer's. Both run at the card's power limit, so they take turns at its heat."""
    graph = peer.first_token(case.input_len)
    rounds = [
        (time_longwave(engine, case, 1).first_token_ms[0], graph.replay_ms()) for _ in range(10)
    ]
    ours, theirs = zip(*rounds[1:], strict=True)
    spread = f"{min(ours):.1f} to {max(ours):.1f}, and {min(theirs):.1f} to {max(theirs):.1f}"
    return statistics.median(ours), statistics.median(theirs), f"first token; {spread}"


def time_steps(engine: _core.Engine, case: Case, read_rate: float) -> tuple[float, str]:
    """Milliseconds, and what more there is to say."""
    time_longwave(engine, case._replace(input_len=64), 8)
    figures = summarise(time_longwave(engine, case, case.output_len), engine.info, read_rate)
    more = "a step; median {tpot_median_ms:.3f}, p99 {tpot_p99_ms:.3f}, floor {floor_ms:.3f}"
    return figures["tpot_ms"], more.format(**figures)


def compare_model(model: str, cases: list[Case], read_rate: float) -> None:
    options = _core.EngineOptions()
    options.device = "cuda"
    options.kv_cache_tokens = max(c.batch * (c.input_len + c.output_len + 256) for c in cases)
    options.max_seq_length = max(c.input_len + c.output_len + 128 for c in cases)
    peer = Peer(SHAPES[model])
    peer_ms: dict[Case, float] = {}
    for weights in ("packed", "bf16"):
        options.weights = weights
        engine = _core.Engine(f"synthetic:{model}", options, lambda done, total: None)
        print(f"{model}, {weights}: {engine.info.weight_bytes / 1e9:.2f} GB", flush=True)
        for case in cases:
            if case.output_len == 1:
                ours, theirs, more = time_first_tokens(engine, peer, case)
            else:
                if case not in peer_ms:
                    context = case.input_len + case.output_len // 2
                    peer_ms[case] = peer.decode_ms(case.batch, context)
                theirs = peer_ms[case]
                ours, more = time_steps(engine, case, read_rate)
            torch.cuda.empty_cache()
            label = f"  {case.batch:2} x {case.input_len:5} + {case.output_len:4}"
            print(f"{label}  {ours:8.3f} {theirs:8.3f} {theirs / ours:5.2f}x  {more}", flush=True)
        del engine


def compare_attention(
    batch: int, tokens: int, heads: int, kv_heads: int, size: int, causal: bool
) -> None:
    calls = 5
    query, key, value = (draw(batch, count, tokens, size) for count in (heads, kv_heads, kv_heads))
    theirs = functools.partial(
        torch.nn.functional.scaled_dot_product_attention,
        query,
        key,
        value,
        is_causal=causal,
        enable_gqa=True,
    )
    ours = functools.partial(
        attention, *(x.transpose(1, 2) for x in (query, key, value)), causal=causal
    )
    torch.testing.assert_close(ours().transpose(1, 2), theirs(), atol=2**-7, rtol=2**-6)

    times = {"longwave": Graph(lambda: [ours() for _ in range(calls)]).median_ms(15)}
    for kernel in ATTENTION_KERNELS:
        with sdpa_kernel(kernel):
            graph = Graph(lambda: [theirs() for _ in range(calls)])
            times[kernel.name.lower()] = graph.median_ms(15)
    flops = calls * 4 * batch * heads * tokens**2 * size / (2 if causal else 1)
    print(f"attention {batch} x {tokens}, {heads}/{kv_heads} heads of {size}, causal {causal}")
    for name, ms in times.items():
        print(
            f"  {name:16} {1000 * ms / calls:8.1f} us {flops / ms / 1e9:5.0f} TFLOP/s", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*CASES, "attention"]
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no part is called {unknown.pop()}")
    random.seed(0)
    torch.manual_seed(0)
    read_rate = _core.measure_read_rate("cuda", 0)
    print(f"{torch.cuda.get_device_name()}, reading {read_rate / 1e12:.2f} TB/s")
    if "attention" in chosen:
        for shape in ATTENTION_CASES:
            compare_attention(*shape)
    print("batch x   in +  out  ours, ms peer, ms")
    cases = [case for part in chosen for case in CASES.get(part, [])]
    for model in dict.fromkeys(case.model for case in cases):
        compare_model(model, [case for case in cases if case.model == model], read_rate)


if __name__ == "__main__":
    main()
