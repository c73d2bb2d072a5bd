"""A value written as raw text between tags, whose JSON type comes from a flag or from the tool's schema."""

import math
from collections.abc import Container
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.scanner import Broken, Scanner
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.fast_strings import shared_raw_path
from unbraid.engine.syntax.json_strings import decode
from unbraid.engine.syntax.json_values import JSON
from unbraid.engine.syntax.literals import PYTHON_CONSTANTS, Literals, escape, is_json_word
from unbraid.engine.syntax.python_values import PYTHON
from unbraid.engine.syntax.raw_string import Layout, RawString
from unbraid.engine.syntax.values import check_backslashes, read_value
from unbraid.tools.conforming import scalar_in, type_of
from unbraid.tools.guessing import without_quotes
from unbraid.tools.schema import STRING, Schema, Types

_OPTIONAL_STRING: Final = frozenset({"string", "null"})
NO_LAYOUT: Final = Layout()


def check_key(key: str, parent: Schema) -> None:
    """A slip in the markup around a key must not turn a value into one: `<parameter=command: df -h</parameter>`."""
    has_signs = "<" in key or '"' in key
    if (has_signs or "'" in key) and not parent.declares(key) and (has_signs or parent.declares(without_quotes(key))):
        raise Broken(Fault.BAD_KEY, subject=key)


class Argument:
    """A raw value that is about to be read, and its place in the call. `is_string` is what its flag says, if any."""

    def __init__(
        self,
        call: CallBuilder,
        key: str,
        schema: Schema,
        parent: Schema,
        given: Container[str],
        depth: int,
        layout: Layout = NO_LAYOUT,
        lead: str = "",
        is_string: bool | None = None,
    ) -> None:
        self.start = call.scan.offset
        self.key = key
        self.schema = schema
        self.parent = parent
        self.given = given
        """The keys that its parent has so far."""
        self.depth = depth
        self.layout = layout
        self.lead = lead
        self.is_string = is_string

    def begin(self, call: CallBuilder, out: list[str]) -> RawString:
        """Where the value's text goes."""
        types = self.schema.types
        is_text = types == STRING
        if self.is_string is not None:
            is_text = self.is_string and (not types or "string" in types)
        tails = self.layout.tails(self.lead)
        return RawString(out, tails) if is_text else _TypedValue(self, call.repairs, out, tails)


class _TypedValue(RawString):
    """A value that may not be a string waits for its end. An optional string waits only while it could be null."""

    def __init__(self, argument: Argument, repairs: Repairs, out: list[str], tails: tuple[str, ...]) -> None:
        super().__init__([], tails)
        self._argument = argument
        self._repairs = repairs
        self._real_out = out
        self._may_stream = argument.is_string is None and argument.schema.types == _OPTIONAL_STRING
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
            self._out = self._real_out
            self._out.append('"')
        self._out.append(escape(text))

    def fast_path(self, scan: Scanner, markers: MarkerSet, ending: MarkupPath | None) -> MarkupPath | None:
        if self._held is None:
            return super().fast_path(scan, markers, ending)
        if self._may_stream or self._tail:
            return None
        scan.send_json_to(self._held)
        return shared_raw_path(markers, self._tails, str, ending)

    def finish(self) -> None:
        super().finish()
        if self._held is not None:
            text = "".join(self._held)
            self._real_out.append(self._other_than_string(text) or encode_basestring(text))

    def _other_than_string(self, text: str) -> str | None:
        word = text.strip(WHITESPACE)
        schema = self._argument.schema
        is_string = self._argument.is_string
        if is_string is False:
            return self._flagged_as_json(word, schema.types)
        if schema.types is None:
            return _if_finite(word) if is_json_word(word) else self._container(JSON, word, mends=False)
        if text in schema.strings:
            return None
        if "string" in schema.types:
            return self._if_it_fits(word, schema)
        found = self._typed(word, schema.types)
        if found is not None and is_string:
            self._repairs.note(Slip.WRONG_TYPE)
        return found

    def _if_it_fits(self, word: str, schema: Schema) -> str | None:
        """`(1, 2)` for a string or a list of strings, and the commit `12e3456` for a string or a number, are text."""
        repairs = self._repairs
        self._repairs = of_this_value = Repairs()
        try:
            found = self._typed(word, schema.types)
        except Broken as error:
            if error.kind == "limit":
                raise
            found = None
        self._repairs = repairs
        if found is None or _if_finite(found) is None or not (found == "null" or schema.admits(found)):
            return None
        repairs.add(of_this_value)
        return found

    def _flagged_as_json(self, word: str, types: Types | None) -> str | None:
        found = word if is_json_word(word) else self._container(JSON, word, mends=True)
        found = found or self._typed(word, None)
        if not types or found == "null" or (found is not None and type_of(found) in types):
            return found
        if found is None:
            return self._typed(word, types)
        allowed = scalar_in(decode([found[1:-1]]), types) if type_of(found) == "string" else None
        if allowed is None and "string" not in types:
            return found
        self._repairs.note(Slip.WRONG_TYPE)
        return allowed

    def _typed(self, word: str, types: Types | None) -> str | None:
        """The value as JSON, if it reads as one of these types other than a string."""
        word = PYTHON_CONSTANTS.get(word, word)
        kind = "array" if word.startswith("(") else type_of(word)
        if kind == "string" or (types is not None and kind not in types):
            return None
        if kind not in ("object", "array"):
            if is_json_word(word):
                return word
            padded = None if types is None or "string" in types else scalar_in(word, types)
            if padded is not None:
                self._repairs.note(Slip.LEADING_ZEROS)
            return padded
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
            next(read_value(literals, scan, out, repairs, self._argument.depth), None)
        except Broken as error:
            if error.kind == "limit":
                raise
            return None
        if scan.available() or (repairs.notes and not mends):
            return None
        if repairs.has_invalid_escape:
            check_backslashes(text)
        self._repairs.add(repairs)
        return "".join(out)


def _if_finite(value: str) -> str | None:
    """A client would read `12e3456` as infinity."""
    has_exponent = type_of(value) in ("integer", "number") and "e" in value.lower()
    return None if has_exponent and math.isinf(float(value)) else value
