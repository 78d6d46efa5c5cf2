"""The part of a checkpoint that deals in text. It loads quickly, so before the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import _core
from ._chat_template import ChatTemplate, Message, find_template
from ._request import Prompt
from ._sampling import SamplingDefaults, SamplingParams
from ._source import SYNTHETIC_PREFIX
from ._text_stream import Detokenizer, IdPrinter
from ._tokenizer import Tokenizer


class TextFront:
    def __init__(self, source: str, template: str | None = None, *, samples: bool = False) -> None:
        """With `samples`, a checkpoint that asks for no sampling does not mean greedy."""
        self._source = source
        self.template_source = template
        self._template: ChatTemplate | None = None
        self.tokenizer: Tokenizer | None = None
        self.defaults = SamplingDefaults(do_sample=samples)
        if source.startswith(SYNTHETIC_PREFIX):
            return
        folder = Path(source)
        self.defaults = SamplingDefaults.read(folder)
        if samples:
            self.defaults = replace(self.defaults, do_sample=True)
        if (folder / "tokenizer.json").exists():
            self.tokenizer = Tokenizer(folder)
        if template is None:
            self.template_source = find_template(folder)

    @property
    def has_template(self) -> bool:
        return self.template_source is not None

    def raw_prompt(self, text: str, add_special_tokens: bool = True) -> Prompt:
        ids = self.need_tokenizer().encode(text, add_special_tokens=add_special_tokens)
        return Prompt(ids, text)

    def chat_prompt(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> Prompt:
        text = self.need_template().render(messages, variables)
        # The template writes the special tokens itself.
        return Prompt(self.need_tokenizer().encode(text, add_special_tokens=False), text)

    def sampling(self, params: SamplingParams, vocab_size: int) -> _core.SamplingParams:
        sampling = self.defaults.apply(params, vocab_size)
        # Fine-tunes often name their end of turn in the tokenizer's settings alone.
        end = self.tokenizer.end_token if self.tokenizer and not params.ignore_eos else None
        if end is not None and end < vocab_size:
            sampling.stop_token_ids = [*sampling.stop_token_ids, end]
        return sampling

    # With no tokenizer, a token's text is its id.

    def detokenizer(self, prompt: Sequence[int]) -> Detokenizer | IdPrinter:
        return Detokenizer(self.tokenizer.decode, prompt) if self.tokenizer else IdPrinter()

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids) if self.tokenizer else "".join(f"{id_}," for id_ in ids)

    def token_bytes(self, token: int) -> bytes:
        return self.tokenizer.token_bytes(token) if self.tokenizer else b"%d" % token

    def need_template(self) -> ChatTemplate:
        tokenizer = self.need_tokenizer()
        if self.template_source is None:
            raise ValueError(
                f"{self._source} has no chat template; choose an instruction-tuned model, "
                "or give one with --chat-template (chat_template in Python)"
            )
        self._template = self._template or ChatTemplate(
            self.template_source, tokenizer.special_tokens
        )
        return self._template

    def need_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(
                f"{self._source} has no tokenizer.json, so it takes token ids and no text, "
                "as in --prompt-ids 1,2,3"
            )
        return self.tokenizer
