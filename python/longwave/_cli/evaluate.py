"""Score a text, and show what quantised weights or a KV cache type cost against bf16."""

from __future__ import annotations

import argparse
import json
import math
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

    Logits = npt.NDArray[np.float32]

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


class _Scorer:
    """Gives a window's logits with the types that were asked for, and with bf16."""

    _TYPES = (
        "cache_type_k",
        "cache_type_v",
        "cache_type_k_cpu",
        "cache_type_v_cpu",
        "quantization",
    )

    def __init__(self, source: str, options: _core.EngineOptions) -> None:
        self._source, self._options = source, options
        asked = [getattr(options, name) for name in self._TYPES]
        self._types = (asked, ["bf16", "bf16", "", "", ""])
        self._engines: dict[int, _core.Engine] = {}
        # Ranks serve one engine at a time.
        self._both_fit = options.tensor_parallel == 1
        self.cache_bytes: dict[int, tuple[int, int]] = {}
        """For a token and for a sequence."""

    def logits(self, tokens: list[int]) -> tuple[Logits, Logits]:
        loaded_first = sorted((0, 1), key=lambda which: which not in self._engines)
        found = {which: self._engine(which).logits(tokens, False) for which in loaded_first}
        return found[0], found[1]

    def _engine(self, which: int) -> _core.Engine:
        """A model that fits only once is loaded again for each window."""
        if which not in self._engines and self._engines and self._both_fit:
            try:
                self._load(which)
            except (RuntimeError, MemoryError):
                self._both_fit = False
        if which not in self._engines:
            self._engines.clear()
            self._load(which)
        return self._engines[which]

    def _load(self, which: int) -> None:
        for name, value in zip(self._TYPES, self._types[which], strict=True):
            setattr(self._options, name, value)
        engine = self._engines[which] = load_with_progress(self._source, self._options)
        self.cache_bytes[which] = engine.info.kv_bytes_per_token, engine.info.kv_bytes_per_sequence
        if self._options.device == "auto" and self._both_fit and self._options.n_gpu_layers < 0:
            self._options.device = engine.info.device  # The second must not settle for another.


def _to_log_probabilities(rows: Logits) -> None:
    import numpy as np

    if not np.isfinite(rows).all():
        raise RuntimeError("the model gave NaN or infinite logits; check its weights")
    rows -= rows.max(-1, keepdims=True)
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True))


def _sums(scorer: _Scorer, window: list[int], skipped: int) -> Iterator[tuple[float, float, float]]:
    """The loss, bf16's loss and the divergence, of a few rows at a time."""
    import numpy as np

    both = scorer.logits(window[:-1])
    for first in range(skipped, len(window) - 1, ROWS_AT_ONCE):
        rows, exact = (logits[first : first + ROWS_AT_ONCE] for logits in both)
        _to_log_probabilities(rows)
        _to_log_probabilities(exact)
        targets = range(len(rows)), window[first + 1 : first + 1 + len(rows)]
        terms = (-rows[targets], -exact[targets], np.exp(exact) * (exact - rows))
        loss, exact_loss, divergence = (float(each.sum(dtype=np.float64)) for each in terms)
        yield loss, exact_loss, divergence


def _measure(
    source: str, options: _core.EngineOptions, windows: list[list[int]], skipped: int
) -> dict[str, float]:
    """It holds one window's logits at a time, however long the text."""
    scorer = _Scorer(source, options)
    tokens = sum(len(window) - 1 - skipped for window in windows)
    sums = [each for window in windows for each in _sums(scorer, window, skipped)]
    loss, exact_loss, divergence = (sum(column) / tokens for column in zip(*sums, strict=True))
    token_bytes, sequence_bytes = scorer.cache_bytes[0]
    return {
        "tokens": tokens,
        "bytes_per_token": token_bytes + sequence_bytes / len(windows[0]),
        "perplexity": math.exp(loss),
        "kl": divergence,
        "bf16_perplexity": math.exp(exact_loss),
        "bf16_bytes_per_token": scorer.cache_bytes[1][0],
    }


def run(arguments: argparse.Namespace) -> None:
    options = flags.options_of(arguments)
    text = read_text(arguments.text)
    source = locate_model(flags.model_of(arguments), arguments.revision, options)
    limit = options.max_seq_length or _core.context_limit(source, options)
    length = min(limit, _checks.integer("--window-len", arguments.window_len, 2))
    tokens = TextFront(source, adapter=options.lora).raw_prompt(text).token_ids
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
