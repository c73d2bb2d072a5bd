"""A fuzzer is worth only as much as its oracles, so each is shown a parser that breaks its rule."""

import pytest
from msgspec.structs import replace

import unbraid
from fuzz.case import TRACER, Case, encode
from fuzz.oracles import check
from fuzz.shrink import shrink
from tests.oracles import Violation, check_events
from unbraid import CallArguments, CallEnd, CallStart, Content, Problem, ToolCall

CALL = Case("hermes", f'Hi {TRACER} <tool_call>{{"name": "f", "arguments": {{"n": 1}}}}</tool_call>')
START = CallStart(0, "id", "f")
WITHDRAWAL = Problem("malformed", "broken", "", 0)


@pytest.mark.parametrize(
    ("events", "hold", "rule"),
    [
        ([Content("")], 0, "empty event"),
        ([CallStart(1, "id", "f")], 0, "out of order"),
        ([START, CallStart(1, "id", "f")], 0, "out of order"),
        ([CallStart(0, "id", "")], 0, "no name"),
        ([START, CallArguments(0, "{}"), CallEnd(0), CallArguments(0, "{")], 0, "not open"),
        ([WITHDRAWAL], 0, "never started"),
        ([START, CallArguments(0, "{}"), WITHDRAWAL], 0, "arguments parse"),
        ([START, WITHDRAWAL], None, "only whole calls"),
        ([START], 0, "neither ended"),
    ],
)
def test_events_out_of_order_are_caught(events, hold, rule):
    with pytest.raises(Violation, match=rule):
        check_events(events, hold)


def with_call(arguments):
    return lambda message: replace(message, tool_calls=[ToolCall("id", "f", arguments)])


@pytest.mark.parametrize(
    ("finish_reason", "spoil", "rule"),
    [
        ("stop", lambda message: 1 / 0, "raised ZeroDivisionError"),
        ("stop", lambda message: replace(message, content="Ho"), "changed the result"),
        ("stop", lambda message: unbraid.Message("Hi"), "text was lost"),
        ("stop", with_call('{"n": NaN}'), "strict JSON"),
        ("stop", with_call('{"s": "\n"}'), "strict JSON"),
        ("stop", with_call("[]"), "strict JSON"),
        ("length", with_call("{}"), "cut prefix"),
    ],
)
def test_a_faulty_parser_is_caught(monkeypatch, finish_reason, spoil, rule):
    parse = unbraid.parse

    def faulty(*arguments, **options):
        message = parse(*arguments, **options)
        return spoil(message) if options["finish_reason"] == finish_reason else message

    check(CALL)
    monkeypatch.setattr(unbraid, "parse", faulty)
    with pytest.raises(Violation, match=rule):
        check(CALL)


def test_shrinking_keeps_only_what_fails():
    case = replace(CALL, tools="none", hold=9, finish_reason="length")
    small = shrink(case, lambda case: "<tool_call>" in case.text and "1" in case.text and case.hold == 9)
    assert small == Case("hermes", "<tool_call>1", hold=9)


def test_a_finding_with_a_lone_surrogate_is_one_line_of_utf8():
    case = Case.from_bytes("hermes", b"\x49\x07\x00" + encode("é\n\\\ud83d"))
    assert case == Case("hermes", "é\n\\\ud83d", prompt="<think>\n", finish_reason="length", hold=7)
    (line,) = case.to_json().encode().splitlines()
    assert Case.from_json(line.decode()) == case
