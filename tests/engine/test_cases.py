"""Real recordings, and model-labelled outputs: reported faults, slips, and the formats that canitoolcall lacks."""

import pytest

import unbraid
from tests.oracles import check_prefix
from tests.support import calls_of, kinds_of, load_cases, outcome, read, stream

CASES = [
    case for name in ("recorded", "reasoning", "reported", "formats", "slips", "wrong") for case in load_cases(name)
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    message, expected = read(case["output"], **options), case["expected"]
    if case.get("or_no_call") and not message.tool_calls:
        assert "malformed" in kinds_of(message)
        return
    assert calls_of(message) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    for field in ("content", "reasoning"):
        if expected[field] is not None:
            assert getattr(message, field).strip() == expected[field].strip()
    if "deltas" in case:
        assert outcome(unbraid.collect(stream(case["deltas"], **options))) == outcome(message)


@pytest.mark.parametrize("case", load_cases("slips") + load_cases("wrong"), ids=lambda case: case["id"])
def test_a_slip_reads_alike_at_every_cut_and_hold(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    text = case["output"]
    whole = outcome(unbraid.parse(text, **options))
    for hold in (0, 40, None):
        for pieces in (list(text), *([text[:cut], text[cut:]] for cut in range(len(text)))):
            assert outcome(unbraid.collect(stream(pieces, hold=hold, **options))) == whole
    for cut in range(len(text) + 1):
        check_prefix(unbraid.parse(text[:cut], **options | {"finish_reason": "length"}), unbraid.parse(text, **options))
