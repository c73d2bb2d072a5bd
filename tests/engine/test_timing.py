"""When events appear, and not only what they add up to."""

import json

import pytest

import unbraid
from tests.support import ALL_FORMATS, can_reason, render, tool
from unbraid import CallArguments, CallEnd, CallStart, Content, Problem, Reasoning

TOOLS = [tool("f", s="string", n="integer", maybe={"type": ["string", "null"]})]
LONG = "x" * 65  # Inside a call, so much never waits.


def steps(format, *pairs, tools=TOOLS, **options):
    """Feed each piece, and compare what it releases. Ids and a problem's words are left out."""
    parser = unbraid.Parser(format, tools=tools, **options)
    for piece, expected in pairs:
        events = parser.finish() if piece is None else parser.feed(piece)
        assert merged([short(event) for event in events]) == expected, piece


def merged(events):
    result = []
    for event in events:
        if result and type(event) is type(result[-1]) and type(event) in (Content, Reasoning):
            event = type(event)(result.pop().text + event.text)
        result.append(event)
    return result


def short(event):
    match event:
        case CallStart(index, _, name):
            return CallStart(index, "", name)
        case Problem(kind, _, _, index):
            return kind, index
    return event


def start(index=0):
    return CallStart(index, "", "f")


def test_hermes_token_by_token():
    steps(
        "hermes",
        ("<think>", []),
        ("\nHm", [Reasoning("Hm")]),
        (".\n", [Reasoning(".")]),
        ("</think>\n\n", []),
        ("a <", [Content("a")]),
        (" b\n", [Content(" < b")]),
        ("<tool_", []),
        ('call>\n{"name": "f', []),
        ('"', [start()]),
        (', "arguments": {"s": "a', []),
        (LONG, [CallArguments(0, '{"s": "a' + LONG)]),
        ("b\\", [CallArguments(0, "b")]),
        ("n\\ud83c", [CallArguments(0, "\\n")]),
        ("\\udf0a", [CallArguments(0, "\\ud83c\\udf0a")]),
        ('"}}', []),
        ("\n</tool_call>\n", [CallArguments(0, '"}'), CallEnd(0)]),
        (None, []),
    )


def test_a_long_tagged_string_streams_and_short_values_come_together():
    steps(
        "qwen3_coder",
        ("<tool_call>\n<function=f>", [start()]),
        ("\n<parameter=s>\n" + LONG, [CallArguments(0, '{"s": "' + LONG)]),
        ('"\n', [CallArguments(0, '\\"')]),
        ("b", [CallArguments(0, "\\nb")]),
        ("\n</parameter>\n<parameter=n>\n12", []),
        ("\n</parameter>\n</function", []),
        (">", [CallArguments(0, '", "n": 12')]),  # The key that it lacks might yet follow.
        ("\n</tool_call>", [CallArguments(0, "}"), CallEnd(0)]),
    )


def test_a_json_answer_streams_as_soon_as_it_cannot_be_a_call():
    steps(
        "llama3_json",
        ("See\n", [Content("See\n")]),
        ('{"', []),
        ("c", [Content('{"c')]),
        ('ity": "Pa', [Content('ity": "Pa')]),
        ('ris"}\n{"name": "f', [Content('ris"}\n')]),
        ("o", [Content('{"name": "fo')]),
        ('"}\n{"name": "f", "parameters"', [Content('"}\n')]),
        (': {"s": "x', [start(), CallArguments(0, '{"s": "x')]),
    )


def test_a_python_call_ends_where_nothing_of_it_can_be_left_over():
    steps(
        "pythonic",
        ("[1", [Content("[1")]),
        ("]\n[f", [Content("]\n")]),
        ("(s='a", [start(), CallArguments(0, '{"s": "a')]),
        ("')]", []),
        (None, [CallArguments(0, '"}'), CallEnd(0)]),
    )


def test_hold_keeps_back_that_many_raw_characters():
    opening = '<tool_call>{"name": "f", "arguments": {"s": "'
    steps(
        "hermes",
        (opening, []),
        ("abc", []),
        ("d", [start(), CallArguments(0, '{"s": "abcd')]),
        hold=len(opening) + 3,
    )
    whole = [start(), CallArguments(0, '{"s": "' + "x" * 999 + '"}'), CallEnd(0)]
    steps("hermes", (opening, []), ("x" * 999, []), ('"}}</tool_call>', whole), hold=None)


def test_a_held_broken_call_never_starts_and_leaves_no_gap_in_the_indexes():
    broken, good = '<tool_call>{"name": "f", "arguments": {"n": 1"}}</tool_call>', render("hermes", ("f", {}))
    whole = [start(), CallArguments(0, "{}"), CallEnd(0)]
    steps("hermes", (broken, [("malformed", None), Content(broken)]), (good, whole), hold=256)
    withdrawn = [start(), CallArguments(0, '{"n": 1'), ("malformed", 0), Content(broken)]
    steps("hermes", (broken, withdrawn), (good, [start(1), CallArguments(1, "{}"), CallEnd(1)]))


def test_a_mention_of_a_marker_does_not_hold_up_the_answer():
    steps("hermes", ("<tool_call> is", [Content("<tool_call> is")]), (" a tag", [Content(" a tag")]))


def test_a_call_in_open_reasoning_waits_for_what_follows():
    call = render("hermes", ("f", {}))
    steps("hermes", (call, []), (" no", [Reasoning(call + " no")]), prompt="<think>")
    steps("hermes", (call, []), (None, [start(), CallArguments(0, "{}"), CallEnd(0)]), prompt="<think>")


def test_a_limit_is_reported_at_once():
    opening = '<tool_call>{"name": "f", "arguments": {"s": "'
    limits = unbraid.Limits(call_length=len(opening) + 3)
    refused = [("limit", None), Content(opening + "abcd")]
    steps("hermes", (opening, []), ("abc", []), ("d", refused), limits=limits, hold=None)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_text_and_strings_arrive_as_they_are_written(format):
    text = 'word "quoted" é\\ ' * 5 + "end"
    reasoning = f"R {text}" if can_reason(format) else ""
    output = render(format, ("f", {"s": f"{LONG} {text}"}), content=f"C {text}", reasoning=reasoning)
    parser = unbraid.Parser(format, tools=TOOLS)
    sent = {Reasoning: "", Content: "", CallArguments: ""}
    checked = 0
    for position, char in enumerate(output, 1):
        for event in parser.feed(char):
            if type(event) in sent:
                sent[type(event)] += event.text
        if output[:position].endswith("quoted"):
            checked += 1
            assert sum(pieces.count("quoted") for pieces in sent.values()) == checked
    assert checked == (15 if reasoning else 10)
    sent[CallArguments] += "".join(event.text for event in parser.finish() if type(event) is CallArguments)
    assert json.loads(sent[CallArguments]) == {"s": f"{LONG} {text}"}
