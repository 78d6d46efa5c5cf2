"""Reads a command line as vLLM's and llama.cpp's users write it."""

import argparse
import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .._files import read_text


def _repeats(action: argparse.Action | None) -> bool:
    return isinstance(action, argparse._AppendAction)


def _takes_text(action: argparse.Action) -> bool:
    return action.nargs != 0 and (action.type is None or action.metavar == "TEXT")


def _word(value: object) -> object:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else value


class Parser(argparse.ArgumentParser):
    """Fails with one line, and takes no abbreviations, which a new flag could break."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see `{self.prog} --help`")

    def _get_option_tuples(self, option_string: str) -> Any:
        # argparse abbreviates flags with one dash whatever allow_abbrev says.
        found = super()._get_option_tuples(option_string)
        return [each for each in found if option_string.startswith(each[1])]

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """A flag overrides the same one in a --config file."""
        arguments, unknown = self.parse_known_args(self._with_dashes(words))
        if path := getattr(arguments, "config", None):
            given = self._with_dashes(self._words_in(path))
            try:
                defaults, unknown_there = self.parse_known_args(given)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            if arguments.model_first is not None:
                defaults.model = None
            for action in filter(_repeats, self._actions):
                if getattr(arguments, action.dest):
                    setattr(defaults, action.dest, None)
            unknown += unknown_there
            arguments, _ = self.parse_known_args(self._with_dashes(words), defaults)
        if unknown:
            self._refuse(unknown)
        return arguments

    def _refuse(self, unknown: Sequence[str]) -> NoReturn:
        flags = [word.partition("=")[0] for word in unknown if self._is_flag(word)]
        if not flags:
            advice = "give a prompt with --prompt, and " if self._knows("--prompt") else ""
            self.error(f"{unknown[0]!r} belongs to no option; {advice}quote a value with spaces")
        *others, last = dict.fromkeys(flags)
        named = f"{', '.join(others)} and {last} are" if others else f"{last} is"
        meant = " and ".join(filter(None, map(self._nearest, [*others, last])))
        guess = f" (did you mean {meant}?)" if meant else ""
        raise ValueError(f"{named} not supported{guess}; `{self.prog} --help` lists the options")

    def _nearest(self, flag: str) -> str | None:
        """Near enough for a slip of the fingers, and not for another engine's flag."""
        found = difflib.get_close_matches(flag, self._option_string_actions, 1, cutoff=0.9)
        return found[0] if found else None

    def other_names(self, words: Sequence[str]) -> dict[str, str]:
        """The long flags that were typed under another name, by their keywords."""
        flags = (word.partition("=")[0] for word in self._with_dashes(words) if word[:2] == "--")
        typed = {self._option_string_actions[f].dest: f for f in flags if self._knows(f)}
        return {name: f for name, f in typed.items() if name.replace("_", "-") not in f}

    @staticmethod
    def _is_flag(word: str) -> bool:
        return word.startswith("-") and word.lstrip("-")[:1].isalpha()

    def _knows(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def _with_dashes(self, words: Sequence[str]) -> list[str]:
        def mended(word: str) -> str:
            flag, equals, value = word.partition("=")
            dashed = flag.replace("_", "-")
            return dashed + equals + value if word[:2] == "--" and self._knows(dashed) else word

        return [mended(word) for word in words]

    def _words_in(self, path: Path) -> list[str]:
        import yaml

        text = read_text(path)
        try:
            settings = yaml.safe_load(text) or {}
            as_written = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(settings, dict):
            raise ValueError(f"{path} must map options to values, as in `port: 8000`")
        words: list[str] = []
        for key, value in settings.items():
            flag = f"--{str(key).replace('_', '-')}"
            action = self._option_string_actions.get(flag)
            if action is not None and _takes_text(action) and value is not None:
                # YAML would read a key of 0123 in octal, and a stop string of no as false.
                value = as_written.get(key, value)
            if isinstance(value, bool) and action is not None and action.nargs != 0:
                words += [flag, "on" if value else "off"]  # YAML reads these words as booleans.
            elif value is False and action is None and self._nearest(flag):
                words.append(flag)  # Misspelt, so that it would turn nothing off.
            elif value is False:
                words += [f"--no-{flag[2:]}"] * self._knows(f"--no-{flag[2:]}")
            elif value is True:
                words.append(flag)
            elif isinstance(value, list) and action is not None and action.nargs == "+":
                words += [flag, *map(str, value)]
            elif isinstance(value, list) and _repeats(action):
                is_one_prompt = value and all(isinstance(each, int) for each in value)
                words += [f"{flag}={_word(each)}" for each in ([value] if is_one_prompt else value)]
            elif value is not None:
                words.append(f"{flag}={_word(value)}")
        return words
