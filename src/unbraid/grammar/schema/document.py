"""One JSON Schema: whether it is valid, where its references lead, and how its unions multiply out.

It is walked once, when the `Document` is made. Whatever reads it later may trust the types of its keywords.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from unbraid.grammar.rules.grammar import Budget, TooCostlyError
from unbraid.grammar.schema.patterns import LONGEST_PATTERN, check_pattern
from unbraid.tools.keywords import TYPES, resolve, standard_type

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

_IN_PLACE = ("allOf", "anyOf", "oneOf")
_LONGEST_PLACE = 300


class Document:
    """A `ValueError` says where and how the schema is wrong, as a sentence that lacks its subject."""

    def __init__(self, root: Any, budget: Budget) -> None:
        self.root = root
        self.budget = budget
        # Each entry holds its schema, so that no other object can come to have that id.
        self._keys: dict[int, tuple[Any, Hashable]] = {}
        self._alternatives: dict[int, tuple[Any, list[Parts]]] = {}
        self._small_schemas: dict[Hashable, object] = {}
        self._targets: dict[str, Any] = {}
        try:
            self._walk()
        except ValueError as error:
            raise ValueError(f"is invalid: {error}") from None

    def _walk(self) -> None:
        """Check each schema that the root leads to, and resolve its reference. A keyword set to `null` is absent."""
        places: dict[int, str] = {}
        same_value: dict[int, list[int]] = {}
        waiting = [("#", self.root)]
        while waiting:
            place, schema = waiting.pop()
            if isinstance(schema, bool) or id(schema) in places:
                continue
            if not isinstance(schema, dict):
                raise ValueError(f"{place} must be an object or a boolean, not {schema!r:.80}")
            places[id(schema)] = place
            self.budget.spend(1)
            _check_keywords(place, schema, self.budget)
            combined = [child for keyword in _IN_PLACE for child in schema.get(keyword) or ()]
            if (reference := schema.get("$ref")) is not None:
                self._targets[reference] = target = resolve(reference, self.root)
                waiting.append((reference, target))
                combined.append(target)
            waiting += _children(place[-_LONGEST_PLACE:], schema)
            if combined:
                same_value[id(schema)] = list(map(id, combined))
        # A schema may come back to itself only by way of a member or an item.
        try:
            TopologicalSorter(same_value).prepare()
        except CycleError as circle:
            place = places[circle.args[1][0]]
            raise ValueError(f"{place} leads into a circle of $refs that describes nothing") from None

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
                schema = self._targets[schema["$ref"]]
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
        referred = [self._targets[schema["$ref"]]] if schema.get("$ref") is not None else []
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


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def _is_type(value: Any) -> bool:
    return bool(value) and all(standard_type(name) for name in (value if _is_list(value) else [value]))


_DEMANDS: tuple[tuple[str, str, Callable[[Any], bool]], ...] = (
    ("type", f"one of {', '.join(TYPES)}, or a list of them", _is_type),
    ("$ref pattern format", "a string", lambda value: isinstance(value, str)),
    ("required", "a list of names", lambda value: _is_list(value) and all(isinstance(name, str) for name in value)),
    ("enum", "a list", _is_list),
    ("allOf anyOf oneOf", "a list of schemas, and not empty", lambda value: _is_list(value) and bool(value)),
    ("prefixItems", "a list of schemas", _is_list),
    ("properties patternProperties", "an object", lambda value: isinstance(value, dict)),
    ("minimum maximum", "a number", _is_number),
    # Draft 4 and OpenAPI 3.0 write these as flags.
    ("exclusiveMinimum exclusiveMaximum", "a number", lambda value: _is_number(value) or isinstance(value, bool)),
    ("multipleOf", "a number above 0", lambda value: _is_number(value) and value > 0),
    (
        "minLength maxLength minItems maxItems minProperties maxProperties",
        "a whole number, 0 or more",
        lambda value: _is_number(value) and value >= 0 and value == int(value),
    ),
)
_DEMAND_OF = {keyword: (wanted, test) for keywords, wanted, test in _DEMANDS for keyword in keywords.split()}


def _check_keywords(place: str, schema: dict[str, Any], budget: Budget) -> None:
    for keyword, value in schema.items():
        if value is not None and keyword in _DEMAND_OF:
            wanted, test = _DEMAND_OF[keyword]
            if not test(value):
                raise ValueError(f"{place}/{keyword} must be {wanted}, not {value!r:.80}")
    for pattern in (schema.get("pattern") or "", *(schema.get("patternProperties") or ())):
        if len(pattern) > LONGEST_PATTERN:
            continue
        budget.spend(len(pattern))
        try:
            check_pattern(pattern)
        except ValueError as error:
            raise ValueError(f"the pattern {pattern!r:.200} in {place} is not a regular expression: {error}") from None


def _children(place: str, schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for keyword in ("properties", "patternProperties"):
        for name, child in (schema.get(keyword) or {}).items():
            yield f"{place}/{keyword}/{name}", child
    for keyword in (*_IN_PLACE, "prefixItems", "items"):
        if _is_list(children := schema.get(keyword)):
            for position, child in enumerate(children or ()):
                yield f"{place}/{keyword}/{position}", child
        elif children is not None:
            yield f"{place}/{keyword}", children
    for keyword in ("additionalProperties", "additionalItems", "propertyNames"):
        if schema.get(keyword) is not None:
            yield f"{place}/{keyword}", schema[keyword]
