"""Holds Longwave's perplexity on quantised checkpoints to that of Transformers on the same files.

    pip install torch transformers llmcompressor
    python bench/quantised_quality.py FOLDER

LLM Compressor writes the model to FOLDER in FP8 and in 4 bits, unless they are there already.
Transformers runs in fp32, with activations unquantised.
"""

import argparse
import math
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from longwave import LLM

MOST_DIFFERENCE = 0.005
# The default model's rows are no multiple of the usual 128.
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64, "symmetric": False}
RECIPES = {
    "fp8": {"targets": "Linear", "scheme": "FP8_DYNAMIC"},
    "int4": {"config_groups": {"all": {"targets": ["Linear"], "weights": INT4}}},
}


def quantise(model: str, name: str, folder: Path) -> None:
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    recipe = QuantizationModifier(ignore=["lm_head"], **RECIPES[name])
    oneshot(model=model, recipe=recipe, output_dir=str(folder))


def perplexity(logits: list[torch.Tensor], windows: torch.Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(rows[:-1], window[1:]).item()
        for rows, window in zip(logits, windows, strict=True)
    ]
    return math.exp(sum(losses) / len(losses))


@torch.no_grad()
def by_transformers(folder: Path, windows: torch.Tensor) -> float:
    config = AutoConfig.from_pretrained(folder)
    for group in config.quantization_config["config_groups"].values():
        group["input_activations"] = None
    model = AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float32)
    return perplexity([model(window[None]).logits[0] for window in windows], windows)


def by_longwave(model: str | Path, windows: torch.Tensor, device: str) -> float:
    llm = LLM(model, device=device, max_seq_length=windows.shape[1])
    return perplexity([torch.tensor(llm.logits(window.tolist())) for window in windows], windows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--window-len", type=int, default=512)
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(args.model).encode(
        " ".join(args.text.read_text().split())
    )
    count = min(args.windows, len(tokens) // args.window_len)
    if count == 0:
        sys.exit(f"{args.text} has only {len(tokens)} tokens; lower --window-len")
    windows = torch.tensor(tokens[: count * args.window_len]).view(count, -1)
    print(f"{count} windows of {args.window_len} tokens")
    print(f"bf16: Longwave {by_longwave(args.model, windows, args.device):.4f}")
    differences = []
    for name in RECIPES:
        folder = args.folder / name
        if not folder.exists():
            quantise(args.model, name, folder)
        ours, theirs = by_longwave(folder, windows, args.device), by_transformers(folder, windows)
        differences.append(abs(ours / theirs - 1))
        print(
            f"{name}: Longwave {ours:.4f}, Transformers {theirs:.4f}, {differences[-1]:.3%} apart"
        )
    if not all(difference <= MOST_DIFFERENCE for difference in differences):
        sys.exit(f"they must be within {MOST_DIFFERENCE:.1%}")


if __name__ == "__main__":
    main()
