"""`--speculate`, as users meet it. tests/engine has the proofs that it changes no answer."""

import json
import re

import pytest

from checkpoints import DATA
from command import longwave, records, refusal
from longwave import LLM, SamplingParams
from scripted_model import write_scripted_model
from server import serving

LOOP = [b"a", b"b", b"c", b"d", b"e", b"a"]
PROMPT = "abcde" * 4 + "a"


def test_generate_says_how_many_draft_tokens_were_right(scripted, device):
    flags = ["--raw", "--prompt", PROMPT, "--max-new-tokens", 17, "--device", device]
    done = longwave("generate", scripted(LOOP), *flags, "--speculate", "ngram")
    assert done.stdout == "bcdeabcdeabcdeabc\n"
    assert "14 of 14 draft tokens were right" in done.stderr


def test_a_stop_string_inside_a_draft_ends_the_answer_there(scripted):
    llm = LLM(scripted(LOOP), device="cpu", speculate="ngram")
    (result,) = llm.generate(PROMPT, SamplingParams(stop="ea"))
    assert (result.text, len(result.token_ids), result.finish_reason) == ("bcd", 5, "stop")


def test_bench_gives_the_time_of_a_token_and_warns_of_its_prompts(scripted):
    done = longwave("bench", scripted(LOOP), "--output-len", 200, "--speculate", "ngram", "--json")
    figures = json.loads(done.stdout)
    assert figures["tokens_per_step"] > 4
    assert figures["timed_steps"] * figures["tokens_per_step"] >= 199
    assert "random" in done.stderr


def test_the_server_streams_and_counts_its_drafts(scripted):
    with serving(scripted(LOOP), "--speculate", "ngram") as server:
        body = {"prompt": PROMPT, "max_tokens": 17, "temperature": 0, "logprobs": 1, "stream": True}
        *events, _ = re.findall("data: (.*)", server.call("/v1/completions", body)[1])
        choices = [json.loads(event)["choices"][0] for event in events]
        assert "".join(choice["text"] for choice in choices) == "bcdeabcdeabcdeabc"
        assert sum(len(choice["logprobs"]["token_logprobs"]) for choice in choices) == 17
        counts = [
            server.metric(f"vllm:spec_decode_num_{name}_total")
            for name in ("drafts", "draft_tokens", "accepted_tokens")
        ]
        assert counts == [2, 14, 14]


def test_a_draft_model_with_another_tokenizer_is_refused_by_name(scripted, tmp_path):
    target, draft = scripted(LOOP), write_scripted_model(tmp_path / "a stranger", LOOP)
    LLM(target, device="cpu", speculate=draft)

    tokenizer = json.loads((draft / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (draft / "tokenizer.json").write_text(json.dumps(tokenizer))
    message = refusal("generate", target, "--prompt", "a", "--speculate", draft)
    assert f"{draft} has another tokenizer than {target}" in message


@pytest.mark.parametrize(
    ("speculate", "cause"),
    [
        ("./none", "off, ngram, mtp or a model"),
        ("", "off, ngram, mtp or a model"),
        (True, "a string"),
    ],
)
def test_what_cannot_draft_is_refused(speculate, cause):
    with pytest.raises(ValueError, match=cause):
        LLM(DATA / "qwen3", speculate=speculate)


DRAFTS = DATA / "drafts"


def drafted(target, *flags):
    """The answer, and how many draft tokens were tried."""
    prompt = ["--prompt-ids", "1,2,3", "--max-new-tokens", 30, "--temperature", 20, "--seed", 1]
    done = longwave("generate", DRAFTS / target, "--device", "cpu", *prompt, *flags)
    counts = re.search(r"\d+ of (\d+) draft tokens", done.stderr)
    return done.stdout, int(counts[1]) if counts else 0


@pytest.mark.parametrize(
    ("target", "speculate"), [("target", DRAFTS / "dspark"), ("mtp_qwen3_5", "mtp")]
)
def test_a_trained_draft_changes_no_answer(target, speculate):
    answer, tried = drafted(target, "--speculate", speculate)
    assert tried > 0
    assert (answer, 0) == drafted(target)


def test_speculative_config_is_read_as_vllm_writes_it():
    config = {"method": "eagle3", "model": str(DRAFTS / "eagle3"), "num_speculative_tokens": 1}
    ours = drafted("target", "--speculate", DRAFTS / "eagle3", "--num-speculative-tokens", 1)
    assert ours[1] > 0
    assert drafted("target", "--speculative-config", json.dumps(config)) == ours


def test_what_speculative_config_does_not_use_is_noted(caplog):
    config = {"method": "ngram", "prompt_lookup_max": 4, "num_speculative_tokens": 9, "model": None}
    LLM(DATA / "qwen3", device="cpu", speculative_config=config)
    assert "are ignored: prompt_lookup_max" in caplog.text
    assert "num_speculative_tokens is cut to 7" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speculative_config": "{method: mtp}"}, "a JSON object"),
        ({"speculative_config": {"method": "medusa", "model": "m"}}, "'medusa'"),
        ({"speculative_config": {"method": ["mtp"]}}, "method is"),
        ({"speculative_config": {"method": "eagle3"}}, "must name a model"),
        ({"speculative_config": {"method": "mtp"}, "speculate": "ngram"}, "disagree"),
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 0}}, "tokens is 0"),
        ({"speculate": DRAFTS / "dflash"}, "hidden_size is 40, and this one's is 64"),
    ],
)
def test_a_bad_choice_of_draft_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        LLM(DATA / "qwen3", **options)


def test_real_weights_quote_a_text_from_drafts(real_model, device):
    text = "The ferry leaves the north pier at seven, and takes fifty minutes to reach the island."
    flags = ["--prompt", f"Repeat this text word for word:\n\n{text}", "--max-new-tokens", 24]
    (plain,) = records("generate", real_model, "--device", device, *flags)
    done = longwave("generate", real_model, "--device", device, *flags, "--speculate", "ngram")
    assert done.stdout == plain["text"] + "\n"
    assert int(done.stderr.splitlines()[-1].split()[0]) >= 8
