"""Parts a model's `<think>` text from its answer, the same way however the text is cut."""

import enum

from .markers import split_at

_OPEN, _CLOSE = "<think>", "</think>"


class _Place(enum.Enum):
    START = enum.auto()
    THOUGHT = enum.auto()
    ANSWER = enum.auto()


class ReasoningSplitter:
    def __init__(self, prompt: str) -> None:
        """Some templates open the thought themselves."""
        self._place = _Place.THOUGHT if prompt.rstrip().endswith(_OPEN) else _Place.START
        self._after_marker = self._place is _Place.THOUGHT
        self._held = ""

    def push(self, text: str, last: bool) -> tuple[str, str]:
        """The new reasoning, and the new answer."""
        text, self._held, reasoning = self._held + text, "", ""
        if self._place is _Place.START:
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                text, self._place, self._after_marker = opening[len(_OPEN) :], _Place.THOUGHT, True
            elif _OPEN.startswith(opening) and not last:
                self._held = text
                return "", ""
            else:
                self._place = _Place.ANSWER
        if self._place is _Place.THOUGHT:
            reasoning, text, closed = split_at(self._trimmed(text), _CLOSE, last)
            if not closed:
                self._held = text
                return reasoning, ""
            self._place, self._after_marker = _Place.ANSWER, True
        return reasoning, self._trimmed(text)

    def _trimmed(self, text: str) -> str:
        """Without the line breaks that follow a marker."""
        if self._after_marker:
            text = text.lstrip("\n")
            self._after_marker = not text
        return text
