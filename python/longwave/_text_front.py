"""The part of a checkpoint that deals in text. It loads quickly, so before the weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._chat_template import ChatTemplate, Message, find_template
from ._request import Prompt
from ._sampling import SamplingDefaults
from ._source import SYNTHETIC_PREFIX
from ._tokenizer import Tokenizer


class TextFront:
    def __init__(self, source: str, template: str | None = None) -> None:
        self._source = source
        self._template_source = template
        self._template: ChatTemplate | None = None
        self.tokenizer: Tokenizer | None = None
        self.defaults = SamplingDefaults()
        if source.startswith(SYNTHETIC_PREFIX):
            return
        folder = Path(source)
        self.defaults = SamplingDefaults.read(folder)
        if (folder / "tokenizer.json").exists():
            self.tokenizer = Tokenizer(folder)
        if template is None:
            self._template_source = find_template(folder)

    @property
    def has_template(self) -> bool:
        return self._template_source is not None

    def raw_prompt(self, text: str) -> Prompt:
        return Prompt(self._need_tokenizer().encode(text, add_special_tokens=True), text)

    def chat_prompt(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> Prompt:
        text = self.need_template().render(messages, variables)
        # The template writes the special tokens itself.
        return Prompt(self._need_tokenizer().encode(text, add_special_tokens=False), text)

    def need_template(self) -> ChatTemplate:
        tokenizer = self._need_tokenizer()
        if self._template_source is None:
            raise ValueError(
                f"{self._source} has no chat template; choose an instruction-tuned model, "
                "or give one with --chat-template (chat_template in Python)"
            )
        self._template = self._template or ChatTemplate(
            self._template_source, tokenizer.special_tokens
        )
        return self._template

    def _need_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(
                f"{self._source} has no tokenizer.json, so it takes token ids and no text, "
                "as in --prompt-ids 1,2,3"
            )
        return self.tokenizer
