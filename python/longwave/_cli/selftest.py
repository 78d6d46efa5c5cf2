"""Check the kernels on this machine's GPU, and print a report fit for a bug tracker."""

import argparse
import json
import logging
import platform
from typing import Any

from .. import _core
from .._llm import LLM
from .._notes import logger

_MODEL = "synthetic:tiny"
# More than a step kernel takes of one sequence.
_TOKENS = [3, 141, 59, 265, 358, 97, 93, 238, 46]
_CASES: dict[str, dict[str, Any]] = {
    "heads of 64": {"hf_overrides": {"head_dim": 64}, "weights": "bf16"},
    "heads of 128": {"weights": "packed"},
    "the wide kernel's sums": {"weights": "packed", "batch_invariant": True},
    "int4 and a q8_0 cache": {
        "quantization": "int4",
        "kv_cache_dtype": "q8_0",
        "kv_first_tokens": 0,
        "kv_recent_tokens": 0,
        "kv_centre_keys": False,
    },
}
# A GPU rounds to bf16, by up to 2^-9, about eight times a layer. A wrong kernel errs by about 1.
_TOLERANCE = 16 * 2**-9


class _EachOnce(logging.Filter):
    """The model is loaded many times, with the same notes."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cuda[:N], hip[:N] or emu:TARGET (default: the first GPU)")
    parser.add_argument("--json", action="store_true", help="print one object")


def _first_gpu(machine: _core.Machine) -> str:
    for found in machine.devices:
        if found.device.startswith(("cuda", "hip")):
            return found.device
    reasons = "".join(f" ({note})" for note in machine.notes)
    raise RuntimeError(f"no GPU was found{reasons}; --device emu:mi300x checks the AMD kernels")


def _logits(device: str, options: dict[str, Any], stepwise: bool) -> Any:
    llm = LLM(_MODEL, device=device, max_seq_length=64, **options)
    return llm.logits(_TOKENS[: 5 if stepwise else None], stepwise=stepwise)


def _check_model(device: str, options: dict[str, Any], stepwise: bool) -> str:
    """What went wrong, or nothing."""
    expected = _logits("cpu", options, stepwise)
    try:
        error = abs(_logits(device, options, stepwise) - expected).max() / abs(expected).max()
    except (RuntimeError, ValueError) as fault:
        return str(fault)
    return "" if error <= _TOLERANCE else f"logits differ from the CPU's by {error:.1%}"


def run(arguments: argparse.Namespace) -> None:
    machine = _core.describe_machine()
    device = arguments.device or _first_gpu(machine)
    failures = _core.check_wave_library(device)
    logger.addFilter(_EachOnce())
    for case, options in _CASES.items():
        for name, stepwise in (("decode", True), ("prefill", False)):
            failures[f"{name}, {case}"] = _check_model(device, options, stepwise)
    names = [found.name for found in machine.devices if found.device in (device, f"{device}:0")]
    facts = {
        "longwave": _core.VERSION,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "device": ", ".join([device, *names]),
    }
    if arguments.json:
        print(json.dumps({**facts, "failures": failures}))
    else:
        for name, fact in facts.items():
            print(f"{name:<10}{fact}")
        for check, failure in failures.items():
            print(f"{'FAILED':<10}{check}: {failure}" if failure else f"{'ok':<10}{check}")
    if any(failures.values()):
        raise SystemExit(1)
