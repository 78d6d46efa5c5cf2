"""What each KV cache type costs a model, on prose and on code, beside plain block quantisation.

    python bench/kv_quality.py [--model NAME] [--device D] [--only-baseline | --no-baseline]

The texts come with Python: its language reference, and a module of its library. The baseline is
q4_0, 4.5 bits a value, applied to keys and values inside Transformers.
"""

import argparse
import inspect
import json
import math
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

TEXTS = {
    "prose": "\n".join(topics[name] for name in ("objects", "execmodel", "debugger"))[:12_000],
    "code": inspect.getsource(textwrap)[:12_000],
}
SKIPPED = 192  # The positions that see only exact pages, by default.
UNGUARDED = "--kv-first-tokens 0 --kv-recent-tokens 0 --kv-protected-layers 0 --no-kv-centre-keys"
SETTINGS = [
    *(f"--kv-cache-dtype {name}" for name in ("turbo4", "turbo3", "turbo2", "q8_0")),
    "--kv-cache-dtype turbo3 --no-kv-centre-keys",
    "--kv-cache-dtype turbo3 --kv-protected-layers 0",
    f"--kv-cache-dtype turbo4 {UNGUARDED}",
]


def evaluate(model: str, device: str, text: str, flags: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "text")
        file.write_text(text)
        command = [sys.executable, "-m", "longwave", "eval", model, "--device", device, "--json"]
        figures: dict[str, float] = json.loads(
            subprocess.check_output([*command, "--text", file, *flags.split()])
        )
    return figures


def evaluate_q4_0(name: str, text: str) -> dict[str, float]:
    import torch
    import transformers

    def q4_0(values: torch.Tensor) -> torch.Tensor:
        blocks = values.unflatten(-1, (-1, 32))
        step = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)) / -8
        return ((blocks / step).nan_to_num().round().clamp(-8, 7) * step.half()).flatten(-2)

    class Quantised(transformers.DynamicCache):
        def update(self, keys: torch.Tensor, values: torch.Tensor, *rest: Any, **more: Any) -> Any:
            return super().update(q4_0(keys), q4_0(values), *rest, **more)

    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        exact, rough = (
            model(ids, past_key_values=cache).logits[0, SKIPPED:-1].log_softmax(-1)
            for cache in (transformers.DynamicCache(), Quantised())
        )
    targets = ids[0, SKIPPED + 1 :, None]
    return {
        "tokens": len(targets),
        "perplexity": math.exp(-rough.gather(-1, targets).mean()),
        "bf16_perplexity": math.exp(-exact.gather(-1, targets).mean()),
        "kl": float((exact.exp() * (exact - rough)).sum(-1).mean()),
    }


def report(label: str, results: list[dict[str, float]]) -> None:
    cells = (
        f"{kind} ({each['tokens']} tokens, {each['bf16_perplexity']:.3f}): "
        f"{each['perplexity'] / each['bf16_perplexity'] - 1:+.2%}, KL {each['kl']:.4f}"
        for kind, each in zip(TEXTS, results, strict=True)
    )
    print(f"{label}\n  {'; '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only-baseline", action="store_true")
    parser.add_argument("--no-baseline", action="store_true", help="needs no Transformers")
    given = parser.parse_args()
    for flags in [] if given.only_baseline else SETTINGS:
        report(flags, [evaluate(given.model, given.device, text, flags) for text in TEXTS.values()])
    if not given.no_baseline:
        report("q4_0", [evaluate_q4_0(given.model, text) for text in TEXTS.values()])


if __name__ == "__main__":
    main()
