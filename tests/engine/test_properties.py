"""The guarantees, for every format: a new declaration is tested by being added."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from benchmarks.markup import SYNTAXES
from tests.oracles import check_prefix, is_json_object
from tests.strategies import damaged_outputs, messages
from tests.support import ALL_FORMATS, calls_of, cuts_near_markup, outcome, random_cuts, stream

pytestmark = pytest.mark.parametrize("format", ALL_FORMATS)

HOLDS = st.sampled_from([0, 1, 30, 256, None])
TIGHT_LIMITS = [unbraid.Limits(depth=2, name_length=length, call_length=150, calls=2) for length in (9, 64)]
LIMITS = st.sampled_from([unbraid.Limits()] * 3 + TIGHT_LIMITS)


def examples_for(format):
    """The formats of one syntax share its reader, so one of them gets most of the examples."""
    usual = settings().max_examples
    return settings(max_examples=3 * usual if format in SYNTAXES else usual // 3)


def test_render_then_parse_gives_the_message_back(format):
    @examples_for(format)
    @given(data=st.data(), hold=HOLDS, seed=st.integers(0, 99))
    def check(data, hold, seed):
        message, tools = data.draw(messages(format))
        text = unbraid.get_format(format).render(message)
        parsed = unbraid.collect(stream(random_cuts(text, random.Random(seed)), format, tools=tools, hold=hold))
        assert (parsed.content, parsed.reasoning, parsed.problems) == (message.content, message.reasoning, [])
        assert repr(calls_of(parsed)) == repr(calls_of(message))  # by repr, since True == 1

    check()


def test_any_text_in_any_chunking_gives_one_result(format):
    @examples_for(format)
    @given(
        data=st.data(),
        hold=HOLDS,
        seed=st.integers(0, 99),
        reason=st.sampled_from(["stop", "length"]),
        split_reasoning=st.booleans(),
        limits=LIMITS,
    )
    def check(data, hold, seed, reason, split_reasoning, limits):
        text, tools = data.draw(damaged_outputs(format))
        options = {"tools": tools, "finish_reason": reason, "split_reasoning": split_reasoning, "limits": limits}
        whole = unbraid.parse(text, format, **options)
        assert all(is_json_object(call.arguments) for call in whole.tool_calls)
        for pieces in (list(text), random_cuts(text, random.Random(seed))):
            assert outcome(unbraid.collect(stream(pieces, format, hold=hold, **options))) == outcome(whole)

    check()


def test_no_cut_output_has_a_call_that_the_whole_lacks(format):
    @examples_for(format)
    @given(data=st.data())
    def check(data):
        text, tools = data.draw(damaged_outputs(format))
        whole = unbraid.parse(text, format, tools=tools)
        for length in cuts_near_markup(text)[len(text) % 2 :: 2]:
            check_prefix(unbraid.parse(text[:length], format, tools=tools, finish_reason="length"), whole)

    check()
