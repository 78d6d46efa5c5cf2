"""/v1/completions: continues prompts, with no chat template."""

from .. import _checks, _core
from .._request import Prompt
from .fields import Fields
from .job import Delta, Job, Json, check_room, take_max_tokens, take_settings
from .logprobs import CompletionLogprobs
from .served_model import ServedModel

DEFAULT_MAX_TOKENS = 16
MAX_PROMPTS = 1024


class _Writer:
    def __init__(self, model: ServedModel, prompt: Prompt, echoes: bool, scores: bool) -> None:
        spelt = ""
        if echoes or scores:
            spelt = model.text.decode(prompt.token_ids) if prompt.text is None else prompt.text
        self._opening = spelt if echoes else ""
        self._logprobs = (
            CompletionLogprobs(model.text, prompt.token_ids, echoes, len(spelt)) if scores else None
        )

    def whole(self, delta: Delta) -> Json:
        text, self._opening = self._opening + delta.text, ""
        return {
            "text": text,
            "logprobs": self._logprobs(delta.tokens) if self._logprobs else None,
            "finish_reason": delta.finish_reason,
        }

    def chunks(self, delta: Delta) -> list[Json]:
        return [self.whole(delta)]


def _take_prompts(fields: Fields, model: ServedModel) -> list[Prompt]:
    given = fields.take_any("prompt")
    adds_special_tokens = fields.flag("add_special_tokens", True)
    several = isinstance(given, list) and given and isinstance(given[0], str | list)
    batch = given if several else [given]
    if not all(isinstance(each, str | list) for each in batch):
        fields.refuse("prompt", "must be a string, an array of token ids, or an array of either")
    if len(batch) > MAX_PROMPTS:
        fields.refuse("prompt", f"has {len(batch)} prompts; the most is {MAX_PROMPTS}")
    try:
        return [
            model.text.raw_prompt(each, adds_special_tokens)
            if isinstance(each, str)
            else Prompt(_checks.token_ids(each, model.vocab_size))
            for each in batch
        ]
    except ValueError as error:
        fields.refuse("prompt", f"cannot be used: {error}")


def read_completion(fields: Fields, model: ServedModel) -> Job:
    name = model.take_name(fields)
    echoes = fields.flag("echo")
    logprobs = fields.integer("logprobs", 0, _core.MAX_TOP_LOGPROBS)
    asked = take_max_tokens(fields, least=0)
    max_tokens = DEFAULT_MAX_TOKENS if asked is None else max(asked, 1)
    settings = take_settings(fields, max_tokens)
    prompts = _take_prompts(fields, model)
    fields.refuse_the_rest()
    for prompt in prompts:
        check_room(prompt, asked, model, "prompt")
    return Job(
        model=name,
        id_prefix="cmpl-",
        whole_object="text_completion",
        chunk_object="text_completion",
        settings=settings,
        prompts=prompts,
        writer=lambda prompt: _Writer(model, prompt, echoes, logprobs is not None),
        logprobs=logprobs,
        prompt_logprobs=echoes and logprobs is not None,
        prompt_only=asked == 0,
    )
