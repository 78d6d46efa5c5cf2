"""Hands jobs to the engine's thread, and its tokens to their choices, on the event loop."""

import asyncio
import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .. import _core
from .._request import Request
from .._sampling import stop_strings
from .choice import Choice
from .errors import ApiError
from .job import Job
from .metrics import Metrics
from .served_model import ServedModel

logger = logging.getLogger("longwave")


@dataclass
class Generation:
    """A job under way. Its choices are in order of prompt, then of `n`."""

    choices: list[Choice] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    failure: ApiError | None = None

    async def wait(self) -> None:
        """Until a choice has more to read. Raises ApiError if one has failed."""
        await self.news.wait()
        self.news.clear()
        for choice in self.choices:
            if choice.request.error is not None:
                raise ApiError(choice.request.error, status=500)
        if self.failure:
            raise self.failure


class Dispatcher:
    def __init__(
        self, engine: _core.EngineThread, model: ServedModel, metrics: Metrics, capacity: int
    ) -> None:
        """`capacity` is the most choices that may run and wait together."""
        self.closed_because: str | None = None
        self._engine = engine
        self._model = model
        self._metrics = metrics
        self._capacity = capacity
        self._unfinished: dict[int, tuple[Choice, Generation]] = {}
        self._idle = asyncio.Event()
        self._idle.set()

    def check_can_take(self, choices: int) -> None:
        if self.closed_because:
            raise ApiError(self.closed_because, status=503)
        if choices > self._capacity:
            raise ApiError(f"the request has {choices} choices; the most is {self._capacity}", "n")
        if len(self._unfinished) + choices > self._capacity:
            raise ApiError(
                "the queue is full; try again shortly", status=429, code="rate_limit_exceeded"
            )

    @contextmanager
    def start(self, job: Job, arrived_at: float) -> Iterator[Generation]:
        """Cancels the choices that are unfinished when the block is left."""
        self.check_can_take(len(job.prompts) * job.settings.n)
        generation = Generation()
        try:
            self._submit(job, generation, arrived_at)
            yield generation
        finally:
            for choice in generation.choices:
                if choice.request.number in self._unfinished:
                    self._release(choice.request.number)
                    self._metrics.count_finish("abort")

    def deliver(self) -> None:
        """Call when the engine's file descriptor is readable."""
        for event in self._engine.take_events():
            if entry := self._unfinished.get(event.request):
                entry[0].accept(event)
                if entry[0].request.done:
                    self._release(event.request)
        if failure := self._engine.failure():
            self.closed_because = f"the device has failed, so restart the server: {failure}"
            logger.error(self.closed_because)
            self.fail_all(ApiError(self.closed_because, status=500))

    def fail_all(self, error: ApiError) -> None:
        for number, (_, generation) in list(self._unfinished.items()):
            generation.failure = error
            generation.news.set()
            self._release(number)
            self._metrics.count_finish("error")

    async def wait_until_idle(self) -> None:
        await self._idle.wait()

    def _submit(self, job: Job, generation: Generation, arrived_at: float) -> None:
        samplings = [self._sampling(job, index) for index in range(job.settings.n)]
        pairs = list(itertools.product(job.prompts, samplings))
        first = self._engine.submit([(prompt.token_ids, sampling) for prompt, sampling in pairs])
        stops = stop_strings(job.settings.params)
        for number, (prompt, _) in enumerate(pairs, first):
            request = Request(number, prompt, self._model.text.detokenizer(prompt.token_ids), stops)
            choice = Choice(job, prompt, request, self._metrics, arrived_at, generation.news.set)
            generation.choices.append(choice)
            self._unfinished[number] = (choice, generation)
        self._idle.clear()

    def _sampling(self, job: Job, index: int) -> _core.SamplingParams:
        """Each of a prompt's choices takes the next seed."""
        sampling = self._model.text.sampling(job.settings.params, self._model.vocab_size)
        sampling.logprobs, sampling.prompt_logprobs = job.logprobs, job.prompt_logprobs
        if sampling.seed is not None:
            sampling.seed = (sampling.seed + index) % 2**64
        return sampling

    def _release(self, number: int) -> None:
        del self._unfinished[number]
        self._engine.cancel(number)
        if not self._unfinished:
            self._idle.set()
