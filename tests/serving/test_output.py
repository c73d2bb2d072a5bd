"""Which of a parser's calls reach the client."""

import json
import logging

import pytest

import unbraid
from unbraid.serving.output import Output
from unbraid.serving.witness import Witness
from unbraid.tools.policy import policy_of

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
STRICT = {"type": "function", "function": {"name": "strict", "parameters": SCHEMA, "strict": True}}
LAX = {"type": "function", "function": {"name": "lax", "parameters": SCHEMA}}


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def events_of(text, size, hold, tools=(STRICT, LAX), choice="auto", parallel=True, prompt=""):
    parser = unbraid.Parser("hermes", tools=tools, hold=hold, prompt=prompt)
    output = Output(parser, policy_of(tools, choice, parallel), Witness(logging.getLogger("test"), False), tools)
    events = [event for at in range(0, len(text), size) for event in output.feed(text[at : at + size])]
    return events + output.finish("stop")


def whole_calls(events):
    return [(call.name, json.loads(call.arguments)) for call in unbraid.collect(events).tool_calls]


def sent_arguments(events):
    """What a client that adds up the pieces has for each call, whole or not."""
    sent = [""] * sum(type(event) is unbraid.CallStart for event in events)
    for event in events:
        if type(event) is unbraid.CallArguments:
            sent[event.index] += event.text
    return sent


@pytest.mark.parametrize("hold", [0, None])
@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("arguments", [{}, {"n": "one"}, {"n": 1, "m": [2]}])
def test_a_strict_call_that_does_not_fit_is_never_whole(size, hold, arguments, caplog):
    events = events_of(call("strict", **arguments) + call("lax", **arguments) + call("strict", n=1), size, hold)
    assert whole_calls(events) == [("lax", arguments), ("strict", {"n": 1})]
    *withdrawn, _, _ = sent_arguments(events)
    assert len(withdrawn) <= (hold == 0 and size < 1000)
    for sent in withdrawn:
        with pytest.raises(json.JSONDecodeError):
            json.JSONDecoder().raw_decode(sent)
    assert "does not fit" in caplog.text


@pytest.mark.parametrize(
    "tool",
    [{"type": "function", **STRICT["function"]}, {"name": "strict", "input_schema": SCHEMA, "strict": True}],
    ids=["Responses", "Anthropic"],
)
def test_strict_is_read_in_every_shape_of_tool(tool):
    assert whole_calls(events_of(call("strict") + call("strict", n=1), 5, None, [tool])) == [("strict", {"n": 1})]


def test_a_call_that_ends_open_reasoning_obeys_too():
    named = {"type": "function", "function": {"name": "strict"}}
    for text, expected in ((call("strict"), []), (call("lax", n=1), []), (call("strict", n=1), [("strict", {"n": 1})])):
        assert whole_calls(events_of(f"Hm.\n{text}", 3, 0, choice=named, prompt="<think>")) == expected


def test_a_call_that_is_left_out_does_not_use_up_the_only_one():
    text = call("strict") + call("strict", n=1) + call("strict", n=2)
    assert whole_calls(events_of(text, 1, 0, parallel=False)) == [("strict", {"n": 1})]
