"""Logits against Transformers': the error may be 1.5 times that of its own bf16 run."""

import shutil

import numpy as np
import pytest

from checkpoints import (
    DATA,
    FAMILIES,
    read_checkpoint,
    to_bf16,
    to_f32,
    weight_shapes,
    write_checkpoint,
)
from longwave import LLM, SamplingParams
from reference_model import Reference


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches(family, stepwise, device):
    reference = Reference.committed(family)
    logits = LLM(DATA / family, device=device).logits(reference.tokens, stepwise=stepwise)
    assert (logits.dtype, logits.shape) == (np.float32, reference.logits.shape)
    assert reference.error_of(logits) <= reference.tolerance


@pytest.mark.parametrize("family", ["llama3", "qwen3"])
def test_packed_weights_give_the_same_bits_and_tokens(family, device, caplog):
    tokens = Reference.committed(family).tokens[:12]
    plain, packed = (LLM(DATA / family, device=device, weights=w) for w in ("bf16", "packed"))
    assert "matrices are packed" in caplog.text
    assert np.array_equal(*(llm.logits(tokens, stepwise=True) for llm in (plain, packed)))
    params = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)
    expected, actual = (llm.generate([tokens[:5]], params)[0] for llm in (plain, packed))
    assert actual.token_ids == expected.token_ids


def test_an_unknown_format_of_weights_is_refused():
    with pytest.raises(ValueError, match="weights is 'int4'; it must be auto, bf16 or packed"):
        LLM(DATA / "llama3", weights="int4")


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        ("qwen3", {"rope_theta": 10000}),
        ("smollm2", {"rope_theta": 10000}),
        ("llama3", {"rope_scaling": None}),
        ("mistral", {"rope_scaling": None}),
        ("qwen2", {"rope_scaling": {"attention_factor": 1}}),
        ("qwen2", {"rope_scaling": {"beta_fast": 8}}),
    ],
)
def test_a_wrong_rope_would_fail(family, fault):
    reference = Reference.committed(family)
    logits = LLM(DATA / family, device="cpu", hf_overrides=fault).logits(reference.tokens)
    assert reference.error_of(logits) > 2 * reference.tolerance


@pytest.mark.parametrize("family", FAMILIES)
def test_the_numpy_model_can_stand_in_for_transformers(family):
    theirs = Reference.committed(family)
    ours = Reference.computed(DATA / family, theirs.tokens)
    assert theirs.error_of(ours.logits) < 1e-5  # Rounding in fp32, on logits of about 1.
    assert ours.bf16_error == pytest.approx(theirs.bf16_error, rel=0.1)


@pytest.mark.parametrize("store", [np.float32, np.float16, to_bf16])
def test_a_residual_beyond_f16_stays_finite_in_every_type(store, device, tmp_path):
    config, weights = read_checkpoint(DATA / "llama3")
    weights = {name: to_f32(weight) for name, weight in weights.items()}
    weights["model.embed_tokens.weight"][:, 0] = 60_000
    weights["model.layers.0.self_attn.o_proj.bias"][0] = 10_000
    write_checkpoint(tmp_path, config, {name: store(each) for name, each in weights.items()})
    reference = Reference.computed(tmp_path, list(range(20)))
    logits = LLM(tmp_path, device=device).logits(reference.tokens)
    assert reference.error_of(logits) <= reference.tolerance


def test_each_tensor_is_read_by_its_own_type(device, tmp_path):
    config, weights = read_checkpoint(DATA / "llama3")
    stores = [np.float32, np.float16, to_bf16]
    mixed = {name: stores[i % 3](to_f32(weights[name])) for i, name in enumerate(sorted(weights))}
    reference = Reference.committed("llama3")
    logits = LLM(write_checkpoint(tmp_path, config, mixed), device=device).logits(reference.tokens)
    assert reference.error_of(logits) <= reference.tolerance


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Two layers of Qwen3-14B's shape, which is no power of two: 1.3 GB."""
    config = {
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_attention_heads": 40,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 1000,
        "rope_theta": 1e6,
    }
    random = np.random.default_rng(0)
    # Repeating a prime number of values is quick, and still no two rows are alike.
    draws = random.standard_normal(1_000_003, np.float32)
    weights = {}
    for name, shape in weight_shapes(config).items():
        values = 1 + draws / 4 if len(shape) == 1 else draws * shape[1] ** -0.5
        weights[name] = np.resize(to_bf16(random.permutation(values)), shape)
    folder = write_checkpoint(tmp_path_factory.mktemp("wide"), config, weights)
    yield folder, Reference.computed(folder, random.integers(1000, size=9).tolist())
    shutil.rmtree(folder)


@pytest.mark.parametrize("batch", [1, 3, 9])
def test_a_wide_model_matches_at_each_batch_size(wide_model, batch, device):
    folder, reference = wide_model
    llm = LLM(folder, device=device, max_num_batched_tokens=batch, max_num_batched_requests=batch)
    assert reference.error_of(llm.logits(reference.tokens)) <= reference.tolerance

    prompts = [reference.tokens[: length + 1] for length in range(batch)]
    results = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=1))
    for result, logits in zip(results, reference.logits, strict=False):
        # Rounding may swap two tokens whose logits are within a few errors of each other.
        assert logits[result.token_ids[0]] >= logits.max() - 4 * reference.tolerance
