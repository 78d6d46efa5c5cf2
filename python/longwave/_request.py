"""One prompt's answer, while it grows and once it is done."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

from . import _core
from ._text_stream import Detokenizer, IdPrinter, StopFilter


@dataclass(frozen=True, kw_only=True)
class Result:
    text: str
    """Without special tokens or the stop string. For a model with no tokenizer, the ids."""
    token_ids: list[int]
    """With the token that ended the answer."""
    prompt: str | None
    """After any chat template; None if the prompt was given as ids."""
    prompt_token_ids: list[int]
    finish_reason: Literal["stop", "length"]
    ttft_ms: float
    """From the request to its first token."""
    tpot_ms: float | None
    """The mean time of each later token; None if there was none."""

    @property
    def outputs(self) -> "list[Result]":
        """Lets code written for vLLM read `outputs[0].text`."""
        return [self]


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str | None = None


class Request:
    def __init__(
        self, number: int, prompt: Prompt, detokenizer: Detokenizer | IdPrinter, stops: list[str]
    ) -> None:
        self.number = number
        self.unread: deque[str] = deque()
        self.done = False
        self._prompt = prompt
        self._detokenizer = detokenizer
        self._filter = StopFilter(stops)
        self._pieces: list[str] = []
        self._token_ids: list[int] = []
        self.error: str | None = None
        self._cut = False
        self._submitted_at = self._first_token_at = self._last_token_at = time.perf_counter()

    def accept(self, event: _core.TokenEvent) -> None:
        if event.finish is _core.FinishReason.ERROR:
            self.fail(event.error)
            return
        self._last_token_at = time.perf_counter()
        if not self._token_ids:
            self._first_token_at = self._last_token_at
        self._token_ids.append(event.token)

        ended = event.finish is not _core.FinishReason.NONE
        is_end_token = event.finish is _core.FinishReason.STOP
        text = "" if is_end_token else self._detokenizer.push(event.token)
        if ended:
            text = self._filter.push(text + self._detokenizer.unfinished()) + self._filter.held
        else:
            text = self._filter.push(text)
        if text:
            self._pieces.append(text)
            self.unread.append(text)
        self._cut = event.finish is _core.FinishReason.LENGTH and not self._filter.stopped
        self.done = ended or self._filter.stopped

    def cut_short(self) -> None:
        self._cut = self.done = True

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        return "length" if self._cut else "stop"

    def fail(self, reason: str) -> None:
        self.error, self.done = reason, True

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise RuntimeError(self.error)

    def result(self) -> Result:
        later_tokens = len(self._token_ids) - 1
        decoding_ms = 1000 * (self._last_token_at - self._first_token_at)
        return Result(
            text="".join(self._pieces),
            token_ids=self._token_ids,
            prompt=self._prompt.text,
            prompt_token_ids=self._prompt.token_ids,
            finish_reason=self.finish_reason,
            ttft_ms=1000 * (self._first_token_at - self._submitted_at),
            tpot_ms=decoding_ms / later_tokens if later_tokens else None,
        )
