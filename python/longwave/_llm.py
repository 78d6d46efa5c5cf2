"""The Python API."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import replace
from itertools import islice
from numbers import Number
from typing import TYPE_CHECKING, Any

from ._chat_template import Message
from ._notes import note
from ._options import engine_options, naming_as_typed, other_names, take_text_options
from ._request import Prompt, Result, Transcript
from ._runner import Runner, follow_and_exit, load_engine, naming_prompt
from ._sampling import SamplingParams
from ._source import locate_model
from ._text_front import TextFront
from ._tokenizer_view import TokenizerView

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

TextOrIds = str | Sequence[int] | Mapping[str, Any]
Conversation = Sequence[Message]
Params = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """One model on one device. Threads may share it, and their requests then share steps.

    Bad input raises ValueError; a machine that cannot do what was asked raises RuntimeError.
    What the user should know, such as a GPU passed over, goes to the logger "longwave".

    Args:
        model: a checkpoint's folder, a hub name, or "synthetic:NAME".
        revision: a hub model's branch, tag or commit.
        chat_template: a Jinja template, or its file, that replaces the checkpoint's.
        options: device, threads, max_seq_length, max_num_batched_requests,
            max_num_batched_tokens, gpu_memory_utilization, hf_overrides, seed and the other
            options of the command line, or vLLM's names for them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        revision: str | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        options["chat_template"] = chat_template
        text_options = take_text_options(options)
        with naming_as_typed(other_names(options)):
            checked = engine_options(options)
            follow_and_exit(model, revision, checked)
            source = locate_model(model, revision, checked)
            self._text = TextFront(source, text_options, adapter=checked.lora)
            self._runner = Runner(load_engine(source, checked), self._text)
        if self._text.template_problem:
            note(self._text.template_problem)

    def generate(
        self,
        prompts: TextOrIds | Iterable[TextOrIds],
        sampling_params: Params = None,
        *,
        use_tqdm: bool = False,
    ) -> list[Result]:
        """Continues each prompt, text or token ids, with no chat template. Results are in order.

        `sampling_params` is one for all prompts, or one for each. `use_tqdm` shows progress.
        """
        batch: list[Any] = [prompts] if isinstance(prompts, str | Mapping) else list(prompts)
        if batch and isinstance(batch[0], Number):
            batch = [batch]
        return self._run(batch, self._prompt, sampling_params, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        use_tqdm: bool = False,
    ) -> list[Result]:
        """Answers a conversation, or each of several, through the chat template.

        `tools` are shown to the model, and its calls stay in the text.
        """
        batch: list[Any] = list(messages)
        if not batch or not isinstance(batch[0], list | tuple):
            batch = [batch]
        variables: dict[str, Any] = {"add_generation_prompt": add_generation_prompt}
        variables |= {"tools": list(tools)} if tools else {}
        variables |= chat_template_kwargs or {}

        def encode(turns: Conversation) -> Prompt:
            return self._text.chat_prompt(turns, variables, continues=continue_final_message)

        return self._run(batch, encode, sampling_params, use_tqdm)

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
        with closing(self._stream(prompt, sampling_params, chat_template_kwargs)) as pieces:
            yield from filter(None, pieces)

    async def astream(
        self,
        prompt: TextOrIds | Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[str, None]:
        """`stream` for asyncio. The event loop goes on during each step."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        pieces = self._stream(prompt, sampling_params, chat_template_kwargs)
        # A thread of its own, on which closing the stream waits for the step under way.
        reader, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()
        try:
            while (piece := await loop.run_in_executor(reader, next, pieces, None)) is not None:
                if piece:
                    yield piece
        finally:
            closed = reader.submit(pieces.close)
            reader.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closed))

    def logits(
        self, token_ids: Iterable[int], *, stepwise: bool = False
    ) -> npt.NDArray[np.float32]:
        """The logits after each token, [tokens, vocab]: by prefill, or one decode step a token."""
        return self._runner.logits(self._runner.id_prompt(token_ids), bool(stepwise))

    def get_tokenizer(self) -> TokenizerView:
        """With the usual methods of Transformers' tokenizers."""
        return TokenizerView(self._text)

    def _stream(
        self, prompt: Any, params: SamplingParams | None, variables: Mapping[str, Any] | None
    ) -> Generator[str, None, None]:
        """It yields nothing but empty text while the model reasons."""
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
            encoded = self._text.chat_prompt(prompt, variables or {})
        else:
            encoded = self._prompt(prompt)
        if not isinstance(params, SamplingParams | None):
            raise ValueError("sampling_params must be a SamplingParams")
        if params and params.n != 1:
            raise ValueError(f"n is {params.n}, but a stream has one answer")
        with self._runner.start([(encoded, params or SamplingParams())]) as (transcript,):
            yield from (piece for _, piece in self._runner.read(transcript))

    def _prompt(self, prompt: object) -> Prompt:
        if isinstance(prompt, Mapping):  # vLLM's forms.
            if prompt.keys() in ({"prompt_token_ids"}, {"prompt_token_ids", "prompt"}):
                return self._runner.id_prompt(prompt["prompt_token_ids"])
            if "multi_modal_data" in prompt:
                raise ValueError("a prompt has multi_modal_data; only text is supported")
            if prompt.keys() == {"prompt"}:
                prompt = prompt["prompt"]
        if isinstance(prompt, str):
            return self._text.raw_prompt(prompt)
        if isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
            raise ValueError("a prompt must be a string or token ids; for messages, call chat()")
        return self._runner.id_prompt(prompt)

    def _run(
        self, batch: list[Any], encode: Callable[[Any], Prompt], params: Params, shows: bool
    ) -> list[Result]:
        if params is None or isinstance(params, SamplingParams):
            params = [params or SamplingParams()] * len(batch)
        if not isinstance(params, Sized) or not all(isinstance(p, SamplingParams) for p in params):
            raise ValueError("sampling_params must be a SamplingParams, or a list of them")
        if len(params) != len(batch):
            raise ValueError(f"there are {len(batch)} prompts but {len(params)} SamplingParams")
        prompts: list[Prompt] = []
        with naming_prompt(prompts.__len__, len(batch)):
            for each in batch:
                prompts.append(encode(each))
        jobs = list(zip(prompts, params, strict=True))
        with self._runner.start(jobs, streamed=False) as transcripts:
            finished = map(self._runner.finish, _with_progress(transcripts, shows))
            results = [_gathered(list(islice(finished, int(each.n)))) for each in params]
            next(finished, None)  # Completes the progress bar.
            return results


def _with_progress(transcripts: list[Transcript], shows: bool) -> Iterable[Transcript]:
    if not shows:
        return transcripts
    from rich.console import Console
    from rich.progress import track

    return track(transcripts, "Answers", console=Console(stderr=True))


def _gathered(results: list[Result]) -> Result:
    others = tuple(replace(each, index=index) for index, each in enumerate(results[1:], 1))
    return replace(results[0], _others=others) if others else results[0]
