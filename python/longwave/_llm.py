"""The Python API."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any

from ._chat_template import Message
from ._options import engine_options
from ._request import Prompt, Result
from ._runner import Runner, follow_and_exit, load_engine
from ._sampling import SamplingParams
from ._source import locate_model
from ._text_front import TextFront

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

TextOrIds = str | Sequence[int]
Conversation = Sequence[Message]
Params = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """One model on one device. Threads may share it, and their requests then share steps.

    Bad input raises ValueError; a machine that cannot do what was asked raises RuntimeError.
    What the user should know, such as a GPU passed over, goes to the logger "longwave".

    Args:
        model: a checkpoint's folder, a hub name, or "synthetic:NAME".
        revision: a hub model's branch, tag or commit.
        chat_template: Jinja source that replaces the checkpoint's template.
        options: device, threads, max_seq_length, max_num_batched_requests,
            max_num_batched_tokens, gpu_memory_utilization, hf_overrides, or vLLM's names for them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        revision: str | None = None,
        chat_template: str | None = None,
        **options: Any,
    ) -> None:
        checked = engine_options(options)
        follow_and_exit(model, revision, checked)
        source = locate_model(model, revision, checked)
        self._text = TextFront(source, chat_template)
        self._runner = Runner(load_engine(source, checked), self._text)

    def generate(
        self, prompts: TextOrIds | Iterable[TextOrIds], sampling_params: Params = None
    ) -> list[Result]:
        """Continues each prompt, text or token ids, with no chat template. Results are in order.

        `sampling_params` is one for all prompts, or one for each.
        """
        batch: list[Any] = [prompts] if isinstance(prompts, str | Mapping) else list(prompts)
        if batch and isinstance(batch[0], Number):
            batch = [batch]
        return self._run([self._prompt(prompt) for prompt in batch], sampling_params)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[Result]:
        """Answers a conversation, or each of several, through the chat template."""
        batch: list[Any] = list(messages)
        if not batch or not isinstance(batch[0], list | tuple):
            batch = [batch]
        prompts = [self._text.chat_prompt(turns, chat_template_kwargs or {}) for turns in batch]
        return self._run(prompts, sampling_params)

    def stream(
        self,
        prompt: TextOrIds | Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Generator[str, None, None]:
        """Yields the text that `generate`, or `chat` for a conversation, would give, as it comes.

        Closing the generator, or dropping it, cancels the request.
        """
        items: Any = prompt
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
            encoded = self._text.chat_prompt(items, chat_template_kwargs or {})
        else:
            encoded = self._prompt(prompt)
        with self._runner.start([(encoded, sampling_params or SamplingParams())]) as (request,):
            yield from self._runner.read(request)

    def logits(
        self, token_ids: Iterable[int], *, stepwise: bool = False
    ) -> npt.NDArray[np.float32]:
        """The logits after each token, [tokens, vocab]: by prefill, or one decode step a token."""
        return self._runner.logits(self._runner.id_prompt(token_ids), bool(stepwise))

    def _prompt(self, prompt: object) -> Prompt:
        if isinstance(prompt, str):
            return self._text.raw_prompt(prompt)
        if isinstance(prompt, Mapping) and prompt.keys() == {"prompt_token_ids"}:
            return self._runner.id_prompt(prompt["prompt_token_ids"])  # vLLM's form.
        if isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
            raise ValueError("a prompt must be a string or token ids; for messages, call chat()")
        return self._runner.id_prompt(prompt)

    def _run(self, prompts: list[Prompt], params: Params) -> list[Result]:
        if params is None or isinstance(params, SamplingParams):
            params = [params or SamplingParams()] * len(prompts)
        if not all(isinstance(each, SamplingParams) for each in params):
            raise ValueError("sampling_params must be a SamplingParams, or a list of them")
        if len(params) != len(prompts):
            raise ValueError(f"there are {len(prompts)} prompts but {len(params)} SamplingParams")
        with self._runner.start(zip(prompts, params, strict=True)) as requests:
            return [self._runner.finish(request) for request in requests]
