"""Hold a conversation in the terminal."""

import argparse
import contextlib
import importlib
import signal
import sys
from collections.abc import Iterator

from .._runner import Runner, logger
from .._source import locate_model
from .._text_front import TextFront
from . import arguments as flags
from .console import load_with_progress, note_if_cut, print_answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_arguments(parser)
    flags.add_answer_arguments(parser)


def _lines(interactive: bool) -> Iterator[str]:
    if interactive:
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # Gives input() editing and history.
        print("/clear starts again; Ctrl-C stops an answer; /exit or Ctrl-D ends.", file=sys.stderr)
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if interactive else "").removeprefix("\ufeff").strip():
                yield line


@contextlib.contextmanager
def _ctrl_c_ends_only_this(interactive: bool) -> Iterator[None]:
    if not interactive:
        yield
        return
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print()
    finally:
        signal.signal(signal.SIGINT, outer)


def run(arguments: argparse.Namespace) -> None:
    model, options = flags.model_of(arguments), flags.options_of(arguments)
    params, template = flags.answer_params_of(arguments), flags.template_of(arguments)
    source = locate_model(model, arguments.revision, options)
    text = TextFront(source, template)
    text.need_template()
    engine = load_with_progress(source, options)
    runner = Runner(engine, text)

    interactive = sys.stdin.isatty()
    history = flags.opening_messages_of(arguments)
    for line in _lines(interactive):
        if line == "/exit":
            return
        if line == "/clear":
            history = flags.opening_messages_of(arguments)
            continue
        messages = [*history, {"role": "user", "content": line}]
        prompt = text.chat_prompt(messages, flags.template_variables_of(arguments))
        if interactive and len(prompt.token_ids) >= engine.info.max_seq_length:
            logger.warning("that does not fit in the context; shorten it, or /clear")
            continue
        with _ctrl_c_ends_only_this(interactive), runner.start([(prompt, params)]) as (request,):
            result = print_answer(runner, request)
            note_if_cut(result, params)
            history = [*messages, {"role": "assistant", "content": result.text}]
