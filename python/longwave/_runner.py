"""An engine with its checkpoint's text: what `LLM` and the commands are written on."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING

from . import _checks, _core
from ._request import Prompt, Request, Result
from ._sampling import SamplingParams, stop_strings
from ._source import locate_model
from ._text_front import TextFront

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

logger = logging.getLogger("longwave")


def follow_and_exit(
    model: str | PathLike[str], revision: str | None, options: _core.EngineOptions
) -> None:
    """Under mpirun only rank 0 comes back from this. The others run their shares until it ends."""
    if _core.follows(options):
        options.speculate = "off"  # Drafts are rank 0's own.
        _core.follow(locate_model(model, revision, options), options)
        raise SystemExit(0)


def load_engine(
    source: str,
    options: _core.EngineOptions,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> _core.Engine:
    engine = _core.Engine(source, options, on_progress)
    for note in engine.info.notes:
        logger.warning(note)
    return engine


class Runner:
    """Whichever reader is waiting steps the engine for all, so requests share their steps."""

    def __init__(self, engine: _core.Engine, text: TextFront) -> None:
        self.text = text
        self._engine = engine
        self._vocab_size = engine.info.vocab_size
        self._running: dict[int, Request] = {}
        # Re-entrant, because the garbage collector may close an abandoned stream at any point.
        self._lock = threading.RLock()
        for note in text.defaults.notes:
            logger.warning(note)

    def id_prompt(self, ids: Iterable[object]) -> Prompt:
        return Prompt(_checks.token_ids(ids, self._vocab_size))

    @contextmanager
    def start(self, jobs: Iterable[tuple[Prompt, SamplingParams]]) -> Iterator[list[Request]]:
        """Submits the jobs, and cancels those that are unfinished when the block is left."""
        requests: list[Request] = []
        try:
            with self._lock:
                for prompt, params in jobs:
                    requests.append(self._submit(prompt, params))
            yield requests
        finally:
            with self._lock:
                for request in requests:
                    self._release(request)

    def read(self, request: Request) -> Iterator[str]:
        while request.unread or not request.done:
            if request.unread:
                yield request.unread.popleft()
            else:
                self._step_for(request)
        request.raise_if_failed()

    def finish(self, request: Request) -> Result:
        for _ in self.read(request):
            pass
        return request.result()

    def logits(self, prompt: Prompt, stepwise: bool) -> npt.NDArray[np.float32]:
        with self._lock:
            return self._engine.logits(prompt.token_ids, stepwise)

    def _submit(self, prompt: Prompt, params: SamplingParams) -> Request:
        number = self._engine.submit(prompt.token_ids, self.text.sampling(params, self._vocab_size))
        detokenizer = self.text.detokenizer(prompt.token_ids)
        request = self._running[number] = Request(number, prompt, detokenizer, stop_strings(params))
        return request

    def _step_for(self, waiting: Request) -> None:
        with self._lock:
            if waiting.unread or waiting.done:
                return  # Another thread's step served it.
            try:
                for event in self._engine.step():
                    if request := self._running.get(event.request):
                        request.accept(event)
                        if request.done:
                            self._release(request)
            except KeyboardInterrupt:
                # The step's tokens may be lost, so no answer that was running can be trusted.
                for request in list(self._running.values()):
                    request.fail("a step that this request shared was interrupted")
                    self._release(request)
                raise

    def _release(self, request: Request) -> None:
        self._running.pop(request.number, None)
        self._engine.cancel(request.number)
