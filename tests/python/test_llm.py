"""The Python API."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from checkpoints import DATA, amend_json
from longwave import LLM, SamplingParams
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
    for one in ("go", ids, np.array(ids), {"prompt_token_ids": ids}):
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
    amend_json(greeter / "generation_config.json", typical_p=0.9, num_beams=1)
    LLM(greeter)
    assert "typical_p 0.9" in caplog.text
    assert "num_beams" not in caplog.text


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


def test_vllms_keywords_work():
    llm = LLM(TINY, max_model_len=8, max_num_seqs=2, dtype="bfloat16", tensor_parallel_size=1)
    assert len(tokens_of(llm)) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enforce_eager": True}, "enforce_eager is not supported"),
        ({"dtype": "float16"}, "dtype float16"),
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
