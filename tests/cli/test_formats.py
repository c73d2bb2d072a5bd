import json
import runpy

import pytest

from tests.cli.support import CALL, ROOT, calls_in, error_line, json_lines, on_terminal, unbraid, without_colour
from tests.support import ALL_FORMATS, calls_of, message_of, read
from unbraid import Format, get_format, list_formats
from unbraid.cli.formats import example
from unbraid.cli.round_trip import failures


def own_format(tmp_path, **changes):
    """A format file made as the manual says: print a near one, and edit it."""
    fields = json.loads(unbraid("formats", "hermes", "--json").stdout.replace("tool_call>", "act>"))
    (tmp_path / "mine.json").write_text(json.dumps({**fields, "name": "mine", "aliases": [], **changes}))
    return tmp_path / "mine.json"


def test_piped_the_list_has_one_line_for_each_format():
    rows = {row[0]: row for row in (line.split("\t") for line in unbraid("formats").stdout.splitlines())}
    assert list(rows) == list_formats()
    assert "Qwen3-Coder" in rows["qwen3_coder"][1]
    assert "qwen3_xml" in rows["qwen3_coder"][2]


def test_on_a_terminal_no_name_is_cut():
    words = without_colour(on_terminal("formats", env={"COLUMNS": "80"})).replace(",", " ").split()
    assert {alias for name in list_formats() for alias in (name, *get_format(name).aliases)} <= set(words)


def test_an_alias_shows_its_format_with_an_example():
    shown = unbraid("formats", "qwen3_xml").stdout
    assert shown.split()[:2] == ["Name:", "qwen3_coder"]
    assert "<function=get_weather>" in shown


@pytest.mark.parametrize("name", list_formats())
def test_the_printed_file_reads_the_printed_example(tmp_path, name):
    file = tmp_path / "format.json"
    file.write_bytes(unbraid("formats", name, "--json").stdout_bytes)
    assert Format.load(file) == get_format(name)
    result = unbraid("parse", "--format", file, stdin=example(get_format(name)))
    assert (calls_in(json.loads(result.stdout)), result.stderr) == ([("get_weather", {"city": "Paris", "days": 2})], "")


def test_an_edited_file_is_a_new_format(tmp_path):
    file, text = own_format(tmp_path), CALL.replace("tool_call>", "act>")
    assert len(calls_in(json.loads(unbraid("parse", "-f", file, stdin=text).stdout))) == 1
    assert "<act>" in unbraid("formats", file).stdout
    log = unbraid("parse", "-f", file, "--jsonl", stdin=json.dumps({"format": "mine", "output": text}))
    assert json_lines(log.stdout)[0]["finish_reason"] == "tool_calls"


def test_a_copy_does_not_inherit_what_the_original_was_verified_against(tmp_path):
    assert "fixtures" in unbraid("formats", "hermes").stdout
    assert "fixtures" not in unbraid("formats", own_format(tmp_path)).stdout


def test_text_in_a_format_file_stays_text(tmp_path):
    assert "\\u001b[2J" in unbraid("formats", own_format(tmp_path, models="\x1b[2J")).stdout


@pytest.mark.parametrize(("changes", "cause"), [({"version": 9}, "`version`"), ({"stopp": []}, "`stopp`")])
def test_a_broken_format_file_gets_one_line_that_names_the_field(tmp_path, changes, cause):
    line = error_line(unbraid("parse", "-f", own_format(tmp_path, **changes), stdin=""))
    assert "mine.json" in line
    assert cause in line


@pytest.mark.parametrize(("argument", "cause"), [("hermez", "did you mean 'hermes'"), ("--json", "name it")])
def test_a_bad_argument_gets_one_line(argument, cause):
    assert cause in error_line(unbraid("formats", argument))


def test_the_formats_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "formats_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `make docs`"


def format_file(tmp_path, **tags):
    arguments = {"type": "tagged", "key_open": "<arg ", "value_open": ">", "value_close": "</arg>"} | tags
    call = {"type": "named", "open": "<run ", "name_end": ">", "arguments": arguments, "close": "</run>"}
    (tmp_path / "acme.json").write_text(json.dumps({"version": 1, "name": "acme", "calls": [call]}))
    return tmp_path / "acme.json"


@pytest.mark.parametrize(
    "tags",
    [
        {"value_open": " := "},
        {"value_open": ">\n"},
        {"value_close": "  </arg>"},
        {"value_open": ">\n\t", "value_close": "\n\n</arg>"},
    ],
    ids=str,
)
def test_whitespace_that_a_file_writes_around_a_value_is_not_read_as_the_value(tmp_path, tags):
    result = unbraid("formats", format_file(tmp_path, **tags))
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "It reads back what it writes.")
    call = "f", {"s": " \na\n "}
    format = Format.load(tmp_path / "acme.json")
    assert calls_of(read(format.render(message_of(call)), format)) == [call]


def test_a_file_that_does_not_read_back_says_what_fails(tmp_path):
    result = unbraid("formats", format_file(tmp_path, value_open="a"))
    assert result.exit_code == 1
    assert "Round trip fails on a call: " in result.stderr and "'days': 2" in result.stderr


def test_every_built_in_format_reads_back_what_it_writes():
    assert [failure for name in ALL_FORMATS for failure in failures(get_format(name))] == []
