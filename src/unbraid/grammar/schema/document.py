"""One JSON Schema: where its references lead, which of its parts are alike, and how its unions multiply out."""

from collections.abc import Hashable, Iterable
from typing import Any

from unbraid.grammar.rules.budget import Budget, TooCostlyError
from unbraid.tools.keywords import resolve

Parts = tuple[dict[str, Any], ...]
"""Schemas that all apply to one value. Their references and combinators have been followed already."""

_DEEPEST_COMPARED = 3
_MOST_ALTERNATIVES = 4096
_MOST_ALTERNATIVES_OF_PRESENCE = 16

_PLAIN = frozenset(
    (
        *("type", "enum", "const", "nullable", "required", "pattern", "format"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    )
)
_NESTING = frozenset(
    (
        *("properties", "patternProperties", "additionalProperties", "propertyNames"),
        *("items", "prefixItems", "additionalItems"),
        *("then", "else", "dependentSchemas", "dependentRequired", "dependencies"),
    )
)
_COMBINING = frozenset(("$ref", "allOf", "anyOf", "oneOf"))
_OWN = _PLAIN | _NESTING
_READ = _OWN | _COMBINING
_NULL = {"type": "null"}


class Document:
    """`root` has passed `check_schema`."""

    def __init__(self, root: Any, budget: Budget) -> None:
        self.root = root
        self.budget = budget
        # Each entry holds its schema, so that no other object can come to have that id.
        self._keys: dict[int, tuple[Any, Hashable]] = {}
        self._alternatives: dict[int, tuple[Any, list[Parts]]] = {}
        self._small_schemas: dict[Hashable, object] = {}

    def key(self, schema: Any, depth: int = 0) -> Hashable:
        """Equal for a schema and itself, and for small schemas that say the same. Flat ones, in any document."""
        if id(schema) not in self._keys:
            self._keys[id(schema)] = schema, self._key_of(schema, depth)
        return self._keys[id(schema)][1]

    def _key_of(self, schema: Any, depth: int) -> Hashable:
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else object()
        plain = repr([(keyword, value) for keyword, value in schema.items() if keyword in _PLAIN])
        others = (_NESTING | _COMBINING).intersection(schema)
        if not others:
            return plain
        if depth > _DEEPEST_COMPARED or not others <= {"$ref", "items", "anyOf"}:
            return object()  # Not its id: a key outlives its document.
        children = [schema.get("items", True), *(schema.get("anyOf") or ())]
        parts = plain, schema.get("$ref"), "items" in schema, *(self.key(child, depth + 1) for child in children)
        return self._small_schemas.setdefault(parts, object())

    def distinct(self, schemas: Iterable[Any]) -> dict[Hashable, Any]:
        """The schemas that say anything, by their keys. One that only refers to another is replaced by it."""
        found = {}
        for schema in schemas:
            while isinstance(schema, dict) and schema.get("$ref") is not None and len(_READ.intersection(schema)) == 1:
                self.budget.spend(1)
                schema = resolve(schema["$ref"], self.root)
            if schema is False or (isinstance(schema, dict) and not _READ.isdisjoint(schema)):
                found[self.key(schema)] = schema
        return found

    def all_of(self, schemas: Iterable[Any]) -> list[Parts]:
        """The ways in which a value can satisfy all these schemas."""
        found: list[Parts] = [()]
        for schema in schemas:
            found = self._product(found, self._alternatives_of(schema))
        return found

    def _alternatives_of(self, schema: Any) -> list[Parts]:
        if isinstance(schema, bool):
            return [()] if schema else []
        if id(schema) not in self._alternatives:
            self._alternatives[id(schema)] = schema, self._multiplied_out(schema)
        return self._alternatives[id(schema)][1]

    def _multiplied_out(self, schema: dict[str, Any]) -> list[Parts]:
        own: list[Parts] = [()] if _OWN.isdisjoint(schema) else [(schema,)]
        if _COMBINING.isdisjoint(schema):
            return own
        referred = [resolve(schema["$ref"], self.root)] if schema.get("$ref") is not None else []
        found = self._product(own, self.all_of(self.distinct([*referred, *(schema.get("allOf") or ())]).values()))
        for keyword in ("anyOf", "oneOf"):
            if schema.get(keyword):
                union = [parts for option in schema[keyword] for parts in self._alternatives_of(option)]
                found = self._product(found, union)
        return [*found, (_NULL,)] if schema.get("nullable") is True else found

    def _product(self, left: list[Parts], right: list[Parts]) -> list[Parts]:
        count = len(left) * len(right)
        if count > _MOST_ALTERNATIVES_OF_PRESENCE and len(left) > 1 and _asks_only_for_presence(right):
            # "This or that is required" doubles the object each time. As a condition, it only lets its names stand.
            right = [({"then": {"anyOf": [part for parts in right for part in parts]}},)]
        elif count > _MOST_ALTERNATIVES:
            raise TooCostlyError(f"its unions multiply into more than {_MOST_ALTERNATIVES} alternatives")
        self.budget.spend(len(left) * sum(1 + len(parts) for parts in right) + len(right) * sum(map(len, left)))
        merged = ({self.key(part): part for part in first + second} for first in left for second in right)
        return list({frozenset(parts): tuple(parts.values()) for parts in merged}.values())


def _asks_only_for_presence(alternatives: list[Parts]) -> bool:
    keywords = (_OWN.intersection(part) for parts in alternatives for part in parts)
    return len(alternatives) > 1 and all(stated == {"required"} for stated in keywords)
