"""Tagged values, typed by schemas as pydantic, zod and MCP servers write them."""

from typing import Literal

import pydantic
import pytest

from tests.support import calls_of, read

STRING, INTEGER, NULL = ({"type": name} for name in ("string", "integer", "null"))


def typed(text, parameters, key="v"):
    output = f"<tool_call>f<arg_key>{key}</arg_key><arg_value>{text}</arg_value></tool_call>"
    return calls_of(read(output, "glm47", tools=[{"name": "f", "inputSchema": parameters}]))[0][1][key]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        *((STRING, text, text) for text in ("007", "null", "1", '"q"', " {} ", "")),
        (INTEGER, " 12\n", 12),
        (INTEGER, "3.0", 3.0),
        (INTEGER, "007", 7),
        ({"type": "number"}, "-00.5", -0.5),
        ({"type": ["integer", "string"]}, "007", "007"),
        *((INTEGER, text, text) for text in ("3.5", "0x7", "true", "1_0", "null", "")),
        ({"type": "number"}, "-1e-3", -0.001),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "1", "1"),
        ({"type": "boolean"}, "truly", "truly"),
        ({"type": "object"}, "{'k': [None, (1, 2)]}", {"k": [None, [1, 2]]}),
        ({"type": "object"}, "[1]", "[1]"),
        ({"type": "array"}, "[1,]", [1]),
        ({"type": "array"}, "[1] and more", "[1] and more"),
        ({"type": "array"}, "(1)", "(1)"),
        *(({"type": ["string", "null"]}, *pair) for pair in (("None", None), ("nul", "nul"), ("12", "12"), ("", ""))),
        ({"anyOf": [INTEGER, STRING]}, "12", 12),
        ({"oneOf": [INTEGER, NULL]}, "None", None),
        ({"allOf": [{"type": ["string", "integer"]}, {"type": "number"}], "description": "d"}, "1", 1),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["1", 2]}, "2", 2),
        ({"anyOf": [{"const": "None"}, NULL]}, "None", "None"),
        ({"const": True}, "true", True),
        ({"type": "integer", "nullable": True}, "null", None),
        ({"anyOf": [{"not": {}}, STRING]}, "1", "1"),
        ({"type": "STRING"}, "1", "1"),
        ({"type": "int"}, "1", 1),
        *(({}, *pair) for pair in (("1", 1), ('"q"', "q"), ("True", "True"), ("[1,]", "[1,]"), ("a b", "a b"))),
        *(
            (odd, "1", 1)
            for odd in (True, {"$ref": "#/nowhere"}, {"$ref": "#/properties/v"}, {"type": 3}, {"anyOf": 1})
        ),
    ],
)
def test_a_value_takes_the_type_that_its_schema_allows(schema, text, value):
    assert repr(typed(text, {"type": "object", "properties": {"v": schema}})) == repr(value)


class Node(pydantic.BaseModel):
    code: str
    mode: Literal["1", "2"] | None = None
    child: "Node | None" = None


def test_a_recursive_pydantic_model():
    schema = Node.model_json_schema()
    assert "$ref" in schema
    assert typed("12", schema, "code") == "12"
    assert typed("2", schema, "mode") == "2"
    assert typed('{"code": "1"}', schema, "child") == {"code": "1"}


@pytest.mark.parametrize(
    "parameters",
    [
        {"properties": {"a/b": {"anyOf": [STRING]}, "v": {"$ref": "#/properties/a~1b/anyOf/0"}}},
        {"definitions": {"A B": STRING}, "properties": {"v": {"$ref": "#/definitions/A%20B"}}},
        {"anyOf": [{"properties": {"w": INTEGER}}, {"properties": {"v": STRING}}]},
        {"allOf": [{"properties": {"v": {"description": "d"}}}, {"properties": {"v": STRING}}]},
        {"additionalProperties": STRING},
        {"patternProperties": {"^v": STRING, "(?<broken": INTEGER}},
    ],
)
def test_where_a_members_schema_can_be(parameters):
    assert typed("12", parameters) == "12"
