"""Makes the tiny mixtures of experts in experts/, and Transformers' logits for each.

    pip install torch transformers && python tests/data/make_experts.py

No matrix or stack of experts has two equal sides, so none fits when transposed.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from make_checkpoints import COMMON, LONG_TOKENS, SMALL, TOKENS, WINDOW, YARN, randomise
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SIZES = SMALL | COMMON | {"hidden_size": 40, "intermediate_size": 18, "head_dim": 16}
FEW = {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN3 = {"model_type": "qwen3_moe", "moe_intermediate_size": 6, "num_experts_per_tok": 3}
GRANITE = FEW | {
    "model_type": "granitemoe",
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.44,
    "logits_scaling": 3.0,
    "tie_word_embeddings": True,
}
GPT_OSS = FEW | WINDOW | {"model_type": "gpt_oss", "num_attention_heads": 4}

# Those that end in "fused" are saved as Transformers 5 holds them, and the others as version 4 did.
CONFIGS = {
    "qwen3_moe": QWEN3 | {"num_experts": 19, "norm_topk_prob": True},
    "qwen3_moe_fused": QWEN3 | {"num_local_experts": 7, "mlp_only_layers": [1]},
    "mixtral": FEW | WINDOW | {"model_type": "mixtral"},
    "mixtral_fused": FEW | {"model_type": "mixtral"},
    "granitemoe": GRANITE,
    "granitemoe_fused": GRANITE,
    "gpt_oss": GPT_OSS | {"rope_scaling": YARN | {"truncate": False}, "num_key_value_heads": 2},
    "gpt_oss_mxfp4": GPT_OSS | {"hidden_size": 32, "intermediate_size": 64},
    "glm4_moe": {
        "model_type": "glm4_moe",
        "moe_intermediate_size": 6,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "n_shared_experts": 2,
        "n_group": 3,
        "topk_group": 2,
        "routed_scaling_factor": 1.5,
        "attention_bias": True,
        "use_qk_norm": True,
    },
}


def randomise_experts(model):
    """Returns the MXFP4 tensors of any stacks that it draws in that format."""
    clamps = model.config.model_type == "gpt_oss"
    packed = {}
    for name, weight in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            weight.normal_(0, 0.2)
        elif name.endswith("sinks"):
            weight.normal_(3, 1)  # Enough to matter beside 200 keys.
        elif weight.dim() == 3:
            inputs = weight.shape[1 if clamps else 2]
            gain = 1 if not clamps else 4 if "gate_up" in name else 0.1  # Some pass the clamp.
            weight.normal_(0, gain * inputs**-0.5)
            if clamps and inputs % 32 == 0:
                groups = (weight.shape[0], weight.shape[2], inputs // 32)
                blocks = torch.randint(256, (*groups, 16), dtype=torch.uint8)
                least = 127 + int((weight.std() / 4).log2().floor())
                scales = torch.randint(least, least + 3, groups, dtype=torch.uint8)
                weight.copy_(convert_moe_packed_tensors(blocks, scales))
                packed |= {name + "_blocks": blocks, name + "_scales": scales}
    return packed


def clear_cut_tokens(model, count):
    """Tokens whose experts survive small errors. Where rounding may choose others, a right engine
    can be far from fp32, and so can bf16, whose error would then hide a wrong one."""
    close = torch.zeros(count, dtype=torch.bool)
    vocab = model.config.get_text_config().vocab_size

    def watch(router, inputs, _outputs):
        def chosen(x):
            (indices,) = (each for each in router.forward(x) if not each.is_floating_point())
            return indices.sort().values

        x = inputs[0].reshape(count, -1)
        noisy = x + 0.03 * x.std() * torch.randn(32, *x.shape)
        others = chosen(noisy.flatten(0, 1)).unflatten(0, (32, count))
        close.logical_or_((others != chosen(x)).any(-1).any(0))

    routers = [each for each in model.modules() if type(each).__name__.endswith("Router")]
    hooks = [router.register_forward_hook(watch) for router in routers]
    tokens = torch.randint(vocab, (count,))
    settled = 0
    while settled < count:
        close.zero_()
        model(tokens[None])
        close[:settled] = False
        settled = int(close.nonzero()[0]) if close.any() else count
        tokens[close] = torch.randint(vocab, (int(close.sum()),))
    for hook in hooks:
        hook.remove()
    return tokens


def write_reference(folder, count):
    def load(dtype):
        return AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
        )

    model = load(torch.float32)
    tokens = clear_cut_tokens(model, count)
    exact = model(tokens[None]).logits[0]
    bf16_error = (load(torch.bfloat16)(tokens[None]).logits[0] - exact).square().mean().sqrt()
    tensors = {"tokens": tokens.int(), "logits": exact, "bf16_error": bf16_error[None]}
    save_file(tensors, folder / "reference.safetensors")
    print(f"{folder.name}: logits have deviation {exact.std():.3f}, bf16 error {bf16_error:.4f}")


@torch.no_grad()
def write(folder, config):
    def write_config(fields):
        (folder / "config.json").write_text(json.dumps(fields, indent=2) + "\n")

    write_config(config)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    randomise(model)
    packed = randomise_experts(model)
    weights = folder / "model.safetensors"
    with tempfile.TemporaryDirectory() as saved:
        original = not folder.name.endswith("fused")
        model.to(torch.bfloat16).save_pretrained(saved, save_original_format=original)
        shutil.copyfile(Path(saved) / weights.name, weights)
    # Sinks must be counted once in a row whose attention is split.
    write_reference(folder, LONG_TOKENS if folder.name == "gpt_oss" else TOKENS)

    # Transformers writes neither of these on a CPU, though published checkpoints have them.
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    if packed:
        kept = {name: each for name, each in tensors.items() if name + "_blocks" not in packed}
        save_file(kept | packed, weights)
        write_config(config | {"quantization_config": {"quant_method": "mxfp4"}})
    if config["model_type"] == "glm4_moe":
        save_file(tensors | {"model.layers.2.enorm.weight": torch.ones(40)}, weights)


def main():
    for seed, (name, own) in enumerate(CONFIGS.items()):
        torch.manual_seed(seed)
        folder = Path(__file__).parent / "experts" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(folder, SIZES | own)


if __name__ == "__main__":
    main()
