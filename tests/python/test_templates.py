import pytest

from checkpoints import amend_json
from longwave import LLM
from scripted_model import BOS, TEMPLATE, token_id

HI = [{"role": "user", "content": "hi"}]
PROMPT = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"


def prompt_of(folder, messages=HI, template=None, **variables):
    llm = LLM(folder, device="cpu", chat_template=template)
    return llm.chat(messages, chat_template_kwargs=variables)[0].prompt


def test_the_template_in_the_tokenizer_config(greeter):
    assert prompt_of(greeter) == PROMPT


@pytest.mark.parametrize("in_config", [None, "stale"])
def test_the_template_in_its_own_file(greeter, in_config):
    amend_json(greeter / "tokenizer_config.json", chat_template=in_config)
    (greeter / "chat_template.jinja").write_text(TEMPLATE)
    assert prompt_of(greeter) == PROMPT


def test_the_default_of_several_named_templates(greeter):
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": TEMPLATE}]
    amend_json(greeter / "tokenizer_config.json", chat_template=named)
    assert prompt_of(greeter) == PROMPT


def test_arguments_reach_the_template(greeter):
    assert prompt_of(greeter, enable_thinking=False) == PROMPT + "<think>\n\n</think>\n\n"


def test_content_may_be_a_list_of_text_parts(greeter):
    parts = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    assert prompt_of(greeter, parts) == PROMPT


def test_the_start_token_is_there_once_with_a_template_or_without(greeter):
    llm = LLM(greeter, chat_template="{{ bos_token }}{{ messages[0].content }}")
    expected = [token_id(BOS), *b"hi"]
    assert llm.chat(HI)[0].prompt_token_ids == llm.generate("hi")[0].prompt_token_ids == expected


def test_the_helpers_that_published_templates_call(greeter):
    template = "{% generation %}{{ tool | tojson }}{% endgeneration %} {{ strftime_now('%%') }}"
    assert prompt_of(greeter, template=template, tool={"b": "<é>", "a": 1}) == (
        '{"b": "<é>", "a": 1} %'
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% for %}", "not valid Jinja"),
        ("{{ 1 / 0 }}", "template failed: division"),
    ],
)
def test_a_template_is_sandboxed_and_its_faults_are_reported(greeter, template, message):
    with pytest.raises(ValueError, match=message):
        prompt_of(greeter, template=template)


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "no messages"),
        (["hi"], "each message must be like"),
        ([{"role": "system", "content": "hi"}], "nothing was asked"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "image_url"),
        ([{"role": "user", "content": 5}], "content must be"),
    ],
)
def test_bad_conversations(greeter, messages, message):
    with pytest.raises(ValueError, match=message):
        prompt_of(greeter, messages)


def test_a_base_model_says_that_it_has_no_template(greeter):
    amend_json(greeter / "tokenizer_config.json", chat_template=None)
    with pytest.raises(ValueError, match="has no chat template"):
        prompt_of(greeter)
