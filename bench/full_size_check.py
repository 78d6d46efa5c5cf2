"""Checks a full-size checkpoint on an NVIDIA GPU: logits, start-up, memory and `longwave generate`.

    python bench/full_size_check.py FOLDER

An empty or absent FOLDER first gets a Qwen3-8B with seeded weights, saved by Transformers (16 GB).
The logits' error against Transformers in fp32 may be 1.5 times that of its own bf16 run.
Packed weights must give the bits of plain ones, step by step.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from longwave import LLM, SamplingParams, _core

# Past the first split of attention, so that every kind of task runs.
CHECKED_TOKENS = 400
PROMPT = ",".join(map(str, range(1000, 1064)))


def save_seeded_qwen3_8b(folder: Path) -> None:
    config = transformers.Qwen3Config(
        num_hidden_layers=36,
        hidden_size=4096,
        intermediate_size=12288,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
        vocab_size=151936,
        max_position_embeddings=40960,
        rope_theta=1e6,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.normal_(1, 0.1)
    model.save_pretrained(folder, max_shard_size="4GB")


def used_gb() -> float:
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 1e9


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


@torch.inference_mode()
def check_logits(folder: Path) -> bool:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, device_map="cuda"
    )
    ids = torch.randint(model.config.vocab_size, (1, CHECKED_TOKENS), device="cuda")
    rounded = model(ids).logits[0].float().cpu().numpy()
    exact = model.float()(ids).logits[0].cpu().numpy()
    del model
    torch.cuda.empty_cache()
    llm, plain = (LLM(folder, device="cuda", weights=weights) for weights in ("packed", "bf16"))
    tokens = ids[0].tolist()
    logits = [llm.logits(tokens, stepwise=way) for way in (True, False)]
    same = [
        np.array_equal(ours, plain.logits(tokens, stepwise=way))
        for ours, way in zip(logits, (True, False), strict=True)
    ]
    print(f"packed weights give plain ones' bits: stepwise {same[0]}, prefill {same[1]}")
    theirs = rms(rounded - exact)
    ratios = [rms(ours - exact) / theirs for ours in logits]
    print(
        f"error over Transformers' {theirs:.4f}: stepwise {ratios[0]:.2f}, prefill {ratios[1]:.2f}"
    )
    return same[0] and all(ratio <= 1.5 for ratio in ratios)


def generate(folder: Path, *flags: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "longwave", "generate", str(folder), "--device", "cuda"]
    return subprocess.Popen(
        [*command, "--ignore-eos", *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def report_generate(folder: Path) -> None:
    start = time.perf_counter()
    with generate(folder, "--prompt-ids", PROMPT, "--max-new-tokens", "2") as process:
        if process.stdout is None or not process.stdout.read(1):
            sys.exit("longwave generate printed nothing")
        print(f"first token {time.perf_counter() - start:.1f} s after the process started")
        process.communicate()
    with generate(folder, "--prompt-ids", PROMPT, "--max-new-tokens", "1024", "--json") as process:
        print(
            f"longwave generate: {json.loads(process.communicate()[0])['tpot_ms']:.3f} ms a token"
        )


def report_memory(folder: Path) -> None:
    """All that a process takes of the card beyond the weights and the KV pool, its context too."""
    config = transformers.AutoConfig.from_pretrained(folder)
    options = _core.EngineOptions()
    options.device = "cuda"
    weights = _core.Engine(folder, options, lambda done, total: None).info.weight_bytes
    print(f"the weights take {weights / 1e9:.2f} GB")
    pool = (
        4
        * config.num_hidden_layers
        * config.num_key_value_heads
        * config.head_dim
        * config.max_position_embeddings
    )
    for length in (4096, config.max_position_embeddings - 1):
        before = most = used_gb()
        flags = ("--max-new-tokens", "1", f"--kv-cache-tokens={config.max_position_embeddings}")
        with generate(folder, "--prompt-ids", ",".join("7" * length), *flags) as process:
            while process.poll() is None:
                most = max(most, used_gb())
                time.sleep(0.01)
        if process.returncode != 0:
            sys.exit(f"longwave generate failed on {length} tokens")
        print(f"{length} tokens: at most {most - before - (weights + pool) / 1e9:.3f} GB more")


def report_sampling(folder: Path, weights: str) -> None:
    llm = LLM(folder, device="cuda", weights=weights)
    for filters in (
        {"temperature": 0},
        {"temperature": 0.6, "top_k": 20, "top_p": 0.95},
        {"temperature": 1, "top_p": 0.9},
    ):
        params = SamplingParams(max_tokens=256, ignore_eos=True, **filters)
        times = [llm.generate([list(range(64))] * batch, params)[0].tpot_ms for batch in (1, 8)]
        print(f"{weights}, {filters}: {times[0]:.3f} ms at batch 1, {times[1]:.3f} at 8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "config.json").exists():
        save_seeded_qwen3_8b(folder)
        torch.cuda.empty_cache()
    report_generate(folder)
    report_memory(folder)
    for weights in ("packed", "bf16"):
        report_sampling(folder, weights)
    sys.exit(0 if check_logits(folder) else "the logits are wrong")


if __name__ == "__main__":
    main()
