"""Makes the tiny checkpoints of quantised/, each with its makers' own packer.

    pip install torch transformers llmcompressor auto-round autoawq gptqmodel nvidia-modelopt
    python tests/data/make_quantised.py [NAME ...]

The same makers' code then unpacks each file. Transformers' logits for those dequantised weights
are the reference, with a weighted sum of each row, which a single wrong code would change.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from make_checkpoints import COMMON, MULTIMODAL, randomise
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

TOKENS = 72  # More than one page of the KV cache.
VOCAB = 40
SMALL = COMMON | {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 192,
    "vocab_size": VOCAB,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "tie_word_embeddings": False,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
TWO_LAYERS = {"num_hidden_layers": 2, "intermediate_size": 96, "head_dim": 32}
KEPT = ("config.json", "hf_quant_config.json", "model.safetensors")


def new_model(config):
    multimodal = "text_config" in config
    auto = AutoModelForImageTextToText if multimodal else AutoModelForCausalLM
    return auto.from_config(AutoConfig.for_model(**json.loads(json.dumps(config))))


def tokenizer():
    words = WordLevel({str(token): token for token in range(VOCAB)}, "0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="0")


def modules_in(folder):
    """Each module's tensors, by their last names."""
    modules = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, _, last = name.rpartition(".")
        modules.setdefault(module, {})[last] = tensor
    return modules


def widened(tensors):
    """Scales in fp32 make an unpacker's arithmetic exact."""
    halves = (torch.float16, torch.bfloat16)
    return {name: each.float() if each.dtype in halves else each for name, each in tensors.items()}


def by_llm_compressor(*groups, ignore=("lm_head",), **settings):
    """Each group is a target, the arguments of its weights and perhaps those of its inputs."""

    def pack(model, folder):
        from compressed_tensors.compressors import BaseCompressor
        from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
        from compressed_tensors.quantization import QuantizationScheme, dequantize
        from compressed_tensors.quantization.quant_scheme import PRESET_SCHEMES
        from datasets import Dataset
        from llmcompressor import oneshot
        from llmcompressor.modifiers.quantization import QuantizationModifier

        schemes = {
            f"group_{index}": QuantizationScheme(
                targets=[target], **(PRESET_SCHEMES[how] if isinstance(how, str) else how)
            )
            for index, (target, how) in enumerate(groups)
        }
        tokens = torch.randint(VOCAB, (2, 16)).tolist()
        oneshot(
            model=model,
            processor=tokenizer(),
            recipe=QuantizationModifier(config_groups=schemes, ignore=list(ignore), **settings),
            dataset=Dataset.from_dict({"input_ids": tokens, "attention_mask": [[1] * 16] * 2}),
            num_calibration_samples=2,
            pipeline="basic",
        )
        model.save_pretrained(folder, save_compressed=True)
        schemes = {
            plain_name(name): module.quantization_scheme
            for name, module in model.named_modules()
            if hasattr(module, "quantization_scheme")
        }

        def unpack(name, tensors):
            scheme, tensors = schemes[plain_name(name)], widened(tensors)
            compressor = BaseCompressor.get_value_from_registry(scheme.format)
            if "fp4" not in scheme.format:
                return compressor.decompress(tensors, scheme)["weight"]
            # Its steps, which it would take in bf16.
            rows, pairs = tensors["weight_packed"].shape
            levels = unpack_fp4_from_uint8(tensors["weight_packed"], rows, 2 * pairs, torch.float32)
            scales = compressor._decompress_scale(tensors["weight_scale"], torch.float32)
            overall = tensors.get("weight_global_scale")
            return dequantize(levels, scales, args=scheme.weights, global_scale=overall)

        return unpack

    return pack


def by_auto_round(form, **settings):
    def pack(model, folder):
        from auto_round import AutoRound

        rounder = AutoRound(model, tokenizer(), iters=0, disable_opt_rtn=True, **settings)
        with tempfile.TemporaryDirectory() as saved:
            rounder.quantize_and_save(saved, format=form)
            shutil.copytree(
                next(Path(saved).rglob("config.json")).parent, folder, dirs_exist_ok=True
            )
        config = json.loads((folder / "config.json").read_text())["quantization_config"]
        unpack = {"auto_awq": unpack_awq, "auto_gptq": unpack_gptq, "fp8": unpack_fp8}[form]
        return lambda name, tensors: unpack(widened(tensors), config)

    return pack


def unpack_awq(tensors, config):
    from awq.utils.packing_utils import dequantize_gemm

    packed = (tensors[name] for name in ("qweight", "qzeros", "scales"))
    return dequantize_gemm(*packed, config["bits"], config["group_size"]).T


