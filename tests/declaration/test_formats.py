"""Names, format files, and formats from other packages."""

import json
import os
import subprocess
import sys

import pytest

import unbraid
from tests.support import ALL_FORMATS, CASES, calls_of, message_of, read
from unbraid import Format
from unbraid.declaration import JsonCall
from unbraid.formats import ALL

NAMES = json.loads((CASES / "names.json").read_text(encoding="utf-8"))
ACME = {"version": 1, "name": "acme", "calls": [{"type": "json", "open": "<do>", "close": "</do>"}]}


@pytest.mark.parametrize("group", NAMES)
def test_every_name_that_the_engines_use_is_known(group):
    for name in NAMES[group].keys() - {"hf", "response_template"}:
        format = unbraid.get_format(name)
        if group.endswith("reasoning"):
            assert format.reasoning or format.messages, name
        else:
            assert format.name == NAMES[group][name]


def test_no_name_is_given_twice():
    names = [name for format in ALL for name in (format.name, *format.aliases)]
    assert len(names) == len(set(names)) and len(ALL) == 63


@pytest.mark.parametrize("name", ALL_FORMATS)
def test_a_format_survives_its_file(name, tmp_path):
    unbraid.get_format(name).save(tmp_path / "format.json")
    assert Format.load(tmp_path / "format.json") == unbraid.get_format(name)


def test_files_of_version_1_still_open_and_read():
    stored = [json.loads(line) for line in (CASES / "format_files_v1.jsonl").read_text(encoding="utf-8").splitlines()]
    assert stored
    for entry in stored:
        message = read(entry["output"], Format.from_json(json.dumps(entry["file"])))
        assert (message.content, calls_of(message)) == ("Hi", [("f", {"s": "x"}), ("g", {"n": 2})])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    (tmp_path / "acme.json").write_bytes(json.dumps(ACME, indent=1).replace("\n", "\r\n").encode(encoding))
    assert calls_of(read('<do>{"name": "f"}</do>', Format.load(tmp_path / "acme.json"))) == [("f", {})]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "`version` is 2"),
        ({"name": ""}, "`name` is empty"),
        ({"colour": 1}, "unknown field `colour`"),
        ({"calls": []}, "`calls` needs"),
        ({"calls": [{"type": "json", "open": 3}]}, r"calls\[0\].open"),
        ({"calls": [{"type": "yaml"}]}, r"calls\[0\].type"),
        ({"calls": [{"type": "json", "open": "x" * 999}]}, "`open` is longer"),
        ({"calls": [{"type": "body", "arguments": {"type": "json"}}]}, "needs `messages`"),
        ({"reasoning": [{"open": " ", "close": "</t>"}]}, r"`open` needs a marker.*reasoning\[0\]"),
        ({"section": {"open": "<s>"}}, "missing required field `close`"),
    ],
)
def test_a_faulty_file_names_itself_and_the_field(change, words, tmp_path):
    (tmp_path / "acme.json").write_text(json.dumps(ACME | change))
    with pytest.raises(ValueError, match=f"acme.json: .*{words}"):
        Format.load(tmp_path / "acme.json")


def test_lists_in_a_declaration_become_tuples():
    assert hash(Format(name="a", calls=[JsonCall(["<a>", "<b>"])])) == hash(
        Format(name="a", calls=(JsonCall(("<a>", "<b>")),))
    )


def test_render_refuses_what_a_format_cannot_say():
    with pytest.raises(ValueError, match="no way to write reasoning"):
        unbraid.get_format("pythonic").render(message_of(reasoning="Hm"))
    with pytest.raises(ValueError, match=r"tool_calls\[0\]"):
        unbraid.get_format("hermes").render(unbraid.Message(tool_calls=[unbraid.ToolCall("id", "f", "[]")]))


def test_another_package_registers_formats(tmp_path):
    (tmp_path / "acme.py").write_text(
        f"import unbraid\nACME = unbraid.Format.from_json({json.dumps(ACME)!r})\nTHIEF = unbraid.get_format('hermes')"
    )
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[unbraid.formats]\nbad = acme:NOTHING\nok = acme:ACME\nthief = acme:THIEF\n"
    )
    code = (
        "import unbraid as u; print(u.list_formats()[0], u.parse('<do>{\"name\": \"f\"}', 'acme').tool_calls[0].name)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "acme f\n"
    assert "skipped the entry point 'bad'" in result.stderr and "taken name 'hermes'" in result.stderr


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        *(("qwen3.5", "qwen3_coder"), ("qwen3-coder", "qwen3_coder"), ("glm-4.7", "glm47")),
        *(("deepseek3", "deepseek_v31"), ("cogito", "deepseek_v3"), ("ministral", "mistral")),
        *(("function_gemma", "functiongemma"), ("json_tools", "hermes"), ("muse_spark", "muse")),
        *(("ornith", "qwen3_coder"), ("nemotron-3.5-nano", "qwen3_coder"), ("gemma4-no-thinking", "gemma4")),
        *(("glm-ocr", "glm47"), ("laguna", "glm47"), ("poolside-v1", "glm47")),
        *(("glimmer", "muse"), ("cohere", "cohere_command4")),
    ],
)
def test_the_names_of_ollama_and_mlx_lm(alias, name):
    assert unbraid.get_format(alias).name == name
