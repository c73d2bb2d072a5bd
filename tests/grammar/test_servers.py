"""What servers ask of a grammar besides: that one odd tool spoils nothing, and an answer's schema."""

import logging

import pytest

import unbraid
from tests.grammar.samples import INTEGER, STRING, TOOLS, record, tool
from unbraid.grammar import gbnf_for, log_loosened, tag_for
from unbraid.tools.policy import policy_of

HERMES = unbraid.get_format("hermes")
pytestmark = pytest.mark.parametrize("build", [tag_for, gbnf_for])


def grammar(build, tools, **options):
    return build(HERMES, tools, policy_of(tools, "auto", True), "", **options)


UNIONS = {"allOf": [{"anyOf": [record(**{f"a{n}": STRING}), record(**{f"b{n}": STRING})]} for n in range(12)]}


@pytest.mark.parametrize(
    ("schema", "cause", "looser"),
    [
        (
            record(["a", "b"], a={"$ref": "other.json"}, b={"type": "int", "minimum": 1}),
            "is invalid: the $ref 'other.json'",
            record(["a", "b"], a={}, b=INTEGER),
        ),
        (
            {**record(a={"type": "any"}), "additionalProperties": STRING},
            "is invalid: #/properties/a/type",
            {**record(a={}), "additionalProperties": True},
        ),
        (record(["a"], a={"type": "string", "enum": []}), "allows no arguments", record(["a"], a=STRING)),
        (UNIONS, "is too complex", None),
        (record(a={"const": {1}}), "is not JSON", None),
        ("object", "is invalid", None),
    ],
)
def test_an_odd_tool_is_loosened_alone(build, schema, cause, looser):
    tools = [TOOLS[0], tool("odd", schema), *TOOLS[1:]]
    for _ in range(2):  # The second grammar comes from the cache.
        reports = []
        loosened = grammar(build, tools, on_loosened=lambda *report, reports=reports: reports.append(report))
        assert [(name, cause in text) for name, text in reports] == [("odd", True)]
        assert loosened == grammar(build, [TOOLS[0], tool("odd", looser), *TOOLS[1:]])
    with pytest.raises(ValueError, match="the schema of the tool 'odd'"):
        grammar(build, tools)


def test_each_tool_and_cause_is_logged_once(build, caplog):
    logger = logging.getLogger(f"server.{build.__name__}")
    namespace = {"type": "namespace", "name": "jobs", "tools": [{"type": "function", "name": "c", "parameters": False}]}
    for tools in ([tool("a", False)], [tool("a", False), tool("b", False)], [tool("a", "x"), namespace]):
        grammar(build, tools, on_loosened=log_loosened(logger))
    assert [(record.levelname, record.args[0]) for record in caplog.records] == [("WARNING", name) for name in "abac"]
    assert "its schema allows no arguments" in caplog.records[0].getMessage()


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "table"}, "is invalid"),
        (False, "allows no value"),
        ({"const": {1}}, "is not JSON"),
        (UNIONS, "is too"),
    ],
)
def test_an_answer_is_never_loosened(build, schema, cause):
    with pytest.raises(ValueError, match=f"the answer's schema {cause}"):
        grammar(build, None, answer_schema=schema, on_loosened=print)
