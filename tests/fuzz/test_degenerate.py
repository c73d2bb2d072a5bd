"""The scaling benchmark's inputs, at a size where only the result is of interest, and input just past each limit."""

import pytest

import unbraid
from benchmarks.degenerate import cases
from benchmarks.markup import SYNTAXES, render
from fuzz.case import Case
from fuzz.oracles import check

LIMITS = unbraid.Limits(depth=8, name_length=40, call_length=1000, calls=5)
END = "THE_END"


@pytest.mark.parametrize("format", SYNTAXES)
def test_degenerate_output_obeys_the_oracles(format):
    for case in cases(unbraid.get_format(format)):
        check(Case(format, case.text(300), tools="unknown"), every_cut=False)


def nested(levels):
    return [nested(levels - 1)] if levels else 0


PAST_A_LIMIT = {
    # A tagged value that is no string is read at its closer, and 64 characters may gather after that.
    "depth": [("g", {"l": nested(LIMITS.depth), "o": "x" * 70 + END})],
    # A message's header has room for other fields besides the name.
    "name_length": [("n" * (LIMITS.name_length + 300) + END, {})],
    "call_length": [("f", {"s": "x" * (LIMITS.call_length + 1) + END})],
    "calls": [("f", {})] * LIMITS.calls + [("f", {"s": END})],
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
@pytest.mark.parametrize("format", unbraid.list_formats())
def test_a_call_past_a_limit_is_refused_while_it_is_still_being_written(format, limit):
    text = render(format, PAST_A_LIMIT[limit]).partition(END)[0]
    parser = unbraid.Parser(format, limits=LIMITS)
    deltas = [text[start : start + 4] for start in range(0, len(text), 4)]
    so_far = unbraid.collect(event for delta in deltas for event in parser.feed(delta))
    if limit == "name_length" and text.startswith("nnn"):  # With no markup before it, it is just a long word.
        assert so_far == unbraid.Message(text)
    else:
        assert "limit" in [problem.kind for problem in so_far.problems]
        assert so_far.content
