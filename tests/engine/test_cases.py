"""Real recordings, and model-labelled outputs for reported faults and for the formats that canitoolcall lacks."""

import pytest

import unbraid
from tests.support import calls_of, load_cases, outcome, read, stream

CASES = [case for name in ("recorded", "reported", "formats") for case in load_cases(name)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    message, expected = read(case["output"], **options), case["expected"]
    assert calls_of(message) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    for field in ("content", "reasoning"):
        if expected[field] is not None:
            assert getattr(message, field).strip() == expected[field].strip()
    if "deltas" in case:
        assert outcome(unbraid.collect(stream(case["deltas"], **options))) == outcome(message)
