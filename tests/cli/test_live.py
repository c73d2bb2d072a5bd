import json
import re

import pytest
from rich.cells import cell_len

from tests.cli.support import BROKEN_CALL, CALL, OUTPUT, on_terminal, unbraid, without_colour

HOSTILE = "[bold red]x[/] [/nope] :smile: \x1b[2J \x1b]0;title\x07 \x9b31m \rover \u202e"
DEFUSED = "[bold red]x[/] [/nope] :smile: \\u001b[2J \\u001b]0;title\\u0007 \\u009b31m \\u000dover \\u202e"
SHOWN = """\
reasoning
│ Hot? 🌞
answer
│ Let me check.
call get_weather ID
│ {"city": "Zürich"}
└ complete
"""


def without_ids(text):
    return re.sub(r"(?m)^(call \S+) \S+$", r"\1 ID", text)


def pretty(text, *options):
    return without_ids(unbraid("parse", "-f", "hermes", "-o", "pretty", *options, stdin=text).stdout)


def test_a_terminal_gets_the_coloured_view():
    screen = on_terminal("parse", "-f", "hermes", stdin=OUTPUT)
    assert "\x1b[32m" in screen
    assert without_ids(without_colour(screen)) == SHOWN


def test_a_pipe_gets_it_without_colour_on_request():
    assert pretty(OUTPUT) == SHOWN


def test_a_terminal_that_has_only_ascii():
    screen = on_terminal("parse", "-f", "hermes", stdin=OUTPUT, env={"PYTHONIOENCODING": "ascii"})
    assert '| {"city": "Z\\xfcrich"}\n`- complete' in without_colour(screen)


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_the_view_is_the_same_for_every_chunking(size):
    text = f"\n\nOne  \n\n\ttwo\n\n{CALL}\n\n"
    record = json.dumps({"deltas": [text[start : start + size] for start in range(0, len(text), size)]})
    assert pretty(record, "--jsonl") == "line 1\nanswer\n│ One  \n│ \n│ \ttwo\n" + SHOWN[SHOWN.index("call") :] + "\n"


def test_a_broken_call_is_shown_withdrawn_with_its_cause():
    shown = pretty(BROKEN_CALL)
    assert "└ withdrawn\nproblem (malformed) " in shown
    assert "complete" not in shown


def test_a_repaired_call_is_not_shown_withdrawn():
    assert "└ complete\nproblem (repaired) " in pretty(CALL.replace('"}', '",}'))


def test_a_cut_and_an_empty_output_are_named():
    assert pretty("Hel", "--finish-reason", "length") == "answer\n│ Hel\ncut short: length\n"
    assert pretty("") == "no reasoning, answer or call\n"


def test_model_text_cannot_pass_for_a_heading():
    assert pretty("Hi\ncall rm\n└ complete") == "answer\n│ Hi\n│ call rm\n│ └ complete\n"


@pytest.mark.parametrize("output", ["pretty", "message", "events", "sse"])
def test_escapes_and_markup_stay_text_in_every_place(output):
    call = (
        f"<tool_call>{json.dumps({'name': HOSTILE, 'arguments': {HOSTILE: HOSTILE}}, ensure_ascii=False)}</tool_call>"
    )
    text = f"<think>{HOSTILE}</think>{HOSTILE}{call}<tool_call>{{{HOSTILE}}}</tool_call>"
    screen = on_terminal("parse", "-f", "hermes", "--keep-crlf", "-o", output, stdin=text, env={"COLUMNS": "500"})
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", without_colour(screen))
    if output == "pretty":
        assert screen.count(DEFUSED) >= 4  # the reasoning, the answer, the name and the problem


def test_escaping_does_not_change_what_the_json_means():
    assert json.loads(unbraid("parse", "-f", "hermes", "--keep-crlf", stdin=HOSTILE).stdout)["content"] == HOSTILE


@pytest.mark.parametrize("streams", [("stderr",), ("stdout", "stderr")])
def test_a_log_has_a_progress_bar_and_its_text_stays_text(tmp_path, streams):
    (tmp_path / "log.jsonl").write_text((json.dumps({"id": HOSTILE, "output": HOSTILE}) + "\n") * 3)
    screen = on_terminal("parse", "--jsonl", "-f", "hermes", tmp_path / "log.jsonl", streams=streams)
    assert "100% 3 records" in without_colour(screen)
    assert screen.count(DEFUSED) == (6 if "stdout" in streams else 0)
    assert screen.endswith("3 records, 0 calls\n")


def test_long_lines_wrap_behind_the_bar():
    text = "some ordinary words " * 9 + "\n" + "東京x" * 40 + "\n\ttabbed\t" + "y" * 90
    screen = without_colour(on_terminal("parse", "-f", "hermes", stdin=text, env={"COLUMNS": "40"}))
    heading, *body = screen.splitlines()
    assert heading == "answer"
    assert all(line.startswith("│ ") and cell_len(line) <= 40 for line in body)
    assert "".join(screen.replace("│", "").split()[1:]) == "".join(text.split())
    assert screen.count("ordinary") == 9


def test_a_broken_calls_text_is_shown_once():
    assert pretty(BROKEN_CALL).count("Paris") == 1
