"""Makes the tiny checkpoints in this folder, and Transformers' logits for each.

    pip install torch transformers && python tests/data/make_checkpoints.py

Sizes are awkward on purpose, and both spellings of the RoPE fields appear.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

TOKENS = 80  # More than one page of the KV cache.

COMMON = {"num_hidden_layers": 2, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5}

CONFIGS = {
    "qwen3": {
        "model_type": "qwen3",
        "hidden_size": 64,
        "intermediate_size": 136,
        "vocab_size": 301,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
    },
    "qwen2": {
        "model_type": "qwen2",
        "hidden_size": 96,
        "intermediate_size": 100,
        "vocab_size": 259,
        "num_attention_heads": 7,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "use_sliding_window": False,
        "sliding_window": 16,
        "rope_theta": 10000,
        "rope_scaling": {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256},
    },
    "llama3": {
        "model_type": "llama",
        "hidden_size": 128,
        "intermediate_size": 75,
        "vocab_size": 263,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_theta": 500000,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "mistral": {
        "model_type": "mistral",
        "hidden_size": 72,
        "intermediate_size": 90,
        "vocab_size": 257,
        "num_attention_heads": 10,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "sliding_window": None,
        "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 10000},
    },
    "smollm2": {
        "model_type": "llama",
        "hidden_size": 96,
        "intermediate_size": 88,
        "vocab_size": 271,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "tie_word_embeddings": True,
        "rope_theta": 100000,
        "rope_scaling": None,
    },
}
SHARD_SIZES = {"llama3": "300KB"}


@torch.no_grad()
def randomise(model):
    """Keeps activations and attention scores near unit size, so that every weight matters."""
    for name, weight in model.named_parameters():
        if name.endswith("norm.weight"):
            weight.normal_(1, 0.25)
        elif name.endswith(".bias"):
            weight.normal_(0, 0.5)
        else:
            weight.normal_(0, weight.shape[1] ** -0.5)


def write_checkpoint(folder, config, shard_size):
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    randomise(model)
    with tempfile.TemporaryDirectory() as saved:
        model.to(torch.bfloat16).save_pretrained(saved, max_shard_size=shard_size)
        for path in Path(saved).glob("model*"):
            shutil.copyfile(path, folder / path.name)


@torch.no_grad()
def write_reference(folder, vocab):
    tokens = torch.randint(vocab, (TOKENS,))
    exact, rounded = (
        AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)(tokens[None]).logits[0].float()
        for dtype in (torch.float32, torch.bfloat16)
    )
    bf16_error = (rounded - exact).square().mean().sqrt()
    tensors = {"tokens": tokens.int(), "logits": exact, "bf16_error": bf16_error[None]}
    save_file(tensors, folder / "reference.safetensors")
    print(f"{folder.name}: logits have deviation {exact.std():.3f}, bf16 error {bf16_error:.4f}")


def main():
    for seed, (name, config) in enumerate(CONFIGS.items()):
        torch.manual_seed(seed)
        folder = Path(__file__).parent / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_checkpoint(folder, config | COMMON, SHARD_SIZES.get(name, "1GB"))
        write_reference(folder, config["vocab_size"])


if __name__ == "__main__":
    main()
