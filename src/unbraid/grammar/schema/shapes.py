"""A JSON Schema as a list of alternatives, each of one type, with no `$ref` or combinator left in it."""

from collections.abc import Sequence
from typing import Any

from unbraid.tools.keywords import TYPES, resolve, standard_type

_MAX_ALTERNATIVES = 4096

# A schema with no `type` means the type that its keywords are about.
_HINTS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems"),
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LIMITS = {"array": ("minItems", "maxItems"), "integer": _BOUNDS, "number": _BOUNDS}

_Parts = tuple[dict[str, Any], ...]


class Conjunction:
    """Schemas that a value has to satisfy all at once; none, for any value. Equal if they are the same objects."""

    def __init__(self, root: Any = None, *parts: Any) -> None:
        self.root = root
        self.parts = tuple({id(part): part for part in parts if _constrains(part)}.values())
        self._identity = (id(root), *map(id, self.parts)) if self.parts else ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conjunction) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def shapes(self) -> "list[Shape]":
        return [shape for parts in self._all_of(self.parts) for shape in _shapes(self.root, parts)]

    def _all_of(self, schemas: Sequence[Any]) -> list[_Parts]:
        found: list[_Parts] = [()]
        for schema in schemas:
            found = _product(found, self._alternatives(schema))
        return found

    def _alternatives(self, schema: Any) -> list[_Parts]:
        if isinstance(schema, bool):
            return [()] if schema else []
        referred = [resolve(schema["$ref"], self.root)] if schema.get("$ref") is not None else []
        found = _product([(schema,)], self._all_of([*referred, *(schema.get("allOf") or ())]))
        for keyword in ("anyOf", "oneOf"):
            if options := schema.get(keyword):
                found = _product(found, [parts for option in options for parts in self._alternatives(option)])
        return found


def _constrains(schema: Any) -> bool:
    return schema is False or (isinstance(schema, dict) and bool(schema))


def _product(left: list[_Parts], right: list[_Parts]) -> list[_Parts]:
    if len(left) * len(right) > _MAX_ALTERNATIVES:
        raise ValueError(f"the unions in a tool's schema multiply into more than {_MAX_ALTERNATIVES} alternatives")
    return [tuple({id(part): part for part in first + second}.values()) for first in left for second in right]


class Shape:
    """One alternative. If `constants` is not `None`, the value is one of them."""

    def __init__(self, root: Any, parts: _Parts, type: str, constants: list[Any] | None = None) -> None:
        self.root, self.parts, self.type, self.constants = root, parts, type, constants

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if part.get(keyword) is not None]

    def count(self, unit: str) -> tuple[int, int | None]:
        """The least and the most `Length`, `Items` or `Properties`."""
        # Generators write "no limit" as a huge one, which xgrammar could not count to.
        limits = [int(limit) for limit in self.all("max" + unit) if limit < 2**31 - 1]
        return max(map(int, self.all("min" + unit)), default=0), min(limits, default=None)

    def is_narrowed(self) -> bool:
        """Whether a value of this type, which is not a string, can fail to fit."""
        keywords = _HINTS.get(self.type, ()) + _LIMITS.get(self.type, ())
        return self.constants is not None or any(self.all(keyword) for keyword in keywords)

    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.all("required") for name in names))

    def members(self) -> dict[str, Conjunction]:
        """The members that are named, in the schema's order."""
        names = [name for properties in self.all("properties") for name in properties] + self.required()
        return {name: Conjunction(self.root, *(_member(part, name) for part in self.parts)) for name in names}

    def patterned_members(self) -> "list[tuple[Shape, Conjunction]]":
        """The members whose names follow a rule: the shape of the name, and the schema of the value."""
        found = [
            (Shape(self.root, ({"pattern": pattern},), "string"), Conjunction(self.root, schema))
            for patterns in self.all("patternProperties")
            for pattern, schema in patterns.items()
        ]
        if (rules := self.all("propertyNames")) and (schema := self._unnamed()) is not None:
            found += [(name, schema) for name in Conjunction(self.root, *rules).shapes() if name.type == "string"]
        return found

    def other_members(self) -> Conjunction | None:
        """The schema of members with any other name, if there may be any."""
        return None if self.all("propertyNames") else self._unnamed()

    def _unnamed(self) -> Conjunction | None:
        # The standard allows other members by default, but in a tool's arguments they are nearly always mistakes.
        stated = self.all("additionalProperties")
        takes_nothing = any(part is self.root and part.get("properties") == {} for part in self.parts)
        if not stated and (takes_nothing or any(self.all("properties")) or any(self.all("patternProperties"))):
            return None
        return None if any(schema is False for schema in stated) else Conjunction(self.root, *stated)

    def items(self) -> tuple[list[Conjunction], Conjunction]:
        """The schemas of the first items, and that of the rest."""
        layouts = [_item_layout(part) for part in self.parts]
        first = [
            Conjunction(self.root, *(fixed[position] if position < len(fixed) else rest for fixed, rest in layouts))
            for position in range(max((len(fixed) for fixed, _ in layouts), default=0))
        ]
        return first, Conjunction(self.root, *(rest for _, rest in layouts))


def _member(part: dict[str, Any], name: str) -> Any:
    """Patterns are not tried on names: a request could make `re` backtrack for ever."""
    unnamed = None if part.get("patternProperties") else part.get("additionalProperties")
    return (part.get("properties") or {}).get(name, unnamed)


def _item_layout(part: dict[str, Any]) -> tuple[Sequence[Any], Any]:
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems")
    return part.get("prefixItems") or (), part.get("items")


def _shapes(root: Any, parts: _Parts) -> list[Shape]:
    types = _types(parts)
    lists = [[part["const"]] for part in parts if "const" in part]
    lists += [part["enum"] for part in parts if part.get("enum") is not None]
    if not lists:
        if all(part.get("type") is None for part in parts):
            hinted = [name for name, hints in _HINTS.items() if any(hint in part for part in parts for hint in hints)]
            types = hinted or types
        return [Shape(root, parts, name) for name in types if name != "integer" or "number" not in types]
    by_type: dict[str, list[Any]] = {}
    for value in lists[0]:
        name = type_of(value)
        if name in types and all(any(value == other and name == type_of(other) for other in on) for on in lists[1:]):
            by_type.setdefault(name, []).append(value)
    containers = [*by_type.pop("object", ()), *by_type.pop("array", ())]
    return [
        *(Shape(root, parts, name, constants) for name, constants in by_type.items()),
        *(Shape(root, (_exactly(container),), type_of(container)) for container in containers),
    ]


def _exactly(container: Any) -> dict[str, Any]:
    if isinstance(container, dict):
        members = {name: {"const": value} for name, value in container.items()}
        return {"properties": members, "required": list(members), "additionalProperties": False}
    return {"prefixItems": [{"const": item} for item in container], "items": False, "minItems": len(container)}


def _types(parts: _Parts) -> list[str]:
    types = list(TYPES)
    for part in parts:
        if (stated := part.get("type")) is not None:
            names = set(map(standard_type, [stated] if isinstance(stated, str) else stated))
            if "number" in names:
                names.add("integer")
            if part.get("nullable") is True:
                names.add("null")
            types = [name for name in types if name in names]
    return types


def type_of(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float():
            return "integer" if value % 1 == 0 else "number"
        case str():
            return "string"
    return "object" if isinstance(value, dict) else "array"
