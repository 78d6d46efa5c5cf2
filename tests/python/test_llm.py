"""The Python API."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from checkpoints import DATA, amend_json
from longwave import LLM, SamplingParams
from longwave._runner import Runner
from scripted_model import EOS, token_id

TINY = DATA / "qwen2"
PROMPTS = [list(range(start, 3 * start + 1)) for start in range(1, 12)]


def tokens_of(llm, **settings):
    return llm.generate([1, 2, 3], SamplingParams(max_tokens=24, **settings))[0].token_ids


def test_a_result_has_its_fields_and_vllms(greeter, device):
    (result,) = LLM(greeter, device=device).generate("go")
    assert (result.prompt, result.text, result.outputs[0].text) == ("go", "Hey", "Hey")
    assert (result.token_ids, result.finish_reason) == ([*b"Hey", token_id(EOS)], "stop")
    assert min(result.ttft_ms, result.tpot_ms) > 0


def test_prompts_come_in_many_forms(greeter):
    llm = LLM(greeter)
    ids = [*b"go"]
    for one in ("go", ids, np.array(ids), {"prompt_token_ids": ids}, {"prompt": "go"}):
        assert [result.text for result in llm.generate(one)] == ["Hey"]
        assert [result.text for result in llm.generate([one, "H"])] == ["Hey", "ey"]
    assert llm.generate([]) == []
    hi = [{"role": "user", "content": "hi"}]
    assert [result.text for result in llm.chat([hi, hi])] == ["Hey", "Hey"]
    assert list(llm.stream(hi)) == ["H", "e", "y"]


def test_what_ends_an_answer(greeter):
    llm = LLM(greeter, max_seq_length=10)
    settings = [
        SamplingParams(max_tokens=1),
        SamplingParams(stop_token_ids=[ord("y")]),
        SamplingParams(ignore_eos=True),
    ]
    short, stopped, full = llm.generate(["go"] * 3, settings)
    assert (short.text, short.finish_reason, short.tpot_ms) == ("H", "length", None)
    assert (stopped.text, stopped.finish_reason) == ("He", "stop")
    assert (len(full.prompt_token_ids + full.token_ids), full.finish_reason) == (10, "length")


def test_the_tokenizers_end_token_ends_an_answer_too(greeter):
    amend_json(greeter / "config.json", eos_token_id=None)
    assert LLM(greeter).generate("go", SamplingParams(max_tokens=9))[0].finish_reason == "stop"


def test_an_end_token_may_be_written_as_a_float(greeter):
    amend_json(greeter / "generation_config.json", eos_token_id=[float(ord("y"))])
    assert LLM(greeter).generate("go")[0].text == "He"


def test_an_answer_is_the_same_alone_in_a_batch_and_from_threads(device):
    # Past eight rows a step, a GPU has other kernels, which round differently.
    llm = LLM(TINY, device=device, **({"max_num_batched_tokens": 8} if device == "cuda" else {}))
    params = SamplingParams(temperature=1, seed=5, max_tokens=70)
    alone = [llm.generate(prompt, params)[0].text for prompt in PROMPTS]
    assert [result.text for result in llm.generate(PROMPTS, params)] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: "".join(llm.stream(each, params)), PROMPTS)) == alone


def test_a_closed_stream_frees_its_slot(scripted, device):
    llm = LLM(scripted([b"a", b"b", b"a"]), device=device, max_num_batched_requests=1)
    stream = llm.stream("a", SamplingParams(max_tokens=10000))
    assert next(stream) == "b"
    with pytest.raises(ValueError, match="requests are running"):
        llm.logits([ord("a")])
    stream.close()
    assert llm.logits([ord("a")]).argmax() == ord("b")
    assert llm.generate("b", SamplingParams(max_tokens=2))[0].text == "ab"


def test_one_bad_prompt_leaves_nothing_of_its_batch_running(greeter):
    llm = LLM(greeter, max_seq_length=8)
    with pytest.raises(ValueError, match="9 tokens"):
        llm.generate(["go", "too long"])
    assert llm.logits([ord("H")]).argmax() == ord("e")


def test_seeds():
    llm = LLM(TINY)
    assert tokens_of(llm, temperature=1, seed=-1) == tokens_of(llm, temperature=1, seed=-1)
    assert tokens_of(llm, temperature=1, seed=1) != tokens_of(llm, temperature=1, seed=2)
    assert tokens_of(llm, temperature=1) != tokens_of(llm, temperature=1)


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_each_filter_reaches_the_device(narrowest, device):
    llm = LLM(TINY, device=device)
    assert tokens_of(llm, temperature=5, **narrowest) == tokens_of(llm, temperature=0)


@pytest.mark.parametrize(
    ("recommended", "asked", "used"),
    [
        ({}, {}, {"temperature": 0}),
        ({"temperature": 2}, {}, {"temperature": 0}),
        ({}, {"top_k": 9}, {"temperature": 1, "top_k": 9}),
        ({"do_sample": True, "temperature": 2, "top_k": 9}, {}, {"temperature": 2, "top_k": 9}),
        ({"do_sample": True, "top_p": 0.5, "top_k": 2}, {"top_k": -1}, {"top_p": 0.5}),
        ({"do_sample": True, "min_p": 0.2}, {"temperature": 0}, {"temperature": 0}),
    ],
)
def test_sampling_defaults_come_from_the_checkpoint(recommended, asked, used, copy_of):
    folder = copy_of("qwen2")
    amend_json(folder / "generation_config.json", **recommended)
    assert tokens_of(LLM(folder), seed=3, **asked) == tokens_of(LLM(TINY), seed=3, **used)


def test_a_recommendation_that_is_not_followed_gets_a_note(greeter, caplog):
    amend_json(greeter / "generation_config.json", typical_p=0.9, num_beams=1, min_length=9)
    LLM(greeter)
    assert "typical_p 0.9" in caplog.text
    assert "min_length 9" in caplog.text
    assert "num_beams" not in caplog.text


@pytest.mark.parametrize(
    ("recommended", "asked", "text"),
    [
        ({"max_new_tokens": 2.0, "top_k": 20.0}, {}, "He"),
        ({"max_new_tokens": 2}, {"max_tokens": 9}, "Hey"),
        ({"stop_strings": ["e"]}, {}, "H"),
        ({"stop_strings": "e"}, {"stop": []}, "Hey"),
        ({"min_new_tokens": 4}, {"logit_bias": {ord("!"): 1}}, "Hey!"),
    ],
)
def test_lengths_and_stops_come_from_the_checkpoint(greeter, recommended, asked, text):
    amend_json(greeter / "generation_config.json", **recommended)
    assert LLM(greeter).generate("go", SamplingParams(**asked))[0].text == text
    assert LLM(greeter, generation_config="vllm").generate("go")[0].text == "Hey"


def test_the_checkpoints_settings_can_be_amended(greeter):
    llm = LLM(greeter, override_generation_config={"max_new_tokens": 1})
    assert llm.generate("go")[0].text == "H"


@pytest.mark.parametrize(
    "setting", [{"top_p": 0}, {"do_sample": "false"}, {"max_new_tokens": 0}, {"stop_strings": 5}]
)
def test_a_bad_recommendation_is_refused_at_the_start(greeter, setting):
    amend_json(greeter / "generation_config.json", **setting)
    with pytest.raises(ValueError, match=f"generation_config.json: {next(iter(setting))} is"):
        LLM(greeter)


def test_a_bad_prompt_among_many_is_named_before_any_is_submitted(greeter, monkeypatch):
    llm = LLM(greeter)
    monkeypatch.setattr(Runner, "_submit", None)
    with pytest.raises(ValueError, match="at index 99999: the prompt is empty"):
        llm.generate([[1, 2]] * 99_999 + [[]])
    with pytest.raises(ValueError, match="at index 1: a prompt must be"):
        llm.generate(["a", None])


def test_min_tokens_bars_every_way_to_end(greeter, device):
    llm, nudge = LLM(greeter, device=device), {ord("!"): 1}
    for least, text in ((3, "Hey"), (4, "Hey!"), (6, "Hey!!!")):
        assert (
            llm.generate("go", SamplingParams(min_tokens=least, logit_bias=nudge))[0].text == text
        )
    early = SamplingParams(min_tokens=2, stop_token_ids=[ord("e")], logit_bias=nudge)
    assert llm.generate("go", early)[0].text == "H!"


def test_n_answers_take_the_next_seeds(capsys):
    llm, params = LLM(TINY), SamplingParams(temperature=1, seed=3, max_tokens=24, n=3)
    first, _ = llm.generate([[1, 2, 3], [4]], params, use_tqdm=True)
    alone = [tokens_of(llm, temperature=1, seed=seed) for seed in (3, 4, 5)]
    assert [(each.index, each.token_ids) for each in first.outputs] == list(enumerate(alone))
    assert "100%" in capsys.readouterr().err


def test_logprobs_are_those_of_the_logits():
    llm, prompt = LLM(TINY), [1, 2, 3]
    (result,) = llm.generate(prompt, SamplingParams(max_tokens=2, logprobs=2, prompt_logprobs=0))
    logits = llm.logits(prompt + result.token_ids)
    expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    rows = result.prompt_logprobs + result.logprobs
    assert [len(row or ()) for row in rows] == [0, 1, 1, 2, 2]
    for before, row in enumerate(rows[1:]):
        for token, found in row.items():
            assert found.logprob == pytest.approx(expected[before, token], abs=1e-4)
    assert [each.rank for each in rows[-1].values()] == [1, 2]
    assert result.cumulative_logprob == pytest.approx(expected[2:4].max(-1).sum(), abs=1e-4)


def test_the_tokenizer_has_transformers_methods(greeter):
    tokenizer = LLM(greeter).get_tokenizer()
    assert tokenizer.decode(tokenizer.encode("hi")) == "<s>hi"
    assert tokenizer.eos_token_id == tokenizer.convert_tokens_to_ids(EOS) == token_id(EOS)
    hi = [{"role": "user", "content": "hi"}]
    assert tokenizer.apply_chat_template(hi, tokenize=False) == f"<|im_start|>user\nhi{EOS}\n"


def test_async_streams_run_together_and_a_closed_one_frees_its_slot(scripted):
    llm = LLM(scripted([b"a", b"b", b"a"]))

    async def text(prompt):
        return "".join([each async for each in llm.astream(prompt, SamplingParams(max_tokens=3))])

    async def run():
        endless = llm.astream("a")
        assert await anext(endless) == "b"
        assert await asyncio.gather(text("a"), text("b")) == ["bab", "aba"]
        await endless.aclose()

    asyncio.run(run())
    assert llm.logits([ord("a")]).argmax() == ord("b")


@pytest.mark.parametrize(
    "setting",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "hot"},
        {"top_p": 0},
        {"min_p": 2},
        {"top_k": 2.5},
        {"max_tokens": 0},
        {"seed": 2**64},
        {"stop": ""},
    ],
)
def test_a_bad_sampling_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LLM(TINY).generate([1], SamplingParams(**setting))


@pytest.mark.parametrize("params", [{"max_tokens": 3}, 3])
def test_settings_that_are_no_sampling_params_are_refused(params):
    llm = LLM(TINY, device="cpu")
    for answer in (llm.generate, llm.stream):
        with pytest.raises(ValueError, match="must be a SamplingParams"):
            list(answer([1], params))


def test_every_public_name_comes_with_the_package():
    code = "import longwave as w; w.schedule.wave_schedule; [getattr(w, n) for n in w.__all__]"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_vllms_keywords_work():
    llm = LLM(TINY, max_model_len=8, max_num_seqs=2, dtype="bfloat16", tensor_parallel_size=1)
    assert len(tokens_of(llm)) == 5


def test_keywords_with_no_bearing_get_one_note(caplog):
    LLM(TINY, trust_remote_code=True, enforce_eager=True, swap_space=4, max_model_len="1K")
    (note,) = [each for each in caplog.messages if "no bearing" in each]
    assert note.endswith("enforce_eager, swap_space, trust_remote_code")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu_offload_gb": 1, "task": "x"}, "cpu_offload_gb and task are not supported"),
        ({"dtype": "float32"}, "dtype float32"),
        ({"kv_cache_dtype": "q5"}, "^kv_cache_dtype.*q5"),
        ({"max_model_len": 10**6}, "^max_model_len is"),
        ({"reasoning_parser": "mine"}, "must be one of qwen3"),
        ({"tensor_parallel_size": 3}, "7 heads and 1 KV heads it must be 1 or 7"),
        ({"max_model_len": 8, "max_seq_length": 9}, "give it once"),
        ({"max_seq_length": 10**6}, "limit is 2048"),
        ({"threads": 0}, "threads is 0"),
        ({"device": "tpu"}, "tpu"),
        ({"hf_overrides": "{"}, "hf_overrides is not valid JSON"),
        ({"revision": "main"}, "not on a hub"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        LLM(TINY, **options)


def test_a_synthetic_model_is_the_same_on_every_load_and_takes_only_ids(device):
    small = {"num_hidden_layers": 1, "vocab_size": 500}
    first, second = (LLM("synthetic:qwen3-0.6b", device=device, hf_overrides=small) for _ in "12")
    np.testing.assert_array_equal(first.logits([1, 2]), second.logits([1, 2]))
    (result,) = first.generate([1, 2], SamplingParams(max_tokens=3))
    assert result.text == ",".join(map(str, result.token_ids))
    with pytest.raises(ValueError, match="takes token ids"):
        first.generate("hi")
