"""A tool's definition, in a form of which the template shows every argument.

Most templates print the schema as JSON. Some walk it and know only `type`, `properties`, `items` and `enum`, so that
the `$ref` and `anyOf` which pydantic writes hide arguments from the model. This changes only the prompt: calls are
still read and judged by the schema as it was given.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

JsonObject = dict[str, Any]
Render = Callable[[JsonObject], str | None]
"""Gives the prompt for one tool, or `None` if the template refuses it."""

_UNIONS = ("anyOf", "oneOf")
_INNER = ("items", "prefixItems", "additionalProperties")
_KEYWORDS = ("type", "description", "properties", "required", "nullable", "items", "enum")
_DEFINITIONS = ("$defs", "definitions")
# Each reference is written out wherever it is used, which nested ones make exponential.
_MOST_GROWTH = 8
_LEAST_ROOM = 8192
_words_in = re.compile(r"\w+", re.ASCII).findall


def shows_any_schema(render: Render) -> bool:
    inner = {"type": "object", "properties": {"Zq9inner": {"type": "string"}}}
    schemas: list[JsonObject] = [
        {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": inner}},
        {"properties": {"a": {"anyOf": [inner, {"type": "null"}]}}},
        {"properties": {}, "anyOf": [inner]},
    ]
    functions = ({"name": "look", "description": "", "parameters": {"type": "object", **each}} for each in schemas)
    return all("Zq9inner" in (render({"type": "function", "function": each}) or "") for each in functions)


def shown_whole(tool: JsonObject, render: Render) -> JsonObject:
    """References are written out. An argument that the template still hides gets its schema in its description."""
    given = tool["function"].get("parameters")
    if not isinstance(given, dict):
        return tool
    parameters = _with_alternatives_merged(_Flattening(given).flat(given))
    properties = parameters.get("properties")
    if not isinstance(properties, dict) or not properties:
        return tool

    def having(shown: JsonObject) -> JsonObject:
        return {**tool, "function": {**tool["function"], "parameters": {**parameters, "properties": shown}}}

    blank = Counter(_words_in(render(having({})) or ""))
    shown = dict(properties)
    if (text := render(having(shown))) is None:
        shown = {name: _accepted(schema, lambda each: render(having({"a": each}))) for name, schema in shown.items()}
        text = render(having(shown))
    visible = Counter(_words_in(text or "")) - blank
    # Some of Gemma 4's templates take a member that is named `description` or `type` for that keyword, and skip it.
    skipped = {
        name
        for name in set(_KEYWORDS).intersection(_telling_words({"properties": properties}))
        if "Zq9inner" not in (render(having({name: {"type": "string", "description": "Zq9inner"}})) or "Zq9inner")
    }
    for name, schema in properties.items():
        if not all(word in visible and word not in skipped for word in _telling_words(schema)):
            shown[name] = _described(shown[name], schema)
    tool = having(shown)
    if hidden := {name: schema for name, schema in properties.items() if name in skipped}:
        more = f" More arguments: {json.dumps(hidden, ensure_ascii=False)}"
        tool["function"]["description"] = ((tool["function"].get("description") or "") + more).lstrip()
    return tool


def _accepted(schema: JsonObject, render: Render) -> JsonObject:
    """gpt-oss adds the default of an `enum` to a string, so it raises at `{"enum": [1, 2], "default": 1}`."""
    if render(schema) is not None:
        return schema
    if "default" in schema and render(as_text := {**schema, "default": json.dumps(schema["default"])}) is not None:
        return as_text
    return _described({"type": schema["type"] if isinstance(schema.get("type"), str) else "string"}, schema)


def _described(shown: JsonObject, schema: JsonObject) -> JsonObject:
    rest = {key: value for key, value in schema.items() if key not in ("description", "title")}
    return {
        **shown,
        "description": f"{schema.get('description') or ''} Schema: {json.dumps(rest, ensure_ascii=False)}".lstrip(),
    }


def _telling_words(schema: Any) -> Iterator[str]:
    """What a model must see to write a value: the names of its members, its choices, and that it has alternatives."""
    if isinstance(schema, list):
        yield from (word for each in schema for word in _telling_words(each))
    if not isinstance(schema, dict):
        return
    choices = schema["enum"] if isinstance(schema.get("enum"), list) else []
    yield from _words_in(" ".join(str(choice) for choice in choices if type(choice) in (str, int, float)))
    yield from (keyword for keyword in _UNIONS if keyword in schema)
    yield from _telling_words([schema[keyword] for keyword in _INNER if keyword in schema])
    if isinstance(schema.get("properties"), dict):
        for name, member in schema["properties"].items():
            yield from _words_in(name)
            yield from _telling_words(member)


class _Flattening:
    """Writes out `$ref` and `allOf`, and turns "this or null" into `nullable`."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._room = _LEAST_ROOM + _MOST_GROWTH * len(json.dumps(root))

    def flat(self, schema: Any, within: tuple[str, ...] = ("#",)) -> JsonObject:
        if not isinstance(schema, dict):
            return {}  # `true`, which allows anything
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", *_DEFINITIONS)}
        if isinstance(own.get("properties"), dict):
            own["properties"] = {name: self.flat(member, within) for name, member in own["properties"].items()}
        for keyword in _INNER:
            if isinstance(own.get(keyword), dict):
                own[keyword] = self.flat(own[keyword], within)
            elif isinstance(own.get(keyword), list):
                own[keyword] = [self.flat(each, within) for each in own[keyword]]
        if "const" in own:
            own.setdefault("enum", [own["const"]])
        bases = [self.flat(each, within) for each in _listed(schema, "allOf")]
        if isinstance(schema.get("$ref"), str):
            bases.append(self._target(schema["$ref"], within))
        for keyword in _UNIONS:
            options = [self.flat(each, within) for each in _listed(own, keyword)]
            others = [option for option in options if option.get("type") != "null"]
            if len(others) == 1:
                del own[keyword]
                bases.append(others[0] | ({"nullable": True} if len(options) > 1 else {}))
            elif options:
                own[keyword] = options
        return _merged([*bases, own])

    def _target(self, reference: str, within: tuple[str, ...]) -> JsonObject:
        target: Any = self._root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            target = {str(at): each for at, each in enumerate(target)} if isinstance(target, list) else target
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            return {"$ref": reference}
        if reference in within or self._room < 0:
            return {"type": target.get("type", "object"), "description": f"Another {reference.rpartition('/')[2]}."}
        self._room -= len(json.dumps(target))
        return self.flat(target, (*within, reference))


