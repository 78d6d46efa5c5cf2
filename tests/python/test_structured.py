"""Constrained answers: from seeded weights, which know no JSON, and from a real model."""

import json
import random
import re
import shutil
import subprocess

import jsonschema
import numpy as np
import openai
import pydantic
import pytest

from checkpoints import amend_json, read_checkpoint, to_bf16, write_checkpoint
from command import PATIENCE_S, command_line, records, refusal
from longwave import LLM, SamplingParams, StructuredOutputsParams
from longwave._formats import CALL_FORMATS, REASONING_FORMATS
from scripted_model import EOS, token_id, write_scripted_model
from server import NAME, serving

HI = [{"role": "user", "content": "hi"}]
WORDS = ['{"', '": ', '", "', "true", "null", "[]", "12"]


def write_seeded_model(folder, words=WORDS, special=()):
    """It draws nearly any token after any other."""
    write_scripted_model(folder, words=words, special=special)
    config, weights = read_checkpoint(folder)
    draw = np.random.default_rng(0)
    seeded = {name: to_bf16(draw.normal(0, 0.25, each.shape)) for name, each in weights.items()}
    write_checkpoint(folder, config, seeded)
    amend_json(folder / "generation_config.json", do_sample=True)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_seeded_model(tmp_path_factory.mktemp("model"))


def bounded_schema(draw, depth):
    low = draw.randint(-50, 50)
    leaves = [
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + 30},
        {"type": "integer", "minimum": 0, "maximum": 99, "multipleOf": 7},
        {"type": "string", "minLength": 1, "maxLength": draw.randint(1, 5)},
        {"type": "string", "pattern": "^[a-c]{2}-[0-9]{1,3}$"},
        {"enum": ["red", 'a "b"', 1.5, None, [1]]},
        {"type": ["boolean", "null"]},
        {"$ref": "#/$defs/unit"},
    ]
    if depth == 0 or draw.random() < 0.2:
        return draw.choice(leaves)
    parts = [bounded_schema(draw, depth - 1) for _ in range(3)]
    properties = dict(zip(["a", "ab", "\u6b6a"], parts, strict=True))
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return draw.choice(
        [
            closed | {"required": draw.sample(list(properties), 2)},
            {"type": "array", "items": parts[0], "minItems": 1, "maxItems": 3},
            {"type": "array", "prefixItems": parts[:2], "items": False},
            {"anyOf": parts},
        ]
    )


def constrained(seed=0, n=1, **wanted):
    return SamplingParams(structured_outputs=StructuredOutputsParams(**wanted), seed=seed, n=n)


def test_a_thousand_sampled_answers_fit_their_schemas(model, device):
    draw = random.Random(0)
    shared = {"$defs": {"unit": {"enum": ["m", "kg"]}}}
    schemas = [bounded_schema(draw, 2) | shared for _ in range(100)]
    params = [constrained(10 * index, 10, json=schema) for index, schema in enumerate(schemas)]
    results = LLM(model, device=device, max_num_seqs=32).generate(["a"] * 100, params)
    for schema, result in zip(schemas, results, strict=True):
        for answer in result.outputs:
            assert answer.finish_reason == "stop"
            jsonschema.validate(json.loads(answer.text), schema, jsonschema.Draft202012Validator)
    assert len({answer.text for result in results for answer in result.outputs}) > 500


@pytest.mark.parametrize(
    ("wanted", "pattern"),
    [
        ({"regex": r"\d{3}/[a-c]é"}, "[0-9]{3}/[a-c]é"),
        ({"choice": ["yes", "y", 'n"o']}, 'yes|y|n"o'),
        ({"grammar": 'root ::= "(" item ")"\nitem ::= [a-b] [a-b]'}, r"\([ab]{2}\)"),
        ({"grammar": 'start: "x" WORD\nWORD: /[a-z]{2}/'}, "x[a-z]{2}"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"speculate": "ngram"}], ids=["plain", "drafting"])
