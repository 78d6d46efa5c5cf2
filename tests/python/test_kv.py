"""The stand-alone codecs, the cache's options, and `longwave eval`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from checkpoints import DATA
from command import longwave, records, refusal
from longwave import LLM, kv

ROOT = Path(__file__).parents[2]
LLOYD_MAX = runpy.run_path(ROOT / "scripts" / "lloyd_max.py")
CODECS = ["turbo2", "turbo3", "turbo4", "q8_0"]


def round_trip(vectors, codec, **how):
    return kv.decode(kv.encode(vectors, codec, **how), codec, vectors.shape[1], **how)


def cosines(a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize(("bits", "cosine"), [(2, 0.94), (3, 0.982), (4, 0.995)])
def test_the_error_is_the_lloyd_max_optimum(bits, cosine, size):
    vectors = np.random.default_rng(0).standard_normal((4000, size), np.float32)
    decoded = round_trip(vectors, f"turbo{bits}")
    assert np.square(decoded - vectors).mean() <= 1.03 * LLOYD_MAX["lloyd_max"](bits)[1]
    assert cosines(decoded, vectors).mean() >= cosine
    norms = [np.linalg.norm(each, axis=1) for each in (decoded, vectors)]
    np.testing.assert_allclose(*norms, rtol=2**-8)


@pytest.mark.parametrize(("bits", "plane", "step"), [(2, 8, 0x55), (3, 8, 0x55), (4, 16, 0x11)])
def test_the_levels_are_those_that_the_script_derives(bits, plane, step):
    for magnitude, level in enumerate(LLOYD_MAX["lloyd_max"](bits)[0]):
        one = [0x80, 0x3F]
        codes = np.uint8([[magnitude * step] * plane + [0] * 4 * (bits == 3) + one])
        decoded = kv.decode(codes, f"turbo{bits}", 32)
        assert np.sqrt(np.square(decoded).mean()) == pytest.approx(LLOYD_MAX["to_bf16"](level))


@pytest.mark.parametrize("size", [32, 64, 128, 256])
@pytest.mark.parametrize(
    ("codec", "cosine"), list(zip(CODECS, [0.9, 0.97, 0.99, 0.9999], strict=True))
)
def test_awkward_vectors_come_back_finite_and_close(codec, cosine, size):
    ramp = np.arange(1, size + 1)
    vectors = np.float32([np.ones(size), np.eye(size)[5], ramp, ramp * 1e33, ramp * 1e-25])
    decoded = round_trip(vectors, codec)
    assert np.isfinite(decoded).all()
    assert cosines(decoded, vectors).min() >= cosine
    assert not round_trip(np.zeros((1, size)), codec).any()


def test_qjl_takes_the_bias_out_of_inner_products():
    vectors = np.random.default_rng(0).standard_normal((2000, 128), np.float32)
    plain, corrected = (
        (round_trip(vectors, "turbo2", qjl=qjl) * vectors).sum() / np.square(vectors).sum()
        for qjl in (False, True)
    )
    assert plain == pytest.approx(0.94, abs=0.005)
    assert corrected == pytest.approx(1, abs=0.005)
    assert kv.encode(vectors, "turbo2", qjl=True).shape == (2000, 34 + 18)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kv.encode(np.ones((1, 80)), "turbo4"), "not 80"),
        (lambda: kv.encode(np.ones((1, 64)), "turbo9"), "'turbo9' is no KV cache type"),
        (lambda: kv.encode(np.ones(64), "turbo4"), r"must be \[n, d\]"),
        (lambda: kv.encode(np.full((1, 64), np.nan), "q8_0"), "NaN"),
        (lambda: kv.decode(np.zeros((1, 50), np.uint8), "turbo4", 128), r"uint8 \[n, 66\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-ctk", "q4_0"], "cache_type_k is 'q4_0'"),
        (["-ctv-cpu", "30-80:turbo3"], "'80' is no layer of this model"),
        (["--kv-cache-dtype", "turbo4", "--hf-overrides", '{"head_dim": 640}'], "not 640"),
    ],
)
def test_a_bad_type_is_refused_before_any_weight_loads(flags, message):
    assert message in refusal("generate", "synthetic:llama-3.1-70b", "--prompt-ids", "1", *flags)


def test_f16_is_taken_as_bf16_with_a_note():
    flags = ["--prompt-ids", "1", "--max-new-tokens", "1", "-ctk", "f16", "-ngl", "0"]
    assert "f16 is taken as bf16" in longwave("generate", DATA / "qwen3", *flags).stderr


def test_eval_ranks_the_types_and_counts_their_bytes(real_model, tmp_path):
    text = tmp_path / "a text.txt"
    text.write_text((ROOT / "LICENSE").read_text()[:2000])
    (fine,), (coarse,) = (
        records("eval", real_model, "--text", text, "-ctk", each, "-ctv", each, "--window-len", 320)
        for each in ("turbo4", "turbo2")
    )
    assert 0 < fine["kl"] < coarse["kl"] / 3
    assert fine["bf16_perplexity"] == coarse["bf16_perplexity"]
    assert fine["perplexity"] == pytest.approx(fine["bf16_perplexity"], rel=0.03)
    # The exact pages are counted, and on so short a text they outweigh the saving.
    assert coarse["bytes_per_token"] < fine["bytes_per_token"] > fine["bf16_bytes_per_token"]

    text.write_text("Too short.")
    assert "a window needs more than 193" in refusal("eval", real_model, "--text", text)


def test_the_keywords_reach_the_engine(device):
    tokens = list(range(100))
    exact = LLM(DATA / "qwen3", device=device).logits(tokens)
    off = {"kv_first_tokens": 0, "kv_recent_tokens": 0, "kv_protected_layers": 0}
    errors = [
        np.abs(LLM(DATA / "qwen3", device=device, **how).logits(tokens) - exact).mean()
        for how in ({"kv_cache_dtype": "turbo3"}, {"kv_cache_dtype": "turbo3", **off})
    ]
    assert errors[0] < errors[1] / 5
