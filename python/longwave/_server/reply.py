"""Sends a job's answers: all at once, or as server-sent events."""

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import Callable

from aiohttp import web

from .choice import Choice
from .dispatcher import Generation
from .errors import ApiError
from .job import Delta, Job, Json

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # Or nginx would hold the events back.
}
# Spelling the logprobs of more, as an echo or a late reader needs, would make other streams pause.
_MOST_TOKENS_ON_LOOP = 128
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _event(payload: Json) -> str:
    return f"data: {_encode(payload)}\n\n"


class Reply:
    def __init__(self, job: Job, generation: Generation) -> None:
        self._job = job
        self._generation = generation
        self._choices = generation.choices
        self._writers = [job.writer(choice.prompt) for choice in self._choices]
        self._header = {
            "id": job.id_prefix + uuid.uuid4().hex,
            "object": job.chunk_object if job.settings.stream else job.whole_object,
            "created": int(time.time()),
            "model": job.model,
        }

    async def send(self, request: web.Request) -> web.StreamResponse:
        return await (self._stream(request) if self._job.settings.stream else self._whole())

    async def _whole(self) -> web.Response:
        while True:
            await self._generation.wait()
            if all(choice.request.done for choice in self._choices):
                break
        return web.json_response(text=await self._news_as(self._spell_whole))

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers=_STREAM_HEADERS)
        # The client may go between two writes.
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            try:
                while not all(choice.all_read for choice in self._choices):
                    await self._generation.wait()
                    await response.write((await self._news_as(self._spell_events)).encode())
                usage = self._header | {"choices": [], "usage": self._usage()}
                ending = _event(usage) if self._job.settings.final_usage else ""
            except ApiError as error:
                ending = _event(error.as_json())
            await response.write_eof(f"{ending}data: [DONE]\n\n".encode())
        return response

    async def _news_as(self, spell: Callable[[dict[int, Delta]], str]) -> str:
        deltas = {index: new for index, each in enumerate(self._choices) if (new := each.read())}
        if sum(len(delta.tokens) for delta in deltas.values()) <= _MOST_TOKENS_ON_LOOP:
            return spell(deltas)
        return await asyncio.to_thread(spell, deltas)

    def _spell_whole(self, deltas: dict[int, Delta]) -> str:
        choices = [
            self._numbered(index, self._writers[index].whole(delta), delta)
            for index, delta in deltas.items()
        ]
        return _encode(self._header | {"choices": choices, "usage": self._usage()})

    def _spell_events(self, deltas: dict[int, Delta]) -> str:
        settings, events = self._job.settings, ""
        usage = self._usage() if settings.running_usage else None
        for index, delta in deltas.items():
            *openings, news = self._writers[index].chunks(delta)
            parts = [{"index": index, **each} for each in openings]
            for part in (*parts, self._numbered(index, news, delta)):
                chunk = {**self._header, "choices": [part]}
                if settings.final_usage:
                    chunk["usage"] = usage
                events += _event(chunk)
        return events

    def _numbered(self, index: int, choice: Json, delta: Delta) -> Json:
        choice = {"index": index, **choice}
        if self._job.settings.returns_token_ids:
            choice["token_ids"] = [each.token for each in delta.tokens if not each.in_prompt]
        return choice

    def _usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        firsts: list[Choice] = self._choices[:: self._job.settings.n]
        prompt_tokens = sum(len(choice.prompt.token_ids) for choice in firsts)
        answer_tokens = sum(choice.answer_tokens for choice in self._choices)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": answer_tokens,
            "total_tokens": prompt_tokens + answer_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(each.cached_tokens for each in firsts)},
        }
