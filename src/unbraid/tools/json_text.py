"""Take valid JSON apart one level at a time, so that what is not changed stays as it was written."""

import json
import re
from json.encoder import encode_basestring
from typing import Final

Member = tuple[str, str]
"""A key, and its value as JSON text. The items of a list have empty keys."""

_decode: Final = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_PUNCTUATION: Final = re.compile(r"[\s,:]*")


def members_of(container: str) -> list[Member]:
    """Those of an object or a list. One that is too deep to take apart has none."""
    members = []
    position = _next_value(container, 1)
    try:
        while container[position] not in "}]":
            key = ""
            if container[0] == "{":
                key, position = _decode(container, position)
                position = _next_value(container, position)
            end = _decode(container, position)[1]
            members.append((key, container[position:end]))
            position = _next_value(container, end)
    except RecursionError:
        return []
    return members


def keys_of(value: str) -> set[str]:
    """Those of an object. One that is too deep to take apart has none."""
    try:
        return set(_decode(value)[0])
    except RecursionError:
        return set()


def _next_value(container: str, position: int) -> int:
    found = _PUNCTUATION.match(container, position)
    return found.end() if found else position


def as_object(members: list[Member]) -> str:
    return "{" + ", ".join(f"{encode_basestring(key)}: {value}" for key, value in members) + "}"


def as_list(items: list[str]) -> str:
    return "[" + ", ".join(items) + "]"


def object_in(value: str) -> str | None:
    """The object that a value is, or that it holds if it is a string."""
    if not value.startswith('"'):
        return value if value.startswith("{") else None
    text: str = json.loads(value).strip(" \t\r\n")
    try:
        is_object = isinstance(json.loads(text, parse_int=str, parse_constant=_refuse), dict)
    except (ValueError, RecursionError):
        return None
    return text if is_object else None


def _refuse(constant: str) -> None:
    raise ValueError(constant)
