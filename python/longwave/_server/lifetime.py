"""From a loaded engine to a drained server."""

import asyncio
import gc
import logging
import random
import signal
import socket
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .. import _core
from .app import Api
from .dispatcher import Dispatcher
from .errors import ApiError
from .metrics import Metrics
from .served_model import ServedModel

# How long a client gets to read what is left, once the engine has stopped.
_FLUSH_SECONDS = 2
_BACKLOG = 1024
_WARM_UP_LENGTHS = [16 << power for power in range(8)]


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    api_keys: list[str]
    max_queued_requests: int
    shutdown_seconds: float


def bind(host: str, port: int) -> socket.socket:
    """Claims the port before the model loads. Until the server listens, clients are refused."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise ValueError(
            f"cannot listen on {host} port {port}: {error.strerror}; change --host or --port"
        ) from None
    return bound


def warm_up(engine: _core.Engine) -> None:
    """Has a GPU load its kernels and make its plans now, and not while streams wait."""
    info, draw = engine.info, random.Random(0)

    def run(lengths: list[tuple[int, int]], logprobs: int | None = None) -> None:
        params = _core.SamplingParams()
        params.ignore_eos, params.logprobs = True, logprobs
        for prompt_length, params.max_tokens in lengths:
            size = min(prompt_length, info.max_seq_length - 1)
            engine.submit(draw.choices(range(info.vocab_size), k=size), params)
        left = len(lengths)
        while left:
            left -= sum(event.finish is not _core.FinishReason.NONE for event in engine.step())

    for length in _WARM_UP_LENGTHS:
        run([(length, 1)], logprobs=1)
    # One leaves at each step, so that every size of batch is met.
    run([(1, 1 + index) for index in range(info.max_num_batched_requests)])


def _http_logger() -> logging.Logger:
    """aiohttp would log the bytes of a request that it cannot parse, and those may be a prompt."""
    logger = logging.getLogger("longwave.http")
    unparsed = (HttpProcessingError, web.RequestPayloadError)
    logger.addFilter(lambda entry: not (entry.exc_info and isinstance(entry.exc_info[1], unparsed)))
    return logger


async def _drain(dispatcher: Dispatcher, signalled: asyncio.Event, seconds: float) -> None:
    """Lets the answers under way end, until the time is up or another signal comes."""
    dispatcher.closed_because = "the server is shutting down"
    signalled.clear()
    waits = [asyncio.ensure_future(wait()) for wait in (dispatcher.wait_until_idle, signalled.wait)]
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    dispatcher.fail_all(ApiError("the server shut down before this answer ended", status=503))


async def serve(
    engine: _core.Engine,
    model: ServedModel,
    listener: socket.socket,
    options: ServerOptions,
    on_ready: Callable[[], None],
) -> None:
    """Runs until SIGTERM or SIGINT."""
    info, owner = engine.info, _core.EngineThread(engine)
    # aiohttp caches its handlers for good, and the engine must go before the process does.
    thread = weakref.proxy(owner)
    metrics = Metrics(model.names[0], thread, info.kv_cache_tokens)
    capacity = info.max_num_batched_requests + options.max_queued_requests
    dispatcher = Dispatcher(thread, model, metrics, capacity)
    runner = web.AppRunner(
        Api(model, dispatcher, metrics, options.api_keys).application(),
        handler_cancellation=True,  # When a client leaves.
        access_log=None,
        logger=_http_logger(),
        shutdown_timeout=_FLUSH_SECONDS,
    )
    loop, signalled = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(thread.fileno(), dispatcher.deliver)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signalled.set)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        gc.freeze()  # A full collection of what has been imported would make every stream pause.
        on_ready()
        await signalled.wait()
        await _drain(dispatcher, signalled, options.shutdown_seconds)
    finally:
        await runner.cleanup()
        loop.remove_reader(thread.fileno())
        owner.close()
        gc.unfreeze()
