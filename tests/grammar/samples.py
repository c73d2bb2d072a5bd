"""Tools and calls that the grammar's tests share."""

import json

from unbraid import Format, Message, ToolCall, get_format, list_formats
from unbraid.declaration import NamedCall, PythonCall, Quoted, Section, Tagged, Tags


def tool(name, parameters=None):
    function = {"name": name, "description": f"The tool {name}."}
    return {"type": "function", "function": function if parameters is None else {**function, "parameters": parameters}}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def message(*calls, content="", reasoning=""):
    """`calls` are pairs of a name and its arguments."""
    tool_calls = [ToolCall("id", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    return Message(content, reasoning, tool_calls)


STRING, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}

BOOK = record(
    ["title", "seats"],
    title=STRING,
    seats={"type": "integer", "minimum": 1, "maximum": 40},
    paid=BOOLEAN,
    kind={"type": "string", "enum": ["talk", "café"]},
    place=record(["room"], room=INTEGER, city=STRING, open=BOOLEAN),
    guests={"type": "array", "items": record(["name"], name=STRING, age={"type": ["integer", "null"]})},
    budget={"type": "number"},
)
TOOLS = [tool("book", BOOK), tool("book_now", record()), tool("note", record(["text"], text=STRING))]

BOOKING = {
    "title": 'Zoë\'s "launch" <b>&\n\tC:\\new 🎉',
    "seats": 12,
    "paid": True,
    "kind": "café",
    "place": {"room": 7, "city": "Köln", "open": False},
    "guests": [{"name": "Ann", "age": None}, {"name": "O'Neil", "age": 41}],
    "budget": -1250.5,
}
SHORT = ("book", {"title": "x", "seats": 2})
NOTE = ("note", {"text": "hello"})

TREE = {
    **record(["root"], root={"$ref": "#/$defs/node"}),
    "$defs": {
        "node": record(["label"], label={"$ref": "#/$defs/label"}, children={"$ref": "#/$defs/nodes"}),
        "nodes": {"type": "array", "items": {"$ref": "#/$defs/node"}, "maxItems": 2},
        "label": {"anyOf": [{"enum": ["leaf", "two words"]}, INTEGER]},
    },
}
LIMITED = record(
    ["code", "ratio", "pair"],
    code={"type": "string", "pattern": "^[A-Z]{2}-.+$"},
    ratio={"type": "number", "exclusiveMinimum": -0.25, "maximum": 17.5},
    pair={"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 2},
    word={"type": "string", "minLength": 2, "maxLength": 9},
    day={"type": "string", "format": "date"},
    fixed={"const": {"on": [1, "a"]}},
    step={"type": "integer", "multipleOf": 7},
    both={"allOf": [record(["a"], a={"type": "number"}), record(["b"], a={"type": "integer"}, b=BOOLEAN)]},
)
OPEN = {
    **record(["id"], id=INTEGER, scores={"type": "object", "additionalProperties": INTEGER}, anything={}),
    "additionalProperties": BOOLEAN,
}
UNIONS = record(
    ["list_or_text"],
    list_or_text={"anyOf": [STRING, {"type": "array", "items": INTEGER, "minItems": 1}]},
    size={"anyOf": [STRING, {"type": "integer", "minimum": 100}]},
    maybe={"anyOf": [record(["a"], a=BOOLEAN), {"type": "null"}]},
    mixed={"enum": ["1", 2, None, True]},
    text={"type": ["string", "null"]},
)

OWN_FORMATS = [
    Format(
        name="own_lines",
        calls=(NamedCall("@@call ", "\n", Tagged("@@arg ", " @@is\n", "\n@@end\n"), "@@done"),),
        section=Section("@@tools\n", "\n@@sloot"),
        between_calls="\n",
        reasoning=(Tags("@@ponder", "@@enough"),),
        stop=("@@bye",),
    ),
    Format(name="own_quotes", calls=(NamedCall("«call ", " with ", Quoted("§§"), "»"),)),
    Format(name="own_python", calls=(PythonCall("<py>", "</py>", separator="; ", brackets=None),)),
]
FORMATS = [*map(get_format, list_formats()), *OWN_FORMATS]
SYNTAXES = ["hermes", "qwen3_coder", "glm47", "deepseek_v4", "minicpm5", "minimax_m3", "pythonic", "lfm2", "gemma4"]
"""A format for each way of writing values."""
