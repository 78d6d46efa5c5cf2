"""The tokens that a greedy round yields with an EAGLE-3 draft, by Longwave and by speculators.

    python bench/draft_acceptance.py FOLDER [--model M]

FOLDER is from train_draft.py. Longwave drafts only as many tokens as pay, so speculators' code is
given the same rounds: each at the same position, with as many draft tokens. Then come the tokens
of a step, drafted or not, beside those of `ngram`.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import torch
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from train_draft import Chats, read_chats
from transformers import AutoModelForCausalLM

from longwave import SamplingParams, _core
from longwave._options import engine_options
from longwave._runner import load_engine
from longwave._source import locate_model
from longwave._text_front import TextFront


@dataclass
class Round:
    length: int
    """Of the sequence, when it began."""
    drafted: int
    accepted: int


def answer_in_rounds(
    engine: _core.Engine, prompt: list[int], params: _core.SamplingParams
) -> tuple[list[int], list[Round]]:
    engine.submit(prompt, params)
    answer: list[int] = []
    rounds = []
    while True:
        before, events, after = engine.stats().drafts, engine.step(), engine.stats().drafts
        if drafted := after.drafted_tokens - before.drafted_tokens:
            accepted = after.accepted_tokens - before.accepted_tokens
            rounds.append(Round(len(prompt) + len(answer), drafted, accepted))
        answer += [event.token for event in events]
        if any(event.finish is not _core.FinishReason.NONE for event in events):
            return answer, rounds


@torch.no_grad()
def accepted_by_makers(draft: Eagle3DraftModel, chat: Chats, rounds: list[Round]) -> list[int]:
    """Its training pass drafts from every row, each token as if those before it were right."""
    steps = max(each.drafted for each in rounds)
    guesses = torch.cat(draft(chat.tapped, chat.ids, chat.documents, ttt_steps=steps))
    guesses += draft.d2t[guesses]
    accepted = []
    for each in rounds:
        row = each.length - 2
        truth = chat.ids[0, row + 1 :][: each.drafted]
        accepted.append(int((guesses[: len(truth), row] == truth).cumprod(0).sum()))
    return accepted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()

    options = engine_options({"device": "cpu", "speculate": str(arguments.folder)})
    source = locate_model(arguments.model, None, options)
    engine, text = load_engine(source, options), TextFront(source)
    lookup = load_engine(source, engine_options({"device": "cpu", "speculate": "ngram"}))
    params = text.sampling(SamplingParams(temperature=0, max_tokens=200), engine.info.vocab_size)
    target = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    config = Eagle3SpeculatorConfig.from_pretrained(arguments.folder)
    config.transformer_layer_config._attn_implementation = "sdpa"
    draft = Eagle3DraftModel.from_pretrained(arguments.folder, config=config).float()

    ours, theirs, tokens = [], [], 0
    for question in json.loads((arguments.folder / "unseen.json").read_text()):
        prompt = text.chat_prompt([{"role": "user", "content": question}], {}).token_ids
        answer, rounds = answer_in_rounds(engine, prompt, params)
        if answer != answer_in_rounds(lookup, prompt, params)[0]:
            raise SystemExit("speculation changed an answer")
        tokens += len(answer)
        if rounds:
            chat = read_chats(target, draft.target_layer_ids, [(prompt, answer)])
            ours += [each.accepted for each in rounds]
            theirs += accepted_by_makers(draft, chat, rounds)
    if not ours:
        raise SystemExit("no round was drafted")
    alike = sum(one == other for one, other in zip(ours, theirs, strict=True))
    drafted = engine.stats().drafts.drafted_tokens
    print(f"{len(ours)} rounds, of {drafted / len(ours):.2f} draft tokens; {alike} end alike")
    for name, accepted in (("Longwave", ours), ("speculators", theirs)):
        print(f"{name}: {1 + sum(accepted) / len(accepted):.3f} tokens a round")
    for name, each in (("the draft", engine), ("ngram", lookup)):
        print(
            f"{name}: {tokens / (tokens - each.stats().drafts.accepted_tokens):.3f} tokens a step"
        )


if __name__ == "__main__":
    main()
