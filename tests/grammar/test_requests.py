"""What `structural_tag` takes, returns and refuses. What the tags accept is tested with xgrammar, under engines/."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import pytest
from openai.types.chat import ChatCompletionFunctionTool
from openai.types.responses import FunctionTool, ToolChoiceAllowed, ToolChoiceFunction
from pydantic import BaseModel

import unbraid
from tests.grammar.samples import BOOK, INTEGER, LIMITED, OPEN, OWN_FORMATS, STRING, TOOLS, TREE, record, tool
from unbraid.grammar import constraint_note, structural_tag

ALL_TOOLS = [*TOOLS, tool("grow", TREE), tool("limit", LIMITED), tool("open", OPEN), tool("free")]


def hermes(tools=TOOLS, **options):
    return structural_tag("hermes", tools, **options)


def callable_names(tag):
    return [name for name in ("book", "book_now", "note") if f'\\"{name}\\"' in tag["format"]["grammar"]]


@pytest.mark.parametrize("format", [*unbraid.list_formats(), *OWN_FORMATS], ids=lambda f: getattr(f, "name", f))
def test_a_tag_is_json_and_follows_from_the_declaration_alone(format):
    tag = unbraid.structural_tag(format, ALL_TOOLS, tool_choice="required")
    assert tag["type"] == "structural_tag"
    assert json.loads(json.dumps(tag)) == tag
    renamed = json.dumps({**json.loads(unbraid.get_format(format).to_json()), "name": "mine", "aliases": []})
    assert structural_tag(unbraid.Format.from_json(renamed), ALL_TOOLS, tool_choice="required") == tag


def test_a_tag_is_the_same_in_every_process_and_needs_no_xgrammar():
    """Engines keep compiled grammars by their text."""
    program = (
        "import json, sys, unbraid\n"
        "tools = json.load(sys.stdin)\n"
        "print(json.dumps([unbraid.structural_tag(f, tools) for f in ('qwen3_coder', 'lfm2', 'hy_v3', 'openai')]))\n"
        "assert not {'xgrammar', 'pydantic', 'jsonschema'} & set(sys.modules)"
    )

    def run(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output(
            [sys.executable, "-c", program], input=json.dumps(ALL_TOOLS).encode(), env=environment
        )

    assert run("1") == run("2")


def test_changing_a_tag_or_a_schema_does_not_change_later_tags():
    schema = record(a=STRING)
    hermes([tool("f", schema)])["format"].clear()
    before = hermes([tool("f", schema)])
    schema["properties"]["b"] = STRING
    assert before["format"] and hermes([tool("f", schema)]) != before


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "name": "book", "parameters": BOOK},
        {"name": "book", "input_schema": BOOK},
        {"name": "book", "inputSchema": MappingProxyType(BOOK)},
        ChatCompletionFunctionTool(**tool("book", BOOK)),
        FunctionTool(type="function", name="book", parameters=BOOK, strict=False),
    ],
)
def test_tools_in_every_shape(definition):
    assert hermes(iter([definition, {"type": "web_search"}])) == hermes([tool("book", BOOK)])


class Function(BaseModel):
    name: str


class ChatChoice(BaseModel):
    type: str = "function"
    function: Function


NOTE_AND_BOOK = [{"type": "function", "name": "note"}, {"type": "function", "function": {"name": "book"}}]


@pytest.mark.parametrize(
    ("choices", "names"),
    [
        (["auto", None, {"type": "auto"}], ["book", "book_now", "note"]),
        (["required", {"type": "any"}], ["book", "book_now", "note"]),
        (["none", {"type": "none"}, {"type": "allowed_tools", "mode": "auto", "tools": []}], []),
        (
            [
                {"type": "function", "function": {"name": "note"}},
                {"type": "function", "name": "note"},
                {"type": "tool", "name": "note"},
                ChatChoice(function=Function(name="note")),
                ToolChoiceFunction(type="function", name="note"),
            ],
            ["note"],
        ),
        (
            [
                {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": NOTE_AND_BOOK}},
                {"type": "allowed_tools", "mode": "required", "tools": NOTE_AND_BOOK},
                ToolChoiceAllowed(type="allowed_tools", mode="required", tools=NOTE_AND_BOOK),
            ],
            ["book", "note"],
        ),
    ],
)
def test_tool_choice_in_every_shape(choices, names):
    first, *others = [hermes(tool_choice=choice) for choice in choices]
    assert callable_names(first) == names
    assert others == [first] * len(others)


def test_parallel_calls_are_on_unless_turned_off():
    assert hermes() == hermes(parallel_tool_calls=None) != hermes(parallel_tool_calls=False)


def test_no_tools_is_no_call():
    assert hermes(None) == hermes([]) == hermes(tool_choice="none")


@pytest.mark.parametrize(
    ("tools", "tool_choice", "cause"),
    [
        (TOOLS, {"type": "function", "function": {"name": "cancel"}}, "'cancel', which was not offered .*'book_now'"),
        (
            TOOLS,
            {"type": "allowed_tools", "mode": "auto", "tools": [tool("cancel")]},
            "'cancel', which was not offered",
        ),
        ([], "required", "'required', but there are no tools"),
        (None, "required", "'required', but there are no tools"),
        (TOOLS, {"type": "allowed_tools", "mode": "required", "tools": []}, "'required', but there are no tools"),
        (TOOLS, {"type": "allowed_tools", "mode": "some", "tools": []}, "mode of allowed_tools .* not 'some'"),
        (TOOLS, {"type": "allowed_tools", "tools": "book"}, "in allowed_tools, tools must be a list"),
        (TOOLS, {"type": "allowed_tools", "mode": "auto"}, "allowed_tools needs `tools`"),
        (TOOLS, "book", "tool_choice must be .* not 'book'"),
        (TOOLS, {"type": "function"}, "tool_choice must be"),
        (TOOLS, {"type": "web_search"}, "tool_choice must be"),
        (TOOLS, True, "tool_choice must be"),
        ([{"type": "function", "function": {}}], "auto", r"tools\[0\] has no name"),
    ],
)
def test_a_request_that_cannot_be_met(tools, tool_choice, cause):
    with pytest.raises(ValueError, match=cause):
        hermes(tools, tool_choice=tool_choice)


def nested(depth):
    schema = STRING
    for _ in range(depth):
        schema = record(["a"], a=schema)
    return schema


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("object", "# must be an object or a boolean"),
        ({"type": "table"}, "#/type must be one of .* not 'table'"),
        (record(a={"type": ["string", {}]}), "#/properties/a/type must be"),
        (record(a="string"), "#/properties/a must be an object or a boolean"),
        ({"properties": []}, "#/properties must be an object"),
        ({"required": "a"}, "#/required must be a list of names"),
        (record(a={"enum": "ab"}), "#/properties/a/enum must be a list"),
        (record(a={"anyOf": []}), "anyOf must be a list of schemas"),
        (record(a={"items": {"minimum": "1"}}), "#/properties/a/items/minimum must be a number"),
        (record(a={"maximum": float("inf")}), "maximum must be a number"),
        (record(a={"minLength": -1}), "minLength must be a whole number"),
        (record(a={"multipleOf": 0}), "multipleOf must be a number above 0"),
        (record(a={"pattern": "(a"}), "not a regular expression: a parenthesis is not closed"),
        (record(a={"$ref": "#/$defs/gone"}), "'#/\\$defs/gone' points to nothing"),
        (record(a={"$ref": "other.json"}), "not a pointer into the schema"),
        ({"anyOf": [{"$ref": "#"}]}, "circle of \\$refs"),
        (record(a={"const": {1}}), "is not JSON: it holds a set"),
        (record(a={"const": "\ud800"}), "is not JSON"),
        (nested(5000), "is not JSON"),
        ({"type": "string"}, "allows no arguments"),
        (False, "allows no arguments"),
        (record(["a"], a={"enum": []}), "allows no arguments"),
        (record(["a"], a={**INTEGER, "exclusiveMinimum": 1, "exclusiveMaximum": 2}), "allows no arguments"),
        (record(["a"], a={"$ref": "#"}), "allows no arguments"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_schema_is_refused_by_name(schema, cause):
    with pytest.raises(ValueError, match=f"the tool 'faulty' .*{cause}"):
        hermes([*TOOLS, tool("faulty", schema)])


def test_type_names_that_the_parser_reads_give_the_same_grammar():
    loose = {"type": "dict", "properties": {"a": {"type": ["FLOAT", "None"]}, "b": {"type": "str"}}}
    standard = {"type": "object", "properties": {"a": {"type": ["number", "null"]}, "b": {"type": "string"}}}
    assert hermes([tool("f", loose)]) == hermes([tool("f", standard)])


def test_a_tool_that_cannot_be_chosen_is_not_judged():
    assert callable_names(hermes([*TOOLS, tool("faulty", "x")], tool_choice={"type": "function", "name": "note"}))


def test_deep_and_wide_schemas():
    assert hermes([tool("deep", nested(200))]) != hermes([tool("deep", nested(199))])
    wide = {f"key{number}": INTEGER for number in range(300)}
    assert len(hermes([tool("wide", record(wide, **wide))])["format"]["grammar"]) < 200_000


def test_unions_that_multiply_are_refused():
    unions = [{"anyOf": [record(**{f"a{n}": STRING}), record(**{f"b{n}": STRING})]} for n in range(40)]
    with pytest.raises(ValueError, match="the tool 'f' is too complex"):
        hermes([tool("f", {"allOf": unions})])


def test_misuse():
    with pytest.raises(ValueError, match="did you mean 'hermes'"):
        structural_tag("hermez", TOOLS)
    with pytest.raises(TypeError, match="tools must be a list"):
        hermes(TOOLS[0])
    with pytest.raises(TypeError, match="prompt must be a string"):
        hermes(prompt=[1, 2])


def test_only_nested_tags_have_a_note():
    assert [name for name in unbraid.list_formats() if constraint_note(name)] == ["minimax_m3"]


def test_the_manuals_example_gives_both_grammars():
    page = (Path(__file__).parents[2] / "docs" / "grammar.md").read_text(encoding="utf-8")
    names = {}
    exec(page.partition("```python\n")[2].partition("```")[0], names)
    assert "get_weather" in names["tag"]["format"]["grammar"]
    assert names["text"].startswith("root ::= ")
