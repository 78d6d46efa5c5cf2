"""The flags that commands share, and what they come to."""

import argparse
import json
from pathlib import Path
from typing import Any

from .. import _core
from .._files import read_text
from .._formats import CALL_FORMATS, REASONING_FORMATS
from .._options import ENGINE_OPTIONS, IDLE_OPTIONS, engine_options, take_text_options, token_count
from .._sampling import SamplingParams
from .._structured import StructuredOutputsParams
from .._text_front import TextOptions

_PLACEMENTS = ("auto", "m-tile", "m-split", "flat")
_METAVARS: dict[Any, str] = {int: "N", token_count: "N", float: "X"}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def integers(text: str) -> list[int]:
    """Reads "1,2,3", also with spaces or as JSON prints it."""
    try:
        values = [int(word) for word in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        values = []
    if not values:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers like 1,2,3")
    return values


def add_model_name(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument(
        "model_first", nargs="?", metavar="MODEL", help="a folder, a hub name or synthetic:NAME"
    )
    group = parser.add_argument_group("model and device")
    group.add_argument("--model", "-hf", help="the same as MODEL")
    group.add_argument("--revision", help="a hub model's branch, tag or commit")
    return group


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = add_model_name(parser)
    for option in ENGINE_OPTIONS:
        flags = [_flag(name) for name in (option.name, option.vllm_name) if name]
        flags += [option.short_flag] if option.short_flag else []
        if option.kind is bool:
            group.add_argument(*flags, action=argparse.BooleanOptionalAction, help=option.help)
            continue
        metavar = _METAVARS.get(option.kind)
        group.add_argument(*flags, type=option.kind, metavar=metavar, help=option.help)
    group.add_argument("--config", type=Path, metavar="FILE", help="options, in a YAML file")
    group.add_argument("--dtype", help=argparse.SUPPRESS)
    for name, takes_value in IDLE_OPTIONS.items():
        action: Any = "store" if takes_value else argparse.BooleanOptionalAction
        group.add_argument(_flag(name), action=action, help=argparse.SUPPRESS)


def model_of(arguments: argparse.Namespace) -> str:
    names = [name for name in (arguments.model_first, arguments.model) if name is not None]
    if not names:
        raise ValueError("no model was named; try --model HuggingFaceTB/SmolLM2-135M-Instruct")
    if len(names) > 1:
        raise ValueError(f"two models were named, {names[0]!r} and {names[1]!r}; give one")
    return str(names[0])


def options_of(
    arguments: argparse.Namespace, notes: Any = True, **changes: object
) -> _core.EngineOptions:
    names = [option.name for option in ENGINE_OPTIONS] + ["dtype", *IDLE_OPTIONS]
    return engine_options({name: getattr(arguments, name) for name in names} | changes, notes)


def placements_of(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """The options of each mode, where --placement may be a list, or all. m-tile gets the window."""
    text = "auto" if arguments.placement is None else arguments.placement
    names = _PLACEMENTS if text == "all" else dict.fromkeys(text.split(","))
    windowed = {"m-tile"} if "m-tile" in names else set(names)
    return [
        {"placement": name, "window": arguments.window if name in windowed else None}
        for name in names
    ]


def add_context_argument(parser: argparse.ArgumentParser, default: int) -> None:
    meaning = "tokens that each sequence has cached (default: %(default)s)"
    parser.add_argument("--context", type=int, default=default, metavar="N", help=meaning)


def add_sampling_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    group = parser.add_argument_group(f"sampling (default: {default})")
    group.add_argument("--temperature", type=float, metavar="X", help="0 is greedy")
    group.add_argument("--top-k", type=int, metavar="N", help="keep the N likeliest tokens")
    group.add_argument("--top-p", type=float, metavar="X", help="keep this much of the probability")
    group.add_argument(
        "--min-p",
        type=float,
        metavar="X",
        help="keep tokens X times as likely as the best",
    )
    group.add_argument("--seed", type=int, metavar="N", help="make the answer repeatable")


def sampling_of(arguments: argparse.Namespace, **more: Any) -> SamplingParams:
    names = ("temperature", "top_k", "top_p", "min_p", "seed")
    return SamplingParams(**{name: getattr(arguments, name) for name in names}, **more)


def json_value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not valid JSON: {error}") from None


def add_text_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("chat template")
    add = group.add_argument
    add("--chat-template", metavar="FILE", help="a Jinja template, or its file")
    add("--default-chat-template-kwargs", type=json_value, metavar="JSON", help="its variables")
    add("--parse-special-tokens", action="store_true", help="let messages spell control tokens")
    add("--tool-call-parser", choices=CALL_FORMATS, help="of calls (default: the template's)")
    add("--reasoning-parser", choices=REASONING_FORMATS, help="keep reasoning out of the answer")
    add = parser.add_argument_group("the checkpoint's sampling settings").add_argument
    add(
        "--generation-config", metavar="FOLDER", help="auto (the default), vllm for none, or others"
    )
    add("--override-generation-config", type=json_value, metavar="JSON", help="amends them")
    return group


def add_answer_arguments(parser: argparse.ArgumentParser) -> None:
    group = add_text_arguments(parser)
    group.add_argument("--system", metavar="TEXT", help="a system message")
    group.add_argument("--no-think", action="store_true", help="turn a model's reasoning off")

    group = parser.add_argument_group("length")
    group.add_argument(
        "--max-new-tokens",
        "--max-tokens",
        type=int,
        metavar="N",
        help="longest answer (default: the checkpoint's, or the rest of the context)",
    )
    group.add_argument(
        "--stop", action="append", metavar="TEXT", help="end before this text; may repeat"
    )
    group.add_argument("--ignore-eos", action="store_true", help="go on past the end tokens")

    add = (
        parser.add_argument_group("what the answer must be")
        .add_mutually_exclusive_group()
        .add_argument
    )
    add("--json-schema", type=Path, metavar="FILE", help="JSON that fits this schema")
    add("--regex", metavar="PATTERN", help="a match of this regular expression")
    add("--grammar", type=Path, metavar="FILE", help="a text of this grammar, in GBNF or Lark")
    add_sampling_arguments(parser, "the checkpoint's generation_config.json")


def _structured_of(arguments: argparse.Namespace) -> StructuredOutputsParams | None:
    if arguments.json_schema is not None:
        text = read_text(arguments.json_schema)
        try:
            return StructuredOutputsParams(json=text)
        except ValueError as error:
            raise ValueError(f"{arguments.json_schema}: {error}") from None
    if arguments.grammar is not None:
        return StructuredOutputsParams(grammar=read_text(arguments.grammar))
    return None if arguments.regex is None else StructuredOutputsParams(regex=arguments.regex)


def answer_params_of(arguments: argparse.Namespace) -> SamplingParams:
    return sampling_of(
        arguments,
        max_tokens=arguments.max_new_tokens,
        stop=arguments.stop,
        ignore_eos=arguments.ignore_eos,
        structured_outputs=_structured_of(arguments),
    )


def _template_of(arguments: argparse.Namespace) -> str | Path | None:
    template: str | None = arguments.chat_template
    if template is None or "{{" in template or "{%" in template:
        return template
    return Path(template)


def text_options_of(arguments: argparse.Namespace) -> TextOptions:
    return take_text_options(vars(arguments) | {"chat_template": _template_of(arguments)})


def template_variables_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"enable_thinking": False} if arguments.no_think else {}


def opening_messages_of(arguments: argparse.Namespace) -> list[dict[str, str]]:
    return [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
