"""Makes the tiny trained drafts in drafts/, their targets, and their makers' logits for one round.

    pip install torch transformers speculators && python tests/data/make_drafts.py

PYTHONPATH must also have checkouts of SafeAILab/EAGLE, sgl-project/SpecForge, z-lab/dflash and
deepseek-ai/DeepSpec. Transformers skips MTP layers, so those follow vLLM's formula.
"""

import copy
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import torch
from deepspec.modeling.dspark import qwen3 as deepspec_dspark
from deepspec.modeling.eagle3 import qwen3 as deepspec_eagle3
from dflash.model import DFlashDraftModel, extract_context_feature
from eagle.model import cnets
from eagle.model.configs import EConfig
from make_checkpoints import COMMON, SMALL, randomise
from make_experts import clear_cut_tokens
from make_recurrent import CONFIGS as RECURRENT
from make_recurrent import add_unused, slow_decays, write_model
from safetensors.torch import save_file
from specforge.modeling.draft.dspark import DSparkDraftModel
from specforge.modeling.draft.llama3_eagle import LlamaForCausalLMEagle3
from speculators import SpeculatorsConfig, VerifierConfig
from speculators.models import dflash, dspark, eagle3
from speculators.proposals.greedy import GreedyTokenProposalConfig
from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig, Qwen3Config

ROOT = Path(__file__).parent / "drafts"
PROMPT = 123  # The round runs over the end of a page, where attention is first split.
DRAFTED = 7
HIDDEN, VOCAB, DRAFT_VOCAB, LAYERS, MASK = 40, SMALL["vocab_size"], 37, 9, 80
SIZES = (SMALL | COMMON) | {"hidden_size": HIDDEN, "intermediate_size": 18, "head_dim": 16}
TARGET = SIZES | {"model_type": "qwen3", "num_hidden_layers": LAYERS, "tie_word_embeddings": False}
OWN = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 10}
CHAIN = OWN | {"num_hidden_layers": 1}


def shifted(tokens, guesses):
    """The token after each position, and then the guesses."""
    return torch.cat([tokens[1:], guesses])[None]


def causal(length, dtype):
    return torch.full((length, length), -torch.inf, dtype=dtype).triu(1)[None, None]


def as_a_chain(step, state, tokens, guesses):
    """`step(states, ids)` gives logits and the state that comes back, for a whole sequence."""
    logits = []
    for index in range(DRAFTED):
        last, back = step(state, shifted(tokens, guesses[:index]))
        logits.append(last[0, -1])
        state = torch.cat([state, back[:, -1:]], dim=1)
    return torch.stack(logits)


