"""One judgement of how an output ended, whichever edge reports it."""

import json

import pytest

from tests.cli.support import calls_in, json_lines, unbraid
from unbraid import get_format
from unbraid.serving.endings import END_OF_SEQUENCE, UNKNOWN, Ending

UNCLOSED = "<tool_call>f<arg_key>s</arg_key><arg_value>x</arg_value>"


@pytest.mark.parametrize(
    ("ending", "is_natural", "for_client"),
    [
        (Ending("stop"), True, "stop"),
        (Ending(END_OF_SEQUENCE), True, "stop"),
        (Ending("tool_calls"), True, "stop"),
        (Ending("stop", "\n\n"), False, "stop"),
        (Ending("stop", "<｜hy_eos｜>"), True, "stop"),
        (Ending("stop", "The end.<｜hy_eos:6124c78e｜>\n"), True, "stop"),
        (Ending("stop_sequence"), False, "stop"),
        (Ending("word", "<｜hy_eos｜>"), True, "stop"),
        (Ending(UNKNOWN, "<｜hy_eos:6124c78e｜>"), True, "length"),
        (Ending(UNKNOWN, "word"), False, "length"),
        (Ending("length", "<｜hy_eos｜>"), False, "length"),
        (Ending("max_tokens"), False, "length"),
        (Ending("abort"), False, "abort"),
    ],
    ids=ascii,
)
def test_endings(ending, is_natural, for_client):
    assert (ending.is_natural(get_format("hy_v3")), ending.for_client()) == (is_natural, for_client)


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"finish_reason": "stop"}, 1),
        ({"stop_reason": "stop_sequence"}, 0),
        ({"stop_type": "word", "stopping_word": "END"}, 0),
        ({"stop_type": "word", "stopping_word": "<|user|>"}, 1),
        ({"finish_reason": "stop", "stop_reason": "END"}, 0),
        ({"finish_reason": "stop", "matched_stop": "END"}, 0),
    ],
)
def test_a_stop_string_is_a_cut_in_a_log_as_in_the_servers(fields, calls):
    result = unbraid("parse", "--jsonl", "-f", "glm47", stdin=json.dumps({"output": UNCLOSED, **fields}))
    (parsed,) = json_lines(result.stdout)
    assert (len(calls_in(parsed["message"])), parsed["finish_reason"]) == (calls, "tool_calls" if calls else "stop")
