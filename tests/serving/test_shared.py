"""What the servers share."""

import json
import logging

import pytest

from unbraid import Problem
from unbraid.plugins.choice import portable_arguments
from unbraid.serving.hold import parse_hold
from unbraid.serving.witness import Witness


@pytest.mark.parametrize(("text", "hold"), [("0", 0), (" 256\n", 256), ("none", None), ("None", None)])
def test_hold(text, hold):
    assert parse_hold(text) == hold


@pytest.mark.parametrize("text", ["", "-1", "1.5", "all", "²"])
def test_a_bad_hold(text):
    with pytest.raises(ValueError, match="number of characters or 'none'"):
        parse_hold(text)


def test_logged_text_is_one_bounded_line(caplog):
    problem = Problem("malformed", "why", "\x1b[2J\n\ud83d" + "x" * 10**6, 1, "bad_json")
    Witness(logging.getLogger("test"), True, "id\n7").report(problem)
    (line,) = caplog.messages
    assert line.startswith("malformed in call 1: why: ")
    assert line.endswith(" [code=bad_json reply=id\\n7]")
    assert line.isprintable()
    assert len(line) < 2200


def test_portable_arguments_change_only_what_python_cannot_encode():
    arguments = f'{{"a": [1, 1.5, "é\\ud83d\\ude00"], "b": 1e999, "c": "\\ud83d", "d": {"9" * 5000}}}'
    expected = {"a": [1, 1.5, "é😀"], "b": "1e999", "c": "\ufffd", "d": "9" * 5000}
    assert json.loads(portable_arguments(arguments)) == expected
    assert portable_arguments('{"cut') == '{"cut'
