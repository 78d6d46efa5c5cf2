"""`longwave emulate` and `longwave selftest`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import command
import longwave
from command import records, refusal
from longwave import _core

ROOT = Path(__file__).parents[2]
COMPILE = (
    "clang++-22 -x hip -std=c++20 -O3 --offload-arch=gfx942 --cuda-device-only -nogpulib "
    "-nogpuinc --no-gpu-bundle-output"
)


@pytest.fixture(autouse=True, scope="module")
def _emulator():
    try:
        _core.known_opcodes()
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The example, compiled outside the repository, and its input."""
    if not shutil.which("clang++-22"):
        pytest.skip("clang++-22 is not installed")
    path = tmp_path_factory.mktemp("kernel")
    shutil.copy(ROOT / "examples/row_offsets.hip", path / "k.hip")
    command = [*COMPILE.split(), f"-I{ROOT}/include", "k.hip", "-o", "k.hsaco"]
    subprocess.run(command, cwd=path, check=True)
    np.save(path / "rows.npy", np.arange(768, dtype=np.int32).reshape(3, 256))
    return path


def launch(folder, value="int32:10", target="mi300x", grid=3, code="k.hsaco"):
    options = ["--target", target, "--kernel", "row_offsets", "--grid", grid, "--block", 256]
    return ["emulate", folder / code, *options, folder / "rows.npy", value]


def test_a_users_kernel_is_run_and_counted(folder):
    (report,) = records(*launch(folder), "--out", folder / "out")
    rows = np.load(folder / "rows.npy")
    assert (np.load(folder / "out/rows.npy") == 10 + rows.cumsum(1) - rows).all()
    assert report["changed"] == ["rows.npy"]
    assert report["hbm_write_bytes"] == rows.nbytes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"grid": 4}, "allocation of 3072 bytes is out of bounds"),
        ({"grid": 0}, "is not X[,Y[,Z]]"),
        ({"value": "int64:10"}, "a value of 4 bytes, not 8"),
        ({"value": "10"}, "the argument 10 is neither FILE.npy nor a number such as int32:64"),
        ({"target": "mi355x"}, "--offload-arch=gfx950"),
        ({"target": "gfx1201"}, "RDNA"),
        ({"code": "k.hip"}, "not a linked AMDGPU code object"),
    ],
)
def test_a_fault_or_bad_input_gets_one_message(folder, change, cause):
    assert cause in refusal(*launch(folder, **change))


def test_one_call_runs_a_code_object_in_place(folder):
    rows = np.load(folder / "rows.npy")
    expected = -10 + rows.cumsum(1) - rows
    counts = longwave.emulate(folder / "k.hsaco", rows, -10, grid=3, block=256)
    assert (rows == expected).all()
    assert counts["hbm_write_bytes"] == rows.nbytes


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (lambda rows: [rows], {}, r"row_offsets takes 2 arguments \(pointer, 4 bytes\), not 1"),
        (lambda rows: [rows, 2**32], {}, "argument 1 is a value of 4 bytes"),
        (lambda rows: [rows[:, ::2], 1], {}, "argument 0 is not a contiguous array"),
        (lambda rows: [3, 1], {}, "argument 0 is a pointer"),
        (lambda rows: [None, 1], {}, "below every allocation"),
        (lambda rows: [rows, 1], {"block": None}, "block must be"),
        (lambda rows: [rows, 1], {"seed": -1}, "seed must be"),
    ],
)
def test_that_call_names_a_wrong_argument(folder, arguments, options, cause):
    given = arguments(np.load(folder / "rows.npy"))
    with pytest.raises((ValueError, TypeError, RuntimeError), match=cause):
        longwave.emulate(folder / "k.hsaco", *given, **{"grid": 3, "block": 256, **options})


def test_selftest_passes_on_the_emulator():
    done = command.longwave("selftest", "--device", "emu:mi300x", "--json")
    assert done.returncode == 0, done.stderr
    report, notes = json.loads(done.stdout), done.stderr.splitlines()
    assert len(notes) == len(set(notes))
    assert {"norms and softmax", "decode, heads of 128"} <= report["failures"].keys()
    assert not any(report["failures"].values())


def test_selftest_refuses_the_cpu():
    assert "is no GPU" in refusal("selftest", "--device", "cpu")


def test_the_docs_list_the_opcodes():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/list_opcodes.py"], text=True)
    assert (ROOT / "docs/opcodes.md").read_text() == page
