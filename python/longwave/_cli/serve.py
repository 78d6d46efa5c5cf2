"""Serve a model over OpenAI's HTTP API."""

import argparse
import ipaddress
import os
import sys

from .. import _checks, _core
from .._runner import logger
from .._source import locate_model
from .._text_front import TextFront
from . import arguments as flags
from .console import load_with_progress

_KEY_VARIABLES = ("LONGWAVE_API_KEY", "VLLM_API_KEY")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_arguments(parser)
    group = parser.add_argument_group("server")
    group.add_argument("--host", default="127.0.0.1", help="0.0.0.0 is every network interface")
    for flag, kind, default, meaning in (
        ("--port", int, 8000, "0 takes a free one"),
        ("--max-queued-requests", int, 1024, "that may wait for the batch; more get a 429"),
        ("--shutdown-timeout", float, 30, "seconds that answers get to end after SIGTERM"),
    ):
        meaning += " (default: %(default)s)"
        group.add_argument(flag, type=kind, default=default, metavar="N", help=meaning)
    group.add_argument(
        "--api-key", nargs="+", metavar="KEY", help=f"clients must send one (${_KEY_VARIABLES[0]})"
    )
    group.add_argument(
        "--served-model-name", nargs="+", metavar="NAME", help="what clients call the model"
    )

    group = parser.add_argument_group("chat")
    group.add_argument("--chat-template", metavar="FILE", help="a Jinja template, or its file")
    group.add_argument("--enable-auto-tool-choice", action="store_true", help=argparse.SUPPRESS)
    group.add_argument(
        "--tool-call-parser",
        choices=("hermes", "llama3_json"),
        help="the format of tool calls (default: the chat template's)",
    )
    group.add_argument(
        "--reasoning-parser",
        choices=("qwen3", "deepseek_r1"),
        help="give <think> text apart from the answer",
    )


def _api_keys(arguments: argparse.Namespace) -> list[str]:
    keys = arguments.api_key or [os.environ[name] for name in _KEY_VARIABLES if os.getenv(name)]
    if not all(keys):
        raise ValueError("--api-key is empty; give a key, or leave the option out")
    return keys


def _engine_options(arguments: argparse.Namespace) -> _core.EngineOptions:
    options = flags.options_of(arguments)
    options.fill_gpu_memory = options.warm_up = True
    options.enable_prefix_caching = arguments.enable_prefix_caching is not False
    return options


def run(arguments: argparse.Namespace) -> None:
    import asyncio

    from .._server import lifetime
    from .._server.served_model import ServedModel
    from .._server.tool_calls import format_of_template

    name, options = flags.model_of(arguments), _engine_options(arguments)
    if not arguments.shutdown_timeout >= 0:
        raise ValueError(
            f"--shutdown-timeout is {arguments.shutdown_timeout}; it must be 0 or more"
        )
    server_options = lifetime.ServerOptions(
        api_keys=_api_keys(arguments),
        max_queued_requests=_checks.integer(
            "--max-queued-requests", arguments.max_queued_requests, 0
        ),
        shutdown_seconds=arguments.shutdown_timeout,
    )
    port = _checks.integer("--port", arguments.port, 0, 65535)
    with lifetime.bind(arguments.host, port) as listener:
        source = locate_model(name, arguments.revision, options)
        text = TextFront(source, flags.template_of(arguments), samples=True)
        if arguments.chat_template is not None:
            text.need_template()
        engine = load_with_progress(source, options)
        info = engine.info
        model = ServedModel(
            names=arguments.served_model_name or [name],
            text=text,
            vocab_size=info.vocab_size,
            context=info.max_seq_length,
            tool_format=arguments.tool_call_parser
            or format_of_template(text.template_source or ""),
            splits_reasoning=arguments.reasoning_parser is not None,
        )
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        banner = (
            f"Serving {model.names[0]} on {info.device_name}, with {info.max_num_batched_requests} "
            f"slots and a KV cache of {info.kv_cache_tokens} tokens, at {url}/v1"
        )
        for note in text.defaults.notes:
            logger.warning(note)
        if not server_options.api_keys and not ipaddress.ip_address(host).is_loopback:
            logger.warning("anyone who can reach this machine can use the server; see --api-key")
        asyncio.run(
            lifetime.serve(
                engine, model, listener, server_options, lambda: print(banner, file=sys.stderr)
            )
        )