def test_each_kind_of_constraint(model, device, wanted, pattern, options):
    llm = LLM(model, device=device, **options)
    (result, _) = llm.generate(
        ["a", "ab" * 20], [constrained(n=8, **wanted), SamplingParams(max_tokens=9)]
    )
    assert all(re.fullmatch(pattern, answer.text) for answer in result.outputs)
    assert len({answer.text for answer in result.outputs}) > 1


def test_a_constraint_that_the_model_would_meet_changes_nothing(greeter, device):
    asked = StructuredOutputsParams(regex="[A-Za-z]*")
    (result,) = LLM(greeter, device=device).generate("go", SamplingParams(structured_outputs=asked))
    assert result.token_ids == [*b"Hey", token_id(EOS)]


def test_draft_tokens_change_no_constrained_and_penalised_answer(model, device):
    asked = StructuredOutputsParams(regex="(north [0-9];){8}")
    params = SamplingParams(structured_outputs=asked, seed=1, frequency_penalty=0.5, max_tokens=80)
    plain, fast = (LLM(model, device=device, speculate=way) for way in ("off", "ngram"))
    assert fast.generate("a", params)[0].token_ids == plain.generate("a", params)[0].token_ids
    assert fast._runner._engine.stats().drafts.accepted_tokens > 0


@pytest.mark.parametrize("special", [True, False])
def test_the_constraint_starts_after_the_reasoning(tmp_path, special):
    markers = ["<think>", "</think>"]
    script = [b"\n", "<think>", b"H", b"m", "</think>", b"x"]
    write_scripted_model(tmp_path, script, [b"7"] * 2, words=markers, special=markers * special)
    params = SamplingParams(
        structured_outputs=StructuredOutputsParams(regex="7{2}"), logit_bias={10: -9}
    )
    (result,) = LLM(tmp_path).chat(HI, params)
    assert (result.reasoning, result.text) == ("Hm", "77")