def unpack_gptq(tensors, config):
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    inputs = len(tensors["qweight"]) * 32 // config["bits"]
    layer = QuantLinear(
        config["bits"], config["group_size"], inputs, tensors["scales"].shape[1], bias=False
    )
    layer.qweight, layer.qzeros, layer.scales = (
        tensors[n] for n in ("qweight", "qzeros", "scales")
    )
    return layer(torch.eye(inputs)).T


def unpack_fp8(tensors, config):
    """Not auto-round's unpacker, which works in bf16."""
    from compressed_tensors.quantization import QuantizationArgs, dequantize

    blocks = weights(8, "float", "block", block_structure=config["weight_block_size"])["weights"]
    return dequantize(
        tensors["weight"], tensors["weight_scale_inv"], args=QuantizationArgs(**blocks)
    )


def by_gptq_model(model, folder):
    """Only its packer, so that some zero points can be made 0, which version 1 cannot store."""
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    settings = {"bits": 4, "group_size": 64, "sym": False, "desc_act": False}
    layers = {}
    for name, linear in list(model.named_modules()):
        if not isinstance(linear, torch.nn.Linear):
            continue
        outputs, inputs = linear.weight.shape
        own = settings | ({"bits": 8} if "k_proj" in name else {})
        groups = linear.float().weight.data.view(outputs, -1, 64)
        groups[3] = groups[3].clamp(min=0)
        least = groups.amin(-1).clamp(max=0)
        scales = ((groups.amax(-1) - least) / (2 ** own["bits"] - 1)).half().float()
        layer = layers[name] = TorchLinear(**own, in_features=inputs, out_features=outputs)
        layer.pack_original(
            linear, scales, (-least / scales).round(), torch.arange(inputs).int() // 64
        )
        model.set_submodule(name, layer)
    model.config.quantization_config = settings | {
        "quant_method": "gptq",
        "checkpoint_format": "gptq_v2",
        "lm_head": True,
        "dynamic": {r"+:.*\.k_proj": {"bits": 8}},
    }
    model.config.save_pretrained(folder)
    save_file(
        {n: t.contiguous() for n, t in model.state_dict().items()}, folder / "model.safetensors"
    )

    def unpack(name, tensors):
        layers[name].post_init()
        layers[name].scales = tensors["scales"].float()
        return layers[name].dequantize_weight().T

    return unpack


def by_model_opt(layers, declared_in_config=True):
    """`layers` is from patterns of modules to FP8 or NVFP4."""

    def pack(model, folder):
        import modelopt.torch.quantization as mtq
        from modelopt.torch.export import export_hf_checkpoint
        from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

        rules = [{"quantizer_name": "*", "enable": False}]
        for pattern, form in layers.items():
            usual = getattr(mtq, f"{form}_DEFAULT_CFG")["quant_cfg"]
            rules += [
                rule | {"quantizer_name": pattern + rule["quantizer_name"]}
                for rule in usual
                if "cfg" in rule
            ]
        model.config.architectures = [type(model).__name__]
        tokens = torch.randint(VOCAB, (2, 16))
        mtq.quantize(model, {"quant_cfg": rules, "algorithm": "max"}, lambda each: each(tokens))
        export_hf_checkpoint(model, export_dir=folder)
        if not declared_in_config:  # As its older versions left it.
            config = json.loads((folder / "config.json").read_text())
            del config["quantization_config"]
            (folder / "config.json").write_text(json.dumps(config))

        def unpack(name, tensors):
            codes, scale = tensors["weight"], tensors["weight_scale"]
            if "weight_scale_2" not in tensors:
                return FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scale)
            packed = NVFP4QTensor(
                torch.Size((len(codes), 2 * codes.shape[1])), torch.float32, codes
            )
            overall = tensors["weight_scale_2"]
            return packed.dequantize(scale=scale, double_scale=overall, block_sizes={-1: 16})

        return unpack

    return pack


def weights(bits, kind, strategy, **more):
    return {"weights": {"num_bits": bits, "type": kind, "strategy": strategy} | more}


