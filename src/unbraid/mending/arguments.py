"""Arguments that do not fit their tool, and the one change that makes them fit. All else stays as it was written."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from unbraid.mending.faults import Fault
from unbraid.tools.conforming import type_of
from unbraid.tools.schema import UNKNOWN, Schema

_DEEPEST = 16
_MOST_ENCODINGS = 3
_WRAPPERS = ("arguments", "parameters", "args")
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_PYTHON_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|True|False|None""")
_PUNCTUATION = re.compile(r"[\s,:]*")


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_decode = json.JSONDecoder(parse_int=float, parse_constant=_refuse).raw_decode  # Python refuses very long integers.


class Fitted(NamedTuple):
    arguments: str
    faults: tuple[Fault, ...] = ()


def value_end(text: str, start: int = 0) -> int | None:
    """Where the JSON value that begins here ends, if there is one."""
    try:
        return _decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def is_json(text: str) -> bool:
    return value_end(text) == len(text)


def is_object(text: str) -> bool:
    text = text.strip()
    return text.startswith("{") and is_json(text)


def fits(arguments: str, schema: Any) -> bool:
    from unbraid.tools import validation  # It is slow to import, and most replies have no call.

    return is_object(arguments) and validation.fits(schema, arguments)


def has_only_declared_keys(arguments: str, schema: Any) -> bool:
    """A schema allows any other key unless it says not, so that nearly any object fits a tool that requires nothing."""
    types = Schema.of(schema)
    if isinstance(schema, dict):
        lists_no_keys = "properties" not in schema and not types.declared()
        if lists_no_keys or schema.get("additionalProperties") or schema.get("patternProperties"):
            return True
    return all(map(types.declares, _decode(arguments.strip())[0]))


def fitted(arguments: str, schema: Any, name: str) -> Fitted | None:
    """The arguments of the tool `name` as they are if they fit, or else decoded and retyped if they then do."""
    if fits(arguments, schema):
        return Fitted(arguments)
    types = Schema.of(schema)
    decoded = _decoded(arguments, types, name)
    if not is_object(decoded):
        return None
    faults = () if decoded == arguments else (Fault.DOUBLE_ENCODED,)
    if faults and fits(decoded, schema):
        return Fitted(decoded, faults)
    typed = _retyped(decoded.strip(), types)
    return Fitted(typed, (*faults, Fault.WRONG_TYPE)) if fits(typed, schema) else None


def begins_well(beginning: str, schema: Any) -> bool:
    """Whether nothing in the beginning of a call's arguments would have to change."""
    beginning = beginning.lstrip()
    if not beginning.startswith("{"):
        return not beginning
    types = Schema.of(schema)
    for key, start, end in _members(beginning):
        member = types.member(key)
        if end is None:  # `"edits": "[{\"old\": ...`
            is_wrapper = key in _WRAPPERS and not types.declares(key)
            return not is_wrapper and (beginning[start : start + 1] != '"' or "string" in (member.types or ["string"]))
        if _retyped(beginning[start:end], member) != beginning[start:end]:
            return False
    return True


def _decoded(arguments: str, schema: Schema, name: str) -> str:
    """`"{\\"a\\": 1}"`, `{"arguments": {"a": 1}}` and `{"name": "f", "arguments": {"a": 1}}` are all `{"a": 1}`."""
    for _ in range(_MOST_ENCODINGS):
        text = arguments.strip()
        if not is_json(text):
            break
        members = list(_members(text)) if text[0] == "{" else []
        members = [each for each in members if (each[0], text[each[1] : each[2]]) != ("name", json.dumps(name))]
        if text[0] == '"':
            arguments = _decode(text)[0]
        elif len(members) == 1 and members[0][0] in _WRAPPERS and not schema.declares(members[0][0]):
            arguments = text[members[0][1] : members[0][2]]
        else:
            break
    return arguments


def _retyped(value: str, schema: Schema, depth: int = 0) -> str:
    if schema is UNKNOWN or depth > _DEEPEST:
        return value
    kind = type_of(value)
    if kind in ("object", "array"):
        pieces, at = [], 0
        for position, (key, start, end) in enumerate(_members(value)):
            member = schema.member(key) if kind == "object" else schema.item(position)
            pieces += [value[at:start], _retyped(value[start:end], member, depth + 1)]
            at = end or len(value)
        return "".join(pieces) + value[at:]
    if schema.types is None or kind in schema.types or kind == "null":
        return value
    if kind != "string":
        return f'"{value}"' if "string" in schema.types else value
    inner = _as_json(_decode(value)[0].strip())
    return _retyped(inner, schema, depth + 1) if is_json(inner) and type_of(inner) in schema.types else value


def _as_json(text: str) -> str:
    """Llama writes a list as Python prints it: `['a', True]`. With a backslash, it may mean something else there."""
    if is_json(text) or "\\" in text:
        return text
    return _PYTHON_TOKEN.sub(
        lambda token: _PYTHON_CONSTANTS.get(token[0]) or json.dumps(token[0][1:-1], ensure_ascii=False), text
    )


def _members(container: str) -> Iterator[tuple[str, int, int | None]]:
    """Each member's key, and where its value starts and ends. In a cut container, the last may have no end."""

    def after_punctuation(at: int) -> int:
        found = _PUNCTUATION.match(container, at)
        return found.end() if found else at

    at = after_punctuation(1)
    while container[at : at + 1] not in ("}", "]", ""):
        key = ""
        if container[0] == "{":
            if container[at] != '"' or value_end(container, at) is None:
                return
            key, at = _decode(container, at)
            at = after_punctuation(at)
        end = value_end(container, at)
        yield key, at, end
        if end is None:
            return
        at = after_punctuation(end)
