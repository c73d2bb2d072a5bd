"""A value written as raw text between tags, whose JSON type comes from a flag or from the tool's schema."""

import re
from json.encoder import encode_basestring

from unbraid.engine.builder import CallBuilder, Repairs
from unbraid.engine.scanner import END, NEVER, Broken, Lane, Scanner
from unbraid.engine.stops import WHITESPACE, Stops
from unbraid.schema import STRING, Schema, Types
from unbraid.syntax.json_values import JSON
from unbraid.syntax.literals import PYTHON_CONSTANTS, Literals, escape, is_json_word
from unbraid.syntax.python_values import PYTHON

UNCLOSED_VALUE = "a value's closing tag was missing"

_OPTIONAL_STRING = frozenset({"string", "null"})
_NULLS = ("null", "None")
_TYPE_BY_FIRST_CHARACTER = {"t": "boolean", "f": "boolean", "n": "null", "{": "object", "[": "array", "(": "array"}
_is_whole_number = re.compile(r"-?[0-9]+(?:\.0+)?|-?[0-9.]+[eE]\+?[0-9]+").fullmatch


class RawValue:
    """Collects a value's `pieces`. A string streams as it arrives; anything else waits for `finish`."""

    __slots__ = ("_call", "_depth", "_is_json", "_may_be_null", "_schema", "padding", "pieces", "streams")

    def __init__(self, call: CallBuilder, schema: Schema, depth: int, is_string: bool | None = None) -> None:
        self._call = call
        self._schema = schema
        self._depth = depth
        self._is_json = is_string is False
        self._may_be_null = is_string is None and schema.types == _OPTIONAL_STRING
        self.pieces: list[str] = []
        self.padding = 0
        """Characters at the start that are markup."""
        self.streams = schema.types == STRING if is_string is None else is_string
        if self.streams:
            call.out.append('"')

    def flush(self) -> None:
        pieces = self.pieces
        if self.padding and pieces:
            text = "".join(pieces)
            pieces[:], self.padding = [text[self.padding :]], max(self.padding - len(text), 0)
        if self._may_be_null and not any(null.startswith("".join(pieces)) for null in _NULLS):
            self._may_be_null, self.streams = False, True
            self._call.out.append('"')
        if self.streams and pieces:
            self._call.out.append(escape("".join(pieces)))
            pieces.clear()

    def lane(self, stops: Stops) -> Lane | None:
        if self.padding or self._may_be_null:
            return None
        return (stops.wake_or_escape, self._call.out, NEVER) if self.streams else (stops.wake, self.pieces, NEVER)  # type: ignore[return-value]

    def finish(self) -> None:
        self.flush()
        self._call.out.append('"' if self.streams else self._as_json("".join(self.pieces)))

    def _as_json(self, text: str) -> str:
        types, word = self._schema.types, text.strip(WHITESPACE)
        if types is None or self._is_json:
            found = word if is_json_word(word) else self._container(JSON, word, mends=self._is_json)
            if found is None and self._is_json:
                found = self._typed(word, None)
        else:
            found = None if text in self._schema.strings else self._typed(word, types)
        return encode_basestring(text) if found is None else found

    def _typed(self, word: str, types: Types | None) -> str | None:
        """The value as JSON, if it reads as one of these types other than a string."""
        word = PYTHON_CONSTANTS.get(word, word)
        kind = _TYPE_BY_FIRST_CHARACTER.get(word[:1]) or ("integer" if _is_whole_number(word) else "number")
        if types is not None and kind not in types:
            return None
        if kind in ("object", "array"):
            found = self._container(JSON, word, mends=True) or self._container(PYTHON, word, mends=True)
            return found if found and found.lstrip(WHITESPACE).startswith(("{", "[")) else None  # not `(1)`
        return word if is_json_word(word) else None

    def _container(self, syntax: Literals, text: str, mends: bool) -> str | None:
        if not text.startswith(("{", "[", "(", '"')):
            return None
        scan = Scanner(text, ended=True)
        out: list[str] = []
        repairs: Repairs = {}
        try:
            next(syntax.read_value(scan, out, repairs, self._depth), None)
        except Broken as error:
            if error.kind == "limit":
                raise
            return None
        if scan.peek() is not END or (repairs and not mends):
            return None
        self._call.repairs |= repairs
        return "".join(out)
