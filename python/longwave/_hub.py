"""Fetches a checkpoint from the Hugging Face Hub into its standard cache."""

from collections.abc import Callable, Container
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors

from . import _core
from ._chat_template import NAMED_TEMPLATES, TEMPLATE_SETTINGS
from ._files import ADAPTER_CONFIG, GGUF_ADVICE, WEIGHTS, WEIGHTS_INDEX, read_settings

_TEXT_FILES = (
    "generation_config.json",
    "tokenizer.json",
    *TEMPLATE_SETTINGS,
    "special_tokens_map.json",
    "chat_template.jinja",
    f"{NAMED_TEMPLATES}/tool_use.jinja",
)
_MODEL_OPT_CONFIG = "hf_quant_config.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"


def download_model(
    name: str, revision: str | None, options: _core.EngineOptions, *, drafts: bool = False
) -> Path:
    """The snapshot's folder. If the hub cannot give it, a complete cached copy will do."""
    try:
        # Unlike a download, this call is not retried, so a hub that is away fails at once.
        listing = hub.model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # The hub's versions use HTTP clients with no common base error.
        if folder := _cached_snapshot(name, revision):
            return folder
        if options.load_format == "dummy" and (cached := _cached_config(name, revision)):
            return cached.parent
        raise _explain(name, revision, error) from None

    files = {file.rfilename for file in listing.siblings or ()}
    is_adapter = ADAPTER_CONFIG in files and files.isdisjoint({WEIGHTS, WEIGHTS_INDEX})
    needs_weights = not is_adapter and options.load_format != "dummy"
    if needs_weights:
        _check_listing(name, files)

    def fetch(file: str, version: str | None) -> Path:
        try:
            return Path(hub.hf_hub_download(name, file, revision=version))
        except errors.RemoteEntryNotFoundError:
            raise ValueError(f"{file} is missing from {name} on the hub") from None
        except Exception as error:
            raise _explain(name, revision, error) from None

    # Naming the revision records it in the cache; naming its commit then spares a request a file.
    config = fetch(ADAPTER_CONFIG if is_adapter else "config.json", revision)
    commit = config.parent.name
    if not is_adapter:
        if _MODEL_OPT_CONFIG in files:
            fetch(_MODEL_OPT_CONFIG, commit)
        if not (drafts and _core.holds_trained_draft(str(config.parent))):
            _core.check_config(str(config.parent), options)
    for file in _TEXT_FILES:
        if file in files:
            fetch(file, commit)
    for file in (ADAPTER_CONFIG, _ADAPTER_WEIGHTS) if ADAPTER_CONFIG in files else ():
        fetch(file, commit)
    for file in _weight_files(files, lambda index: fetch(index, commit)) if needs_weights else ():
        fetch(file, commit)
    return config.parent


def download_config(name: str, revision: str | None) -> Path:
    """The snapshot's folder, which may hold no more than the config."""
    try:
        listing = hub.model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        folder = Path(hub.hf_hub_download(name, "config.json", revision=revision)).parent
        if any(file.rfilename == _MODEL_OPT_CONFIG for file in listing.siblings or ()):
            hub.hf_hub_download(name, _MODEL_OPT_CONFIG, revision=folder.name)
        return folder
    except Exception as error:
        if config := _cached_config(name, revision):
            return config.parent
        raise _explain(name, revision, error) from None


def _check_listing(name: str, files: set[str]) -> None:
    if files.isdisjoint({WEIGHTS, WEIGHTS_INDEX}):
        if any(file.endswith(".gguf") for file in files):
            raise ValueError(f"{name} {GGUF_ADVICE}")
        raise ValueError(
            f"{name} has neither {WEIGHTS} nor {WEIGHTS_INDEX}; only safetensors are read"
        )
    if "config.json" not in files:
        raise ValueError(f"{name} has no config.json, so it is not a Transformers checkpoint")


def _weight_files(files: Container[str], fetch: Callable[[str], Path]) -> list[str]:
    if WEIGHTS in files:
        return [WEIGHTS]
    index = fetch(WEIGHTS_INDEX)
    weight_map = read_settings(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError(f"{index} has no weight_map")
    return sorted({str(shard) for shard in weight_map.values()})


def _cached_config(name: str, revision: str | None, file: str = "config.json") -> Path | None:
    try:
        config = hub.try_to_load_from_cache(name, file, revision=revision)
    except errors.HFValidationError:
        return None
    return Path(config) if isinstance(config, str) else None


def _cached_snapshot(name: str, revision: str | None) -> Path | None:
    """Weights are fetched last, so a snapshot that has them all is complete."""
    config = _cached_config(name, revision)
    if config is None:
        adapter = _cached_config(name, revision, _ADAPTER_WEIGHTS)
        return adapter and adapter.parent
    folder = config.parent
    files = {path.name for path in folder.iterdir()}
    if files.isdisjoint({WEIGHTS, WEIGHTS_INDEX}):
        return None
    return folder if files.issuperset(_weight_files(files, folder.joinpath)) else None


def _explain(name: str, revision: str | None, error: Exception) -> Exception:
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return ValueError(f"{name} is gated: accept its terms on its hub page, then {log_in}")
    if isinstance(error, errors.RevisionNotFoundError):
        return ValueError(f"{name} has no revision {revision}; give a branch, a tag or a commit")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return ValueError(
            f"{name} is neither a folder nor a model on the hub; check its spelling, "
            f"and if it is private, {log_in}"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return ValueError(f"{name} is not in the cache; unset HF_HUB_OFFLINE to download it")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        advice = f"check its spelling, or {log_in}" if 400 <= status < 429 else "try again later"
        return RuntimeError(f"{constants.ENDPOINT} answered HTTP {status} for {name}; {advice}")
    reason = str(error).partition("\n")[0] or type(error).__name__
    return RuntimeError(
        f"cannot download {name} from {constants.ENDPOINT} ({reason}); check the connection "
        "and the cache's disk, or give a folder"
    )
