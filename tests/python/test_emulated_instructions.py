"""Single instructions, written in assembly, against their definitions."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import longwave
from longwave import _core
from number_formats import SMALL, decode, encode, magnitudes, whole

pytestmark = pytest.mark.skipif(
    not _core.components().emulator or not shutil.which("clang++-22"),
    reason="it needs the emulator and clang++-22",
)

REGISTERS = 96


def assemble(folder, target, *snippets):
    """For each snippet, a function that runs it on an array of lanes by registers."""
    moves = [(f"v[{r}:{r + 3}]", f"%0 offset:{4 * r}") for r in range(0, REGISTERS, 4)]
    before = [
        "v_mbcnt_lo_u32_b32 v96, -1, 0; v_mbcnt_hi_u32_b32 v96, -1, v96",
        f"v_mul_u32_u24 v96, {4 * REGISTERS}, v96",
        *(f"global_load_dwordx4 {data}, v96, {place}" for data, place in moves),
        "s_waitcnt vmcnt(0)",
    ]
    after = ["s_nop 15; s_nop 15"]
    after += [f"global_store_dwordx4 v96, {data}, {place}" for data, place in moves]
    clobbers = ", ".join(f'"{name}"' for name in ["v96", "s20", "s21", "s22", "s23", "memory"])
    source = ""
    for index, snippet in enumerate(snippets):
        text = "; ".join([*before, snippet, *after]).replace(";", "\\n")
        source += f'extern "C" __attribute__((global)) void k{index}(int* p) {{'
        source += f'asm volatile("{text}" :: "s"(p) : {clobbers}); }}\n'
    command = (
        f"clang++-22 -x hip -O1 --offload-arch={target} --cuda-device-only -nogpulib -nogpuinc "
        "--no-gpu-bundle-output - -o k.hsaco"
    )
    subprocess.run(command.split(), input=source.encode(), cwd=folder, check=True)
    code = (folder / "k.hsaco").read_bytes()

    def runner(name):
        def run(registers=None):
            v = np.zeros((64, REGISTERS), "u4")
            for first, values in (registers or {}).items():
                words = np.ascontiguousarray(values).reshape(64, -1).view("u4")
                v[:, first : first + words.shape[1]] = words
            longwave.emulate(code, v, grid=1, block=64, name=name, lds_bytes=1024)
            return v

        return run

    return [runner(f"k{index}") for index in range(len(snippets))]


def span(first, count):
    return f"v[{first}:{first + count - 1}]" if count > 1 else f"v{first}"


def pack(codes, bits):
    """Each lane's codes of so many bits, lowest first."""
    spread = np.unpackbits(codes.astype("u1")[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(spread.reshape(64, -1), axis=-1, bitorder="little")


def to_lanes(matrices):
    """From blocks x rows x k, as AMD's matrix instruction calculator lays out A, and B turned."""
    blocks, rows, _ = matrices.shape
    groups = matrices.reshape(blocks, rows, 64 // (blocks * rows), -1)
    return groups.transpose(2, 0, 1, 3).reshape(64, -1)


def from_lanes(v, blocks, size, dtype):
    """The result, as blocks x rows x columns."""
    values = v.copy().view(dtype)
    block, row, col = np.indices((blocks, size, size))
    height = 1 if dtype == "f8" else 4
    if size == 4:
        return values[row // height * 16 + block * 4 + col, row % height]
    groups = 64 // size
    register = block * size * size // 64 + row // (height * groups) * height + row % height
    return values[row // height % groups * size + col, register]


B_LANES = [
    np.arange(64),
    *(np.arange(64) % 32 + first for first in (0, 32)),
    (np.arange(64) + 16) % 64,
    *(np.arange(64) % 16 + first for first in (0, 16, 32, 48)),
]


@pytest.mark.parametrize(
    ("target", "name", "kind", "blocks"),
    [
        ("gfx90a", "i32_32x32x4i8", "i8", 2),
        ("gfx90a", "i32_16x16x16i8", "i8", 1),
        ("gfx90a", "f32_16x16x2bf16", "bf16", 4),
        ("gfx942", "i32_4x4x4_16b_i8", "i8", 16),
        ("gfx942", "f32_16x16x1_4b_f32", "fp32", 4),
        ("gfx942", "f32_32x32x2_f32", "fp32", 1),
    ],
)
def test_an_mfma_broadcasts_blocks_of_a_and_lanes_of_b(tmp_path, target, name, kind, blocks):
    size, _, depth = map(int, re.findall(r"\d+", name)[1:4])
    a, b = whole(2, blocks, size, depth)
    stored = [encode(to_lanes(each), kind) for each in (a, b)]
    result, words = span(0, blocks * size * size // 64), stored[0][0].nbytes // 4
    text = f"v_mfma_{name} {result}, {span(32, words)}, {span(40, words)}, 0"
    settings = [(blgp % blocks.bit_length(), blgp) for blgp in range(8)]
    snippets = [f"{text} cbsz:{cbsz} abid:{2**cbsz - 1} blgp:{blgp}" for cbsz, blgp in settings]
    for (cbsz, blgp), run in zip(settings, assemble(tmp_path, target, *snippets), strict=True):
        places = to_lanes(np.arange(b.size).reshape(b.shape))
        moved = np.zeros(b.size)
        moved[places] = to_lanes(b)[B_LANES[blgp]]
        expected = a[np.arange(blocks) | 2**cbsz - 1] @ moved.reshape(b.shape).transpose(0, 2, 1)
        v = run({32: stored[0], 40: stored[1]})
        assert (from_lanes(v, blocks, size, name[0] + "4") == expected).all()


def test_mfmas_of_doubles_and_of_xf32(tmp_path):
    blocked, negated, cut = assemble(
        tmp_path,
        "gfx942",
        "v_mfma_f64_4x4x4_4b_f64 v[0:1], v[32:33], v[40:41], 1.0",
        "v_mfma_f64_16x16x4_f64 v[0:7], v[32:33], v[40:41], 2.0 neg:[1,0,1]",
        "v_mfma_f32_16x16x8_xf32 v[0:3], v[32:33], v[40:41], 0",
    )
    a, b = whole(2, 4, 4, 4)
    v = blocked({32: to_lanes(a), 40: to_lanes(b)})
    assert (from_lanes(v, 4, 4, "f8") == a @ b.transpose(0, 2, 1) + 1).all()
    a, b = whole(2, 1, 16, 4)
    v = negated({32: to_lanes(a), 40: to_lanes(b)})
    assert (from_lanes(v, 1, 16, "f8") == -a[0] @ b[0].T - 2).all()
    v = cut({32: np.full(128, 1 + 2**-10 + 2**-11, "f4"), 40: np.ones(128, "f4")})
    assert (v[:, :4].view("f4") == 8 + 2**-7).all()


def test_an_mfma_of_six_bit_floats_takes_the_scales_that_op_sel_picks(tmp_path):
    (run,) = assemble(
        tmp_path,
        "gfx950",
        "v_mfma_scale_f32_32x32x64_f8f6f4 v[0:15], v[32:37], v[40:45], 0, v48, v49 "
        "op_sel:[1,0,0] op_sel_hi:[0,1,0] cbsz:2 blgp:3",
    )
    a, b = whole(2, 1, 32, 64)
    powers = whole(2, 64, 4, most=2)
    codes = [pack(encode(to_lanes(a), "e2m3"), 6), pack(encode(to_lanes(b), "e3m2"), 6)]
    scales = (127 + powers).astype("u1")
    v = run({32: codes[0], 40: codes[1], 48: scales[0], 49: scales[1]})
    a = a[0] * 2 ** powers[0, :, 1].reshape(2, 32).T.repeat(32, 1)
    b = b[0] * 2 ** powers[1, :, 2].reshape(2, 32).T.repeat(32, 1)
    assert (from_lanes(v, 1, 32, "f4") == a @ b.T).all()


@pytest.mark.parametrize(("name", "kind"), [("fp6", "e2m3"), ("bf6", "e3m2")])
def test_six_bit_floats_go_there_and_back(tmp_path, name, kind):
    (run,) = assemble(
        tmp_path,
        "gfx950",
        f"v_cvt_scalef32_2xpk16_{name}_f32 v[32:37], v[0:15], v[16:31], 4.0;"
        f"v_cvt_scalef32_pk32_f16_{name} v[40:55], v[32:37], 2.0",
    )
    x = whole(64, 32, most=999) / 800 * 4 * magnitudes(kind)[-1]
    v = run({0: x[:, ::2].astype("f4"), 16: x[:, 1::2].astype("f4")})
    expected = 2 * decode(encode(x.astype("f4") / 4, kind), kind)
    assert (v[:, 40:56].copy().view("f2") == expected).all()


def test_four_bit_floats_take_the_byte_that_op_sel_picks(tmp_path):
    (run,) = assemble(
        tmp_path,
        "gfx950",
        "v_cvt_scalef32_pk_fp4_f32 v4, v0, -v1, v2 op_sel:[0,0,0,1]; s_nop 0;"
        "v_cvt_scalef32_pk_f32_fp4 v[6:7], v4, 1.0 op_sel:[0,1,0]",
    )
    x = (np.arange(128, dtype="f4").reshape(64, 2) - 64) / 4
    # Only the scale's exponent counts.
    v = run({0: x, 2: np.full(64, 3, "f4"), 4: np.full(64, 0x11223344, "u4")})
    assert (v[:, 4] & 0xFF00FFFF == 0x11003344).all()
    assert (v[:, 6:8].view("f4") == decode(encode(x * [0.5, -0.5], "e2m1"), "e2m1")).all()


@pytest.mark.parametrize(
    ("target", "name", "kind", "overflow"),
    [
        ("gfx942", "fp8", "fp8e4b8", 0x8080),
        ("gfx950", "fp8", "fp8e4nv", 0xFF7F),
        ("gfx950", "bf8", "fp8e5", 0xFC7C),
    ],
)
def test_the_mode_register_makes_narrowing_saturate(tmp_path, target, name, kind, overflow):
    (run,) = assemble(
        tmp_path,
        target,
        f"v_cvt_pk_{name}_f32 v4, v0, -v0; v_cvt_f16_f32 v5, v0;"
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1; s_nop 1;"
        f"v_cvt_pk_{name}_f32 v4, v0, -v0 op_sel:[0,0,1]; v_cvt_f16_f32 v6, v0",
    )
    v = run({0: np.full(64, 1e6, "f4")})
    assert list(v[0, 4:7]) == [
        (0x8000 | 0x101 * (SMALL[kind][2] - 1)) << 16 | overflow,
        0x7C00,
        0x7BFF,
    ]


def test_stochastic_rounding_goes_up_as_often_as_it_should(tmp_path):
    (run,) = assemble(tmp_path, "gfx950", "v_cvt_sr_fp8_f32 v2, v0, v1 op_sel:[0,0,1,0]")
    v = run({0: np.full(64, 1 + 1 / 32, "f4"), 1: np.arange(64, dtype="u4") << 26})
    assert decode(v[:, 2] >> 8, "fp8e4nv").mean() == 1 + 1 / 32


def test_the_mode_register_sets_rounding_and_denormals(tmp_path):
    text = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 8), {}; s_nop 1; v_add_f32 v2, v0, v1;"
    snippets = [text.format(mode) + "v_add_f32 v3, 1, 0" for mode in (0xF0, 0xF1, 0xC2)]
    inputs = {0: np.ones(64, "f4"), 1: np.resize(np.array([2**-30, -(2**-30)], "f4"), 64)}
    nearest, up, down = (run(inputs) for run in assemble(tmp_path, "gfx90a", *snippets))
    one = 0x3F800000
    assert list(nearest[:2, 2]) == [one, one]
    assert list(up[:2, 2]) == [one + 1, one]
    assert list(down[:2, 2]) == [one, one - 1]
    assert [v[0, 3] for v in (nearest, down)] == [1, 0]


def test_atomics_on_halves_and_past_a_buffers_end(tmp_path):
    # The buffer is lane 0's first register, and only the odd lanes aim past it.
    (run,) = assemble(
        tmp_path,
        "gfx942",
        "s_mov_b64 s[20:21], %0; s_mov_b32 s22, 4; s_mov_b32 s23, 0x20000;"
        "buffer_atomic_pk_add_f16 v1, v2, s[20:23], 0 offen sc0;"
        "ds_write_b32 v0, v0; ds_pk_add_bf16 v0, v3; ds_read_b32 v4, v0; s_waitcnt 0",
    )
    steps = np.tile([1, 2], 64)
    v = run({1: steps.astype("f2"), 2: np.arange(64, dtype="u4") % 2 * 4, 3: encode(steps, "bf16")})
    assert (v[::2, 1:2].copy().view("f2") == np.outer(np.arange(32), [1, 2])).all()
    assert not v[1::2, 1].any()
    assert list(decode(v[0, 4:5].view("u2"), "bf16")) == [64, 128]


MFMA = "v_mfma_f32_16x16x16f16 v[0:3], v[8:9], v[8:9], v[4:7]"
DOUBLES = "v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[8:9], 0"
# What clang leaves between each two, on gfx90a, gfx942 and gfx950.
HAZARDS = [
    ("v_readlane_b32 s20, v0, 1", "v_add_u32 v1, s20, v1", (0, 2, 2)),
    ("v_cmp_eq_u32 vcc, v0, v1", "v_cndmask_b32 v2, v0, v1, vcc", (0, 2, 2)),
    ("v_exp_f32 v0, v1", "v_add_f32 v1, v0, v1", (0, 1, 1)),
    ("v_exp_f32 v0, v1", "v_fmac_f32 v0, v1, v1", (0, 1, 1)),
    ("v_exp_f32 v0, v1", "v_log_f32 v1, v0", (0, 0, 0)),
    ("v_dot4_i32_i8 v0, v1, v1, v0", "v_add_u32 v1, v0, v1", (3, 3, 3)),
    ("v_dot4_i32_i8 v0, v1, v1, v0", "v_dot4_i32_i8 v0, v1, v1, v0", (0, 0, 0)),
    ("v_mov_b32 v9, 0", MFMA, (2, 2, 2)),
    (MFMA, "v_add_f32 v9, v2, v2", (11, 7, 8)),
    (MFMA, "ds_write_b32 v10, v2", (11, 7, 8)),
    (MFMA, "v_mov_b32 v2, 0", (11, 7, 8)),
    (MFMA, "v_mov_b32 v5, 0", (7, 3, 3)),
    (MFMA, "v_mfma_f32_16x16x16f16 v[4:7], v[0:1], v[8:9], 0", (11, 7, 8)),
    (MFMA, "v_mfma_f32_16x16x16f16 v[0:3], v[8:9], v[8:9], v[0:3]", (0, 0, 0)),
    (MFMA, "v_mfma_f32_16x16x16f16 v[12:15], v[8:9], v[8:9], v[2:5]", (8, 5, 6)),
    (
        f"{MFMA}; v_mfma_f32_16x16x16f16 v[2:5], v[8:9], v[8:9], 0",
        "v_mfma_f32_16x16x16f16 v[12:15], v[8:9], v[8:9], v[2:5]",
        (0, 0, 0),
    ),
    ("v_mfma_f32_16x16x4f32 v[0:3], v8, v8, 0", "v_add_f32 v9, v2, v2", (11, 10, 10)),
    (DOUBLES, "v_add_f64 v[8:9], v[0:1], v[0:1]", (11, 11, 19)),
]


@pytest.mark.parametrize(("column", "target"), list(enumerate(["gfx90a", "gfx942", "gfx950"])))
def test_one_wait_state_too_few_is_a_fault(tmp_path, column, target):
    rows = [(first, second, counts[column]) for first, second, counts in HAZARDS]
    snippets = [
        "; ".join([first, *["s_nop 0"] * (needed - short), second])
        for first, second, needed in rows
        for short in (0, 1)
    ]
    runs = assemble(tmp_path, target, *snippets)
    for (_, _, needed), enough, too_few in zip(rows, runs[::2], runs[1::2], strict=True):
        enough()
        if needed:
            with pytest.raises(RuntimeError, match=f"hazard: .*needs {needed} wait state"):
                too_few()
