"""Turns what the user calls a model into what the engine opens."""

import os
import re
from pathlib import Path

from . import _core
from ._files import ADAPTER_CONFIG, GGUF_ADVICE, WEIGHTS, WEIGHTS_INDEX, read_settings

SYNTHETIC_PREFIX = "synthetic:"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def _local_source(model: str | os.PathLike[str], revision: str | None) -> str | None:
    """A folder, or "synthetic:NAME"; None for a hub's name."""
    name = os.fspath(model)
    if not name:
        raise ValueError("the model's name is empty; give a folder or a hub name")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's fails for an unknown user.)
    if name.startswith(SYNTHETIC_PREFIX) or path.exists():
        if revision is not None:
            raise ValueError(f"a revision was given, but {name} is not on a hub")
        return name if name.startswith(SYNTHETIC_PREFIX) else str(path)
    if name.endswith(".gguf"):
        raise ValueError(f"{name} {GGUF_ADVICE}")
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(name):
        raise ValueError(
            f"there is no folder {name}; give a folder, or a hub name like OWNER/MODEL"
        )
    return None


def _fetch(
    model: str | os.PathLike[str],
    revision: str | None,
    options: _core.EngineOptions,
    *,
    drafts: bool = False,
) -> str:
    if source := _local_source(model, revision):
        return source

    from ._hub import download_model  # Slow to import, and a folder has no use for it.

    return str(download_model(str(model), revision, options, drafts=drafts))


def _fetch_with_adapter(
    model: str | os.PathLike[str], revision: str | None, options: _core.EngineOptions
) -> str:
    """An adapter that stands alone gives way to its base, and becomes the `lora` of `options`."""
    if options.lora:
        options.lora = _fetch(options.lora, None, options)
    folder = Path(source := _fetch(model, revision, options))
    has_weights = (folder / WEIGHTS).exists() or (folder / WEIGHTS_INDEX).exists()
    if has_weights or not (folder / ADAPTER_CONFIG).exists():
        return source
    if options.lora and Path(options.lora) != folder:
        raise ValueError(f"{model} is an adapter itself; give its base model with lora")
    settings = read_settings(folder / ADAPTER_CONFIG)
    base, version = settings.get("base_model_name_or_path"), settings.get("revision")
    way_out = "give that as the model, and the adapter with --lora"
    if not base or not isinstance(base, str):
        raise ValueError(f"{folder / ADAPTER_CONFIG} names no base model; {way_out}")
    options.lora = source
    try:
        return _fetch(base, str(version) if version else None, options)
    except ValueError as error:
        raise ValueError(f"the base model of {model} was not found ({error}); {way_out}") from None


def _checked(source: str, options: _core.EngineOptions) -> str:
    """Has the engine say why `source` is no model, before it is found to lack a tokenizer."""
    if not Path(source, "config.json").exists():
        _core.context_limit(source, options)
    return source


def _fetch_draft(options: _core.EngineOptions) -> str:
    on_device = _core.EngineOptions()
    on_device.device, on_device.n_gpu_layers = options.device, options.n_gpu_layers
    on_device.load_format = options.load_format
    try:
        return _fetch(options.speculate, None, on_device, drafts=True)
    except ValueError as error:
        raise ValueError(f"speculate takes off, ngram, mtp or a model: {error}") from None


def _vocabulary(source: str) -> object:
    """Without the added tokens, in which the models of one family differ."""
    model = read_settings(Path(source, "tokenizer.json")).get("model")
    return model.get("vocab") if isinstance(model, dict) else None


def locate_model(
    model: str | os.PathLike[str], revision: str | None, options: _core.EngineOptions
) -> str:
    """A folder, or "synthetic:NAME". A hub's model is downloaded once `options` can run it.

    The same is done for a draft model, whose folder replaces its name in `options`.
    """
    if options.speculate in ("off", "ngram", "mtp"):
        return _checked(_fetch_with_adapter(model, revision, options), options)
    draft, source = _fetch_draft(options), _fetch_with_adapter(model, revision, options)
    ours, theirs = _vocabulary(source), _vocabulary(draft)
    if ours and theirs and ours != theirs:
        raise ValueError(
            f"the draft model {options.speculate} has another tokenizer than {model}; "
            "choose a small model of the same family, or ngram"
        )
    options.speculate = draft
    return _checked(source, options)


def locate_config(model: str, revision: str | None) -> str:
    """A folder with the config, or "synthetic:NAME". No weights are fetched."""
    if source := _local_source(model, revision):
        return source

    from ._hub import download_config

    return str(download_config(model, revision))
