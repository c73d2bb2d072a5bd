"""Give values the types that a schema allows, where the model wrote another and its text reads as an allowed one."""

import json
import re
from typing import Final

from unbraid.tools.json_text import Member, as_list, as_object, members_of
from unbraid.tools.schema import UNKNOWN, Schema, Types

_DEEPEST: Final = 16
_PADDED_NUMBER: Final = re.compile(r"(-?)0*((?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)").fullmatch
_is_whole_number: Final = re.compile(r"-?[0-9]+(?:\.0+)?|-?[0-9.]+[eE]\+?[0-9]+").fullmatch
_TYPE_BY_FIRST_CHARACTER: Final = {
    '"': "string",
    "t": "boolean",
    "f": "boolean",
    "n": "null",
    "{": "object",
    "[": "array",
}
_TYPE_OF_SCALAR: Final[dict[type, str]] = {str: "string", bool: "boolean", int: "integer", float: "number"}
_decode: Final = json.JSONDecoder().raw_decode


def type_of(value: str) -> str:
    """The type of a value that is given as JSON text."""
    return _TYPE_BY_FIRST_CHARACTER.get(value[:1]) or ("integer" if _is_whole_number(value) else "number")


def scalar_in(text: str, types: Types) -> str | None:
    """The number or the truth value that a text reads as, if that has one of these types. `08` reads as 8."""
    number = _PADDED_NUMBER(text)
    if number is None and text not in ("true", "false"):
        return None
    scalar = number[1] + number[2] if number else text
    return scalar if type_of(scalar) in types else None


def plainly_conforms(arguments: str, schema: Schema) -> bool:
    """A quick look, which spares most calls being taken apart by `conformed`."""
    try:
        return _has_allowed_types(_decode(arguments)[0], schema, 0)
    except (ValueError, RecursionError):  # Python refuses very long integers.
        return False


def _has_allowed_types(container: object, schema: Schema, depth: int) -> bool:
    if schema is UNKNOWN or depth > _DEEPEST:
        return True
    if isinstance(container, dict):
        return all(_is_allowed(value, schema.member(key), depth) for key, value in container.items())
    if not (isinstance(container, list) and schema.has_one_kind_of_item()):
        return False
    item = schema.item(0)
    return all(_is_allowed(value, item, depth) for value in container)


def _is_allowed(value: object, schema: Schema, depth: int) -> bool:
    kind = _TYPE_OF_SCALAR.get(type(value))
    if kind is None:
        return value is None or _has_allowed_types(value, schema, depth + 1)
    return schema.types is None or kind in schema.types


def conformed(value: str, schema: Schema, depth: int = 0) -> str:
    """A value as JSON text, unchanged if all its scalars have allowed types. A null is never changed."""
    kind = type_of(value)
    if kind in ("object", "array"):
        return value if schema is UNKNOWN or depth > _DEEPEST else _conformed_container(value, schema, depth)
    if schema.types is None or kind in schema.types or kind == "null":
        return value
    if kind == "string":
        return scalar_in(json.loads(value).strip(), schema.types) or value
    return f'"{value}"' if "string" in schema.types else value


def _conformed_container(container: str, schema: Schema, depth: int) -> str:
    written = members_of(container)
    members: list[Member] = []
    for position, (key, value) in enumerate(written):
        if container[0] == "[":
            members.append((key, conformed(value, schema.item(position), depth + 1)))
        else:
            members.append((key, conformed(value, schema.member(key), depth + 1)))
    if members == written:
        return container
    return as_list([item for _, item in members]) if container[0] == "[" else as_object(members)


def with_repeats_as_lists(value: str, schema: Schema, depth: int = 0) -> str:
    """A value in whose objects each key that is repeated stands once, for the list of its values."""
    if value[0] not in "{[" or depth > _DEEPEST:
        return value
    members = members_of(value)
    if value[0] == "[":
        items = [with_repeats_as_lists(item, schema.item(at), depth + 1) for at, (_, item) in enumerate(members)]
        return as_list(items) if items else value
    by_key: dict[str, list[str]] = {}
    for key, member in members:
        by_key.setdefault(key, []).append(with_repeats_as_lists(member, schema.member(key), depth + 1))
    merged = [(key, _one_or_list(values, schema.member(key))) for key, values in by_key.items()]
    return as_object(merged) if merged else value


def _one_or_list(values: list[str], schema: Schema) -> str:
    is_lone_entry = values[0].startswith("{") and schema.types == frozenset({"array"})
    return conformed(as_list(values), schema) if len(values) > 1 or is_lone_entry else values[0]
