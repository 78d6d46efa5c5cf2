"""The `longwave` command. Results go to standard output, and all else to standard error."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import _core
from .._runner import follow_and_exit
from . import (
    bench,
    chat,
    compile_kernel,
    emulate,
    evaluate,
    generate,
    info,
    plan,
    selftest,
    serve,
    tiles,
    trace,
)
from .arguments import Parser, model_of, options_of

_COMMANDS = {
    "generate": generate,
    "chat": chat,
    "serve": serve,
    "bench": bench,
    "eval": evaluate,
    "plan": plan,
    "trace": trace,
    "tiles": tiles,
    "compile": compile_kernel,
    "emulate": emulate,
    "selftest": selftest,
    "info": info,
}
_SHARDED_COMMANDS = ("generate", "chat", "serve", "bench", "eval")


def _parser() -> Parser:
    parser = Parser(prog="longwave", description="Runs a language model, one kernel a step.")
    parser.add_argument("--version", action="version", version=f"longwave {_core.VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser


def main(argv: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    try:
        arguments, unknown = _parser().parse_known_args(argv)
        if unknown:
            raise ValueError(
                f"{unknown[0].partition('=')[0]} is not supported; "
                f"`longwave {arguments.command} --help` lists the options"
            )
        if arguments.command in _SHARDED_COMMANDS and arguments.tensor_parallel:
            options = options_of(arguments, placement=None, window=None)
            follow_and_exit(model_of(arguments), arguments.revision, options)
        _COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MemoryError:
        print("longwave: out of memory; choose a smaller model or context", file=sys.stderr)
        return 2
    except (ValueError, RuntimeError, OSError) as error:
        print(f"longwave: {error}", file=sys.stderr)
        return 2
    return 0


def run() -> NoReturn:
    # Python would handle Ctrl-C only after the step or download under way. Nothing needs undoing.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    notes = logging.StreamHandler()
    notes.setFormatter(logging.Formatter("note: %(message)s"))
    logging.getLogger("longwave").addHandler(notes)
    sys.exit(main(sys.argv[1:]))
