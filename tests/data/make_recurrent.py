"""Makes the tiny models with recurrent layers in recurrent/, and Transformers' logits for each.

pip install torch transformers && python tests/data/make_recurrent.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from make_checkpoints import COMMON, LONG_TOKENS, MULTIMODAL, SMALL, TOKENS, randomise
from make_experts import randomise_experts, write_reference
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

LONGEST_TOKENS = 4096
SIZES = (SMALL | COMMON) | {
    "hidden_size": 40,
    "intermediate_size": 18,
    "head_dim": 32,
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 10,
}
EXPERTS = {"num_experts": 7, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
ROPE = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
MROPE = {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}}


def multimodal(model_type, text):
    tower = MULTIMODAL["qwen3_vl"]["vision_config"] | {"out_hidden_size": SIZES["hidden_size"]}
    text_config = SIZES | MROPE | text | {"model_type": model_type + "_text"}
    return {"model_type": model_type, "text_config": text_config, "vision_config": tower}


# Each with the number of its tokens.
CONFIGS = {
    "qwen3_5": (multimodal("qwen3_5", {"num_attention_heads": 4}), LONG_TOKENS),
    "qwen3_5_moe": (
        multimodal("qwen3_5_moe", EXPERTS | {"shared_expert_intermediate_size": 6}),
        TOKENS,
    ),
    "qwen3_next": (
        (SIZES | EXPERTS)
        | {
            "model_type": "qwen3_next",
            "shared_expert_intermediate_size": 12,
            "mlp_only_layers": [1],
            "norm_topk_prob": False,
            "attention_bias": True,
            "linear_conv_kernel_dim": 3,
        },
        TOKENS,
    ),
    "qwen3_5_long": (
        (SIZES | MROPE)
        | {
            "model_type": "qwen3_5_text",
            "vocab_size": 11,
            "max_position_embeddings": LONGEST_TOKENS,
            "layer_types": ["linear_attention", "linear_attention", "full_attention"],
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 2,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 32,
            "tie_word_embeddings": True,
        },
        LONGEST_TOKENS,
    ),
}


def slow_decays(model):
    """Heads keep their state for ten to a thousand tokens, so that a wrong one shows for long."""
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.copy_(torch.logspace(-3, -1, len(weight)).log())
        elif name.endswith("conv1d.weight"):
            weight.normal_(0, 0.5)


@torch.no_grad()
def write_model(folder, config, adjust):
    """`adjust` is given the model once its weights are drawn."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    nested = "text_config" in config
    auto_class = AutoModelForImageTextToText if nested else AutoModelForCausalLM
    model = auto_class.from_config(AutoConfig.from_pretrained(folder))
    randomise(model)
    randomise_experts(model)
    adjust(model)
    with tempfile.TemporaryDirectory() as saved:
        # The makers of the multimodal models publish their experts in stacks.
        model.to(torch.bfloat16).save_pretrained(saved, save_original_format=not nested)
        shutil.copyfile(Path(saved) / "model.safetensors", folder / "model.safetensors")


def add_unused(folder, extras):
    """Published checkpoints have tensors that Transformers skips, and does not write."""
    path = folder / "model.safetensors"
    save_file({name: each.clone() for name, each in load_file(path).items()} | extras, path)


@torch.no_grad()
def main():
    for seed, (name, (config, tokens)) in enumerate(CONFIGS.items(), start=3):
        torch.manual_seed(seed)
        folder = Path(__file__).parent / "recurrent" / name
        write_model(folder, config, slow_decays)
        write_reference(folder, tokens)
        add_unused(folder, {"mtp.norm.weight": torch.ones(SIZES["hidden_size"])})


if __name__ == "__main__":
    main()
