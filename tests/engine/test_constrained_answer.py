"""In an answer that a schema constrains, every marker is data."""

import json

import pytest

import unbraid
from tests.strategies import markers_of
from tests.support import ALL_FORMATS, calls_of, can_reason, read, render, tool

pytestmark = pytest.mark.parametrize("format", ALL_FORMATS)

TOOLS = [tool("f", s="string")]
CALL = "f", {"s": "x"}


@pytest.mark.parametrize("tools", [TOOLS, [], None], ids=["offered", "none", "unknown"])
@pytest.mark.parametrize("as_json", [True, False])
def test_markers_in_the_answer_are_data(format, tools, as_json):
    markup = " ".join(["use", *markers_of(format), render(format, CALL), "ok"])
    answer = json.dumps({"a": markup}, ensure_ascii=False) if as_json else markup
    reasoning = "Hm." if can_reason(format) else ""
    stop = "".join(unbraid.get_format(format).stop[:1]).replace("{suffix}", "")
    text = render(format, content=answer, reasoning=reasoning) + stop
    assert read(text, format, tools=tools, constrained_answer=True) == unbraid.Message(answer, reasoning)


def test_calls_in_place_of_the_answer_are_read(format):
    text = render(format, CALL, CALL, reasoning="Hm." if can_reason(format) else "")
    message = read(text, format, tools=TOOLS, constrained_answer=True)
    assert (message.content, calls_of(message), message.problems) == ("", [CALL, CALL], [])
