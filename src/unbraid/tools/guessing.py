"""What a model meant by a name or by arguments that no tool takes as they are written."""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.tools.json_text import keys_of, members_of, object_in
from unbraid.tools.offered import Tools
from unbraid.tools.schema import Schema

WRAPPER_KEYS: Final = ("arguments", "input")
"""Under these, models put all the arguments into one."""

NAMESPACE: Final = "functions."
# `3`, `call00003` or `toolu_01a2b3c4`, but not `add2`, whose letters happen to be hexadecimal.
_is_bare_id: Final = re.compile(r"(?:call|tool|toolu|functions?)?(?:[0-9]+|(?=.*[0-9])[0-9a-f]{8,})").fullmatch


def without_quotes(word: str) -> str:
    is_quoted = len(word) > 2 and word[0] == word[-1] and word[0] in "\"'"
    return word[1:-1] if is_quoted else word


def tools_named(name: str, tools: Tools) -> list[str]:
    """The offered tool whose name this is, in quotes, after `functions.`, or twice over as `f.f`."""
    meant = without_quotes(name).removeprefix(NAMESPACE)
    half = meant[: len(meant) // 2]
    if meant == f"{half}.{half}" and not tools.has(meant):
        meant = half
    return [meant] if tools.has(meant) else []


def tools_in_id(id: str, prefix: str, tools: Tools) -> list[str]:
    """The offered tools that an id such as `functions.f:0` may name, if its punctuation or its name is missing."""
    if prefix and id.startswith(prefix) and re.search(r"[a-zA-Z][0-9]+\Z", id):
        return []  # The punctuation is there, so `functions.add2` names `add2`, and is not the third call of `add`.
    letters = _letters(id)
    rest = letters.removeprefix(_letters(prefix))
    named = [name for name in tools.by_name() if _is_numbered(rest, name) or _is_numbered(letters, name)]
    if named:
        return named
    return list(tools.by_name()) if _is_bare_id(letters) else []


def _is_numbered(letters: str, name: str) -> bool:
    stem = _letters(name)
    return bool(stem) and letters.startswith(stem) and (letters == stem or letters[len(stem) :].isdecimal())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def unwrapped(arguments: str, schema: Schema) -> str | None:
    """The arguments inside, if they are all in one argument that the tool does not declare."""
    members = members_of(arguments)
    if len(members) != 1 or members[0][0] not in WRAPPER_KEYS or schema.declares(members[0][0]):
        return None
    return object_in(members[0][1])


def absent_keys(arguments: str, schema: Schema) -> set[str]:
    """Those that the schema declares and the arguments lack."""
    declared = set(schema.declared())
    return declared and declared - keys_of(arguments)


def runs_into_key(arguments: str, schema: Schema, quote: str) -> bool:
    """Whether a string holds a quote, a comma and then a key that the arguments lack: `users', where'id = 7`."""
    followers = re.findall(rf"{re.escape(encode_basestring(quote)[1:-1])}\s*,[\s,]*([\w.-]+)", arguments)
    return bool(followers) and not absent_keys(arguments, schema).isdisjoint(followers)


def has_required_keys(arguments: str, schema: Schema) -> bool:
    required = schema.required()
    return not required or keys_of(arguments).issuperset(required)
