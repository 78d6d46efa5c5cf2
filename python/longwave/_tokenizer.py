"""A checkpoint's tokenizer, under versions 0 and 1 of the `tokenizers` library."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ._files import read_settings, read_text

# Byte-level vocabularies spell these bytes with the letters from U+0100 on, and others as Latin-1.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_TO_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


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
        self._token_bytes: dict[int, bytes] = {}

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the prompt is not valid UTF-8 (at character {error.start})"
            ) from None
        # Version 0 lets other threads run only during a batch.
        (encoded,) = self._backend.encode_batch([text], add_special_tokens=add_special_tokens)
        return list(encoded.ids)

    def decode(self, ids: Sequence[int], special_tokens: bool = False) -> str:
        """Ids that pad the vocabulary decode to nothing, and by default so do special tokens."""
        known = [token for token in ids if self._backend.id_to_token(token) is not None]
        return str(self._backend.decode(known, skip_special_tokens=not special_tokens))

    def piece(self, token: int) -> str:
        """As the vocabulary spells it."""
        return self._backend.id_to_token(token) or ""

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to a text, which may be part of a character."""
        if token not in self._token_bytes:
            self._token_bytes[token] = self._find_bytes(token)
        return self._token_bytes[token]

    def _find_bytes(self, token: int) -> bytes:
        piece, text = self.piece(token), self.decode([token], special_tokens=True)
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            return bytes.fromhex(byte[1])
        if "\N{REPLACEMENT CHARACTER}" in text and "\N{REPLACEMENT CHARACTER}" not in piece:
            return piece.translate(_TO_LATIN_1).encode("latin-1", errors="replace")
        # SentencePiece drops the space from the start of a text.
        spaced = piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " ")
        return (spaced if spaced == f" {text}" else text).encode()
