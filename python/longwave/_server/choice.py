"""One of a request's answers. Its text is made as tokens come, however slowly it is read."""

import time
from collections.abc import Callable

from .. import _core
from .._request import Prompt, Request
from .job import Delta, Job
from .metrics import Metrics


class Choice:
    def __init__(
        self,
        job: Job,
        prompt: Prompt,
        request: Request,
        metrics: Metrics,
        arrived_at: float,
        on_news: Callable[[], None],
    ) -> None:
        self.prompt = prompt
        self.request = request
        self.answer_tokens = 0
        self.cached_tokens = 0
        self.all_read = False
        self._prompt_only = job.prompt_only
        self._keeps_tokens = job.logprobs is not None or job.settings.returns_token_ids
        self._tokens: list[_core.TokenEvent] = []
        self._metrics = metrics
        self._on_news = on_news
        self._arrived_at = arrived_at
        self._first_token_at = self._last_token_at = 0.0

    def accept(self, event: _core.TokenEvent) -> None:
        if event.in_prompt:
            self._tokens.append(event)
            return
        if event.finish is _core.FinishReason.ERROR:
            self.request.fail(event.error)
        else:
            self._measure(event)
            if self._prompt_only:
                self.request.cut_short()
            else:
                self.request.accept(event)
                self.answer_tokens += 1
                if self._keeps_tokens:
                    self._tokens.append(event)
        if self.request.done:
            self._measure_whole()
        if self.request.done or self.request.unread:
            self._on_news()

    def read(self) -> Delta | None:
        """Tokens that give no text wait for one that does."""
        request = self.request
        if self.all_read or not (request.unread or request.done):
            return None
        self.all_read = request.done
        tokens, self._tokens = self._tokens, []
        text = "".join(request.unread)
        request.unread.clear()
        return Delta(text, tokens, request.finish_reason if request.done else None)

    def _measure(self, event: _core.TokenEvent) -> None:
        now, metrics = time.perf_counter(), self._metrics
        if self.answer_tokens:
            metrics.between_tokens.observe(now - self._last_token_at)
        else:
            self._first_token_at = now
            self.cached_tokens = event.admission.cached_tokens
            metrics.first_token.observe(now - self._arrived_at)
            metrics.queued.observe(event.admission.queued_seconds)
            metrics.prompt_tokens.inc(len(self.prompt.token_ids))
            metrics.cache_queries.inc(len(self.prompt.token_ids))
            metrics.cache_hits.inc(self.cached_tokens)
        self._last_token_at = now
        metrics.generation_tokens.inc(not self._prompt_only)

    def _measure_whole(self) -> None:
        metrics = self._metrics
        if self.request.error is not None:
            metrics.count_finish("error")
            return
        metrics.count_finish(self.request.finish_reason)
        metrics.whole.observe(self._last_token_at - self._arrived_at)
        metrics.prompt_length.observe(len(self.prompt.token_ids))
        metrics.answer_length.observe(self.answer_tokens)
        if self.answer_tokens > 1:
            decoding = self._last_token_at - self._first_token_at
            metrics.per_token.observe(decoding / (self.answer_tokens - 1))
