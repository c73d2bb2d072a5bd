"""A JSON Schema as a list of alternatives, each of one type, with no `$ref` or combinator left in it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from unbraid.grammar.rules.expressions import MOST_COUNTED
from unbraid.grammar.schema.document import Document, Parts
from unbraid.tools.keywords import TYPES, resolve, standard_type

# A schema with no `type` means the type that its keywords are about.
_HINTS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems"),
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LIMITS = {"array": ("minItems", "maxItems"), "integer": _BOUNDS, "number": _BOUNDS}
_NAME_RULES = ("pattern", "enum", "const", "format", "$ref", "allOf", "anyOf", "oneOf")


class Conjunction:
    """Schemas that a value has to satisfy all at once; none, for any value."""

    def __init__(self, document: Document, *schemas: Any) -> None:
        self.document = document
        self._schemas = document.distinct(schemas)
        self.key = tuple(self._schemas)
        """Conjunctions with one key allow the same values."""

    def shapes(self) -> "list[Shape]":
        alternatives = self.document.all_of(self._schemas.values())
        return [shape for parts in alternatives for shape in _shapes(self.document, parts)]


class Shape:
    """One alternative. If `constants` is not `None`, the value is one of them."""

    def __init__(self, document: Document, parts: Parts, type: str, constants: list[Any] | None = None) -> None:
        document.budget.spend(1 + len(parts))
        self.document = document
        self.parts = parts
        self.type = type
        self.constants = constants
        self.key = (type, *map(document.key, parts))

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if part.get(keyword) is not None]

    def count(self, unit: str) -> tuple[int, int | None]:
        """The least and the most `Length`, `Items` or `Properties`, as far as a grammar counts."""
        least = max(map(int, self.all("min" + unit)), default=0)
        most = min(map(int, self.all("max" + unit)), default=None)
        if most is not None and most < least:
            return 1, 0
        least = min(least, MOST_COUNTED)
        most = None if most is None or most > MOST_COUNTED else most
        self.document.budget.spend((most or least) // 8)  # The engines unroll it.
        return least, most

    def is_narrowed(self) -> bool:
        """Whether a value of this type, which is not a string, can fail to fit."""
        keywords = _HINTS.get(self.type, ()) + _LIMITS.get(self.type, ())
        return self.constants is not None or any(self.all(keyword) for keyword in keywords)

    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.all("required") for name in names))

    def members(self) -> dict[str, Conjunction]:
        """The members that are named, in the schema's order."""
        names = [name for properties in self.all("properties") for name in properties] + self.required()
        if self.all("properties"):
            names += [name for part in self.parts for name in _names_in_conditions(self.document, part)]
        self.document.budget.spend(len(names) * len(self.parts))
        return {name: Conjunction(self.document, *(_member(part, name) for part in self.parts)) for name in names}

    def patterned_members(self) -> "list[tuple[Shape, Conjunction]]":
        """The members whose names follow a rule: the shape of the name, and the schema of the value."""
        document = self.document
        found = [
            (Shape(document, ({"pattern": pattern},), "string"), Conjunction(document, schema))
            for patterns in self.all("patternProperties")
            for pattern, schema in patterns.items()
        ]
        unnamed = self._unnamed()
        if self._has_name_rules() and unnamed is not None:
            names = Conjunction(document, *self.all("propertyNames")).shapes()
            found += [(name, unnamed) for name in names if name.type == "string"]
        return found

    def other_members(self) -> Conjunction | None:
        """The schema of members with any other name, if there may be any."""
        return None if self._has_name_rules() else self._unnamed()

    def _has_name_rules(self) -> bool:
        rules = (rule for rule in self.all("propertyNames") if rule is not True)
        return any(rule is False or not rule.keys().isdisjoint(_NAME_RULES) for rule in rules)

    def _unnamed(self) -> Conjunction | None:
        stated = self.all("additionalProperties")
        if any(schema is False for schema in stated) or (not stated and self._names_all_members()):
            return None
        return Conjunction(self.document, *stated)

    def _names_all_members(self) -> bool:
        """The standard allows other members by default, but in a tool's arguments they are nearly always mistakes."""
        if any(self.all("patternProperties")):
            return True
        takes_nothing = any(part is self.document.root and part.get("properties") == {} for part in self.parts)
        named = sum(map(len, self.all("properties")))
        return (takes_nothing or named > 0) and named >= max(self.all("minProperties"), default=0)

    def items(self) -> tuple[list[Conjunction], Conjunction]:
        """The schemas of the first items, and that of the rest."""
        layouts = [_item_layout(part) for part in self.parts]
        length = max((len(fixed) for fixed, _ in layouts), default=0)
        self.document.budget.spend(length * len(layouts))
        first = [
            Conjunction(self.document, *(fixed[position] if position < len(fixed) else rest for fixed, rest in layouts))
            for position in range(length)
        ]
        return first, Conjunction(self.document, *(rest for _, rest in layouts))


