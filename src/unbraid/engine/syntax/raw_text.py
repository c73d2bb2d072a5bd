"""Text between markers, which has no escapes of its own: how it becomes JSON.

It is a string, unless a flag or the tool's schema gives it another type. A string streams. Anything else waits for its
end, since `12` may go on as `12 apples`. Where the text ends is the business of `raw_end`.
"""

import math
import re
import sys
from collections.abc import Container
from json.encoder import encode_basestring
from typing import Final, NamedTuple

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.feed import Escapes, InString
from unbraid.engine.markers import END, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder, Notes
from unbraid.engine.scanner import Scanner, Steps, run_to_end
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.containers import (
    PYTHON_CONSTANTS,
    Literals,
    Write,
    check_backslashes,
    escape,
    is_json_word,
    read_value,
)
from unbraid.engine.syntax.json import JSON, decode
from unbraid.engine.syntax.python import PYTHON
from unbraid.tools.conforming import scalar_in, type_of
from unbraid.tools.guessing import without_quotes
from unbraid.tools.schema import STRING, Schema, Types

_WINDOWS_NEWLINES: Final = ("\r\n", "\n", "\r")
_OPTIONAL_STRING: Final = frozenset({"string", "null"})

# Strings


class Layout:
    """The whitespace that a syntax writes on each side of a value. That much is markup, and any more is the value's."""

    def __init__(self, lead: str = "", tail: str = "") -> None:
        self.is_padded = tail.startswith("\n")
        """Each tag has its own line."""
        self.lead = lead or "\n" * self.is_padded
        self.tail = tail
        self._tails = tuple(tail[:length] for length in range(len(tail), 0, -1))
        steps = [r"\r?\n" if char == "\n" else re.escape(char) for char in self.lead]
        self._lead = re.compile(_any_beginning(steps))
        self._unfinished_lead = re.compile(_any_beginning(steps[:-1]) + r"\r?" * ("\n" in self.lead))

    def read_lead(self, scan: Scanner) -> Steps[str]:
        while scan.waits_for(self._unfinished_lead):
            yield None
        return scan.consume(self._lead)

    def tails(self, lead: str) -> tuple[str, ...]:
        """What may be markup at a value's end. A carriage return is, if the newline before the value had one."""
        return _WINDOWS_NEWLINES if lead == "\r\n" and self.is_padded else self._tails


def _any_beginning(steps: list[str]) -> str:
    return "".join(f"(?:{step}" for step in steps) + ")?" * len(steps)


def _final_tail(text: str, tails: tuple[str, ...]) -> str:
    for tail in tails:
        if text.endswith(tail):
            return tail
    return ""


class RawEscapes(Escapes):
    """Raw text up to one of the markers. Of `tails`, the first in which it ends is markup."""

    def __init__(self, markers: MarkerSet, tails: tuple[str, ...] = ()) -> None:
        super().__init__(markers.first_chars.union(*tails))
        self.markers = markers
        self.tails = tails
        self._sign = min(markers.first_chars) if len(markers.first_chars) == 1 else ""  # All text holds "".

    def split(self, text: str) -> tuple[str, str] | None:
        sure = text
        if self._sign in text and (marker := self.markers.patterns().open_ended.search(text)):
            if marker.lastindex:
                return None
            sure = text[: marker.start()]
        for tail in self.tails:
            if sure.endswith(tail):
                sure = sure.removesuffix(tail)
                break
        return encode_basestring(sure)[1:-1], text[len(sure) :]


class RawString:
    """Writes raw text as a JSON string."""

    def __init__(self, write: Write, tails: tuple[str, ...] = ()) -> None:
        self._write = write
        self.tails = tails
        self._tail = ""  # kept back, since it is markup if the closing tag comes next
        write('"')

    def read(self, scan: Scanner, escapes: RawEscapes) -> Steps[Mark]:
        """Take text up to the next marker, which stays."""
        while (mark := scan.try_until(escapes.markers, self.add)) is None:
            yield InString(escapes, self._write, self._tail)
        return mark

    def add(self, text: str) -> None:
        if self.tails:
            text = self._tail + text
            self._tail = _final_tail(text, self.tails)
            text = text.removesuffix(self._tail)
        if text:
            self._send(text)

    def finish(self) -> None:
        if self._tail == "\r":
            self._send("\r")
        self._write('"')

    def _send(self, text: str) -> None:
        self._write(escape(text))


