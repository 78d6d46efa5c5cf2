"""A real checkpoint on an AMD device, real or emulated, beside the CPU.

    python bench/amd_real_model.py [--device emu:mi300x] [--model NAME] [--weights packed]

It answers a prompt, and compares the logits of prefill and of decode steps with the CPU's. The
emulator takes some minutes.
"""

import argparse
import sys

import numpy as np

from longwave import LLM, SamplingParams

# Each back end rounds activations to bf16 in its own order. Over a real model's depth that comes
# to about 1% of the logits' size; a wrong tile, page or position gives tens of times as much.
MOST_RELATIVE_ERROR = 0.03
DECODED_TOKENS = 3


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="emu:mi300x")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="auto")
    parser.add_argument("--prompt", default="Question: What is the capital of France?\nAnswer:")
    parser.add_argument("--tokens", type=int, default=7)
    arguments = parser.parse_args()

    cpu = LLM(arguments.model, device="cpu", max_seq_length=256)
    gpu = LLM(
        arguments.model, device=arguments.device, weights=arguments.weights, max_seq_length=256
    )
    params = SamplingParams(max_tokens=arguments.tokens, temperature=0)
    (expected,), (answer,) = (llm.generate([arguments.prompt], params) for llm in (cpu, gpu))
    print(f"cpu: {expected.text!r}\n{arguments.device}: {answer.text!r}", flush=True)

    tokens = answer.prompt_token_ids + answer.token_ids
    logits = cpu.logits(tokens)
    stepwise = gpu.logits(tokens[:DECODED_TOKENS], stepwise=True)
    errors = {
        "prefill": relative_error(gpu.logits(tokens), logits),
        "decode": relative_error(stepwise, logits[:DECODED_TOKENS]),
    }
    for name, error in errors.items():
        print(f"{name}: the logits differ from the CPU's by {error:.2%} (RMS)")
    agrees = all(error <= MOST_RELATIVE_ERROR for error in errors.values())
    return 0 if agrees and answer.token_ids == expected.token_ids else 1


if __name__ == "__main__":
    sys.exit(main())
