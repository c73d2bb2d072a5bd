"""A choice's deltas are those of `OpenAIStream`, whichever path they take."""

import logging
from dataclasses import replace

import pytest

import unbraid
from unbraid.plugins.choice import Choice
from unbraid.plugins.request import Asked
from unbraid.plugins.settings import load_settings
from unbraid.serving.witness import Witness

SETTINGS = replace(load_settings(("unbraid_hermes",), None, None, logging.getLogger("test")), hold=0)
WITNESS = Witness(SETTINGS.logger, logs_text=False)
TEXT = (
    "<think>a é \ud83d\ude00 b \ud83d c</think>d \ud83d e é f"
    '<tool_call>{"name": "f", "arguments": {"a": "g \\ud83d\\ude00 h \\ud83d i \ud83d j é", "b": [1, 2]}}</tool_call> k'
)


def comparable(deltas):
    for delta in deltas:
        delta.pop("role", None)
        for call in delta.get("tool_calls", ()):
            call.pop("id", None)
    return deltas


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_deltas(size):
    choice = Choice(SETTINGS, Asked(tools=None), WITNESS, split_reasoning=True)
    parser, wire = unbraid.Parser("hermes"), unbraid.OpenAIStream(reasoning_field="reasoning")
    for at in range(0, len(TEXT), size):
        piece = TEXT[at : at + size]
        expected = [chunk["choices"][0]["delta"] for chunk in wire.feed(parser.feed(piece))]
        assert comparable(choice.feed(piece, ())) == comparable(expected)


def test_a_second_flush_gives_nothing():
    choice = Choice(SETTINGS, Asked(tools=None), WITNESS, split_reasoning=True)
    assert comparable(choice.feed("<tool_ca", (), "stop")) == [{"content": "<tool_ca"}]
    assert choice.feed("", (), "stop") == []
