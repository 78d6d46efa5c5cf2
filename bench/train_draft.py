"""Trains a small EAGLE-3 draft for a chat model, with the model code of vLLM's speculators.

    pip install torch transformers speculators
    python bench/train_draft.py FOLDER [--model M] [--chats N] [--epochs N]

It needs no data set: the model writes the questions too, as in Magpie (arXiv 2406.08464). Some are
kept from training, in FOLDER/unseen.json, for draft_acceptance.py.
"""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch
from speculators.losses import resolve_loss_config
from speculators.models.eagle3 import Eagle3DraftModel
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from longwave import LLM, SamplingParams

UNSEEN = 32
DRAFT_VOCAB = 8192
TRAINED_STEPS = 3
CHATS_A_STEP = 4


@dataclass
class Chat:
    """Row i has the target's states at position i and the token after it, as the draft reads."""

    ids: torch.Tensor
    tapped: torch.Tensor
    next_residual: torch.Tensor
    answering: torch.Tensor


def write_questions(llm: LLM, count: int) -> list[str]:
    turn = [{"role": "user", "content": "?"}]
    opening = llm.get_tokenizer().apply_chat_template(turn, tokenize=False).rpartition("?")[0]
    draws = [SamplingParams(temperature=1, max_tokens=48, seed=seed) for seed in range(count)]
    results = llm.generate([opening] * count, draws, use_tqdm=True)
    whole = (result.text.strip() for result in results if result.finish_reason == "stop")
    return list(dict.fromkeys(filter(None, whole)))


@torch.no_grad()
def read_chat(
    target: PreTrainedModel, taps: list[int], prompt: list[int], answer: list[int]
) -> Chat:
    ids = torch.tensor([prompt + answer], device=target.device)
    # Transformers gives the last state only after the norm, and the loss takes it from before.
    last = []
    with target.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0])):
        states = target.model(ids, output_hidden_states=True, use_cache=False).hidden_states
    return Chat(
        ids=ids[:, 1:],
        tapped=torch.cat([states[tap] for tap in taps], dim=-1)[:, :-1],
        next_residual=last[0][:, 1:],
        answering=torch.arange(1, ids.shape[1], device=ids.device)[None] >= len(prompt),
    )


def make_draft(model: str, answers: list[list[int]]) -> Eagle3DraftModel:
    config = AutoConfig.from_pretrained(model)
    layers = config.num_hidden_layers
    config.num_hidden_layers, config.tie_word_embeddings = 1, False
    used = torch.tensor([token for answer in answers for token in answer])
    common = used.bincount(minlength=config.vocab_size).topk(DRAFT_VOCAB).indices.sort().values
    return Eagle3DraftModel.from_training_args(
        config,
        t2d=torch.isin(torch.arange(config.vocab_size), common),
        d2t=common - torch.arange(DRAFT_VOCAB),
        verifier_name_or_path=model,
        target_layer_ids=[2, layers // 2, layers - 3],
        draft_vocab_size=DRAFT_VOCAB,
        draft_attn_impl="sdpa",
        norm_before_residual=True,
        fc_norm=True,
        ttt_steps=TRAINED_STEPS,
    )


def train(draft: Eagle3DraftModel, chats: list[Chat], epochs: int) -> None:
    learnt = [weight for weight in draft.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(learnt, betas=(0.9, 0.95), fused=True)
    steps = len(chats) // CHATS_A_STEP
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2e-3, total_steps=epochs * steps, pct_start=0.05, cycle_momentum=False
    )
    losses = resolve_loss_config("kl_div", "eager")
    for epoch in range(epochs):
        random.shuffle(chats)
        right = tried = 0.0
        for step in range(steps):
            for chat in chats[step::steps]:
                with torch.autocast(draft.device.type, torch.bfloat16):
                    _, loss, metrics = draft(
                        chat.tapped,
                        chat.ids,
                        torch.zeros_like(chat.ids),
                        loss_mask=chat.answering,
                        verifier_last_hidden_states=chat.next_residual,
                        ttt_steps=TRAINED_STEPS,
                        loss_config=losses,
                    )
                loss.backward()
                right += float(metrics["full_acc_0_sum"])
                tried += float(metrics["full_acc_0_total"])
            torch.nn.utils.clip_grad_norm_(learnt, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        print(f"epoch {epoch + 1}: {right / tried:.1%} of first draft tokens right", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=int, default=1400, help="tried; cut questions are dropped")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    arguments.folder.mkdir(parents=True)

    llm = LLM(arguments.model, max_seq_length=512, enable_prefix_caching=True)
    questions = write_questions(llm, arguments.chats)
    if len(questions) < UNSEEN + CHATS_A_STEP:
        raise SystemExit(f"the model wrote only {len(questions)} questions; raise --chats")
    (arguments.folder / "unseen.json").write_text(json.dumps(questions[:UNSEEN], indent=2))
    results = llm.chat(
        [[{"role": "user", "content": question}] for question in questions[UNSEEN:]],
        SamplingParams(temperature=0.7, max_tokens=160, seed=0),
        use_tqdm=True,
    )
    del llm
    answers = [list(result.token_ids) for result in results]
    print(f"{len(answers)} answers, of {sum(map(len, answers))} tokens", flush=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    target = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(device)
    draft = make_draft(arguments.model, answers).float().to(device)
    chats = [
        read_chat(target, draft.target_layer_ids, list(result.prompt_token_ids), answer)
        for result, answer in zip(results, answers, strict=True)
        if len(answer) > TRAINED_STEPS
    ]
    train(draft, chats, arguments.epochs)
    draft.bfloat16().save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
