"""From tokens to text that can be shown at once, since nothing later will change it."""

from collections.abc import Callable, Sequence

_BROKEN = "\N{REPLACEMENT CHARACTER}"
_MAX_CONTEXT_TOKENS = 8
# Each push decodes all that is pending, so an endless run of bad bytes or blank tokens must be cut.
_MAX_PENDING_TOKENS = 64


class Detokenizer:
    """Decodes each token after the ones before it, on which its leading space may depend.

    The library's DecodeStream cannot give up a cut character when an answer ends, and has a
    different interface in each major version.
    """

    def __init__(self, decode: Callable[[Sequence[int]], str], prompt: Sequence[int]) -> None:
        self._decode = decode
        self._context: list[int] = []
        self._pending: list[int] = []
        for count in range(1, _MAX_CONTEXT_TOKENS + 1):
            text = decode(prompt[-count:])
            if text and _BROKEN not in text:
                self._context = list(prompt[-count:])
                break

    def push(self, token: int) -> str:
        """The new text; none while a character is incomplete."""
        self._pending.append(token)
        text = self.unfinished()
        if (not text or text.endswith(_BROKEN)) and len(self._pending) < _MAX_PENDING_TOKENS:
            return ""
        if text:
            self._context = self._pending
        self._pending = []
        return text

    def unfinished(self) -> str:
        """The text that is held back, with U+FFFD for a cut character."""
        shown = self._decode(self._context)
        text = self._decode(self._context + self._pending)
        # A byte-fallback decoder blanks a whole run of bytes if one is bad, those shown included.
        return text[len(shown) :] if text.startswith(shown) else self._decode(self._pending)


class IdPrinter:
    """Stands in for the Detokenizer of a model with no tokenizer: the text is the ids."""

    def __init__(self) -> None:
        self._separator = ""

    def push(self, token: int) -> str:
        text, self._separator = f"{self._separator}{token}", ","
        return text

    def unfinished(self) -> str:
        return ""


class StopFilter:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self.held = ""
        self.stopped = False

    def push(self, text: str) -> str:
        text = self.held + text
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.held, self.stopped = "", True
            return text[: min(starts)]
        safe = max(len(text) - self._longest, 0)
        while safe < len(text) and not any(stop.startswith(text[safe:]) for stop in self._stops):
            safe += 1
        self.held = text[safe:]
        return text[:safe]
