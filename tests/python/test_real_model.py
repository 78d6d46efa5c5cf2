"""Published weights, and Transformers itself where it is installed."""

import os

import numpy as np
import pytest

from checkpoints import DATA, FAMILIES, read_checkpoint, write_checkpoint
from command import records
from longwave import LLM, SamplingParams
from reference_model import Reference, rms

TEXT = (
    "A long wave bends around hills and follows the curve of the earth, so one mast can serve a "
    "whole country. Ships kept their clocks by it. def period(hertz):\n    return 1 / hertz\n"
    "Größe, 歪, and 🙂 each take several tokens, which brings this text past one page."
)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def llm(real_model, device):
    return LLM(real_model, device=device)


@pytest.fixture(scope="module")
def tokens(llm):
    return llm.generate(TEXT, SamplingParams(max_tokens=1))[0].prompt_token_ids


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch", reason="needs PyTorch and Transformers")
    return pytest.importorskip("transformers", reason="needs PyTorch and Transformers")


@pytest.fixture(scope="module")
def real_model_slice(request, tmp_path_factory):
    """Four layers and 4,096 tokens. LONGWAVE_TEST_SLICE names one that was made elsewhere."""
    if "LONGWAVE_TEST_SLICE" in os.environ:
        return os.environ["LONGWAVE_TEST_SLICE"]
    config, weights = read_checkpoint(request.getfixturevalue("real_model"))
    weights = {
        name: weight[:4096]
        for name, weight in weights.items()
        if ".layers." not in name or int(name.split(".")[2]) < 4
    }
    config |= {"num_hidden_layers": 4, "vocab_size": 4096}
    return write_checkpoint(tmp_path_factory.mktemp("slice"), config, weights)


def reference_by(transformers, folder, tokens):
    import torch

    def logits(dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        with torch.no_grad():
            return model(torch.tensor([tokens])).logits[0].float().numpy()

    exact = logits(torch.float32)
    return Reference(tokens, exact, rms(logits(torch.bfloat16) - exact))


def test_it_answers_a_question(real_model, device):
    question = QUESTION[0]["content"]
    (result,) = records("generate", real_model, "--device", device, "--prompt", question)
    assert "Paris" in result["text"]
    assert result["finish_reason"] == "stop"


def test_logits_match_the_numpy_model(llm, real_model, tokens):
    reference = Reference.computed(real_model, tokens)
    assert reference.error_of(llm.logits(tokens)) <= reference.tolerance


def test_logits_match_transformers(llm, real_model, tokens, transformers):
    reference = reference_by(transformers, real_model, tokens)
    assert reference.error_of(llm.logits(tokens)) <= reference.tolerance


def test_prompts_and_text_match_transformers(llm, real_model, tokens, transformers):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    (result,) = llm.chat(QUESTION)
    assert tokens == tokenizer.encode(TEXT)
    expected = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=True)
    assert result.prompt_token_ids == expected["input_ids"]
    assert result.text == tokenizer.decode(result.token_ids, skip_special_tokens=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_saved_again_by_transformers_is_the_same(family, transformers, tmp_path):
    transformers.AutoModelForCausalLM.from_pretrained(DATA / family).save_pretrained(tmp_path)
    tokens = Reference.committed(family).tokens
    saved, committed = (LLM(each, device="cpu") for each in (tmp_path, DATA / family))
    np.testing.assert_array_equal(saved.logits(tokens), committed.logits(tokens))


def test_a_slice_of_it_matches_transformers(real_model_slice, device, transformers):
    tokens = np.random.default_rng(0).integers(4096, size=500).tolist()
    reference = reference_by(transformers, real_model_slice, tokens)
    llm = LLM(real_model_slice, device=device)
    for stepwise in (False, True):
        assert reference.error_of(llm.logits(tokens, stepwise=stepwise)) <= reference.tolerance
