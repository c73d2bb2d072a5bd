"""A value written as raw text between tags, whose JSON type comes from a flag or from the tool's schema."""

import re
from json.encoder import encode_basestring

from unbraid.engine.builder import CallBuilder, Repairs
from unbraid.engine.lanes import Lane
from unbraid.engine.scanner import END, Broken, Scanner
from unbraid.engine.stops import WHITESPACE, Stops
from unbraid.schema import STRING, Schema, Types
from unbraid.syntax.json_values import JSON
from unbraid.syntax.literals import PYTHON_CONSTANTS, Literals, is_json_word
from unbraid.syntax.python_values import PYTHON
from unbraid.syntax.raw_string import RawString, raw_lane
from unbraid.syntax.values import ValueReader

UNCLOSED_VALUE = "a value's closing tag was missing"

_OPTIONAL_STRING = frozenset({"string", "null"})
_NULLS = ("null", "None")
_TYPE_BY_FIRST_CHARACTER = {"t": "boolean", "f": "boolean", "n": "null", "{": "object", "[": "array", "(": "array"}
_is_whole_number = re.compile(r"-?[0-9]+(?:\.0+)?|-?[0-9.]+[eE]\+?[0-9]+").fullmatch


def raw_value(
    call: CallBuilder, schema: Schema, depth: int, is_string: bool | None = None, first_newline: str | None = None
) -> RawString:
    """Where a value's text goes. `is_string` is what its flag says, if it has one."""
    if is_string or (is_string is None and schema.types == STRING):
        return RawString(call.out, first_newline)
    return _TypedValue(call, schema, depth, is_string is False, first_newline)


class _TypedValue(RawString):
    """A value that may not be a string waits for its end. An optional string waits only while it could be null."""

    __slots__ = ("_call", "_depth", "_held", "_is_json", "_may_stream", "_schema")

    def __init__(self, call: CallBuilder, schema: Schema, depth: int, is_json: bool, first_newline: str | None) -> None:
        super().__init__([], first_newline)
        self._call = call
        self._schema = schema
        self._depth = depth
        self._is_json = is_json
        self._may_stream = not is_json and schema.types == _OPTIONAL_STRING
        self._held: list[str] | None = []

    def _add(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
            if not self._may_stream or any(null.startswith("".join(self._held)) for null in _NULLS):
                return
            text, self._held, self.out = "".join(self._held), None, self._call.out
            self.out.append('"')
        super()._add(text)

    def lane(self, scan: Scanner, stops: Stops, ending: Lane | None) -> Lane | None:
        if self._held is None:
            return super().lane(scan, stops, ending)
        scan.out = self._held
        return None if self._may_stream or self._newline else raw_lane(stops, self._newlines, str, ending)

    def finish(self) -> None:
        super().finish()
        if self._held is not None:
            self._call.out.append(self._as_json("".join(self._held)))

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
            next(ValueReader(syntax, scan, out, repairs, self._depth).read(), None)
        except Broken as error:
            if error.kind == "limit":
                raise
            return None
        if scan.peek() is not END or (repairs and not mends):
            return None
        self._call.repairs |= repairs
        return "".join(out)
