"""Counts the answers whose tokens or logprobs change with the company that they keep.

    python bench/batch_invariance.py HuggingFaceTB/SmolLM2-135M-Instruct --device cuda

Each of 64 prompts is first answered alone. Half are greedy and half are sampled, and their lengths
reach past the first split of attention. It fails if any differs, unless given --default-mode.
"""

import argparse
import itertools
import random

import numpy as np

from longwave import LLM, SamplingParams

# Past the spare page that a sequence is admitted with, so that some are pre-empted.
ANSWER_LEN = 96
TOPICS = ["tides", "bread", "chess", "rust", "owls", "glass", "maps", "sleep"]
TASKS = ["Explain", "Write a poem on", "List facts on", "Tell a story of"]
TASKS += ["Ask a riddle about", "Give a history of", "Argue against", "Teach a child about"]
# The name, the batch, and more options.
COMPANIES = [
    ("in batches of 9", 9, {}),
    ("in batches of 64", 64, {}),
    ("in a batch of 300", 300, {}),
    ("in chunks of 7", 1, {"max_num_batched_tokens": 7}),
    ("in chunks of 100", 64, {"max_num_batched_tokens": 100}),
    ("in chunks of 8,192", 64, {"max_num_batched_tokens": 8192}),
    ("from the prefix cache", 64, {"enable_prefix_caching": True}),
    ("after pre-emption", 64, {"kv_cache_tokens": 2304}),
    ("packed, alone", 1, {"weights": "packed"}),
    ("packed, in a batch of 300", 300, {"weights": "packed"}),
    ("with drafts", 2, {"speculate": "ngram"}),
]


def requests():
    draw = random.Random(0)
    for index, (task, topic) in enumerate(itertools.product(TASKS, TOPICS)):
        notes = 200 if index % 32 == 0 else index % 16
        context = "".join(f"Note {draw.randrange(99)}: {topic} matter.\n" for _ in range(notes))
        params = SamplingParams(
            temperature=index % 2, seed=index, max_tokens=ANSWER_LEN, ignore_eos=True, logprobs=3
        )
        yield f"{context}{task} {topic}.\n", params


def answers(llm, work, batch):
    """Copies of the requests make a large batch up."""
    padded = list(itertools.islice(itertools.cycle(work), max(batch, len(work))))
    results = []
    for first in range(0, len(padded), batch):
        results += llm.generate(*map(list, zip(*padded[first : first + batch], strict=True)))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--default-mode", action="store_true", help="without --batch-invariant")
    arguments = parser.parse_args()

    def load(batch, **more):
        usual = {"weights": "bf16", "max_seq_length": 2048, "max_num_seqs": batch}
        usual |= {"device": arguments.device, "batch_invariant": not arguments.default_mode}
        return LLM(arguments.model, **usual | more)

    work = list(requests())
    llm = load(1)
    alone = answers(llm, work, 1)
    longest = max((each.prompt_token_ids for each in alone), key=len)
    differing = not np.array_equal(llm.logits(longest), llm.logits(longest, stepwise=True))
    print(f"logits of {len(longest)} tokens, by prefill and stepwise, differ: {differing}")
    for name, batch, options in COMPANIES:
        llm = load(batch, **options)
        if "enable_prefix_caching" in options:
            answers(llm, work, batch)
        pairs = list(zip(answers(llm, work, batch), itertools.cycle(alone)))
        if "kv_cache_tokens" in options and not llm._runner._engine.stats().preemptions:
            raise SystemExit("nothing was pre-empted")
        tokens = sum(one.token_ids != other.token_ids for one, other in pairs)
        logprobs = sum(one.logprobs != other.logprobs for one, other in pairs)
        print(f"{name}: of {len(pairs)}, {tokens} have other tokens, {logprobs} other logprobs")
        differing |= tokens + logprobs > 0
    raise SystemExit(differing and not arguments.default_mode)


if __name__ == "__main__":
    main()
