"""Options, misuse, and the shapes that tools come in."""

import copy
import pickle
import subprocess
import sys

import pydantic
import pytest
from openai.types.responses import FunctionTool

import unbraid
from tests.support import calls_of, render, tool
from unbraid import declaration

SCHEMA = {"type": "object", "properties": {"s": {"type": "string"}}}


class McpTool(pydantic.BaseModel):
    name: str
    inputSchema: dict


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "f", "parameters": SCHEMA}},
        {"type": "function", "name": "f", "parameters": SCHEMA},
        {"name": "f", "input_schema": SCHEMA},
        {"name": "f", "inputSchema": SCHEMA},
        FunctionTool(type="function", name="f", parameters=SCHEMA, strict=False),
        McpTool(name="f", inputSchema=SCHEMA),
    ],
)
@pytest.mark.parametrize("others", [0, 40])
def test_tools_in_every_shape(definition, others):
    tools = iter([{"type": "web_search"}, *(tool(f"t{number}") for number in range(others)), definition])
    message = unbraid.parse(render("glm47", ("f", {"s": "12"})), "glm47", tools=tools)
    assert (calls_of(message), message.problems) == ([("f", {"s": "12"})], [])


def test_a_schema_is_looked_into_only_when_its_tool_is_called():
    class Untouchable:
        name = "g"
        parameters = property(lambda self: pytest.fail("the schema was read"))

    assert unbraid.parse(render("glm47", ("f", {"s": "1"})), "glm47", tools=[tool("f"), Untouchable()]).tool_calls


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"format": "hermez"}, ValueError, "did you mean 'hermes'"),
        ({"format": None}, TypeError, "a name or a Format"),
        ({"hold": -1}, ValueError, "hold"),
        ({"hold": True}, ValueError, "hold"),
        ({"prompt": [1, 2]}, TypeError, "prompt"),
        ({"limits": {}}, TypeError, "limits"),
        ({"tools": tool("f")}, TypeError, "list of tool definitions"),
        ({"tools": [tool("f"), {"type": "function"}]}, ValueError, r"tools\[1\] has no name"),
    ],
)
def test_a_bad_option_names_its_cause(options, error, words):
    with pytest.raises(error, match=words):
        unbraid.Parser(**{"format": "hermes", **options})


def test_limits_must_be_positive():
    with pytest.raises(ValueError, match="depth"):
        unbraid.Limits(depth=0)


@pytest.mark.parametrize("before", ["", "So", "So ", '<tool_call>{"name": "f", "arguments": {"s": "x'])
@pytest.mark.parametrize("delta", [b"word", None, 7, [7, 8]])
def test_a_delta_that_is_not_text_is_refused_and_changes_nothing(before, delta):
    parser, undisturbed = unbraid.Parser("hermes"), unbraid.Parser("hermes")
    parser.feed(before), undisturbed.feed(before)
    with pytest.raises(TypeError, match="must be text"):
        parser.feed(delta)
    assert parser.feed("a") == undisturbed.feed("a") != []
    with pytest.raises(TypeError):
        parser.feed(delta)
    assert parser.feed(" b") + parser.finish() == undisturbed.feed(" b") + undisturbed.finish()


def test_a_finished_parser_refuses_more():
    parser = unbraid.Parser("hermes")
    parser.feed("some words")
    parser.finish()
    for misuse in (lambda: parser.feed("more"), parser.finish):
        with pytest.raises(RuntimeError, match="finished"):
            misuse()


def test_deep_nesting_needs_no_recursion():
    value = "[" * 5000 + "]" * 5000
    text = f'<tool_call>{{"name": "f", "arguments": {{"v": {value}}}}}</tool_call>'
    assert [problem.kind for problem in unbraid.parse(text, "hermes").problems] == ["limit"]
    assert value in unbraid.parse(text, "hermes", limits=unbraid.Limits(depth=5001)).tool_calls[0].arguments


def test_every_public_name_loads():
    assert all(getattr(unbraid, name) for name in dir(unbraid)) and {"Parser", "parse"} <= set(unbraid.__all__)
    assert not hasattr(unbraid, "nothing")


def test_importing_loads_no_extra():
    code = "import sys, unbraid; unbraid.parse('a', 'hermes'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "unbraid.parser" in loaded
    assert not {"click", "rich", "jinja2", "aiohttp", "huggingface_hub", "xgrammar"} & set(loaded)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_parser_refuses_to_be_copied(duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(unbraid.Parser("hermes"))


def test_the_declaration_exports_its_classes():
    classes = {name for name, value in vars(declaration).items() if isinstance(value, type)}
    assert set(declaration.__all__) == classes
