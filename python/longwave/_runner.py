"""An engine with its checkpoint's text: what `LLM` and the commands are written on."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING

from . import _checks, _core
from ._grammars import Grammars
from ._notes import note
from ._request import AnswerRules, Prompt, Result, Transcript
from ._sampling import SamplingParams
from ._source import locate_model
from ._text_front import TextFront

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt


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
    for each in engine.info.notes:
        note(each)
    return engine


@contextmanager
def naming_prompt(index: Callable[[], int], count: int) -> Iterator[None]:
    """Says which of several prompts a ValueError is about."""
    try:
        yield
    except ValueError as error:
        if count == 1:
            raise
        raise ValueError(f"the prompt at index {index()}: {error}") from None


class Runner:
    """Whichever reader is waiting steps the engine for all, so requests share their steps."""

    def __init__(self, engine: _core.Engine, text: TextFront) -> None:
        self.text = text
        self._engine = engine
        self._vocab_size = engine.info.vocab_size
        self._grammars = Grammars(text, engine.info)
        self._running: dict[int, Transcript] = {}
        # Re-entrant, because the garbage collector may close an abandoned stream at any point.
        self._lock = threading.RLock()
        self._process = os.getpid()
        for each in text.defaults.notes:
            note(each)

    def id_prompt(self, ids: Iterable[object]) -> Prompt:
        return Prompt(_checks.token_ids(ids, self._vocab_size))

    @contextmanager
    def start(
        self, jobs: Sequence[tuple[Prompt, SamplingParams]], *, streamed: bool = True
    ) -> Iterator[list[Transcript]]:
        """Submits each job's `n` requests, and cancels the unfinished when the block is left."""
        prepared = self._check(jobs)
        transcripts: list[Transcript] = []
        try:
            with self._lock:
                for (prompt, _), (sampling, rules) in zip(jobs, prepared, strict=True):
                    sampling.streamed = streamed
                    transcripts += self._submit(prompt, sampling, rules)
            yield transcripts
        finally:
            if os.getpid() == self._process:
                with self._lock:
                    for transcript in transcripts:
                        self._release(transcript)

    def read(self, transcript: Transcript) -> Iterator[tuple[str, str]]:
        """The reasoning and the answer, as they come."""
        thoughts, pieces, read = transcript.thoughts, transcript.pieces, [0, 0]
        while True:
            settled = self._has_settled(transcript)
            if read[0] < len(thoughts):
                yield thoughts[read[0]], ""
                read[0] += 1
            elif read[1] < len(pieces):
                yield "", pieces[read[1]]
                read[1] += 1
            elif settled:
                return transcript.raise_if_failed()
            else:
                self._step_for(transcript, sum(read))

    def finish(self, transcript: Transcript) -> Result:
        for _ in self.read(transcript):
            pass
        return transcript.result()

    def logits(self, prompt: Prompt, stepwise: bool) -> npt.NDArray[np.float32]:
        # Or the binding would import it, where a daemon thread that is ended at exit aborts.
        import numpy  # noqa: F401

        self._check_process()
        with self._lock:
            return self._engine.logits(prompt.token_ids, stepwise)

    def _check_process(self) -> None:
        """Before the lock, which a thread of the parent may have held at the fork."""
        if os.getpid() != self._process:
            self._engine.stats()  # Raises, and says why.

    def _check(
        self, jobs: Sequence[tuple[Prompt, SamplingParams]]
    ) -> list[tuple[_core.SamplingParams, AnswerRules]]:
        """Before any is submitted. Returns what each job's SamplingParams come to."""
        self._check_process()
        prepared: list[tuple[_core.SamplingParams, AnswerRules]] = []
        shared: dict[int, tuple[_core.SamplingParams, AnswerRules]] = {}
        with naming_prompt(prepared.__len__, len(jobs)):
            for prompt, params in jobs:
                self._engine.check(prompt.token_ids)
                if id(params) not in shared:
                    shared[id(params)] = self._sampling(prompt, params), self.text.rules(params)
                elif params.structured_outputs:
                    # A grammar depends on whether the prompt opens a thought; the rules do not.
                    _, rules = shared[id(params)]
                    shared[id(params)] = self._sampling(prompt, params), rules
                prepared.append(shared[id(params)])
        return prepared

    def _sampling(self, prompt: Prompt, params: SamplingParams) -> _core.SamplingParams:
        sampling = self.text.sampling(params, self._vocab_size)
        if params.structured_outputs:
            try:
                self._grammars.constrain(sampling, prompt, params.structured_outputs)
            except ValueError as error:
                raise ValueError(f"the answer cannot be constrained: {error}") from None
        return sampling

    def _submit(
        self, prompt: Prompt, sampling: _core.SamplingParams, rules: AnswerRules
    ) -> Iterator[Transcript]:
        seed = self.text.seed_for(rules.params)
        for choice in range(int(rules.params.n)):
            sampling.seed = None if seed is None else (seed + choice) % 2**64
            number = self._engine.submit(prompt.token_ids, sampling)
            request = self.text.request(prompt, rules)
            transcript = self._running[number] = Transcript(number, request, self.text.token_bytes)
            yield transcript

    def _has_settled(self, transcript: Transcript) -> bool:
        """A request is released only once its last text is in the transcript."""
        return transcript.number not in self._running

    def _step_for(self, waiting: Transcript, read: int) -> None:
        self._check_process()
        with self._lock:
            if len(waiting.thoughts) + len(waiting.pieces) > read or self._has_settled(waiting):
                return  # Another thread's step served it.
            try:
                for event in self._engine.step():
                    if transcript := self._running.get(event.request):
                        transcript.accept(event)
                        if transcript.request.done:
                            self._release(transcript)
            except KeyboardInterrupt:
                # The step's tokens may be lost, so no answer that was running can be trusted.
                for transcript in list(self._running.values()):
                    transcript.request.fail("a step that this request shared was interrupted")
                    self._release(transcript)
                raise

    def _release(self, transcript: Transcript) -> None:
        if self._running.pop(transcript.number, None):
            self._engine.cancel(transcript.number)
