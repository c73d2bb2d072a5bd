"""Linear time and bounded memory, by counting what the scanner does. No clock is read."""

import pytest

import unbraid
from benchmarks import degenerate
from benchmarks.markup import SYNTAXES
from tests.support import ALL_FORMATS, can_reason, render, tool
from unbraid.declaration import written
from unbraid.parser import TracingParser

TOOLS = [tool("f", s="string")]
MOST_REVISITS = 16
LONGEST_MARKER = 64
WORDS = ["Some", *[" words", ",", " and", " 12", " more", ".\n\n", "Then"] * 200]


def scanner_after(pieces, format, **options):
    parser = unbraid.Parser(format, **options)
    for piece in pieces:
        parser.feed(piece)
    return parser._turn.scan


def by_fours(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def opening(format, **part):
    return render(format, **part).partition("@")[0]


def revisits_for_each_character(text, format, tools):
    parser = unbraid.Parser(format, tools=tools)
    for piece in by_fours(text):
        parser.feed(piece)
    parser.finish()
    return parser._turn.scan.work / len(text)


@pytest.mark.parametrize("tools", [None, degenerate.TOOLS], ids=["unknown", "offered"])
@pytest.mark.parametrize("format", SYNTAXES)
def test_degenerate_output_is_revisited_a_bounded_number_of_times(format, tools):
    for case in degenerate.cases(unbraid.get_format(format)):
        assert revisits_for_each_character(case.text(3000), format, tools) <= MOST_REVISITS, (case.place, case.run)


@pytest.mark.parametrize("format", [name for name in ALL_FORMATS if can_reason(name)])
def test_no_draft_begins_inside_a_failed_one(format):
    unfinished = render(format, ("f", {"s": "@"})).partition("@")[0]
    text = opening(format, reasoning="Hm @") + unfinished * 100
    assert revisits_for_each_character(text, format, TOOLS) <= MOST_REVISITS


@pytest.mark.parametrize("format", ["llama3_json", "pythonic"])
def test_plain_brackets_after_a_call_are_not_tried_as_calls(format):
    text = render(format, ("f", {"s": "x"})) + " So" + " []{}" * 200
    assert scanner_after([text], format, tools=TOOLS).work < 10


def test_a_deep_broken_list_is_not_searched_again_at_each_level():
    text = '<tool_call>{"name": "f", "arguments": {"s": ' + "[" * 60 + "1, " * 3000 + "x" + "]" * 60 + "}}</tool_call>"
    assert scanner_after([text], "hermes").work <= MOST_REVISITS * len(text)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_long_text_and_a_long_string_seldom_resume_the_reader(format):
    for before in (opening(format, content="@"), render(format, ("f", {"s": "@"})).partition("@")[0]):
        scan = scanner_after([before, *[" word", " 12,"] * 500], format, tools=TOOLS)
        assert scan.resumes <= 5


def kept(scan):
    return len(scan._buffer) + sum(map(len, scan._kept))


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_text_that_has_been_sent_is_not_kept_but_a_call_is_until_it_ends(format):
    call = render(format, ("f", {"s": "x" * 500}))
    layout = unbraid.get_format(format).messages
    next_message = written(layout.end) + layout.start + opening(format, content="@") if layout else " "
    for before in (opening(format, content="@"), call + next_message):
        pieces = [before, *["a `b` <c> {d} [e]", " words\n"] * 600, "end"]
        assert kept(scanner_after(pieces, format, tools=TOOLS)) <= LONGEST_MARKER
    unfinished = render(format, ("f", {"s": "x" * 5000 + "@"})).partition("@")[0]
    assert 5000 <= kept(scanner_after([unfinished], format, tools=TOOLS)) <= len(unfinished)


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_the_offset_that_spans_use_is_the_same_however_the_text_was_cut(format):
    text = render(format, ("f", {"s": "x " * 20}), content="".join(WORDS[:30]) + ".")
    offsets = set()
    for pieces in ([text], list(text), by_fours(text)):
        parser = TracingParser(format, tools=TOOLS)
        for piece in pieces:
            parser.feed(piece)
        parser.finish()
        offsets.add(parser._turn.scan.offset)
    assert offsets == {len(text)}
