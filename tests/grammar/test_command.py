"""`unbraid grammar`."""

import json

import pytest
from click.testing import CliRunner

import unbraid
from tests.grammar.samples import OWN_FORMATS, TOOLS, tool
from unbraid.cli.grammar import command

ALLOWED = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "book"}]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS, ensure_ascii=False), encoding="utf-16")
    (tmp_path / "faulty.json").write_text(json.dumps([tool("f", {"type": "table"})]))
    OWN_FORMATS[0].save("mine.json")


def run(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        (["--tool-choice", "required"], {"tool_choice": "required"}),
        (["--tool-choice", "note"], {"tool_choice": {"type": "function", "name": "note"}}),
        (["--tool-choice", json.dumps(ALLOWED)], {"tool_choice": ALLOWED}),
        (["--no-parallel-tool-calls", "--prompt", "<think>"], {"parallel_tool_calls": False, "prompt": "<think>"}),
    ],
)
def test_prints_the_tag(arguments, options):
    result = run("--format", "qwen3_coder", "--tools", "tools.json", *arguments)
    assert json.loads(result.output) == unbraid.structural_tag("qwen3_coder", TOOLS, **options)


def test_prints_gbnf():
    result = run("--format", "deepseek_v4", "--tools", "tools.json", "--tool-choice", "required", "--gbnf")
    assert result.stdout_bytes.decode() == unbraid.gbnf("deepseek_v4", TOOLS, tool_choice="required")


def test_a_format_file():
    result = run("--format", "mine.json", "--tools", "tools.json")
    assert json.loads(result.output) == unbraid.structural_tag(OWN_FORMATS[0], TOOLS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give --tools FILE"),
        (["--tools", "absent.json"], "absent.json"),
        (["--tools", "faulty.json"], "the schema of the tool 'f' is invalid"),
        (["--tools", "tools.json", "--tool-choice", "cancel"], "'cancel', which was not offered"),
        (["--tools", "tools.json", "--tool-choice", "{"], "--tool-choice begins like JSON"),
    ],
)
def test_a_fault_is_one_line(arguments, cause):
    result = run("--format", "hermes", *arguments)
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert cause in line
