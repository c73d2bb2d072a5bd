"""Schemas from a request are run on the model's text, so none may take long or raise."""

import json

import pytest

from tests.support import calls_of, read, render
from unbraid.tools.validation import fits

BACKTRACKS = r"^([a-z0-9]+[-_]?)+$"
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("pattern", "key", "value"),
    [
        (BACKTRACKS, "a-b", "7"),
        (BACKTRACKS, "a" * 200 + ".", 7),
        (r"^\u00e9", "é", "7"),
        (r"^\\u00e9", "é", 7),
        (r"^.{0,9007199254740991}$", "a", None),
        (r"^(?!_)", "a", "7"),
        ("(", "a", "7"),
        ("\ud800", "a\ud800", "7"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_keys_pattern_types_its_value(pattern, key, value):
    tools = [{"name": "f", "parameters": {"patternProperties": {pattern: {"type": "string"}}}}]
    ((_, arguments),) = calls_of(read(render("glm47", ("f", {key: 7})), "glm47", tools=tools))
    assert arguments[key] in ((7, "7") if value is None else (value,))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "DICT", "required": ["a"]}, {"a": 1}, {}),
        ({"properties": {"a": {"type": "int", "nullable": True}}}, {"a": None}, {"a": "1"}),
        ({"$schema": DRAFT_7, "properties": {"a": {"pattern": BACKTRACKS}}}, {"a": "a"}, {"a": "a" * 200 + "."}),
        ({"patternProperties": {BACKTRACKS: {}}, "additionalProperties": False}, {"a": 1}, {"a" * 200 + ".": 1}),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"s": "x"}, {"n": "x"}),
        ({"properties": {"a": {"items": [{"type": "string"}]}}}, {"a": ["x", 1]}, {"a": [1]}),
        ({"properties": {"a": {"$ref": "#"}, "n": {"maximum": 1}}}, {"a": {"n": 1}}, {"a": {"n": 2}}),
        ({"properties": {"a": {"$ref": "other.json"}}, "required": ["a"]}, {"a": 1}, {}),
    ],
)
def test_arguments_are_judged(schema, good, bad):
    assert fits(schema, json.dumps(good))
    assert not fits(schema, json.dumps(bad))


@pytest.mark.parametrize(
    "schema",
    [None, "object", {"required": 3}, {"$ref": "#"}, {"$defs": DOUBLING, "$ref": "#/$defs/d0"}, {"type": "table"}],
)
def test_what_cannot_be_judged_fits(schema):
    assert fits(schema, '{"a": 1}')
