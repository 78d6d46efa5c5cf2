"""`longwave compile`, `longwave tiles`, `select_tile`, and the engine on generated GEMMs."""

import numpy as np
import pytest

from checkpoints import DATA, to_bf16
from command import longwave, records, refusal
from longwave import LLM, _core, select_tile
from longwave import schedule as ws
from reference_model import Reference
from wave_kernels import EXAMPLES, needs_compiler

GEMM = EXAMPLES / "gemm.mlir"

needs_emulator = pytest.mark.skipif(not _core.components().emulator, reason="no emulator was built")


@needs_compiler
@needs_emulator
def test_a_users_kernel_is_compiled_and_then_emulated(tmp_path):
    code = tmp_path / "my kernel.hsaco"
    sizes = ["--set", "M=16", "--set", "N=32", "--set", "K=200"]
    (launch,) = records("compile", GEMM, "--target", "mi300x", *sizes, "-o", code)
    grid = [-(-launch["symbols"][axis["dim"]] // axis["tile"]) for axis in launch["grid"][:2]]
    assert (grid, launch["sizes"]) == ([1, 1], [])

    a, b = np.random.default_rng(0).integers(-3, 4, (2, 32, 200)).astype(np.float32)
    arrays = {"a": to_bf16(a[:16]), "b": to_bf16(b), "c": np.zeros((16, 32), np.float32)}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    options = ["--target", "mi300x", "--kernel", "gemm", "--grid", 1, "--block", launch["threads"]]
    files = [tmp_path / f"{name}.npy" for name in arrays]
    records("emulate", code, *options, *files, "--out", tmp_path)
    np.testing.assert_array_equal(np.load(files[2]), a[:16] @ b.T)


@needs_compiler
def test_compile_reads_a_file_as_windows_saves_it(tmp_path):
    saved = tmp_path / "gemm.mlir"
    saved.write_text(GEMM.read_text(), encoding="utf-8-sig", newline="\r\n")
    for source, name in ((GEMM, "clean.ptx"), (saved, "saved.ptx")):
        longwave("compile", source, "--target", "sm_90", "-o", tmp_path / name)
    assert (tmp_path / "saved.ptx").read_text() == (tmp_path / "clean.ptx").read_text()


@needs_compiler
def test_compile_says_how_to_launch_and_draws(tmp_path):
    options = ["--target", "sm_90", "--schedule", "PREFETCH", "--draw", "-o", tmp_path / "k.ptx"]
    shown = longwave("compile", GEMM, *options).stdout
    assert "M, N, K, as int32" in shown
    assert "interval 2, 2 stages" in shown


@needs_compiler
@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("absent.mlir", [], "absent.mlir"),
        (EXAMPLES / "schedules.py", [], "schedules.py:1:"),
        (GEMM, ["--target", "gfx1100"], "RDNA"),
        (GEMM, ["--schedule", "fast"], "the schedule 'fast' is unknown"),
        (GEMM, ["--transform", GEMM], "wave_schedule"),
        (GEMM, ["--set", "BLOCK_Q=64"], "no kernel has the symbol @BLOCK_Q"),
        (GEMM, ["--set", "K=0"], "'K=0' is not SYMBOL=N"),
        (GEMM, ["--set", "K=100"], "@K is not a multiple of 8"),
        (GEMM, ["-o", "/absent/k.hsaco"], "cannot write /absent/k.hsaco"),
    ],
)
def test_compile_refuses_bad_input(source, options, cause, tmp_path):
    usual = ["--target", "mi300x", "-o", tmp_path / "k"]
    assert cause in refusal("compile", source, *usual, *options)


@needs_compiler
def test_a_broken_dependence_names_both_ops(tmp_path):
    @ws.wave_schedule()
    def backwards():
        with ws.pipeline(ws.get_node_by_tag("k_loop")) as loop:
            loop.set_stage([(ws.get_node_by_tag("mma"),)])
            loop.set_stage([(ws.get_node_by_tag_and_type("read_b", ws.Write),)])

    (tmp_path / "s.mlir").write_text(backwards)
    options = ["--target", "cpu", "--transform", tmp_path / "s.mlir", "-o", tmp_path / "k"]
    assert "runs 'mma' before 'read_b: shared write'" in refusal("compile", GEMM, *options)


def test_a_schedules_steps_are_checked_where_they_are_written():
    with pytest.raises(RuntimeError, match="@wave_schedule"):
        ws.get_node_by_tag("mma")
    with pytest.raises(ValueError, match="unroll needs ops"):
        ws.wave_schedule()(lambda: ws.unroll("k_loop", 2))


def test_tiles_ranks_as_select_tile_chooses():
    ranked = records("tiles", 300, 4096, 4096, "--target", "mi355x", "--dtype", "fp8", "--top", 5)
    times = [each["modelled_us"] for each in ranked]
    assert (len(times), times) == (5, sorted(times))
    assert tuple(ranked[0]["tile"]) == select_tile(300, 4096, 4096, "mi355x", "fp8")
    shown = longwave("tiles", 64, 64, 64, "--tile", "32x32x32", "--schedule", "four_stage").stdout
    assert "32x32x32" in shown
    assert "four_stage: interval 1, 4 stages" in shown


def test_select_tile_keeps_to_the_candidates_that_fit():
    assert select_tile(8192, 8192, 8192, candidates=[(512, 512, 64), [16, 16, 16]]) == (16, 16, 16)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"m": 0}, "m is 0"),
        ({"k": 1.5}, "k is 1.5"),
        ({"target": "gfx1201"}, "RDNA"),
        ({"dtype": "int4"}, "'int4' is unknown"),
        ({"dtype": "fp8", "target": "mi210"}, "mi210 has no matrix instruction for fp8"),
        ({"candidates": []}, "candidates is empty"),
        ({"candidates": (64, 64, 64)}, "the candidate 64 is not"),
        ({"candidates": [(7, 7, 7)]}, "no candidate tile fits"),
    ],
)
def test_select_tile_refuses_bad_input(change, cause):
    with pytest.raises(ValueError, match=cause):
        select_tile(**{"m": 1, "n": 1, "k": 1} | change)


@needs_compiler
@needs_emulator
def test_a_model_prefilled_through_generated_gemms_matches_transformers():
    reference = Reference.committed("qwen3")
    logits = LLM(DATA / "qwen3", device="emu:mi300x").logits(reference.tokens)
    assert reference.error_of(logits) <= reference.tolerance