def _names_in_conditions(document: Document, part: dict[str, Any]) -> Iterator[str]:
    """Conditions are not enforced, but a member that only a condition names must not be refused. None is checked."""
    waiting = [part.get("then"), part.get("else")]
    for keyword in ("dependentSchemas", "dependentRequired", "dependencies"):
        if isinstance(part.get(keyword), dict):
            waiting += part[keyword].values()
    seen = set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, (dict, list)) and id(node) not in seen:
            seen.add(id(node))
            document.budget.spend(len(node))
            waiting += node if isinstance(node, list) else _leads_in(document, node)


def _leads_in(document: Document, condition: dict[str, Any]) -> list[Any]:
    """A condition's names, and the schemas that apply to the same object."""
    leads = [condition.get(keyword) for keyword in ("required", "allOf", "anyOf", "oneOf", "then", "else")]
    if isinstance(condition.get("properties"), dict):
        leads += condition["properties"]
    if isinstance(condition.get("$ref"), str):
        with suppress(ValueError):
            leads.append(resolve(condition["$ref"], document.root))
    return leads


def _member(part: dict[str, Any], name: str) -> Any:
    """Patterns are not tried on names: a request could make `re` backtrack for ever."""
    unnamed = None if part.get("patternProperties") else part.get("additionalProperties")
    return (part.get("properties") or {}).get(name, unnamed)


def _item_layout(part: dict[str, Any]) -> tuple[Sequence[Any], Any]:
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems")
    return part.get("prefixItems") or (), part.get("items")


def _shapes(document: Document, parts: Parts) -> list[Shape]:
    types = _types(parts)
    lists = [[part["const"]] for part in parts if "const" in part]
    lists += [part["enum"] for part in parts if part.get("enum") is not None]
    if not lists:
        if all(part.get("type") is None for part in parts):
            hinted = [name for name, hints in _HINTS.items() if any(hint in part for part in parts for hint in hints)]
            types = hinted or types
        return [Shape(document, parts, name) for name in types if name != "integer" or "number" not in types]
    document.budget.spend(len(lists[0]) * (1 + sum(map(len, lists[1:])) // 8))
    by_type: dict[str, list[Any]] = {}
    for value in lists[0]:
        name = type_of(value)
        if name in types and all(any(value == other and name == type_of(other) for other in on) for on in lists[1:]):
            by_type.setdefault(name, []).append(value)
    containers = [*by_type.pop("object", ()), *by_type.pop("array", ())]
    return [
        *(Shape(document, parts, name, constants) for name, constants in by_type.items()),
        *(Shape(document, (_exactly(container),), type_of(container)) for container in containers),
    ]


def _exactly(container: Any) -> dict[str, Any]:
    if isinstance(container, dict):
        members = {name: {"const": value} for name, value in container.items()}
        return {"properties": members, "required": list(members), "additionalProperties": False}
    return {"prefixItems": [{"const": item} for item in container], "items": False, "minItems": len(container)}


def _types(parts: Parts) -> list[str]:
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
