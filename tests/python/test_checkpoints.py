"""Folders as they turn up: unusual ones load, and damaged ones get a message."""

import numpy as np
import pytest

from checkpoints import DATA, amend_json, read_checkpoint, to_bf16, to_f32, write_checkpoint
from longwave import LLM, SamplingParams

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UP = "model.layers.1.mlp.up_proj.weight"
SHARD = "model-00002-of-00002.safetensors"


def logits_of(folder, device="cpu"):
    return LLM(folder, device=device).logits([1, 2, 3])


@pytest.mark.parametrize("stored", [[EMBEDDING, HEAD], [HEAD]])
def test_a_tied_table_may_be_stored_under_either_name_or_both(stored, device, tmp_path):
    config, weights = read_checkpoint(DATA / "qwen3")
    table = weights.pop(EMBEDDING)
    write_checkpoint(tmp_path, config, weights | dict.fromkeys(stored, table))
    np.testing.assert_array_equal(logits_of(tmp_path, device), logits_of(DATA / "qwen3", device))


def test_a_stored_head_that_differs_is_used_despite_the_config(tmp_path):
    config, weights = read_checkpoint(DATA / "qwen3")
    write_checkpoint(tmp_path, config, weights | {HEAD: to_bf16(2 * to_f32(weights[EMBEDDING]))})
    np.testing.assert_array_equal(logits_of(tmp_path), 2 * logits_of(DATA / "qwen3"))


def test_stored_rotary_frequencies_are_ignored(tmp_path):
    config, weights = read_checkpoint(DATA / "smollm2")
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.zeros(32, np.float32)
    write_checkpoint(tmp_path, config, weights)
    np.testing.assert_array_equal(logits_of(tmp_path), logits_of(DATA / "smollm2"))


def test_every_text_file_may_have_a_bom_and_crlf(greeter):
    amend_json(greeter / "generation_config.json", eos_token_id=ord("y"))
    (greeter / "chat_template.jinja").write_text("{{ messages[0].content }}\n{{ '' }}")
    for path in [*greeter.glob("*.json"), greeter / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    (result,) = LLM(greeter).chat([{"role": "user", "content": "hi"}])
    assert (result.prompt, result.text) == ("hi\n", "He")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tie_word_embeddings": False}, "calls for lm_head.weight, which the weights lack"),
        ({"num_hidden_layers": 3}, "calls for model.layers.2"),
        ({"num_hidden_layers": 1}, "hold model.layers.1.*no place"),
        ({"model_type": "llama"}, "hold .*k_norm.*no place"),
        ({"head_dim": 64}, r"q_proj.weight has shape \[512,64\].*calls for \[256,64\]"),
        ({"vocab_size": 300}, "embed_tokens.weight has shape"),
        ({"eos_token_id": "</s>"}, "config.json: eos_token_id"),
    ],
)
def test_a_config_that_does_not_fit_the_weights(changes, message, copy_of):
    folder = copy_of("qwen3")
    amend_json(folder / "config.json", **changes)
    with pytest.raises(ValueError, match=message):
        LLM(folder)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-10])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda path: path.unlink(), "has no config.json"),
        ("config.json", cut_short, "config.json is not valid JSON"),
        ("config.json", lambda path: path.write_bytes(b"\xff\xfe{\0"), "not valid JSON"),
        (SHARD, lambda path: path.unlink(), f"cannot read .*{SHARD}"),
        (SHARD, cut_short, f"{SHARD} is truncated"),
        (SHARD, lambda path: path.write_bytes(b""), f"{SHARD} is truncated"),
        (SHARD, lambda path: path.write_text("<html>Sign in</html>"), "not a safetensors file"),
        (
            SHARD,
            lambda path: path.write_bytes(path.with_name(SHARD.replace("2-", "1-")).read_bytes()),
            "both hold",
        ),
        ("model.safetensors.index.json", lambda path: path.unlink(), "neither model.safetensors"),
        ("model.safetensors.index.json", lambda path: path.write_text("{}"), "weight_map"),
        (
            "model.safetensors.index.json",
            lambda path: amend_json(path, weight_map={UP: f"../{SHARD}"}),
            "beside its index",
        ),
        ("generation_config.json", lambda path: path.write_text("{"), "generation_config.json"),
        ("generation_config.json", lambda path: amend_json(path, top_k="5"), "json: top_k"),
        ("tokenizer.json", lambda path: path.write_text("{"), "not a valid tokenizer"),
    ],
)
def test_a_damaged_file_is_named(name, damage, message, copy_of):
    folder = copy_of("llama3")
    damage(folder / name)
    with pytest.raises(ValueError, match=message):
        LLM(folder)


def test_quantised_tensors_are_refused(tmp_path):
    config, weights = read_checkpoint(DATA / "qwen3")
    write_checkpoint(tmp_path, config, weights | {UP: np.zeros(weights[UP].shape, np.int8)})
    with pytest.raises(ValueError, match=r"up_proj.weight has type I8"):
        LLM(tmp_path)


def test_other_formats_are_named(copy_of):
    folder = copy_of("qwen3")
    with pytest.raises(ValueError, match="is a file; give the folder"):
        LLM(folder / "model.safetensors")
    pickled = (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match="pickled"):
        LLM(folder)
    gguf = pickled.rename(folder / "model.gguf")
    for model in (folder, gguf):
        with pytest.raises(ValueError, match="GGUF"):
            LLM(model)


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_logits_are_an_error_and_not_token_zero(temperature, device, tmp_path):
    config, weights = read_checkpoint(DATA / "llama3")
    weights[EMBEDDING] = weights[EMBEDDING].copy()
    weights[EMBEDDING][7, 0] = 0x7FC0
    llm = LLM(write_checkpoint(tmp_path, config, weights), device=device)
    with pytest.raises(RuntimeError, match="NaN"):
        llm.generate([1, 7, 2], SamplingParams(temperature=temperature, max_tokens=4))
    # Its pages go to the next request, which must not see what they held.
    greedy = SamplingParams(temperature=0, max_tokens=1)
    (expected,) = LLM(DATA / "llama3", device=device).generate([1], greedy)
    assert llm.generate([1], greedy)[0].token_ids == expected.token_ids
