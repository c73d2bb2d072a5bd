"""A value written as raw text between tags, whose JSON type comes from a flag or from the tool's schema."""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.scanner import Broken, Scanner
from unbraid.engine.syntax.fast_strings import shared_raw_path
from unbraid.engine.syntax.json_values import JSON
from unbraid.engine.syntax.literals import PYTHON_CONSTANTS, Literals, escape, is_json_word
from unbraid.engine.syntax.python_values import PYTHON
from unbraid.engine.syntax.raw_string import RawString
from unbraid.engine.syntax.values import read_value
from unbraid.tools.schema import STRING, Schema, Types

UNCLOSED_VALUE: Final = "a value's closing tag was missing"
ENDLESS_VALUE: Final = "a value never ends"

_OPTIONAL_STRING: Final = frozenset({"string", "null"})
_TYPE_BY_FIRST_CHARACTER: Final = {
    "t": "boolean",
    "f": "boolean",
    "n": "null",
    "{": "object",
    "[": "array",
    "(": "array",
}
_is_whole_number: Final = re.compile(r"-?[0-9]+(?:\.0+)?|-?[0-9.]+[eE]\+?[0-9]+").fullmatch


def raw_value(
    call: CallBuilder, schema: Schema, depth: int, is_string: bool | None = None, first_newline: str | None = None
) -> RawString:
    """Where a value's text goes. `is_string` is what its flag says, if it has one."""
    if is_string or (is_string is None and schema.types == STRING):
        return RawString(call.out, first_newline)
    return _TypedValue(call, schema, depth, is_string is False, first_newline)


class _TypedValue(RawString):
    """A value that may not be a string waits for its end. An optional string waits only while it could be null."""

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
            if not self._may_stream:
                return
            text = "".join(self._held)
            if "null".startswith(text) or "None".startswith(text):
                return
            self._held = None
            self._out = self._call.out
            self._out.append('"')
        self._out.append(escape(text))

    def fast_path(self, scan: Scanner, markers: MarkerSet, ending: MarkupPath | None) -> MarkupPath | None:
        if self._held is None:
            return super().fast_path(scan, markers, ending)
        if self._may_stream or self._newline:
            return None
        scan.send_json_to(self._held)
        return shared_raw_path(markers, self._newlines, str, ending)

    def finish(self) -> None:
        super().finish()
        if self._held is not None:
            text = "".join(self._held)
            self._call.out.append(self._other_than_string(text) or encode_basestring(text))

    def _other_than_string(self, text: str) -> str | None:
        word = text.strip(WHITESPACE)
        types = self._schema.types
        if types is not None and not self._is_json:
            return None if text in self._schema.strings else self._typed(word, types)
        if is_json_word(word):
            return word
        found = self._container(JSON, word, mends=self._is_json)
        if found is None and self._is_json:
            return self._typed(word, None)
        return found

    def _typed(self, word: str, types: Types | None) -> str | None:
        """The value as JSON, if it reads as one of these types other than a string."""
        word = PYTHON_CONSTANTS.get(word, word)
        kind = _TYPE_BY_FIRST_CHARACTER.get(word[:1]) or ("integer" if _is_whole_number(word) else "number")
        if types is not None and kind not in types:
            return None
        if kind not in ("object", "array"):
            return word if is_json_word(word) else None
        found = self._container(JSON, word, mends=True) or self._container(PYTHON, word, mends=True)
        if found is None or not found.lstrip(WHITESPACE).startswith(("{", "[")):  # `(1)` is no container.
            return None
        return found

    def _container(self, literals: Literals, text: str, mends: bool) -> str | None:
        if not text.startswith(("{", "[", "(", '"')):
            return None
        scan = Scanner(text, ended=True)
        out: list[str] = []
        repairs = Repairs()
        try:
            next(read_value(literals, scan, out, repairs, self._depth), None)
        except Broken as error:
            if error.kind == "limit":
                raise
            return None
        if scan.available() or (repairs.notes and not mends):
            return None
        self._call.repairs.add(repairs)
        return "".join(out)
