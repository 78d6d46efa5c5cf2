"""Times a set of requests that all arrive at once, prompts and answers together."""

import statistics
import time

from .. import _core

COLUMNS = {"num_prompts": "d", "duration_s": ".3f", "ttft_ms": ".1f", "tokens_per_s": ".1f"}


def time_requests(
    engine: _core.Engine, prompts: list[list[int]], params: _core.SamplingParams
) -> dict[str, float]:
    start = time.perf_counter()
    params.streamed = False
    for prompt in prompts:
        engine.submit(prompt, params)
    first_token_ms: dict[int, float] = {}
    tokens = ended = 0
    while ended < len(prompts):
        events = engine.step()
        elapsed_ms = 1000 * (time.perf_counter() - start)
        tokens += len(events)
        for event in events:
            if event.finish is _core.FinishReason.ERROR:
                raise RuntimeError(event.error)
            ended += event.finish is not _core.FinishReason.NONE
            first_token_ms.setdefault(event.request, elapsed_ms)
    duration_s = time.perf_counter() - start
    return {
        "num_prompts": len(prompts),
        "output_tokens": tokens,
        "duration_s": duration_s,
        "ttft_ms": statistics.fmean(first_token_ms.values()),
        "tokens_per_s": tokens / duration_s,
    }
