"""Times the first token of a conversation's first two turns, the second from the prefix cache.

python bench/second_turn.py synthetic:qwen3.5-9b
"""

import argparse
import random
import time

from longwave import LLM, SamplingParams

ORDINARY_IDS = 30_000
FIRST_PROMPT, ANSWER, FOLLOW_UP = 8000, 100, 50


def generate(llm: LLM, prompt: list[int], tokens: int) -> tuple[list[int], float]:
    """The answer, and its milliseconds."""
    params = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
    start = time.perf_counter()
    [result] = llm.generate([{"prompt_token_ids": prompt}], params, use_tqdm=False)
    return list(result.outputs[0].token_ids), 1000 * (time.perf_counter() - start)


def draw(count: int) -> list[int]:
    return random.choices(range(ORDINARY_IDS), k=count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    llm = LLM(parser.parse_args().model, max_model_len=2 * FIRST_PROMPT, enable_prefix_caching=True)
    random.seed(0)
    for _ in range(3):
        _, first_ms = generate(llm, draw(FIRST_PROMPT), 1)
        prompt = draw(FIRST_PROMPT)
        answer, _ = generate(llm, prompt, ANSWER)
        _, second_ms = generate(llm, prompt + answer + draw(FOLLOW_UP), 1)
        print(f"first {first_ms:.1f} ms, second {second_ms:.1f}: {first_ms / second_ms:.1f} times")


if __name__ == "__main__":
    main()
