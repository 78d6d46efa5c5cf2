"""Qwen3.5 and Gemma 4 as users meet them. The C++ tests hold them to Transformers."""

import re

import numpy as np
import pytest

from checkpoints import DATA, DTYPES, read_checkpoint, to_f32, write_checkpoint
from command import records
from longwave import LLM, SamplingParams, _core
from longwave._options import engine_options

RECURRENT = DATA / "recurrent"
TOKENS = [5, 1, 20, 37, 9, 9, 60]


def info_of(model, **options):
    checked = engine_options({"device": "cpu"} | options)
    return _core.Engine(str(model), checked, lambda _done, _total: None).info


def logits(model):
    return LLM(model, device="cpu").logits(TOKENS)


def test_the_prefix_cache_changes_no_choice_and_no_next_turn():
    prompt = [index * index % 83 for index in range(150)]
    choices = SamplingParams(n=3, seed=1, max_tokens=60, logprobs=1)
    turns = []
    for cached in (False, True):
        llm = LLM(RECURRENT / "qwen3_5", device="cpu", enable_prefix_caching=cached)
        (first,) = llm.generate([prompt], choices)
        (second,) = llm.generate([prompt + first.outputs[2].token_ids + TOKENS], choices)
        turns.append([(each.token_ids, each.logprobs) for each in first.outputs + second.outputs])
    assert turns[0] == turns[1]


def test_a_text_model_may_keep_a_multimodal_one_s_names(tmp_path):
    config, weights = read_checkpoint(RECURRENT / "qwen3_5")
    text = {name: each for name, each in weights.items() if "visual" not in name}
    folder = write_checkpoint(tmp_path, config["text_config"], text)
    assert np.array_equal(logits(folder), logits(RECURRENT / "qwen3_5"))


def unstacked(weights):
    """With tensors of its own for each expert, as quantised checkpoints have."""
    for name, tensor in weights.items():
        stem, _, last = name.rpartition(".")
        if not stem.endswith("experts"):
            yield name, tensor
            continue
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        for expert, matrix in enumerate(tensor):
            for part, own in zip(parts, np.split(matrix, len(parts)), strict=True):
                yield f"{stem}.{expert}.{part}.weight", own


@pytest.mark.parametrize(
    "name", ["recurrent/qwen3_5_moe", "recurrent/qwen3_next", "gemma4/gemma4_moe"]
)
def test_fp8_checkpoints_that_leave_their_small_matrices_alone(name, tmp_path):
    config, weights = read_checkpoint(DATA / name)
    plain = dict(unstacked(weights))
    coded = dict(plain)
    for key in filter(re.compile(r".*(_proj|_qkv|_z|_qkvz)\.weight").fullmatch, list(plain)):
        negative = to_f32(plain[key]) < 0
        plain[key] = np.where(negative, -0.125, 0.125).astype("f4")
        coded[key] = np.where(negative, 0xB8, 0x38).astype("u1").view(DTYPES["F8_E4M3"])  # -1 or 1
        coded[key + "_scale_inv"] = np.full(
            [-(-side // 128) for side in negative.shape], 0.125, "f4"
        )
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    folder = write_checkpoint(tmp_path / "coded", config | fp8, coded)
    assert not [note for note in info_of(folder).notes if "dequantised" in note]
    # Only the order of sums differs, which may flip the rounding of a cached key.
    expected = logits(write_checkpoint(tmp_path / "plain", config, plain))
    np.testing.assert_allclose(logits(folder), expected, atol=2**-8)


def test_the_floor_counts_a_state_read_and_written():
    info = info_of(RECURRENT / "qwen3_5")
    assert info.state_bytes >= 2 * 6 * 12 * 10 * 4
    assert info.kv_read_bytes(10) == 2 * info.state_bytes + 10 * info.kv_bytes_per_token


def test_cache_types_are_by_layer_of_the_model():
    def bytes_per_token(types):
        return info_of(RECURRENT / "qwen3_5", kv_cache_dtype=types).kv_bytes_per_token

    assert bytes_per_token("1:turbo2") < bytes_per_token("0:turbo2") == bytes_per_token("bf16")


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("qwen3.5-9b", 8.95),
        ("qwen3.5-35b-a3b", 34.7),
        ("gemma-4-31b", 30.8),
        ("gemma-4-26b-a4b", 25.3),
    ],
)
def test_the_published_shapes_are_planned(name, billions):
    (plan,) = records("plan", f"synthetic:{name}", "--target", "h100", "--placement", "auto")
    assert plan["weight_bytes"] == pytest.approx(2e9 * billions, rel=0.01)
