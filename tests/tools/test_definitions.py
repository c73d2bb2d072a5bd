"""Namespaces, and tools whose schema is somewhere else. Functions are tested with transformers, under engines/."""

import sys
from types import SimpleNamespace

import pydantic
import pytest
from openai.types.responses import NamespaceTool

import unbraid
from tests.support import calls_of, render
from unbraid.tools.definitions import index_tools
from unbraid.tools.policy import policy_of


def function(name, type="string"):
    return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {"v": {"type": type}}}}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


TOOLS = [
    function("run"),
    namespace("agents", function("spawn"), function("wait"), function("run", "integer")),
    namespace("jobs", function("wait", "integer")),
    {"type": "web_search"},
]


def parse(name, tools):
    return unbraid.parse(render("glm47", (name, {"v": "12"})), "glm47", tools=tools)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("spawn", "12"), ("agents__spawn", "12"), ("agents.spawn", "12")),
        *(("agents.wait", "12"), ("jobs__wait", 12), ("run", "12"), ("agents__run", 12)),
    ],
)
def test_a_function_in_a_namespace_is_known_and_typed(name, value):
    message = parse(name, TOOLS)
    assert (calls_of(message), message.problems) == ([(name, {"v": value})], [])


@pytest.mark.parametrize("name", ["wait", "agents", "jobs.spawn"])
def test_a_name_that_means_no_one_function_is_unknown(name):
    assert [problem.kind for problem in parse(name, TOOLS).problems] == ["unknown_tool"]


def test_a_namespace_as_a_model():
    assert calls_of(parse("spawn", [NamespaceTool(**namespace("agents", function("spawn")))])) == [
        ("spawn", {"v": "12"})
    ]


@pytest.mark.parametrize(
    ("tool_choice", "names"),
    [
        ({"type": "function", "name": "spawn"}, ("spawn", "agents__spawn", "agents.spawn")),
        ({"type": "function", "name": "agents.spawn"}, ("agents.spawn", "spawn", "agents__spawn")),
        ({"type": "function", "name": "wait", "namespace": "jobs"}, ("jobs__wait", "jobs.wait")),
        ({"type": "function", "name": "run"}, ("run",)),
        ({"type": "allowed_tools", "tools": [TOOLS[0], TOOLS[2]]}, ("run", "jobs__wait", "jobs.wait")),
    ],
)
def test_choosing_a_function_allows_each_of_its_names(tool_choice, names):
    assert policy_of(TOOLS, tool_choice, True).names == names


def test_one_definition_in_two_namespaces_is_two_tools():
    shared = function("f")
    tools = [namespace("a", shared), namespace("b", shared)]
    assert policy_of(tools, {"type": "function", "name": "a.f"}, True).names == ("a.f", "a__f")


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"type": "namespace", "tools": []}, r"tools\[0\] has no name"),
        ({"type": "namespace", "name": "n"}, "the namespace 'n' needs a list"),
        (namespace("n", function("f"), {"type": "function"}), r"tools\[0\].tools\[1\] has no name"),
        ({"name": "f", "schema": {"type": "object"}}, "the tool 'f' cannot be found: it has `schema`"),
        ({"function": {"name": "f", "params": {"type": "object"}}}, "the tool 'f' cannot be found: it has `params`"),
        (SimpleNamespace(name="f", args_schema=pydantic.BaseModel), "the tool 'f' cannot be found"),
        (type("Tool", (), {"name": "f", "inputs": {"v": {"type": "string"}}})(), "it has `inputs`"),
    ],
)
def test_a_faulty_definition_is_named(tool, cause):
    with pytest.raises(ValueError, match=cause):
        unbraid.Parser("hermes", tools=[tool])


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "f", "description": "Takes nothing.", "strict": True}},
        {"type": "function", "name": "f", "parameters": None},
        {"name": "f", "outputSchema": {"type": "object"}, "eager_input_streaming": True},
        {"type": "custom", "name": "f", "format": {"type": "text"}},
        SimpleNamespace(name="f"),
        pydantic.create_model("Tool", name=(str, "f"))(),
    ],
)
def test_a_tool_may_declare_no_parameters(tool):
    assert list(index_tools([tool])) == ["f"]


def test_a_schema_may_be_a_pydantic_class():
    tool = SimpleNamespace(name="f", input_schema=pydantic.create_model("Arguments", v=(str, ...)))
    assert calls_of(parse("f", [tool])) == [("f", {"v": "12"})]


def test_a_function_without_transformers_names_the_install_command(monkeypatch):
    def ship(zip: str): ...

    monkeypatch.setitem(sys.modules, "transformers.utils", None)
    with pytest.raises(ImportError, match=r"'ship' is a Python function.*pip install transformers"):
        unbraid.Parser("hermes", tools=[ship])