PER_TENSOR = weights(8, "int", "tensor", symmetric=False)
CHECKPOINTS = {
    "fp8_blocks": ({"model_type": "qwen3"}, by_auto_round("fp8", scheme="FP8_BLOCK")),
    "awq": ({"model_type": "qwen2"}, by_auto_round("auto_awq", group_size=64, sym=False)),
    "gptq": ({}, by_auto_round("auto_gptq", group_size=32, sym=False)),
    "gptq_int8": ({}, by_auto_round("auto_gptq", bits=8, group_size=-1, sym=True)),
    "ct_fp8": (
        {"model_type": "mistral", "sliding_window": None},
        by_llm_compressor(
            ("re:.*self_attn.*proj", "FP8"),
            ("re:.*mlp.(gate|up)_proj", "FP8_DYNAMIC"),
            ("Linear", weights(8, "float", "block", block_structure=[32, 64])),
            ignore=("lm_head", "re:.*vision_tower", "re:.*multi_modal_projector"),
        ),
    ),
    "ct_int8": (
        {},
        by_llm_compressor(
            ("Linear", "W8A8"),
            ("re:.*o_proj", PER_TENSOR | {"input_activations": PER_TENSOR["weights"]}),
            kv_cache_scheme={"num_bits": 8, "type": "float", "strategy": "tensor"},
        ),
    ),
    "ct_packed": (
        {"model_type": "phi3", "intermediate_size": 256},
        by_llm_compressor(
            ("Linear", weights(4, "int", "group", group_size=32)),
            ("re:.*qkv_proj", weights(8, "int", "group", group_size=64, symmetric=False)),
            ("re:.*o_proj", weights(8, "int", "channel")),
            ("re:.*down_proj", "W4A16_ASYM"),
            ignore=(),
        ),
    ),
    "ct_nvfp4": ({}, by_llm_compressor(("Linear", "NVFP4"))),
    "ct_mxfp4": ({}, by_llm_compressor(("Linear", "MXFP4A16"))),
    "gptq_v2": ({"vocab_size": 64}, by_gptq_model),
    "modelopt_fp8": ({}, by_model_opt({"*layers": "FP8"}, declared_in_config=False)),
    "modelopt_nvfp4": ({}, by_model_opt({"*mlp": "NVFP4"})),
    "modelopt_mixed": (
        TWO_LAYERS,
        by_model_opt({"*self_attn": "FP8", "*0.mlp": "FP8", "*1.mlp": "NVFP4", "lm_head": "NVFP4"}),
    ),
}
WRAPPERS = {"ct_fp8": "mistral3"}


def plain_name(name):
    """Without what a multimodal model puts around its text model."""
    return name.replace("language_model.model.", "model.").replace("language_model.", "")


@torch.no_grad()
def write_reference(folder, model, unpack):
    """`model` is the one before it was quantised."""
    stored = {plain_name(name): (name, tensors) for name, tensors in modules_in(folder).items()}
    sums = {}
    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Linear) or "vision" in name or "projector" in name:
            continue
        stored_name, tensors = stored[plain_name(name)]
        plain = "weight" in tensors and tensors["weight"].element_size() > 1
        weight = tensors["weight"] if plain else unpack(stored_name, tensors)
        assert (weight - module.weight).norm() < 0.25 * module.weight.norm(), name
        module.weight.copy_(weight)
        if module.bias is not None:
            module.bias.copy_(tensors["bias"])
        sums[name] = weight.double() @ (torch.arange(weight.shape[1]) % 7 + 1).double()
    # The order in which they run; one family makes attention's output first.
    order = list(sums)
    if "o_proj" in order[0]:
        order[:2] = order[1::-1]
    tokens = torch.randint(VOCAB, (TOKENS,))
    exact = model(tokens[None]).logits[0]
    for parameter in model.parameters():  # Not RoPE's frequencies, which stay in fp32.
        parameter.data = parameter.data.bfloat16()
    bf16_error = (model(tokens[None]).logits[0].float() - exact).square().mean().sqrt()
    reference = {"tokens": tokens.int(), "logits": exact, "bf16_error": bf16_error[None]}
    reference["row_sums"] = torch.cat([sums[name] for name in order]).float()
    save_file(reference, folder / "reference.safetensors")
    print(f"{folder.name}: logits have deviation {exact.std():.3f}, bf16 error {bf16_error:.4f}")


def make(name):
    own, pack = CHECKPOINTS[name]
    config = SMALL | own
    if wrapper := WRAPPERS.get(name):
        config = {"model_type": wrapper, "text_config": config, "tie_word_embeddings": False}
        config |= MULTIMODAL[wrapper]
    torch.manual_seed(sum(name.encode()))
    model, original = new_model(config), new_model(config).eval()
    randomise(model)
    original.load_state_dict(model.bfloat16().state_dict())
    folder = Path(__file__).parent / "quantised" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as source:
        model.save_pretrained(source)
        unpack = pack(type(model).from_pretrained(source, dtype=torch.bfloat16), folder)
    for path in folder.iterdir():
        if path.name not in KEPT:
            path.unlink()
        elif path.suffix == ".json":
            path.write_text(json.dumps(json.loads(path.read_text())) + "\n")
    write_reference(folder, original, unpack)


def main():
    for name in sys.argv[1:] or CHECKPOINTS:
        make(name)


if __name__ == "__main__":
    main()
