"""`unbraid detect`, and `--model` in place of `--format`."""

import doctest
import json

import pytest

from tests.cli.support import calls_in, error_line, unbraid
from tests.detection import vendors
from tests.detection.made_up import JSON_CALL, chat_template
from tests.test_docs import ROOT, blocks


@pytest.fixture
def template_file(tmp_path):
    def write(source):
        (tmp_path / "chat.jinja").write_text(source, encoding="utf-8")
        return tmp_path / "chat.jinja"

    return write


def test_the_name_comes_first_and_then_the_evidence():
    name, _, *evidence = unbraid("detect", vendors.FOLDER / "qwen3_6.jinja").stdout.splitlines()
    rows = {line[:11].strip(): line[11:] for line in evidence}
    assert name == "qwen3_coder"
    assert "<function=" in rows["A call"]
    assert rows["Read back"].startswith("21 of 21 probes")
    assert "qwen4" in rows["Also fit"]


def test_what_a_template_loses_is_shown():
    assert "backslashes: the template does not escape" in unbraid("detect", vendors.FOLDER / "lfm2_2_5.jinja").stdout


def test_additions_are_shown(template_file):
    output = unbraid("detect", template_file(chat_template(thought=("<muse>", "</muse>")))).stdout
    assert output.startswith("hermes\n")
    assert "reasoning between <muse> and </muse>" in output and "--save" in output


def test_a_draft_is_saved_and_used(template_file, tmp_path):
    source, saved = template_file(chat_template(f"<do>{JSON_CALL}</do>")), tmp_path / "new.json"
    assert unbraid("detect", source, "--save", saved).stdout.startswith("draft\n")
    assert json.loads(saved.read_text())["draft"] is True
    for option in (("--format", saved), ("--model", source)):
        result = unbraid("parse", *option, stdin='<do>{"name": "f", "arguments": {"a": 1}}</do>')
        assert calls_in(json.loads(result.stdout)) == [("f", {"a": 1})]


def test_failures_take_one_line(tmp_path):
    assert "olmo3_think.jinja: the chat template renders no tool calls" in error_line(
        unbraid("detect", vendors.FOLDER / "olmo3_think.jinja")
    )
    unwritable = tmp_path / "absent" / "format.json"
    assert str(unwritable) in error_line(unbraid("detect", vendors.FOLDER / "qwen3.jinja", "--save", unwritable))


def test_a_template_cannot_drive_the_terminal(template_file):
    for source in (chat_template(stop="<\x1b[2J>"), "{{ raise_exception('\x1b[2J') }}"):
        result = unbraid("detect", template_file(source))
        assert "\\u001b[2J" in result.output and "\x1b" not in result.output


def test_the_manuals_examples(tmp_path, monkeypatch):
    page = ROOT / "docs" / "your-own-model.md"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acme.json").write_text(blocks(page, "json")[0], encoding="utf-8")
    examples = doctest.DocTestParser().get_doctest("".join(blocks(page, "pycon")), {}, page.name, page.name, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted and not result.failed
