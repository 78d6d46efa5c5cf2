"""Mixtures of experts as users meet them. The C++ tests hold them to Transformers."""

from types import SimpleNamespace

import pytest

from checkpoints import DATA, read_checkpoint, write_checkpoint
from command import records
from longwave import LLM
from longwave._cli.bench import Timings, summarise

EXPERTS = DATA / "experts"
STACK = "model.layers.0.mlp.experts.down_proj"


def test_bench_counts_the_distinct_experts():
    lengths = ["--input-len", 4, "--output-len", 8]
    one, eight = records(
        "bench", EXPERTS / "qwen3_moe", "--device", "cpu", "--batch", "1,8", *lengths
    )
    assert one["distinct_experts"] == 3
    assert 3 < eight["distinct_experts"] < 19


def test_the_floor_counts_only_those():
    info = SimpleNamespace(
        weight_bytes_per_step=1000, experts_per_token=2, expert_bytes=100, kv_read_bytes=lambda n: n
    )
    timings = Timings([1, 1], [1, 1], [[3, 4], [3, 4]], tokens=4, distinct_experts=[3, 4])
    assert summarise(timings, info, read_rate=1000)["floor_ms"] == 1000 + 1.5 * 100 + 7


def test_plan_models_the_experts_that_a_batch_chooses():
    model = ["synthetic:gpt-oss-20b", "--hf-overrides", '{"num_hidden_layers": 2}']
    one, eight = records("plan", *model, "--batch", "1,8", "--placement", "auto")
    assert (one["distinct_experts"], round(eight["distinct_experts"])) == (4, 21)
    in_bf16 = 2 * 2 * 2880 * (201088 + 32 * 3 * 2880)
    assert (
        one["compulsory_bytes"] < eight["compulsory_bytes"] < one["weight_bytes"] < 0.65 * in_bf16
    )


def transpose(_config, weights):
    weights[STACK] = weights[STACK].transpose(0, 2, 1).copy()


def drop_an_expert(_config, weights):
    del weights["model.layers.1.mlp.experts.18.up_proj.weight"]


def spoil_a_scale(_config, weights):
    weights[STACK + "_scales"][-1, -1, -1] = 255


def forget_the_format(config, _weights):
    del config["quantization_config"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gpt_oss", transpose, "down_proj has shape"),
        ("qwen3_moe_fused", transpose, "down_proj has shape"),
        ("qwen3_moe", drop_an_expert, "experts.18.up_proj.weight, which the weights lack"),
        ("gpt_oss_mxfp4", spoil_a_scale, "down_proj_scales holds a scale that is not finite"),
        ("gpt_oss_mxfp4", forget_the_format, "gate_up_proj_blocks is in MXFP4"),
    ],
)
def test_damaged_experts_are_refused_by_name(tmp_path, name, change, message):
    config, weights = read_checkpoint(EXPERTS / name)
    weights = {key: tensor.copy() for key, tensor in weights.items()}
    change(config, weights)
    with pytest.raises(ValueError, match=message):
        LLM(write_checkpoint(tmp_path / name, config, weights), device="cpu")