def original_logits(model, _target, states, tokens, guesses):
    def step(state, ids):
        back = model(state, ids)
        return model.lm_head(model.norm(back)), back

    tapped = torch.cat([states[2], states[LAYERS // 2], states[LAYERS - 3]], dim=-1)
    return as_a_chain(step, model.fc(tapped), tokens, guesses)


def specforge_eagle3_logits(model, _target, states, tokens, guesses):
    def step(state, ids):
        positions = torch.arange(ids.shape[1])[None]
        back = model.backbone(model.embed_input_ids(ids), state, None, None, positions)
        return model.compute_logits(back), back

    layers = model.config.eagle_config["eagle_aux_hidden_state_layer_ids"]
    tapped = extract_context_feature(states, layers)
    return as_a_chain(step, model.project_hidden_states(tapped), tokens, guesses)


def deepspec_eagle3_logits(model, _target, states, tokens, guesses):
    def step(state, ids):
        back = model(hidden_states=state, input_ids=ids)
        return model.compute_logits(back), back

    tapped = extract_context_feature(states, model.target_layer_ids)
    return as_a_chain(step, model.project_hidden_states(tapped), tokens, guesses)


def padded(states, layers, rows):
    tapped = torch.cat([states[layer] for layer in layers], dim=-1)
    return torch.nn.functional.pad(tapped, (0, 0, 0, rows))


def speculators_eagle3_logits(model, _target, states, tokens, guesses):
    """By its training pass, in which each row drafts a chain."""
    logits = []
    hook = model.lm_head.register_forward_hook(lambda *call: logits.append(call[2][0, PROMPT - 1]))
    ids = shifted(tokens, guesses)
    tapped = padded(states, model.target_layer_ids, DRAFTED)
    model(tapped, ids, torch.zeros_like(ids), ttt_steps=DRAFTED)
    hook.remove()
    return torch.stack(logits)


def block_of(tokens, rows):
    return torch.tensor([[tokens[-1]] + [MASK] * (rows - 1)]), torch.arange(PROMPT + rows)[None]


def before_each(tokens, guesses):
    return torch.cat([tokens[-1:], guesses[:-1]])


def dflash_logits(model, target, states, tokens, _guesses):
    ids, positions = block_of(tokens, DRAFTED + 1)
    hidden = model(
        position_ids=positions,
        noise_embedding=target.model.embed_tokens(ids),
        target_hidden=extract_context_feature(states, model.target_layer_ids),
        is_causal=False,
    )
    return target.lm_head(hidden)[0, 1:]


def specforge_dspark_logits(model, target, states, tokens, guesses):
    """As it is trained: every row foretells the next token."""
    ids, positions = block_of(tokens, DRAFTED)
    hidden = model(
        position_ids=positions,
        noise_embedding=target.model.embed_tokens(ids),
        target_hidden=extract_context_feature(states, model.target_layer_ids),
        is_causal=False,
    )
    before = before_each(tokens, guesses)[None]
    logits = target.lm_head(hidden)
    return model.apply_logits_head(logits, prev_token_ids=before, hidden_states=hidden)[0]


def deepspec_dspark_logits(model, _target, states, tokens, guesses):
    ids, positions = block_of(tokens, DRAFTED)
    hidden = model._forward_backbone(
        position_ids=positions,
        noise_embedding=model.embed_tokens(ids),
        target_hidden_states=extract_context_feature(states, model.target_layer_ids),
        past_key_values=DynamicCache(),
        is_causal=False,
    )[0]
    return model.sample_draft_token_step(
        model.compute_logits(hidden), prev_token_ids=before_each(tokens, guesses)
    )[1]


def speculators_block_logits(model, _target, states, tokens, guesses):
    """By its training pass, with one block."""
    ids = torch.cat([tokens, guesses, guesses])[None]
    tapped = padded(states, model.target_layer_ids, ids.shape[1] - PROMPT)
    anchors = torch.arange(ids.shape[1])[None] == PROMPT
    hidden, logits, *_ = model._backbone_forward(
        tapped, ids, anchors, tapped[..., :HIDDEN], torch.zeros_like(ids), max_anchors=1
    )
    if not model.config.sample_from_anchor:
        return logits[0, 1:]
    before = before_each(tokens, guesses)[None]
    return (logits + model.markov_head.block_bias(prev_token_ids=before, hidden_states=hidden))[0]


class Mtp(torch.nn.Module):
    def __init__(self, text_model):
        super().__init__()
        self.fc = torch.nn.Linear(2 * HIDDEN, HIDDEN, bias=False)
        full = text_model.config.layer_types.index("full_attention")
        self.layers = torch.nn.ModuleList([copy.deepcopy(text_model.layers[full])])
        for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            setattr(self, name, copy.deepcopy(text_model.norm))


def mtp_logits(model, target, states, tokens, guesses):
    def step(state, ids):
        embedded = model.pre_fc_norm_embedding(target.model.embed_tokens(ids))
        x = model.fc(torch.cat([embedded, model.pre_fc_norm_hidden(state)], dim=-1))
        turns = target.model.rotary_emb(x, torch.arange(ids.shape[1]).expand(3, 1, -1))
        mask = causal(ids.shape[1], x.dtype)
        back = model.norm(model.layers[0](x, position_embeddings=turns, attention_mask=mask))
        return target.lm_head(back), back

    return as_a_chain(step, states[-1], tokens, guesses)


def of_speculators(module, name, layers, **fields):
    layers._attn_implementation = "eager"
    about = SpeculatorsConfig(
        algorithm=name.lower(),
        proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=DRAFTED)],
        default_proposal_method="greedy",
        verifier=VerifierConfig(name_or_path=None, architectures=["Qwen3ForCausalLM"]),
    )
    config = getattr(module, name + "SpeculatorConfig")(
        transformer_layer_config=layers,
        draft_vocab_size=DRAFT_VOCAB,
        speculators_config=about,
        **fields,
    )
    return getattr(module, name + "DraftModel")(config)


def original_eagle3():
    fields = CHAIN | {"draft_vocab_size": DRAFT_VOCAB, "architectures": ["LlamaForCausalLM"]}
    config = EConfig(**fields)
    config.rope_scaling = None
    model = cnets.Model(config)
    model.saved_config = fields | {"model_type": "llama"}
    return model


def qwen3(**fields):
    return Qwen3Config(**OWN, num_target_layers=LAYERS, attn_implementation="sdpa", **fields)


MARKOV = {"markov_rank": 6, "markov_head_type": "vanilla", "enable_confidence_head": True}
BLOCK = {"mask_token_id": MASK, "target_layer_ids": [1, 3, 6]}

# Each with what makes its model, and what gives that one's logits.
DRAFTS = {
    "eagle3": (original_eagle3, original_logits),
    "eagle3_specforge": (
        lambda: LlamaForCausalLMEagle3(
            LlamaConfig(
                **CHAIN,
                draft_vocab_size=DRAFT_VOCAB,
                fc_norm=True,
                eagle_config={"eagle_aux_hidden_state_layer_ids": [0, 4, 7]},
            )
        ),
        specforge_eagle3_logits,
    ),
    "eagle3_deepspec": (
        lambda: deepspec_eagle3.Qwen3Eagle3Model(
            Qwen3Config(
                **CHAIN,
                num_target_layers=LAYERS,
                target_layer_ids=[0, 2, 3, 5, 7],
                ttt_length=DRAFTED,
                step_loss_decay=0.8,
            )
        ),
        deepspec_eagle3_logits,
    ),
    "eagle3_speculators": (
        partial(
            of_speculators,
            eagle3,
            "Eagle3",
            Qwen3Config(**OWN),
            eagle_aux_hidden_state_layer_ids=[0, 3, 8],
            norm_before_residual=True,
            norm_before_fc=True,
        ),
        speculators_eagle3_logits,
    ),
    "eagle3_speculators_normed": (
        partial(
            of_speculators,
            eagle3,
            "Eagle3",
            LlamaConfig(**CHAIN),
            eagle_aux_hidden_state_layer_ids=[2, 4, 6],
            fc_norm=True,
            norm_output=True,
        ),
        speculators_eagle3_logits,
    ),
    "dflash": (lambda: DFlashDraftModel(qwen3(block_size=16, dflash_config=BLOCK)), dflash_logits),
    "dflash_speculators": (
        partial(
            of_speculators,
            dflash,
            "DFlash",
            Qwen3Config(**OWN, attention_bias=True),
            aux_hidden_state_layer_ids=[2, 5],
            mask_token_id=MASK,
            block_size=DRAFTED + 1,
        ),
        speculators_block_logits,
    ),
    "dspark": (
        lambda: deepspec_dspark.Qwen3DSparkModel(
            qwen3(
                **(BLOCK | MARKOV | {"target_layer_ids": [-1, 3, 6]}),
                block_size=DRAFTED,
                num_anchors=1,
                confidence_head_with_markov=True,
            )
        ),
        deepspec_dspark_logits,
    ),
    "dspark_specforge": (
        lambda: DSparkDraftModel(qwen3(block_size=DRAFTED, dflash_config=BLOCK | MARKOV)),
        specforge_dspark_logits,
    ),
    "dspark_speculators": (
        partial(
            of_speculators,
            dspark,
            "DSpark",
            Qwen3Config(**OWN),
            aux_hidden_state_layer_ids=[2, 4, 7],
            mask_token_id=MASK,
            block_size=DRAFTED,
            markov_rank=6,
        ),
        speculators_block_logits,
    ),
    "dflash_deepspec": (
        lambda: deepspec_dspark.Qwen3DSparkModel(
            qwen3(
                **BLOCK,
                block_size=DRAFTED,
                num_anchors=1,
                markov_rank=0,
                enable_confidence_head=False,
            )
        ),
        deepspec_dspark_logits,
    ),
}


def draw_weights(model, target):
    """Returns the target's token for each row of the head. Weights are exact in bf16."""
    randomise(model)
    for name, weight in model.named_parameters():
        if "fc_norm." in name:
            weight.normal_(1, 0.25)
        elif weight.dim() == 3:
            weight.normal_(0, weight.shape[2] ** -0.5)
        weight.copy_(weight.bfloat16())
    if hasattr(model, "embed_tokens"):
        model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
    if getattr(model, "d2t", None) is None:
        if hasattr(model, "lm_head"):
            model.lm_head.weight.copy_(target.lm_head.weight)
        return torch.arange(VOCAB)
    tokens = torch.randperm(VOCAB)[:DRAFT_VOCAB].sort().values
    model.d2t.copy_(tokens - torch.arange(DRAFT_VOCAB))
    model.t2d.copy_(torch.isin(torch.arange(VOCAB), tokens))
    return tokens


def in_bf16(model):
    """RoPE's frequencies stay as they are, as when Transformers loads a model in bf16."""
    rounded = copy.deepcopy(model)
    for weight in rounded.parameters():
        weight.data = weight.data.bfloat16()
    return rounded


def save(folder, model):
    folder.mkdir()
    rounded = in_bf16(model)
    if hasattr(model, "saved_config"):
        (folder / "config.json").write_text(json.dumps(model.saved_config, indent=2) + "\n")
        own = {name: each for name, each in rounded.state_dict().items() if "embed" not in name}
        save_file(own, folder / "model.safetensors")
        return
    with tempfile.TemporaryDirectory() as saved:
        rounded.save_pretrained(saved)
        for name in ("config.json", "model.safetensors"):
            shutil.copyfile(Path(saved) / name, folder / name)


def margin(logits, chosen=1):
    best = logits.topk(chosen + 1).values
    return (best[..., -2] - best[..., -1]).min()


def write_reference(folder, model, target, head_tokens, logits_of):
    """Of a greedy round, after a prompt for which no token and no expert is a near tie."""
    routed = []
    for router in (each for each in model.modules() if type(each).__name__.endswith("Router")):
        router.register_forward_hook(
            lambda own, inputs, _: routed.append(margin(own.weight @ inputs[0][-1], own.top_k))
        )
    while True:
        prompt = clear_cut_tokens(target, PROMPT)[None]
        read = target(prompt, output_hidden_states=True)
        tokens = torch.cat([prompt[0], read.logits[0, -1:].argmax(-1)])
        guesses = torch.zeros(DRAFTED, dtype=torch.long)
        for _ in range(DRAFTED):
            exact = logits_of(model, target, read.hidden_states, tokens, guesses)
            guesses = head_tokens[exact.argmax(-1)]
        if min(margin(exact), margin(read.logits[0, -1]), *routed[-DRAFTED:]) > 0.08:
            break
    coarse = in_bf16(target)
    states = coarse(prompt, output_hidden_states=True).hidden_states
    rounded = logits_of(in_bf16(model), coarse, states, tokens, guesses)
    bf16_error = (rounded - exact).square().mean().sqrt()
    logits = torch.full((DRAFTED, VOCAB), -torch.inf).index_copy(1, head_tokens, exact)
    tensors = {"tokens": tokens.int(), "logits": logits, "bf16_error": bf16_error[None]}
    save_file(tensors, folder / "reference.safetensors")
    print(f"{folder.name}: logits have deviation {exact.std():.3f}, bf16 error {bf16_error:.4f}")


def load(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )


def write_mtp(folder, config):
    write_model(folder, config, slow_decays)
    target = load(folder)
    model = Mtp(target.model)
    head_tokens = draw_weights(model, target)
    write_reference(folder, model, target, head_tokens, mtp_logits)
    add_unused(folder, {"mtp." + name: each for name, each in in_bf16(model).state_dict().items()})


@torch.no_grad()
def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    torch.manual_seed(0)
    write_model(ROOT / "target", TARGET, lambda _model: None)
    target = load(ROOT / "target")
    for seed, (name, (make, logits_of)) in enumerate(DRAFTS.items(), start=1):
        torch.manual_seed(seed)
        model = make().float().eval()
        head_tokens = draw_weights(model, target)
        save(ROOT / name, model)
        write_reference(ROOT / name, model, target, head_tokens, logits_of)
    for seed, name in enumerate(("qwen3_5", "qwen3_5_moe")):
        torch.manual_seed(seed)
        write_mtp(ROOT / f"mtp_{name}", RECURRENT[name][0])


if __name__ == "__main__":
    main()
