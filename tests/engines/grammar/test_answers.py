"""An answer that a schema constrains: JSON in the model's frame, or else calls."""

import json

import pytest

from tests.engines.grammar.matching import Tag
from tests.grammar.samples import FORMATS, INTEGER, NOTE, SHORT, STRING, TOOLS, message, record
from unbraid.declaration import spellings, written
from unbraid.declaration.markers import stripped_spellings

pytestmark = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)

SCHEMA = record(["city"], city=STRING, days=INTEGER)


def answer(format, value, reasoning=""):
    can_reason = format.reasoning or format.messages
    return format.render(
        message(content=json.dumps(value, ensure_ascii=False), reasoning=reasoning if can_reason else "")
    )


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "no tools"])
def test_json_or_calls_and_nothing_else(format, tools):
    tag = Tag(format, tools, answer_schema=SCHEMA)
    assert tag.accepts(answer(format, {"days": 3, "city": 'a < b, "<think>"\n'}))
    assert tag.accepts(answer(format, {"city": "Köln"}, reasoning="Hm."))
    assert tag.accepts(format.render(message(SHORT, NOTE))) == bool(tools)
    for wrong in (answer(format, {"days": 3}), answer(format, "Köln"), format.render(message(content="Köln"))):
        assert not tag.accepts(wrong)
    assert not tag.accepts(format.render(message(SHORT, content="Well,")))


def test_a_string_cannot_end_the_answer(format):
    tag = Tag(format, None, answer_schema=STRING)
    ends = [*format.stop, *(spellings(format.messages.end) if format.messages else ())]
    ends += stripped_spellings(format.answer.close) if format.answer else []
    assert tag.accepts(answer(format, "a <b>"))
    for end in ends:
        assert not tag.accepts(answer(format, f"a {written(end).strip()} b"))


def test_a_required_call_leaves_no_answer(format):
    tag = Tag(format, TOOLS, tool_choice="required", answer_schema=SCHEMA)
    assert tag.accepts(format.render(message(SHORT))) and not tag.accepts(answer(format, {"city": "Köln"}))


def test_a_prompt_may_open_the_frame(format):
    opening, _, closing = format.render(message(content="7")).partition("7")
    turn = format.messages.start if format.messages else "<|assistant|>"
    tag = Tag(format, TOOLS, prompt=turn + opening, answer_schema=INTEGER)
    assert tag.accepts("7" + closing) and not tag.accepts("x" + closing)
