"""Log-probabilities, in the two shapes that OpenAI gives them."""

from collections.abc import Sequence

from .. import _core
from .._text_front import TextFront
from .job import Json

# OpenAI's stand-in for minus infinity, which JSON lacks.
_LEAST_LOGPROB = -9999.0


def _spelling(data: bytes) -> str:
    """Part of a character is spelt as OpenAI does, so that two such tokens still differ."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def chat_logprobs(tokens: Sequence[_core.TokenEvent], text: TextFront) -> Json:
    def entry(token: int, logprob: float) -> Json:
        data = text.token_bytes(token)
        return {
            "token": _spelling(data),
            "logprob": max(logprob, _LEAST_LOGPROB),
            "bytes": list(data),
        }

    content = [
        entry(each.token, each.logprob)
        | {"top_logprobs": [entry(*top) for top in each.top_logprobs]}
        for each in tokens
    ]
    return {"content": content, "refusal": None}


class CompletionLogprobs:
    """Counts offsets from the start of the prompt, whether or not that is echoed."""

    def __init__(self, text: TextFront, prompt: Sequence[int], echoes: bool, offset: int) -> None:
        self._text = text
        self._answer_offset = offset
        self._unscored = prompt[0] if echoes else None
        self._offset = 0
        self._detokenizer = text.detokenizer([] if echoes else prompt)

    def __call__(self, tokens: Sequence[_core.TokenEvent]) -> Json:
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}

        def add(token: int, logprob: float | None, top: dict[str, float] | None) -> None:
            row = (self._spell(token), logprob, top, self._offset)
            for column, value in zip(columns.values(), row, strict=True):
                column.append(value)
            self._offset += len(self._detokenizer.push(token))

        if self._unscored is not None:
            add(self._unscored, None, None)
            self._unscored = None
        for each in tokens:
            if not each.in_prompt:
                self._offset = max(self._offset, self._answer_offset)
            top: dict[str, float] = {}
            for token, logprob in (*each.top_logprobs, (each.token, each.logprob)):
                top.setdefault(self._spell(token), max(logprob, _LEAST_LOGPROB))
            add(each.token, max(each.logprob, _LEAST_LOGPROB), top)
        return columns

    def _spell(self, token: int) -> str:
        return _spelling(self._text.token_bytes(token))
