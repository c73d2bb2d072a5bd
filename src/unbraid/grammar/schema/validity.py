"""Whether a JSON Schema is one: the keywords that the grammar reads must have the types that the standard gives."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from unbraid.grammar.rules.budget import Budget
from unbraid.grammar.schema.patterns import LONGEST_PATTERN, check_pattern
from unbraid.tools.keywords import TYPES, resolve, standard_type

_IN_PLACE = ("allOf", "anyOf", "oneOf")
_LONGEST_PLACE = 300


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


def check_schema(root: Any, budget: Budget) -> None:
    """Raise a `ValueError` that says where and how the schema is wrong.

    A keyword set to `null` counts as absent, and a definition to which nothing refers is not looked at.
    """
    seen: dict[int, tuple[str, Any]] = {}
    waiting = [("#", root)]
    while waiting:
        place, schema = waiting.pop()
        if isinstance(schema, bool) or id(schema) in seen:
            continue
        if not isinstance(schema, dict):
            raise ValueError(f"{place} must be an object or a boolean, not {schema!r:.80}")
        seen[id(schema)] = place, schema
        budget.spend(1)
        _check_keywords(place, schema, budget)
        waiting.extend(_children(place[-_LONGEST_PLACE:], schema, root))
    grounded: set[int] = set()
    for place, schema in seen.values():
        _check_grounded(place, schema, root, set(), grounded)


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


def _children(place: str, schema: dict[str, Any], root: Any) -> Iterator[tuple[str, Any]]:
    if (reference := schema.get("$ref")) is not None:
        yield reference, resolve(reference, root)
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


def _check_grounded(place: str, schema: Any, root: Any, path: set[int], grounded: set[int]) -> None:
    """A schema may come back to itself only by way of a member or an item."""
    if isinstance(schema, bool) or id(schema) in grounded:
        return
    if id(schema) in path:
        raise ValueError(f"{place} leads into a circle of $refs that describes nothing")
    children = [child for keyword in _IN_PLACE for child in schema.get(keyword) or ()]
    if schema.get("$ref") is not None:
        children.append(resolve(schema["$ref"], root))
    path.add(id(schema))
    for child in children:
        _check_grounded(place, child, root, path, grounded)
    path.remove(id(schema))
    grounded.add(id(schema))