# XML's two ways of escaping text, for the few formats that use them

CDATA: Final = Mark("CDATA")
ENTITY: Final = Mark("an entity")
XML_ESCAPES: Final = ((CDATA, ("<![CDATA[",)), (ENTITY, ("&",)))

_NAMED: Final = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_CDATA_END: Final = MarkerSet((CDATA, ("]]>",)))
_UNFINISHED_ENTITY: Final = re.compile(r"&#?\w{0,8}")
_ENTITY: Final = re.compile(rf"&(?:(?:{'|'.join(_NAMED)}|#[0-9]{{1,7}}|#x[0-9a-fA-F]{{1,6}});)?")


def decode_attribute(text: str) -> str:
    return text.replace("&quot;", '"').replace("&amp;", "&")


def read_xml_escape(scan: Scanner, mark: Mark, value: RawString) -> Steps[None]:
    """Add the text of the entity or the CDATA section at which the scanner has stopped."""
    if mark is ENTITY:
        while scan.waits_for(_UNFINISHED_ENTITY):
            yield None
        value.add(_character(scan.consume(_ENTITY)))
        return
    scan.take()
    if (yield from value.read(scan, RawEscapes(_CDATA_END, value.tails))) is END:
        raise MalformedCall(Fault.UNCLOSED_STRING, "a CDATA section never ends")
    scan.take()


def _character(entity: str) -> str:
    name = entity[1:-1]
    if not name.startswith("#"):
        return _NAMED.get(name, entity)
    code = int(name[2:], 16) if name[1] == "x" else int(name[1:])
    return chr(code) if code <= sys.maxunicode else entity


# Arguments


def check_key(key: str, parent: Schema) -> None:
    """A slip in the markup around a key must not turn a value into one: `<parameter=command: df -h</parameter>`."""
    if ("<" in key or '"' in key or "'" in key) and not parent.declares(key):
        is_apostrophe = "<" not in key and '"' not in key and not parent.declares(without_quotes(key))
        if not is_apostrophe:
            raise MalformedCall(Fault.BAD_KEY, subject=key)


class Argument(NamedTuple):
    """A raw value that is about to be read, and its place in the call."""

    key: str
    schema: Schema
    parent: Schema
    given: Container[str]
    """The keys that its parent has so far."""
    depth: int
    """How many levels it may have."""
    lead: str = ""
    """The whitespace before it that was markup."""
    is_string: bool | None = None
    """What its flag says, if it has one."""

    def is_text(self) -> bool:
        types = self.schema.types
        if self.is_string is None:
            return types == STRING
        return self.is_string and (not types or "string" in types)

    def absent_keys(self) -> list[str]:
        return [key for key in self.parent.declared() if key not in self.given]


def begin_value(call: CallBuilder, argument: Argument, tails: tuple[str, ...]) -> RawString:
    """Where a value's text goes."""
    return RawString(call.write, tails) if argument.is_text() else _TypedValue(call, argument, tails)


def _nowhere(text: str) -> None: ...


