"""Real recordings, and model-labelled outputs: reported faults, slips, and the formats that canitoolcall lacks."""

import pytest

import unbraid
from tests.oracles import check_prefix
from tests.support import calls_of, codes_of, cuts_near_markup, load_cases, outcome, read, stream

CASES = [
    case for name in ("recorded", "reasoning", "reported", "formats", "slips", "wrong") for case in load_cases(name)
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    message, expected = read(case["output"], **options), case["expected"]
    assert codes_of(message) == expected.get("codes", [])
    if case.get("or_no_call") and not message.tool_calls:
        return
    assert calls_of(message) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    for field in ("content", "reasoning"):
        if expected[field] is not None:
            assert getattr(message, field).strip() == expected[field].strip()
    if "deltas" in case:
        assert outcome(unbraid.collect(stream(case["deltas"], **options))) == outcome(message)


@pytest.mark.parametrize("case", load_cases("slips") + load_cases("wrong"), ids=lambda case: case["id"])
def test_a_slip_reads_alike_however_it_is_cut_and_held(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    text = case["output"]
    whole, cuts = unbraid.parse(text, **options), cuts_near_markup(text)
    for hold in (0, 40, None):
        assert outcome(unbraid.collect(stream(list(text), hold=hold, **options))) == outcome(whole)
    for cut in cuts:
        pieces, hold = [text[:cut], text[cut:]], (0, 40, None)[cut % 3]
        assert outcome(unbraid.collect(stream(pieces, hold=hold, **options))) == outcome(whole)
        check_prefix(unbraid.parse(text[:cut], **options | {"finish_reason": "length"}), whole)
