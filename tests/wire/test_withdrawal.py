"""A withdrawn call must not run, even in a client that completes partial JSON."""

import logging

import jiter
import pytest

import unbraid
from tests.support import render
from unbraid.serving.output import Output
from unbraid.serving.witness import Witness
from unbraid.tools.policy import ToolPolicy
from unbraid.wire.withdrawal import spoiler

CALL = "f", {"s": 'a "b" [c {d \\', "rows": [{"n": 12, "t": [True, "]"]}, []], "e": "😀"}


@pytest.mark.parametrize("in_server", [False, True])
@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "gemma4", "pythonic", "minimax_m3"])
def test_no_cut_call_can_be_completed(format, in_server):
    text = render(format, CALL)
    withdrawn = 0
    for length in range(len(text)):
        parser = unbraid.Parser(format)
        if in_server:
            parser = Output(parser, ToolPolicy(), Witness(logging.getLogger("test"), False))
        events = parser.feed(text[:length]) + parser.finish("length")
        chunks = unbraid.OpenAIStream().feed(events)
        calls = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
        if calls and unbraid.CallEnd(0) not in events:
            withdrawn += 1
            arguments = "".join(call["function"]["arguments"] for call in calls)
            with pytest.raises(ValueError):
                jiter.from_json(arguments.encode(), partial_mode="trailing-strings")
    assert withdrawn > 30


@pytest.mark.parametrize(
    ("sent", "last"), [("", "{,]"), ('{"a": "b [', '",]'), ('{"a": [1', ",}"), ('{"a": [{"b": "\\"["}]', ",]")]
)
def test_the_last_piece(sent, last):
    assert spoiler(sent) == last
