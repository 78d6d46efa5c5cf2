"""Quantised checkpoints as users meet them. The C++ tests hold them to their makers' values."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from checkpoints import DATA, amend_json, read_checkpoint, to_bf16, write_checkpoint, write_tensors
from command import longwave, records, refusal
from longwave import LLM

QUANTISED = DATA / "quantised"
DOWN = "model.layers.0.mlp.down_proj"
TOKENS = [5, 1, 20, 37, 9]


def altered(name, folder, change):
    config, weights = read_checkpoint(QUANTISED / name)
    weights = {key: tensor.copy() for key, tensor in weights.items()}
    change(config["quantization_config"], weights)
    return write_checkpoint(folder, config, weights)


def logits(model, **options):
    return LLM(model, device="cpu", **options).logits(TOKENS)


@pytest.mark.parametrize(
    ("name", "scale", "nan"),
    [
        ("fp8_blocks", "weight_scale_inv", np.nan),
        ("awq", "scales", np.inf),
        ("gptq", "scales", np.nan),
        ("ct_packed", "weight_scale", 0xFF80),
        ("ct_mxfp4", "weight_scale", 255),
        ("ct_nvfp4", "weight_global_scale", 0),
        ("modelopt_nvfp4", "weight_scale", b"\xff"),
        ("modelopt_nvfp4", "weight_scale_2", np.inf),
    ],
)
def test_a_bad_scale_is_named(name, scale, nan, tmp_path):
    key = f"{DOWN}.{scale}"
    damage = {
        "which the weights lack": lambda _, weights: weights.pop(key),
        "has shape": lambda _, weights: weights.update({key: np.tile(weights[key], 2)}),
        "has type I32": lambda _, weights: weights.update({key: np.ones_like(weights[key], "i4")}),
        "finite": lambda _, weights: weights[key].reshape(-1)[-1:].fill(nan),
    }
    for index, (complaint, change) in enumerate(damage.items()):
        with pytest.raises(ValueError, match=rf"{key}\b.*{complaint}"):
            logits(altered(name, tmp_path / str(index), change))


def test_a_nan_weight_and_scattered_groups_are_named(tmp_path):
    def spoil(_, weights):
        weights[f"{DOWN}.weight"][60, 7] = b"\x7f"

    with pytest.raises(ValueError, match=f"{DOWN}.weight holds a NaN, in row 60"):
        logits(altered("fp8_blocks", tmp_path / "nan", spoil), threads=2)
    scattered = altered("gptq", tmp_path / "g", lambda _, w: w[f"{DOWN}.g_idx"][:1].fill(1))
    with pytest.raises(ValueError, match=f"{DOWN}.g_idx scatters"):
        logits(scattered)


def test_codes_that_no_config_describes_are_named():
    with pytest.raises(ValueError, match=r"q_proj quantised, but .* does not say how"):
        logits(QUANTISED / "awq", hf_overrides={"quantization_config": None})


def test_older_and_odder_files_give_the_same_logits(tmp_path):
    def as_autogptq(_, weights):
        weights[f"{DOWN}.bias"] = np.zeros(64, np.float16)
        weights[f"{DOWN}.qzeros"] += 0x01010101  # Symmetric, and without version 1's offset.

    assert np.array_equal(
        logits(altered("gptq_int8", tmp_path / "gptq", as_autogptq)),
        logits(QUANTISED / "gptq_int8"),
    )

    def by_tensor(name):
        def change(config, weights):
            config.update(weight_block_size=None if name else [128, 128])
            for key in [key for key in weights if key.endswith("_inv")]:
                scales = np.full_like(weights.pop(key), 2.0**-10)
                weights[key.replace("weight_scale_inv", name or "weight_scale_inv")] = (
                    scales[0, :1].reshape(()) if name else scales
                )

        return logits(altered("fp8_blocks", tmp_path / f"fp8 {name}", change))

    for name in ("weight_scale_inv", "weight_scale"):
        assert np.array_equal(by_tensor(name), by_tensor(None))


def test_unused_scales_get_a_note():
    said = longwave("generate", QUANTISED / "ct_int8", "--prompt-ids", 1, "--max-new-tokens", 1)
    assert "scales for activations are not used" in said.stderr
    assert "scales for the KV cache are not used" in said.stderr


def test_an_adapter_leaves_what_it_changes_in_bf16(tmp_path, caplog):
    amend_json(tmp_path / "adapter_config.json", peft_type="LORA", lora_alpha=1)
    module = "base_model.model.model.layers.0.mlp.up_proj"
    plain = logits(QUANTISED / "awq")
    for size, least, most in ((0, 0, 0.01), (0.3, 0.1, 9)):
        down, up = np.full((1, 64), size, np.float32), to_bf16(np.ones((192, 1)))
        tensors = {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
        write_tensors(tmp_path / "adapter_model.safetensors", tensors)
        assert least < (logits(QUANTISED / "awq", lora=tmp_path) - plain).std() < most
    assert "the adapter changes 1 of the quantised matrices" in caplog.text
    assert "the gate/up matrix is held dequantised, in bf16, in 1 of 1 layers" in caplog.text


def test_dummy_weights_need_only_the_config(tmp_path):
    for name in ("config.json", "hf_quant_config.json"):
        shutil.copy(QUANTISED / "modelopt_fp8" / name, tmp_path)
    flags = ["generate", tmp_path, "--prompt-ids", 1, "--max-new-tokens", 3, "--ignore-eos"]
    assert "neither model.safetensors" in refusal(*flags)
    (result,) = records(*flags, "--load-format", "dummy", "-q", "modelopt", "--speculate", tmp_path)
    assert len(result["token_ids"]) == 3
    assert "lora needs real" in refusal(*flags, "--load-format", "dummy", "--lora", tmp_path)
    assert "load_format is gguf" in refusal(*flags, "--load-format", "gguf")


def test_plan_counts_the_true_bytes_and_says_what_cannot_fit():
    flags = ["synthetic:llama-3.1-70b", "--target", "h100", "--placement", "flat", "--context", 0]
    plain = longwave("plan", *flags, "--json")
    small = longwave("plan", *flags, "--json", "-q", "int4")
    assert "the weights do not fit: they take 141.1 GB" in plain.stderr
    assert small.stderr == ""
    layers, table = 80 * 8192 * (10240 + 8192 + 3 * 28672), 2 * 8192 * 128256
    figures = json.loads(small.stdout)
    assert figures["compulsory_bytes"] == layers * 4.5 / 8 + table
    assert figures["weight_bytes"] == layers * 4.5 / 8 + 2 * table
    assert figures["hbm_read_bytes"] < 1.01 * figures["compulsory_bytes"]


def test_eval_shows_what_rounding_costs(real_model, tmp_path):
    text = tmp_path / "text"
    text.write_text((Path(__file__).parents[2] / "LICENSE").read_text()[:1000])
    flags = ["--text", text, "--kv-first-tokens", 0, "--kv-recent-tokens", 0]
    (fine,), (coarse,) = (records("eval", real_model, *flags, "-q", q) for q in ("int8", "int4"))
    assert 0 < fine["kl"] < coarse["kl"] / 10
    assert fine["bf16_perplexity"] == coarse["bf16_perplexity"]
    assert fine["perplexity"] == pytest.approx(fine["bf16_perplexity"], rel=0.03)
