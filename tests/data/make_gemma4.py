"""Makes the tiny Gemma 4 models in gemma4/, and Transformers' logits for each.

pip install torch transformers && python tests/data/make_gemma4.py
"""

from pathlib import Path

import torch
from make_checkpoints import COMMON, LONG_TOKENS, SMALL, TOKENS, WINDOW
from make_experts import write_reference
from make_recurrent import add_unused, write_model

SLIDING, FULL = "sliding_attention", "full_attention"
SIZES = (SMALL | COMMON | WINDOW) | {
    "model_type": "gemma4_text",
    "hidden_size": 40,
    "intermediate_size": 18,
    "head_dim": 16,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
    "pad_token_id": 0,
}

# Each with the number of its tokens. The second has the spelling that Transformers saves.
CONFIGS = {
    "gemma4": (
        {
            "model_type": "gemma4",
            "text_config": SIZES
            | {
                "hidden_size": 24,
                "head_dim": 256,
                "num_key_value_heads": 2,
                "global_head_dim": 512,
                "num_global_key_value_heads": 1,
                "attention_k_eq_v": True,
                "use_bidirectional_attention": "vision",
            },
        },
        LONG_TOKENS,
    ),
    "gemma4_moe": (
        SIZES
        | {
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "layer_types": [SLIDING, FULL],
            "per_layer_config": {"01": {"head_dim": 48, "num_key_value_heads": 2}},
            "attention_k_eq_v": True,
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 2,
            "moe_intermediate_size": 6,
        },
        TOKENS,
    ),
    "gemma4_small": (
        SIZES
        | {
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
            "global_head_dim": 32,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 22,
            "vocab_size_per_layer_input": SMALL["vocab_size"],
            "attention_bias": True,
            "rope_parameters": {
                SLIDING: {"rope_type": "default", "rope_theta": 1000},
                FULL: {
                    "rope_type": "proportional",
                    "rope_theta": 5000,
                    "partial_rotary_factor": 0.5,
                },
            },
        },
        LONG_TOKENS,
    ),
}


def keep_sizes(model):
    """Scores have no scale of their own, and every factor must matter."""
    for name, weight in model.state_dict().items():
        if name.endswith("q_norm.weight"):
            weight.mul_(len(weight) ** -0.5)
        elif name.endswith(("layer_scalar", "per_expert_scale", "norm_1.weight", "norm_2.weight")):
            weight.uniform_(0.5, 1.5)
        elif name.endswith("router.scale"):
            weight.uniform_(0.5, 1.5).mul_(len(weight) ** 0.5)


@torch.no_grad()
def main():
    for seed, (name, (config, tokens)) in enumerate(CONFIGS.items()):
        torch.manual_seed(seed)
        folder = Path(__file__).parent / "gemma4" / name
        write_model(folder, config, keep_sizes)
        write_reference(folder, tokens)
        if "num_kv_shared_layers" in config:
            add_unused(folder, {"model.layers.3.self_attn.k_norm.weight": torch.ones(16)})


if __name__ == "__main__":
    main()