class _TypedValue(RawString):
    """A value that may not be a string waits for its end. An optional string waits only while it could be null."""

    def __init__(self, call: CallBuilder, argument: Argument, tails: tuple[str, ...]) -> None:
        super().__init__(_nowhere, tails)
        self._call = call
        self._argument = argument
        self._may_stream = argument.is_string is None and argument.schema.types == _OPTIONAL_STRING
        self._held: list[str] | None = []

    def _send(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
            text = "".join(self._held) if self._may_stream else ""
            if "null".startswith(text) or "None".startswith(text):
                return
            self._held = None
            self._write = self._call.write
            self._write('"')
        self._write(escape(text))

    def finish(self) -> None:
        RawString.finish(self)
        if self._held is not None:
            self._call.write(as_json("".join(self._held), self._argument, self._call.notes))


# Types


def as_json(text: str, argument: Argument, notes: Notes) -> str:
    """A whole value that may be of another type than string. What fits no other type is a string."""
    word = text.strip(WHITESPACE)
    schema = argument.schema
    depth = argument.depth
    found: str | None = None
    if argument.is_string is False:
        found = _flagged_as_json(word, schema.types, depth, notes)
    elif schema.types is None:  # With no schema, only flawless JSON is more than text.
        found = _if_finite(word) if is_json_word(word) else _container(JSON, word, depth, None)
    elif text in schema.strings:
        found = None
    elif "string" in schema.types:
        found = _if_it_fits(word, schema, depth, notes)
    else:
        found = _typed(word, schema.types, depth, notes)
        if found is not None and argument.is_string:  # `string="true">6`, for an integer
            notes.add(Slip.WRONG_TYPE)
    return found or encode_basestring(text)


def _if_it_fits(word: str, schema: Schema, depth: int, notes: Notes) -> str | None:
    """`(1, 2)` for a string or a list of strings, and the commit `12e3456` for a string or a number, are text."""
    of_this_value = Notes()
    try:
        found = _typed(word, schema.types, depth, of_this_value)
    except MalformedCall as error:
        if error.is_limit:
            raise
        return None
    if found is None or _if_finite(found) is None or not (found == "null" or schema.admits(found)):
        return None
    notes.add(*of_this_value.slips)
    return found


def _if_finite(value: str) -> str | None:
    """A client would read `12e3456` as infinity."""
    has_exponent = type_of(value) in ("integer", "number") and "e" in value.lower()
    return None if has_exponent and math.isinf(float(value)) else value


def _flagged_as_json(word: str, types: Types | None, depth: int, notes: Notes) -> str | None:
    """The flag says JSON. The schema wins where it forbids that type, and the text reads as one that it allows."""
    found = word if is_json_word(word) else _container(JSON, word, depth, notes) or _typed(word, None, depth, notes)
    if not types or found == "null" or (found is not None and type_of(found) in types):
        return found
    if found is None:
        return _typed(word, types, depth, notes)
    allowed = scalar_in(decode(found[1:-1]), types) if type_of(found) == "string" else None
    if allowed is None and "string" not in types:
        return found
    notes.add(Slip.WRONG_TYPE)
    return allowed


def _typed(word: str, types: Types | None, depth: int, notes: Notes) -> str | None:
    """The value as JSON, if it reads as one of these types other than string. Templates print some values as Python."""
    word = PYTHON_CONSTANTS.get(word, word)
    kind = "array" if word.startswith("(") else type_of(word)
    if kind == "string" or (types is not None and kind not in types):
        return None
    if kind in ("object", "array"):
        found = _container(JSON, word, depth, notes) or _container(PYTHON, word, depth, notes)
        is_container = found is not None and found.lstrip(WHITESPACE).startswith(("{", "["))  # `(1)` is none.
        return found if is_container else None
    if is_json_word(word):
        return word
    padded = None if types is None or "string" in types else scalar_in(word, types)
    if padded is not None:  # `08`
        notes.add(Slip.LEADING_ZEROS)
    return padded


def _container(literals: Literals, text: str, depth: int, notes: Notes | None) -> str | None:
    """A text that is one container or string, as JSON. With no `notes` to take them, it may have no slips."""
    if not text.startswith(("{", "[", "(", '"')):
        return None
    scan = Scanner(text, ended=True)
    pieces: list[str] = []
    own = Notes()
    try:
        run_to_end(read_value(literals, scan, pieces.append, own, depth))
    except MalformedCall as error:
        if error.is_limit:
            raise
        return None
    if scan.unread(1) or (own.slips and notes is None):
        return None
    if own.has_invalid_escape:
        check_backslashes(text)
    if notes is not None:
        notes.add(*own.slips)
    return "".join(pieces)
