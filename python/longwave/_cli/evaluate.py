"""Score a text, and show what a KV cache type costs against bf16."""

from __future__ import annotations

import argparse
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _checks, _core
from .._files import read_text
from .._source import locate_model
from .._text_front import TextFront
from . import arguments as flags
from .console import load_with_progress

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

ROWS_AT_ONCE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text", required=True, type=Path, metavar="FILE", help="what to score")
    parser.add_argument(
        "--window-len",
        type=int,
        default=4096,
        metavar="N",
        help="the text is read in separate windows of this many tokens (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print one object")
    flags.add_model_arguments(parser)


def _log_probabilities(
    engine: _core.Engine, windows: list[list[int]], skipped: int
) -> Iterator[tuple[npt.NDArray[np.float32], list[int]]]:
    """A few rows at a time, each with the token that came next."""
    import numpy as np

    for window in windows:
        logits = engine.logits(window[:-1], False)
        for first in range(skipped, len(logits), ROWS_AT_ONCE):
            rows = logits[first : first + ROWS_AT_ONCE]
            if not np.isfinite(rows).all():
                raise RuntimeError("the model gave NaN or infinite logits; check its weights")
            rows -= rows.max(-1, keepdims=True)
            rows -= np.log(np.exp(rows).sum(-1, keepdims=True))
            yield rows, window[first + 1 : first + 1 + len(rows)]


def _measure(
    source: str, options: _core.EngineOptions, windows: list[list[int]], skipped: int
) -> dict[str, float]:
    """The engines load in turn, so that a model which fits once can be scored."""
    import numpy as np

    figures: dict[str, float] = {"tokens": sum(len(window) - 1 - skipped for window in windows)}
    with tempfile.TemporaryFile() as saved:
        engine = load_with_progress(source, options)
        info, loss, divergence = engine.info, 0.0, 0.0
        figures["bytes_per_token"] = info.kv_bytes_per_token + info.kv_bytes_per_sequence / len(
            windows[0]
        )
        for rows, targets in _log_probabilities(engine, windows, skipped):
            loss -= float(rows[range(len(rows)), targets].sum(dtype=np.float64))
            np.save(saved, rows)
        figures["perplexity"] = math.exp(loss / figures["tokens"])
        del engine, info

        options.cache_type_k = options.cache_type_v = "bf16"
        options.cache_type_k_cpu = options.cache_type_v_cpu = ""
        engine, loss = load_with_progress(source, options), 0.0
        saved.seek(0)
        for rows, targets in _log_probabilities(engine, windows, skipped):
            loss -= float(rows[range(len(rows)), targets].sum(dtype=np.float64))
            divergence += float((np.exp(rows) * (rows - np.load(saved))).sum(dtype=np.float64))
    return figures | {
        "kl": divergence / figures["tokens"],
        "bf16_perplexity": math.exp(loss / figures["tokens"]),
        "bf16_bytes_per_token": engine.info.kv_bytes_per_token,
    }


def run(arguments: argparse.Namespace) -> None:
    options = flags.options_of(arguments)
    text = read_text(arguments.text)
    source = locate_model(flags.model_of(arguments), arguments.revision, options)
    limit = options.max_seq_length or _core.context_limit(source, options)
    length = min(limit, _checks.integer("--window-len", arguments.window_len, 2))
    tokens = TextFront(source, None).raw_prompt(text).token_ids
    # Until a position has compressed pages behind it, it says nothing about them.
    exact = (options.kv_first_tokens, options.kv_recent_tokens)
    skipped = sum(-(-count // _core.PAGE_TOKENS) * _core.PAGE_TOKENS for count in exact)
    windows = [tokens[first : first + length] for first in range(0, len(tokens), length)]
    windows = [window for window in windows if len(window) > skipped + 1]
    if not windows:
        raise ValueError(
            f"{arguments.text} has {len(tokens)} tokens, in windows of {length}; a window needs "
            f"more than {skipped + 1}, since the first {skipped} see only exact pages"
        )
    options.max_seq_length, options.max_num_batched_requests = len(windows[0]), 1
    figures = _measure(source, options, windows, skipped)
    if arguments.json:
        print(json.dumps(figures))
        return
    report = (
        "{tokens} tokens scored\n"
        "perplexity     {perplexity:.4f} (bf16: {bf16_perplexity:.4f})\n"
        "KL from bf16   {kl:.5f}\n"
        "bytes a token  {bytes_per_token:.0f} (bf16: {bf16_bytes_per_token})"
    )
    print(report.format(**figures))