def _listed(schema: JsonObject, keyword: str) -> list[Any]:
    return schema[keyword] if isinstance(schema.get(keyword), list) else []


def _merged(schemas: list[JsonObject]) -> JsonObject:
    """Members and required names add up. For any other keyword, the last schema prevails."""
    if len(schemas) == 1:
        return schemas[0]
    merged = {key: value for schema in schemas for key, value in schema.items()}
    if members := [schema["properties"] for schema in schemas if isinstance(schema.get("properties"), dict)]:
        merged["properties"] = {name: member for each in members for name, member in each.items()}
    if required := [str(name) for schema in schemas for name in _listed(schema, "required")]:
        merged["required"] = list(dict.fromkeys(required))
    return merged


def _with_alternatives_merged(parameters: JsonObject) -> JsonObject:
    """Templates look for arguments only in `properties`, so those of each alternative go there, as optional ones."""
    members: dict[str, list[Any]] = {}
    for option in (option for keyword in _UNIONS for option in _listed(parameters, keyword)):
        for name, member in option["properties"].items() if isinstance(option.get("properties"), dict) else ():
            if member not in members.setdefault(name, []):
                members[name].append(member)
    if not members:
        return parameters
    optional = {name: forms[0] if len(forms) == 1 else {"anyOf": forms} for name, forms in members.items()}
    return _merged([{"type": "object", "properties": optional}, parameters])
