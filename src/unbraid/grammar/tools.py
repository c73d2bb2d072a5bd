"""The schemas that a grammar is built for, in a form that can be the key of a cache."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from unbraid.tools.definitions import index_tools, parameters_of
from unbraid.tools.keywords import standard_type
from unbraid.tools.policy import ToolPolicy

_DEEPEST = 800
"""How deep the standard library can go depends on the Python, so the bound is our own."""
_MOST_VALUES = 100_000
_MOST_CHARACTERS = 10_000_000
_MOST_ARGUMENTS_IN_AN_OUTLINE = 200


class Tool(Struct, frozen=True):
    """A tool that may be called."""

    names: tuple[str, ...]
    """A function in a namespace has several."""
    schema: str
    """As JSON."""
    fault: str | None = None
    """Why the tool's own schema could not be made JSON."""


def tools_of(tools: Iterable[Any], policy: ToolPolicy) -> tuple[Tool, ...]:
    definitions = index_tools(tools)
    names: dict[int, list[str]] = {}
    for name in policy.names:
        names.setdefault(id(definitions[name]), []).append(name)
    return tuple(_tool(tuple(spellings), parameters_of(definitions[spellings[0]])) for spellings in names.values())


def _tool(names: tuple[str, ...], schema: Any) -> Tool:
    try:
        "".join(names).encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the name of the tool {names[0]!r} is not text: {error}") from None
    try:
        return Tool(names, as_json(True if schema is None else schema))
    except ValueError as error:
        return Tool(names, "true", str(error))


def as_json(schema: Any) -> str:
    """A `ValueError` says what is wrong, as a sentence about the schema that lacks its subject."""
    _check_size(schema)
    try:
        text = json.dumps(schema, ensure_ascii=False, default=_as_dict)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    return text


def _check_size(schema: Any) -> None:
    """Python's objects can share parts, and then their JSON is exponentially larger."""
    level = [schema]
    values = 0
    characters = 0
    for _ in range(_DEEPEST):
        characters += sum(len(node) for node in level if isinstance(node, str))
        containers = [node for node in level if not isinstance(node, str) and isinstance(node, (list, tuple, Mapping))]
        values += sum(map(len, containers))
        if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
            raise ValueError(
                f"is too large: it has more than {_MOST_VALUES:,} values or {_MOST_CHARACTERS:,} characters"
            )
        if not containers:
            return
        level = [key for node in containers for key in node]
        level += [value for node in containers if isinstance(node, Mapping) for value in node.values()]
    raise ValueError(f"is not JSON of at most {_DEEPEST} levels")


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)


def outline(schema: str) -> str:
    """What can still be asked of a tool whose schema has no grammar: its arguments' names and plain types."""
    root = json.loads(schema)
    properties = root.get("properties") if isinstance(root, dict) else None
    if not isinstance(properties, dict) or not 0 < len(properties) <= _MOST_ARGUMENTS_IN_AN_OUTLINE:
        return "true"
    required = root["required"] if isinstance(root.get("required"), list) else []
    kept: dict[str, Any] = {
        "properties": {name: _plain_type(member) for name, member in properties.items()},
        "required": [name for name in required if isinstance(name, str)],
    }
    ways_to_other_members = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "then")
    if any(root.get(keyword) not in (None, False) for keyword in ways_to_other_members):
        kept["additionalProperties"] = True
    return json.dumps(kept)


def _plain_type(schema: Any) -> Any:
    name = standard_type(schema.get("type")) if isinstance(schema, dict) else None
    if name is None:
        return True
    return {"type": [name, "null"] if schema.get("nullable") is True else name}
