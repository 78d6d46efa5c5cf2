"""Trains a small EAGLE-3 draft for a chat model, with the model code of vLLM's speculators.

    pip install torch transformers speculators
    python bench/train_draft.py FOLDER [--model M] [--chats N] [--epochs N]

It needs a GPU for a few minutes, and no data set: the model writes the questions too, as in Magpie
(arXiv 2406.08464). Some are kept from training, in FOLDER/unseen.json, for draft_acceptance.py.
"""

import argparse
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from speculators.losses import resolve_loss_config
from speculators.models.eagle3 import Eagle3DraftModel
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from longwave import LLM, SamplingParams

UNSEEN = 32
DRAFT_VOCAB = 8192
TRAINED_STEPS = 3
STEP_TOKENS = 4096

Chat = tuple[list[int], list[int]]
"""A prompt and its answer."""


@dataclass
class Chats:
    """Laid end to end. Row i has the target's states at a position, and the token after it."""

    ids: torch.Tensor
    documents: torch.Tensor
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


def packed(chats: list[Chat]) -> Iterator[list[Chat]]:
    """A last prompt fills each step to one length, since cuDNN plans attention for each anew."""
    step: list[Chat] = []
    room = STEP_TOKENS + 1
    for prompt, answer in chats:
        if len(prompt) + len(answer) > room:
            yield [*step, ([0] * room, [])]
            step, room = [], STEP_TOKENS + 1
        step.append((prompt, answer))
        room -= len(prompt) + len(answer)
    yield [*step, ([0] * room, [])]


@torch.no_grad()
def read_chats(target: PreTrainedModel, taps: list[int], chats: list[Chat]) -> Chats:
    rows = [
        (token, document, position, position >= len(prompt))
        for document, (prompt, answer) in enumerate(chats)
        for position, token in enumerate(prompt + answer)
    ]
    ids, documents, positions, answering = torch.tensor(rows, device=target.device).T[:, None]
    # Transformers gives the last state only after the norm, and the loss takes it from before.
    last = []
    with target.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0])):
        # It keeps the chats apart by their positions.
        states = target.model(
            ids, position_ids=positions, output_hidden_states=True, use_cache=False
        ).hidden_states
    return Chats(
        ids=ids[:, 1:],
        documents=documents[:, :-1],
        tapped=torch.cat([states[tap] for tap in taps], dim=-1)[:, :-1],
        next_residual=last[0][:, 1:],
        answering=answering[:, 1:].bool(),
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


def train(draft: Eagle3DraftModel, batches: list[Chats], epochs: int) -> None:
    learnt = [weight for weight in draft.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(learnt, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, total_steps=epochs * len(batches), pct_start=0.05, cycle_momentum=False
    )
    losses = resolve_loss_config("kl_div", "eager")
    for epoch in range(epochs):
        random.shuffle(batches)
        right = tried = 0
        for chats in tqdm(batches, leave=False):
            with torch.autocast(draft.device.type, torch.bfloat16):
                _, loss, metrics = draft(
                    chats.tapped,
                    chats.ids,
                    chats.documents,
                    loss_mask=chats.answering,
                    verifier_last_hidden_states=chats.next_residual,
                    ttt_steps=TRAINED_STEPS,
                    loss_config=losses,
                )
            loss.backward()
            right += metrics["full_acc_0_sum"]
            tried += metrics["full_acc_0_total"]
            torch.nn.utils.clip_grad_norm_(learnt, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        print(f"epoch {epoch + 1}: {right / tried:.1%} of first draft tokens right", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=int, default=16000, help="less those that are cut")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    # speculators would compile its model, which takes longer than it saves here.
    torch.compiler.set_stance("force_eager")
    random.seed(0)
    torch.manual_seed(0)
    arguments.folder.mkdir(parents=True)

    llm = LLM(
        arguments.model, max_seq_length=512, kv_cache_tokens=65536, enable_prefix_caching=True
    )
    questions = write_questions(llm, arguments.chats)
    if len(questions) < 2 * UNSEEN:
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
    chats = list(zip((list(each.prompt_token_ids) for each in results), answers, strict=True))
    batches = [read_chats(target, draft.target_layer_ids, step) for step in tqdm(packed(chats))]
    train(draft, batches, arguments.epochs)
    draft.bfloat16().save_pretrained(arguments.folder)


if __name__ == "__main__":
    main()
