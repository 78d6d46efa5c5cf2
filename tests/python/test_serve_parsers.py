"""Reasoning and tool calls must come out the same however the text is cut into tokens."""

import itertools
import json
import random

import pytest

from longwave._server.reasoning import ReasoningSplitter
from longwave._server.tool_calls import format_of_template, make_finder


def every_way(make, text):
    """The two outputs of push(), each summed over the pieces; the same for every cutting."""
    draw, results = random.Random(0), []
    for chance in [0, 1] + [0.3] * 50:
        cuts = [0, *(at for at in range(len(text) + 1) if draw.random() < chance)]
        parser = make()
        outputs = [parser.push(text[a:b], False) for a, b in itertools.pairwise(cuts)]
        outputs.append(parser.push(text[cuts[-1] :], True))
        first, second = zip(*outputs, strict=True)
        results.append(("".join(first), [each for part in second for each in part]))
    assert all(result == results[0] for result in results)
    return results[0]


@pytest.mark.parametrize(
    ("prompt", "text", "reasoning", "answer"),
    [
        ("", "<think>\na <b\n\nc\n</think>\n\n d\n", "a <b\n\nc", " d\n"),
        ("", "<think>\n\n</think>\n\nd", "", "d"),
        ("", "\n<think>a</thi", "a</thi", ""),
        ("", "\n<thing> <think>a</think>", "", "\n<thing> <think>a</think>"),
        ("", "<thi", "", "<thi"),
        ("assistant\n<think>\n", "a\n</think>b</think>", "a", "b</think>"),
        ("<think>\n\n</think>\n\n", "b", "", "b"),
    ],
)
def test_reasoning(prompt, text, reasoning, answer):
    assert every_way(lambda: ReasoningSplitter(prompt), text) == (reasoning, list(answer))


def hermes(arguments):
    return f"<tool_call>\n{json.dumps({'name': 'f', 'arguments': arguments})}\n</tool_call>"


def llama(arguments, name="f"):
    return json.dumps({"name": name, "parameters": arguments})


@pytest.mark.parametrize(
    ("tool_format", "text", "answer", "calls"),
    [
        ("hermes", f"So.\n{hermes({'a': 1})}\n{hermes({})}\n", "So.", [{"a": 1}, {}]),
        ("hermes", hermes({"a": "</tool_call>\u6b6a"}), "", [{"a": "</tool_call>\u6b6a"}]),
        ("hermes", hermes({}).removesuffix("</tool_call>"), "", [{}]),
        ("hermes", '<tool_call>\n{"name": "f", "argu', None, []),
        ("hermes", "<tool_call>[1]</tool_call> and so on", None, []),
        ("hermes", "a < b <tool \n", None, []),
        ("llama3_json", llama({"a": "; }"}), "", [{"a": "; }"}]),
        ("llama3_json", f"<|python_tag|>{llama({'a': 1})}; {llama({})}", "", [{"a": 1}, {}]),
        ("llama3_json", llama({}, name="Ada"), None, []),
        ("llama3_json", f" Like {llama({})}", None, []),
        ("llama3_json", '{"name": "f", "param', None, []),
    ],
)
def test_tool_calls(tool_format, text, answer, calls):
    """An answer of None is the whole text."""
    found_answer, found = every_way(lambda: make_finder(tool_format, ["f"]), text)
    assert found_answer == (text if answer is None else answer)
    assert [(call.name, json.loads(call.arguments)) for call in found] == [("f", a) for a in calls]


def test_the_format_follows_the_template():
    assert format_of_template("{% if tools %}<tool_call>") == "hermes"
    assert format_of_template("{% if tools %}Environment: ipython") == "llama3_json"
    assert format_of_template("{{ messages }}") is None
