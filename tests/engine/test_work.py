"""Linear time and bounded memory, by counting what the scanner does. No clock is read."""

import pytest

import unbraid
from benchmarks import degenerate
from benchmarks.markup import SYNTAXES
from tests.support import ALL_FORMATS, can_reason, render, speed_code_off, tool
from unbraid.declaration import written
from unbraid.parser import TracingParser

TOOLS = [tool("f", s="string")]
MOST_REVISITS = 16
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
    return parser._turn.scan.work().characters_revisited / len(text)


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
    assert scanner_after([text], format, tools=TOOLS).work().characters_revisited < 10


def test_nothing_between_a_name_and_the_end_of_its_arguments_wakes_the_reader():
    pieces = ['<tool_call>{"name": "f",', ' "', "arguments", '":', ' {"', "s", '":', ' "a"']
    assert scanner_after(pieces, "hermes").work().wakes == 1


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_string_does_not_wake_the_reader(format):
    start = render(format, ("f", {"s": "@"})).partition("@")[0]
    assert scanner_after([start, *[" word", " 12,"] * 500], format, tools=TOOLS).work().wakes <= 3


@pytest.mark.parametrize("format", ["hermes", "llama3_json", "qwen3_coder", "gemma4"])
def test_the_markup_before_the_first_name_does_not_wake_the_reader(format):
    up_to_name = render(format, ("name", {"s": "x"})).rpartition("name")[0]
    assert scanner_after(up_to_name + "na", format, tools=[tool("name")]).work().wakes == 0


@pytest.mark.parametrize("format", ["hermes", "pythonic", "gemma4"])
def test_a_list_of_objects_does_not_wake_the_reader(format):
    text = render(format, ("f", {"rows": [{"id": 12, "name": "x", "on": [1.5]}] * 100}))
    assert scanner_after(by_fours(text), format, tools=TOOLS).work().wakes < 12


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_text_that_has_been_sent_is_not_kept(format):
    call = render(format, ("f", {"s": "x" * 500}))
    layout = unbraid.get_format(format).messages
    next_message = written(layout.end) + layout.start + opening(format, content="@") if layout else " "
    for before in (opening(format, content="@"), call + next_message):
        pieces = [before, *["a `b` <c> {d} [e]", " words\n"] * 200, "end"]
        # What may have begun a marker when the reader last woke stays until it wakes again.
        assert scanner_after(pieces, format, tools=TOOLS).work().characters_kept <= 1
        with speed_code_off():
            assert scanner_after(pieces, format, tools=TOOLS).work().characters_kept == 0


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
