"""Whether a call's arguments fit its tool's schema. Odd schemas never raise, and what cannot be judged fits."""

import functools
import json
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from unbraid.tools.keywords import resolve, standard_type
from unbraid.tools.patterns import is_found

_Errors = Iterator[ValidationError]
_STANDARD = Draft202012Validator.VALIDATORS

# References can make a small schema exponentially large.
_REFERENCES_FOR_ANY_VALUE = 2000
_REFERENCES_FOR_EACH_CHARACTER = 16


class _References:
    """Follows a schema's references, a bounded number of times."""

    def __init__(self, root: Any, most: int) -> None:
        self._root = root
        self._left = most

    def follow(self, validator: Any, reference: Any, value: Any, schema: Any) -> _Errors:
        self._left -= 1
        if self._left < 0:
            raise OverflowError("the schema's references are too many to follow")
        try:
            target = resolve(reference, self._root)
        except ValueError:
            return
        yield from validator.descend(value, target)


_references: ContextVar[_References] = ContextVar("references")


def fits(schema: Any, arguments: str, root: Any = None) -> bool:
    """`arguments` is JSON text. `schema` is `None` for a tool that has none, and may be a part of `root`."""
    if not isinstance(schema, (dict, bool)):
        return True
    try:
        is_whole = root is None or root is schema
        schema = _without_dialects(schema)
        root = schema if is_whole else _without_dialects(root)
        _references.set(_References(root, _REFERENCES_FOR_ANY_VALUE + _REFERENCES_FOR_EACH_CHARACTER * len(arguments)))
        return bool(_validator()(schema).is_valid(json.loads(arguments)))
    except Exception:  # The library raises whatever a keyword of the wrong type makes Python raise.
        return True


def _without_dialects(node: Any) -> Any:
    """At a `$schema`, the library would change to its own validator for that draft."""
    if isinstance(node, dict):
        return {
            key: _without_dialects(child) for key, child in node.items() if key != "$schema" or isinstance(child, dict)
        }
    return [*map(_without_dialects, node)] if isinstance(node, (list, tuple)) else node


@functools.cache
def _validator() -> Any:
    own = {
        "type": _type,
        "$ref": _reference,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "items": _items,
        # The library would run patterns through `re` for these, or fetch a URL.
        "unevaluatedProperties": _not_judged,
        "$dynamicRef": _not_judged,
        "unevaluatedItems": _not_judged,
    }
    extend: Any = validators.extend
    return extend(Draft202012Validator, own)


def _reference(validator: Any, reference: Any, value: Any, schema: Any) -> _Errors:
    return _references.get().follow(validator, reference, value, schema)


def _type(validator: Any, names: Any, value: Any, schema: Any) -> _Errors:
    types = [standard_type(name) for name in ([names] if isinstance(names, str) else names or ())]
    if None in types or (value is None and schema.get("nullable") is True):
        return
    if types and not any(validator.is_type(value, name) for name in types):
        yield ValidationError("the value has another type")


def _pattern(validator: Any, pattern: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and is_found(pattern, value) is False:
        yield ValidationError("the string does not match")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> _Errors:
    for key, member in value.items() if isinstance(value, dict) else ():
        for pattern, child in patterns.items():
            if is_found(pattern, key):
                yield from validator.descend(member, child)


def _additional_properties(validator: Any, child: Any, value: Any, schema: Any) -> _Errors:
    named = schema.get("properties") or {}
    patterns = schema.get("patternProperties") or {}
    for key, member in value.items() if isinstance(value, dict) else ():
        if key not in named and all(is_found(pattern, key) is False for pattern in patterns):
            yield from validator.descend(member, child)


def _items(validator: Any, items: Any, value: Any, schema: Any) -> _Errors:
    """Before draft 2020, a list here meant what `prefixItems` means now."""
    keyword: Any = _STANDARD["prefixItems" if isinstance(items, list) else "items"]
    yield from keyword(validator, items, value, schema)


def _not_judged(validator: Any, argument: Any, value: Any, schema: Any) -> _Errors:
    yield from ()
