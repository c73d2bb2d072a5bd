"""Mending on all stored outputs, with no format given, and on what clients received from faulty endpoints."""

import json

import pytest

import unbraid
from tests.conformance import FIXTURES, options_of
from tests.mending.hosts import mended, message, outcome
from tests.support import calls_of, load_cases
from unbraid.mending import Mender, guess


def expected_calls(expected):
    return [(call["name"], call["arguments"]) for call in expected["tool_calls"] or ()]


@pytest.mark.parametrize("leak", load_cases("leaks"), ids=lambda leak: leak["id"])
def test_leak(leak):
    received, expected = leak["received"], leak["expected"]
    calls = [(call["name"], call["arguments"]) for call in received["tool_calls"]]
    sent = message(received["content"], *calls, reasoning=received["reasoning_content"])
    if received["error"]:
        body = Mender({"tools": leak["tools"]}).error(json.dumps({"error": received["error"]}).encode())
        reply = json.loads(body)["choices"][0]["message"]
    else:
        reply = mended(sent, leak["tools"], received["finish_reason"])
        assert reply.problems
    if expected is None:
        assert outcome(reply) == outcome(sent)
    else:
        assert outcome(reply) == (expected["reasoning"], expected["content"], expected_calls(expected))


def fixtures():
    for fixture in FIXTURES:
        calls = fixture.expected.tool_calls if fixture.expected else ()
        yield fixture.raw_output, options_of(fixture), [[(call.name, call.arguments) for call in calls]]


def cases():
    for name in ("recorded", "reported", "formats", "slips", "wrong", "reasoning"):
        for case in load_cases(name):
            options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
            calls = expected_calls(case["expected"])
            yield case["output"], options, [calls, []] if case.get("or_no_call") else [calls]


def by_mending(text, tools, finish_reason):
    return unbraid.mend({"content": text}, tools=tools, finish_reason=finish_reason)


def by_guessing(text, **options):
    found = guess(text, **options)
    return unbraid.parse(text, found.format, prompt=found.prompt, **options) if found else unbraid.Message(text)


@pytest.mark.parametrize("reader", [by_mending, by_guessing])
@pytest.mark.parametrize("corpus", [fixtures, cases])
def test_the_right_calls_with_no_format(corpus, reader):
    results = []
    for text, options, right in corpus():
        calls = calls_of(reader(text, tools=options["tools"], finish_reason=options["finish_reason"]))
        results.append(calls in right)
        if calls not in right:
            told = calls_of(unbraid.parse(text, **options))
            assert all(call in right[0] or call in told for call in calls), text
    assert sum(results) >= 0.97 * len(results) > 300
