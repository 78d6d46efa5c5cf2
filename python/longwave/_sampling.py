"""How tokens are drawn: what the caller asks for, over what the checkpoint recommends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _checks, _core
from ._files import read_settings

# What a generation_config.json may ask for and Longwave lacks, with the value that asks nothing.
_MISSING_SETTINGS: dict[str, Any] = {
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_new_tokens": 0,
    "bad_words_ids": [],
    "suppress_tokens": [],
}
_FILTERS = ("top_k", "top_p", "min_p")
_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
NUMBER_SETTINGS = ("temperature", "top_p", "min_p", *_PENALTIES)


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """One request's settings. Temperature, filters and penalties default to the checkpoint's.

    They apply in this order: logit_bias, the penalties, temperature, top_k, top_p, min_p.
    """

    temperature: float | None = None
    """0 is greedy."""
    top_k: int | None = None
    """0 or -1 keeps every token."""
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    """The same seed and prompt give the same answer. None draws a fresh one."""
    max_tokens: int | None = None
    """None takes the rest of the context."""
    stop: str | Sequence[str] | None = None
    """The answer ends before the first of these strings."""
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    """Go on past the checkpoint's end tokens."""
    repetition_penalty: float | None = None
    """Above 1, makes the tokens of the prompt and the answer less likely."""
    presence_penalty: float | None = None
    """Taken from the logit of each token that is in the answer."""
    frequency_penalty: float | None = None
    """The same, for each time that it is there."""
    logit_bias: Mapping[int, float] | None = None
    """Added to these tokens' logits."""

    def __post_init__(self) -> None:
        for name in NUMBER_SETTINGS:
            if getattr(self, name) is not None:
                _checks.number(name, getattr(self, name))
        if self.top_k is not None:
            _checks.integer("top_k", self.top_k, -1)
        if self.max_tokens is not None:
            _checks.integer("max_tokens", self.max_tokens, 1)
        if self.seed is not None:
            _checks.integer("seed", self.seed, -(2**63), 2**64 - 1)
        if not isinstance(self.logit_bias, Mapping | None):
            raise ValueError(f"logit_bias is {self.logit_bias!r}; it must map token ids to numbers")
        if not all(isinstance(stop, str) and stop for stop in stop_strings(self)):
            raise ValueError(f"stop is {self.stop!r}; it must hold strings that are not empty")


def stop_strings(params: SamplingParams) -> list[str]:
    return [params.stop] if isinstance(params.stop, str) else list(params.stop or ())


@dataclass(frozen=True)
class SamplingDefaults:
    """What a generation_config.json says. As in Transformers, no do_sample means greedy."""

    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> "SamplingDefaults":
        path = folder / "generation_config.json"
        settings = {key: value for key, value in read_settings(path).items() if value is not None}
        values = {key: settings[key] for key in ("top_k", *NUMBER_SETTINGS) if key in settings}
        try:
            SamplingParams(**values)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        notes = tuple(
            f"generation_config.json asks for {key} {settings[key]}, which is not applied"
            for key, neutral in _MISSING_SETTINGS.items()
            if settings.get(key, neutral) != neutral
        )
        return cls(do_sample=bool(settings.get("do_sample")), notes=notes, **values)

    def apply(self, params: SamplingParams, vocab_size: int) -> _core.SamplingParams:
        def setting(name: str) -> Any:
            value = getattr(params, name)
            return getattr(self, name) if value is None else value

        # Whoever sets a filter means to sample.
        asked = any(getattr(params, name) is not None for name in ("temperature", *_FILTERS))
        resolved = _core.SamplingParams()
        resolved.temperature = float(setting("temperature")) if asked or self.do_sample else 0.0
        resolved.top_k = max(int(setting("top_k")), 0)
        for name in ("top_p", "min_p", *_PENALTIES):
            setattr(resolved, name, float(setting(name)))
        resolved.logit_bias = {
            _checks.integer("a token id in logit_bias", token, 0, vocab_size - 1): _checks.number(
                "a value in logit_bias", bias
            )
            for token, bias in (params.logit_bias or {}).items()
        }
        resolved.seed = None if params.seed is None else int(params.seed) % 2**64
        resolved.max_tokens = params.max_tokens
        resolved.stop_token_ids = _checks.token_ids(params.stop_token_ids or (), vocab_size)
        resolved.ignore_eos = bool(params.ignore_eos)
        return resolved