@pytest.mark.parametrize("under_mpirun", [False, True])
def test_every_rank_draws_with_the_mask(model, copy_of, under_mpirun):
    folder = copy_of("qwen3")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(model / name, folder)
    asked = ["generate", folder, "--device", "cpu", "--raw", "--prompt", "a", "--regex", "[a-f]{9}"]
    line = command_line(*asked, "-tp", 2, "--threads", 1)
    if under_mpirun:
        program = shutil.which("mpirun.openmpi") or pytest.skip("needs Open MPI")
        line = [
            program,
            "--allow-run-as-root",
            "--oversubscribe",
            "--bind-to",
            "none",
            "-n",
            "2",
            *line,
        ]
    done = subprocess.run(line, input="", capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.stdout == records(*asked)[0]["text"] + "\n", done.stderr
    assert re.fullmatch("[a-f]{9}\n", done.stdout)


def test_the_command_line_constrains(model, tmp_path):
    file = tmp_path / "my schema.json"
    file.write_text('{"enum": [[1, "a"]]}')
    asked = ["generate", model, "--prompt", "hi", "--no-think"]
    assert records(*asked, "--json-schema", file)[0]["text"] == '[1, "a"]'
    assert re.fullmatch("a[0-9]", records(*asked, "--regex", "a[0-9]")[0]["text"])
    file.write_text("{")
    assert "my schema.json: the JSON schema is not" in refusal(*asked, "--json-schema", file)


ARGUMENTS = {
    "type": "object",
    "properties": {
        "a": {"type": "integer", "minimum": 0, "maximum": 99},
        "code": {"type": "string", "pattern": "^[0-9]{2}$"},
        "unit": {"$ref": "#/$defs/unit"},
        "free": {"type": "string"},
        "l": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["code", "l"],
    "additionalProperties": False,
    "$defs": {"unit": {"enum": ["m", "kg"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": ARGUMENTS, "strict": True}}
    for name in ("add", "add_up")
]
SHOWS_TOOLS = "{{ (tools or []) | length }}{{ messages[-1].content }}<|start|>assistant"


@pytest.mark.parametrize("name", sorted(CALL_FORMATS.keys() - {"qwen3_coder", "glm47"}))
def test_every_formats_grammar_writes_what_its_parser_reads(tmp_path, name):
    markers = list(CALL_FORMATS[name].markers or REASONING_FORMATS["openai_gptoss"].markers)
    words = [*markers, "</parameter>"]
    folder = write_seeded_model(tmp_path, words, markers)
    # Free text must end some time.
    eager = {token_id(word, words): 3 for word in words}
    with serving(folder, "--tool-call-parser", name, "--chat-template", SHOWS_TOOLS) as server:
        asked = {"model": NAME, "messages": HI, "tools": TOOLS, "logit_bias": eager, "seed": 0}
        choices = server.client.chat.completions.create(
            **asked, tool_choice="required", n=12
        ).choices
        named = {"type": "function", "function": {"name": "add_up"}}
        with server.client.chat.completions.stream(**asked, tool_choice=named) as stream:
            (streamed,) = stream.get_final_completion().choices
        optional = server.client.chat.completions.create(**asked, n=4, max_tokens=300).choices
    assert [call.function.name for call in streamed.message.tool_calls] == ["add_up"]
    assert all(each.finish_reason == "tool_calls" and not each.message.content for each in choices)
    for choice in (
        *choices,
        streamed,
        *(each for each in optional if each.finish_reason != "length"),
    ):
        for call in choice.message.tool_calls or ():
            jsonschema.validate(json.loads(call.function.arguments), ARGUMENTS)


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--chat-template", "<tool_call>" + SHOWS_TOOLS) as running:
        yield running


class Rating(pydantic.BaseModel):
    stars: int = pydantic.Field(ge=1, le=5)
    liked: bool | None


def test_the_clients_parse_typed_answers(server):
    client = server.client
    chat = client.chat.completions.parse(model=NAME, messages=HI, response_format=Rating)
    assert isinstance(chat.choices[0].message.parsed, Rating)
    assert isinstance(
        client.responses.parse(model=NAME, input="hi", text_format=Rating).output_parsed, Rating
    )
    tools = [openai.pydantic_function_tool(Rating)]
    chat = client.chat.completions.parse(
        model=NAME, messages=HI, tools=tools, tool_choice="required"
    )
    assert isinstance(chat.choices[0].message.tool_calls[0].function.parsed_arguments, Rating)


def test_the_other_apis_force_calls_and_formats(server):
    schema = Rating.model_json_schema() | {"additionalProperties": False}
    tool = {"type": "function", "name": "rate", "parameters": schema}
    choice = {"type": "function", "name": "rate"}
    (call,) = server.client.responses.create(
        model=NAME, input="hi", tools=[tool], tool_choice=choice
    ).output
    Rating.model_validate_json(call.arguments)

    claude, asked = server.anthropic_client(), {"model": NAME, "messages": HI, "max_tokens": 999}
    tool, choice = {"name": "rate", "input_schema": schema}, {"type": "tool", "name": "rate"}
    with claude.messages.stream(**asked, tools=[tool], tool_choice=choice) as stream:
        Rating.model_validate(stream.get_final_message().content[0].input)
    wanted = {"format": {"type": "json_schema", "schema": schema}}
    Rating.model_validate_json(
        claude.messages.create(**asked, output_config=wanted).content[0].text
    )

    for more in ({"structured_outputs": {"choice": ["a b"]}}, {"guided_regex": "a b"}):
        assert (
            server.call("/v1/completions", {"prompt": "a"} | more)[1]["choices"][0]["text"] == "a b"
        )


def schema_format(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    }


UNIQUE = {"type": "array", "uniqueItems": True}
WIDE = "start: " + '("a" | "b") ' * 66_000


def unique_tool(strict):
    parameters = {"properties": {"a": UNIQUE}, "additionalProperties": False}
    return {
        "type": "function",
        "function": {"name": "f", "parameters": parameters, "strict": strict},
    }


@pytest.mark.parametrize(
    ("more", "param", "why"),
    [
        (schema_format(UNIQUE), "response_format", "uniqueItems"),
        (
            schema_format(UNIQUE | {"x-guidance": {"lenient": True}}),
            "response_format",
            "uniqueItems",
        ),
        (schema_format({"not": {"type": "string"}}), "response_format", '"not"'),
        (schema_format({"$ref": "#/nowhere"}), "response_format", "nowhere"),
        (
            schema_format({"type": "integer", "minimum": 2, "maximum": 1}),
            "response_format",
            "minimum",
        ),
        (schema_format({"const": "a" * (1 << 20)}), "response_format", "more than 1048576"),
        ({"tools": [unique_tool(True)]}, "tools", "uniqueItems"),
        ({"guided_grammar": WIDE}, "guided_grammar", "more symbols than llguidance"),
        ({"tools": TOOLS, "tool_choice": unique_tool(False)}, "tool_choice", "not in tools"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs", "regex"),
        ({"structured_outputs": {"grammar": "root ::= x"}}, "structured_outputs", "x"),
        ({"guided_grammar": 'a ::= "a"\n' * 1025}, "guided_grammar", "1024 rules"),
        ({"guided_regex": "()" * 140_000}, "guided_regex", "opening brackets"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs", "list of strings"),
        ({"structured_outputs": {"regex": "a", "json": {}}}, "structured_outputs", "one of"),
        ({"guided_regex": "a", **schema_format({})}, "guided_regex", "give one"),
        ({"guided_regex": "a", "min_tokens": 2}, "min_tokens", "constrained"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_named(server, more, param, why):
    status, reply = server.call("/v1/chat/completions", {"messages": HI} | more)
    assert (status, reply["error"]["param"]) == (400, param), reply
    assert why in reply["error"]["message"]


LINKS = 4000  # Their recursion needs over 8 MB.
RULES = "".join(f"r{i}: (r{i + 1})\n" for i in range(LINKS)) + f'r{LINKS}: "7"'
DEFINED = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(LINKS)} | {str(LINKS): {"const": 7}}


@pytest.mark.parametrize(
    "wanted",
    [{"grammar": f"start: r0\n{RULES}"}, {"json": {"$defs": DEFINED, "$ref": "#/$defs/0"}}],
    ids=["rules", "references"],
)
def test_a_long_chain_does_not_overflow_the_stack(server, wanted):
    status, reply = server.call("/v1/completions", {"prompt": "a", "structured_outputs": wanted})
    assert status == 200, reply
    assert reply["choices"][0]["text"] == "7"


def test_a_forced_tool_that_is_not_strict_may_have_any_keyword(server):
    asked = {
        "messages": HI,
        "tools": [unique_tool(False)],
        "tool_choice": "required",
        "max_tokens": 9,
    }
    assert server.call("/v1/chat/completions", asked)[0] == 200


# SmolLM2's own template shows no tools. Shown a call as it was written, it only repeats that.
WITH_TOOLS = """\
<|im_start|>system
You may call these tools, in <tool_call> tags: {{ tools | tojson }}<|im_end|>
{% for message in messages %}
<|im_start|>{{ 'user' if message.role == 'tool' else message.role }}
{% for call in message.tool_calls %}I will look up {{ call.function.arguments.city }}.{% endfor %}
{{ message.content }}{{ ' So what is the temperature?' if message.role == 'tool' }}<|im_end|>
{% endfor %}
<|im_start|>assistant
"""


def test_a_real_model_makes_a_forced_call_and_uses_its_result(real_model):
    class Weather(pydantic.BaseModel):
        city: str

    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    asked = {"model": NAME, "tools": [openai.pydantic_function_tool(Weather)], "temperature": 0}
    with serving(real_model, "--chat-template", WITH_TOOLS) as server:
        create = server.client.chat.completions.create
        first = create(
            messages=messages, tool_choice="required", parallel_tool_calls=False, **asked
        )
        (call,) = first.choices[0].message.tool_calls
        assert Weather.model_validate_json(call.function.arguments).city == "Paris"
        result = {"role": "tool", "tool_call_id": call.id, "content": "It is 21 degrees in Paris."}
        messages += [first.choices[0].message, result]
        second = create(messages=messages, max_tokens=30, **asked)
    assert "21" in second.choices[0].message.content
