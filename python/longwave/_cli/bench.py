"""Time decoding by the host's clock, beside the floor that memory sets."""

import argparse
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _checks, _core
from .._notes import note
from .._sampling import SamplingDefaults
from .._source import locate_model
from . import arguments as flags
from . import bench_requests
from .bench_plot import check_can_plot, plot
from .console import load_with_progress, print_row

# The first answers grow while the last prompts are prefilled. They may run this far past
# --output-len, so that at least MIN_TIMED_STEPS steps find the whole batch decoding.
MAX_HEAD_START = 1024
MIN_TIMED_STEPS = 32
WARM_UP_TOKENS = 8
MOST_USUAL_SLOTS = 256

_COLUMNS = {
    "batch": "d",
    "tpot_ms": ".3f",
    "tpot_median_ms": ".3f",
    "tpot_p99_ms": ".3f",
    "floor_ms": ".3f",
    "ttft_ms": ".1f",
    "tokens_per_s": ".1f",
}


@dataclass
class Timings:
    first_token_ms: list[float] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)
    """Of the steps in which every request decoded."""
    contexts: list[list[int]] = field(default_factory=list)
    """For each of those steps, the tokens that each request had."""
    tokens: int = 0
    """That those steps gave: with speculation, more than one a request."""
    distinct_experts: list[float] = field(default_factory=list)
    """For each of those steps of a mixture, the experts that a layer read, in the mean."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, kind, default, meaning in (
        ("--batch", flags.integers, "1", "batch sizes, as in 1,8"),
        ("--input-len", int, "64", "random prompt tokens for each request"),
        ("--output-len", int, "1024", "tokens in each answer"),
    ):
        meaning += " (default: %(default)s)"
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=meaning)
    parser.add_argument(
        "--num-prompts",
        type=int,
        metavar="N",
        help="time that many requests from start to end, in place of --batch's steps",
    )
    parser.add_argument("--json", action="store_true", help="print one object for each batch size")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it, as .png, .svg or .pdf")
    parser.epilog = "--placement may also be a list, as in auto,flat, or all."
    flags.add_model_arguments(parser)
    flags.add_sampling_arguments(parser, "greedy")


def time_batch(
    engine: _core.Engine, prompts: list[list[int]], params: _core.SamplingParams, output_len: int
) -> Timings:
    """Runs until the first answer has `output_len` tokens, and enough steps were timed."""
    timings = Timings()
    start = before = time.perf_counter()
    lengths = {engine.submit(prompt, params): 0 for prompt in prompts}
    steps_needed = min(output_len - 1, MIN_TIMED_STEPS)
    finished = False
    routes = engine.info.experts_per_token > 0
    while not finished:
        earlier = engine.stats().experts if routes else None
        events = engine.step()
        now = time.perf_counter()
        served = {event.request for event in events}
        if len(served) == len(timings.first_token_ms) == len(prompts):
            timings.tokens += len(events)
            timings.step_ms.append(1000 * (now - before))
            timings.contexts.append(
                [len(p) + n for p, n in zip(prompts, lengths.values(), strict=True)]
            )
            # A GPU counts as it goes, and may have passed no layer since.
            if earlier is not None and (later := engine.stats().experts).layers > earlier.layers:
                distinct = later.distinct - earlier.distinct
                timings.distinct_experts.append(distinct / (later.layers - earlier.layers))
        before = now
        for event in events:
            if event.finish is _core.FinishReason.ERROR:
                raise RuntimeError(event.error)
            finished |= event.finish is not _core.FinishReason.NONE
            if lengths[event.request] == 0:
                timings.first_token_ms.append(1000 * (now - start))
            lengths[event.request] += 1
        finished |= max(lengths.values()) >= output_len and len(timings.step_ms) >= steps_needed
    for request in lengths:
        engine.cancel(request)
    # Wait out the steps that were queued ahead, or the next run's first token would.
    engine.logits(prompts[0][:1], False)
    return timings


def summarise(timings: Timings, info: _core.EngineInfo, read_rate: float) -> dict[str, float]:
    batch = len(timings.first_token_ms)
    steps = sorted(timings.step_ms)
    tokens_per_step = timings.tokens / (batch * len(steps))
    mean_ms = statistics.fmean(steps) / tokens_per_step
    kv_bytes = statistics.fmean(sum(map(info.kv_read_bytes, step)) for step in timings.contexts)
    experts = statistics.fmean(timings.distinct_experts or [0])
    more_experts = experts - info.experts_per_token
    weight_bytes = info.weight_bytes_per_step + more_experts * info.expert_bytes
    figures = {
        "batch": batch,
        "tpot_ms": mean_ms,
        "tpot_median_ms": statistics.median(steps),
        "tpot_p99_ms": steps[math.ceil(0.99 * len(steps)) - 1],
        "floor_ms": 1000 * (weight_bytes + kv_bytes) / read_rate,
        "ttft_ms": statistics.fmean(timings.first_token_ms),
        "tokens_per_s": 1000 * batch / mean_ms,
        "tokens_per_step": tokens_per_step,
        "timed_steps": len(steps),
        "read_gb_per_s": read_rate / 1e9,
    }
    return figures | ({"distinct_experts": experts} if experts else {})


def _load(arguments: argparse.Namespace, options: _core.EngineOptions) -> _core.Engine:
    """Sizes the engine so that no request waits for a page, nor one of a batch for a slot."""
    batch = max(_checks.integer("--batch", size, 1, 2**16) for size in arguments.batch)
    input_len = _checks.integer("--input-len", arguments.input_len, 1)
    length = input_len + _checks.integer("--output-len", arguments.output_len, 2)
    source = locate_model(flags.model_of(arguments), arguments.revision, options)
    limit = options.max_seq_length or _core.context_limit(source, options)
    if length > limit:
        raise ValueError(f"--input-len and --output-len come to {length}; the context is {limit}")
    if arguments.num_prompts is not None:
        options.max_seq_length = length
        slots = min(arguments.num_prompts, MOST_USUAL_SLOTS)
        options.max_num_batched_requests = options.max_num_batched_requests or slots
        options.fill_gpu_memory = options.warm_up = True
        return load_with_progress(source, options)
    options.max_seq_length = min(limit, length + min((batch - 1) * input_len, MAX_HEAD_START))
    options.max_num_batched_requests = options.max_num_batched_requests or batch
    options.kv_cache_tokens = batch * (options.max_seq_length + 2 * _core.PAGE_TOKENS)
    engine = load_with_progress(source, options)
    if batch > (most := engine.info.max_num_batched_requests):
        raise ValueError(f"--batch is {batch}, but a step on {engine.info.device} takes {most}")
    return engine


def _time_batches(
    arguments: argparse.Namespace, engine: _core.Engine, read_rate: float
) -> Iterator[dict[str, float]]:
    vocab = engine.info.vocab_size
    params = SamplingDefaults().apply(flags.sampling_of(arguments, ignore_eos=True), vocab)
    draw = random.Random(0)
    if (count := arguments.num_prompts) is not None:
        params.max_tokens = arguments.output_len
        prompts = [draw.choices(range(vocab), k=arguments.input_len) for _ in range(count)]
        yield bench_requests.time_requests(engine, prompts, params)
        return
    for batch in arguments.batch:
        prompts = [draw.choices(range(vocab), k=arguments.input_len) for _ in range(batch)]
        # Makes the plans that the timed run will use.
        warm_up = [prompt[: _core.PAGE_TOKENS] for prompt in prompts]
        time_batch(engine, warm_up, params, min(WARM_UP_TOKENS, arguments.output_len))
        timings = time_batch(engine, prompts, params, arguments.output_len)
        if not timings.step_ms:
            raise ValueError(
                f"at batch {batch} the first answer ended before the last prompt was read; "
                "raise --output-len or lower --input-len"
            )
        yield summarise(timings, engine.info, read_rate)


def run(arguments: argparse.Namespace) -> None:
    modes = [flags.options_of(arguments, **mode) for mode in flags.placements_of(arguments)]
    flags.sampling_of(arguments)
    for options in modes:
        _core.check_options(options)
    if modes[0].device.startswith("emu:"):
        raise ValueError("the emulator has no times to measure; `longwave plan` gives traffic")
    if arguments.plot:
        check_can_plot(arguments.plot)
    columns = dict(_COLUMNS)
    if arguments.num_prompts is not None:
        _checks.integer("--num-prompts", arguments.num_prompts, 1)
        if arguments.plot or arguments.batch != [1]:
            raise ValueError("--num-prompts takes no --batch or --plot; see --max-num-seqs")
        columns = dict(bench_requests.COLUMNS)
    columns |= {"placement": "s"} if len(modes) > 1 else {}
    if modes[0].speculate != "off":
        if arguments.num_prompts is None:
            columns["tokens_per_step"] = ".2f"
        note("these prompts are random, so they say nothing of how often drafts are right")
    results: dict[str, list[dict[str, Any]]] = {}
    for options in modes:
        engine = _load(arguments, options)
        setting = {
            "model": flags.model_of(arguments),
            "device": engine.info.device,
            "device_name": engine.info.device_name,
            "placement": options.placement,
            "sync": options.sync,
            "weights": options.weights,
            "weight_bytes": engine.info.weight_bytes,
            "input_len": arguments.input_len,
            "output_len": arguments.output_len,
        }
        if engine.info.experts_per_token and arguments.num_prompts is None:
            columns["distinct_experts"] = ".1f"
        widths = [max(len(name), 8) for name in columns]
        if not results:
            read_rate = _core.measure_read_rate(engine.info.device, options.threads)
            if not arguments.json:
                rate = f"{engine.info.device_name}, reading {read_rate / 1e9:.1f} GB/s"
                print(rate, file=sys.stderr)
                print_row(columns, widths)
        for figures in _time_batches(arguments, engine, read_rate):
            row = setting | figures
            results.setdefault(options.placement, []).append(row)
            if arguments.json:
                print(json.dumps(row), flush=True)
            else:
                print_row((format(row[name], form) for name, form in columns.items()), widths)
        del engine  # The next one needs its memory.
    if arguments.plot:
        title = "{model} on {device_name}\n{input_len} tokens in, {output_len} out, measured"
        plot(arguments.plot, title.format_map(setting), results)
