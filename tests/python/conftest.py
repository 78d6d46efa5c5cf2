import os
import shutil
from pathlib import Path

import pytest

from checkpoints import DATA
from longwave import _core
from longwave._source import locate_model
from scripted_model import write_scripted_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytest.register_assert_rewrite("command", "server")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    gpus = [each for each in _core.describe_machine().devices if each.device != "cpu"]
    if request.param == "cuda" and (not gpus or gpus[0].problem):
        pytest.skip(gpus[0].problem if gpus else "needs an NVIDIA GPU and the CUDA back end")
    return request.param


@pytest.fixture
def copy_of(tmp_path):
    """Copies a committed checkpoint, to damage or amend."""
    return lambda family: shutil.copytree(DATA / family, tmp_path / f"my {family}")


@pytest.fixture
def scripted(tmp_path):
    return lambda *scripts: write_scripted_model(tmp_path / "a model", *scripts)


@pytest.fixture
def greeter(scripted):
    """Answers any chat, and the raw prompt "go", with "Hey"."""
    return scripted([b"\n", b"H", b"e", b"y"], [b"o", b"H"])


@pytest.fixture(scope="session")
def real_model():
    """The folder of SmolLM2; LONGWAVE_TEST_MODEL names a copy on a machine with no hub."""
    try:
        name = os.environ.get("LONGWAVE_TEST_MODEL", REAL_MODEL)
        return Path(locate_model(name, None, _core.EngineOptions()))
    except (RuntimeError, ValueError) as error:
        if not any(sign in str(error) for sign in ("cannot download", "HTTP", "HF_HUB_OFFLINE")):
            raise
        pytest.skip(f"needs real weights: {error}")
