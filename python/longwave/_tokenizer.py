"""A checkpoint's tokenizer, under versions 0 and 1 of the `tokenizers` library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._files import read_settings, read_text


def _compile(json: str) -> Any:
    import tokenizers

    # A tokenizer.json may keep the padding and truncation that it was trained with.
    tokenizer: Any = tokenizers.Tokenizer.from_str(json)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        json = read_text(path)
        try:
            self._backend = _compile(json)
        except ImportError:
            raise
        except Exception as error:  # Version 0 raises nothing narrower.
            raise ValueError(f"{path} is not a valid tokenizer: {error}") from None

        settings = read_settings(folder / "special_tokens_map.json")
        settings |= read_settings(folder / "tokenizer_config.json")
        self.special_tokens: dict[str, str] = {}
        """By role, as templates name them: `bos_token`, `eos_token`."""
        for role, token in settings.items():
            text = token.get("content") if isinstance(token, dict) else token
            if role.endswith("_token") and isinstance(text, str):
                self.special_tokens[role] = text

        end = self.special_tokens.get("eos_token")
        self.end_token: int | None = self._backend.token_to_id(end) if end else None

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the prompt is not valid UTF-8 (at character {error.start})"
            ) from None
        return list(self._backend.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens, and ids that pad the vocabulary, decode to nothing."""
        known = [token for token in ids if self._backend.id_to_token(token) is not None]
        return str(self._backend.decode(known, skip_special_tokens=True))
