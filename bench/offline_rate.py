"""Gives Longwave or vLLM the same offline work, through the `LLM.generate` that both have.

    python bench/offline_rate.py longwave synthetic:qwen3-8b
    python bench/offline_rate.py vllm Qwen/Qwen3-8B

vLLM reads only the model's config, and makes up the weights. Prompts are random token ids, and
answers are greedy and of a fixed length. It prints output tokens a second for each set of requests,
the time to a lone first token, and a step's time: the difference between two answers' lengths.
"""

import argparse
import functools
import importlib
import random
import statistics
import time

CONTEXT = 1280
ORDINARY_IDS = 30_000
REQUEST_SETS = [(512, 128, 128), (256, 1024, 128)]
BATCHES = [1, 8, 64, 128, 256]
# The steps between the two lengths have 576 tokens cached, on average.
STEP_INPUT_LEN, SHORT_LEN, LONG_LEN = 480, 32, 160
OWN_OPTIONS = {
    "longwave": {},
    "vllm": {"load_format": "dummy", "skip_tokenizer_init": True, "enable_prefix_caching": False},
}


def time_generate(library, llm, count, input_len, output_len):
    prompts = [
        {"prompt_token_ids": random.choices(range(ORDINARY_IDS), k=input_len)} for _ in range(count)
    ]
    params = library.SamplingParams(temperature=0, max_tokens=output_len, ignore_eos=True)
    start = time.perf_counter()
    results = llm.generate(prompts, params, use_tqdm=False)
    seconds = time.perf_counter() - start
    if any(len(result.outputs[0].token_ids) != output_len for result in results):
        raise SystemExit("an answer ended early")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("engine", choices=OWN_OPTIONS)
    parser.add_argument("model")
    parser.add_argument("--max-num-seqs", type=int, default=256)
    parser.add_argument("--no-steps", action="store_true", help="leave the steps' times out")
    arguments = parser.parse_args()
    library = importlib.import_module(arguments.engine)
    llm = library.LLM(
        arguments.model,
        max_model_len=CONTEXT,
        max_num_seqs=arguments.max_num_seqs,
        **OWN_OPTIONS[arguments.engine],
    )
    seconds = functools.partial(time_generate, library, llm)
    random.seed(0)
    seconds(arguments.max_num_seqs, 16, 16)
    first_s = statistics.median(seconds(1, 64, 1) for _ in range(9))
    print(f"first token of 64: {1000 * first_s:.2f} ms", flush=True)
    for count, input_len, output_len in REQUEST_SETS:
        rate = count * output_len / seconds(count, input_len, output_len)
        print(f"{count} requests of {input_len} + {output_len}: {rate:.0f} tokens/s", flush=True)
    for batch in () if arguments.no_steps else BATCHES:
        short_s, long_s = (seconds(batch, STEP_INPUT_LEN, n) for n in (SHORT_LEN, LONG_LEN))
        step_ms = 1000 * (long_s - short_s) / (LONG_LEN - SHORT_LEN)
        print(f"batch {batch}: {step_ms:.2f} ms a step", flush=True)


if __name__ == "__main__":
    main()
