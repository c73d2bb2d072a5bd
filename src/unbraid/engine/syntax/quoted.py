"""`{s:<|"|>x<|"|>,n:2}`: bare keys, and raw strings between quote tokens."""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Quoted
from unbraid.declaration.markers import WHITESPACE, stripped_spellings
from unbraid.engine.markers import END, NO_MATCH, Entry, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder, Notes
from unbraid.engine.scanner import Scanner, Search, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.containers import NUMBER, Literals, Write, escape, may_end_call, read_object
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.ending import end_at, end_call
from unbraid.engine.syntax.json import read_json_word
from unbraid.engine.syntax.raw_text import RawEscapes, RawString
from unbraid.tools.conforming import conformed, plainly_conforms
from unbraid.tools.guessing import without_quotes
from unbraid.tools.json_text import members_of
from unbraid.tools.schema import Schema

_QUOTE: Final = Mark("the quote token")
_CALL: Final = Mark("a call's opener, in a string")
_COLON: Final = Mark("a colon")
_DEEPEST_KEY: Final = 16


class QuotedArguments(Reader):
    def __init__(self, syntax: Quoted, delimiters: Delimiters) -> None:
        self._delimiters = delimiters
        self._quote = re.compile(re.escape(syntax.quote))
        self._literals = _QuotedLiterals(syntax.quote.strip(WHITESPACE), delimiters)

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        scan = call.scan
        delimiters = self._delimiters
        has_object = (yield from scan.peek_char()) == "{"
        if has_object:
            may_end = delimiters.closer.whole().search if delimiters.closers else may_end_call
            if call.awaits_arguments(may_end, self._quote):
                yield None
            yield from read_object(self._literals, scan, call)
            if call.tools.has(call.name):
                _conform(call)
        else:
            call.write("{")
        if has_object and not delimiters.closers:
            yield from end_call(call, delimiters)
            return BOUNDARY
        mark = yield from scan.peek_marker(delimiters.call_end)
        return (yield from end_at(call, delimiters, mark, has_arguments=has_object))


def _conform(call: CallBuilder) -> None:
    """Only the quote token makes a string, and models leave it out around digits, or put it around a number."""
    written = call.arguments()
    if "\"'" in written and _has_quoted_key(written, call.schema(), 0):
        raise MalformedCall(Fault.BAD_KEY)
    arguments = written if plainly_conforms(written, call.schema()) else conformed(written, call.schema())
    if arguments != written:
        call.notes.add(Slip.WRONG_TYPE)
        call.replace(call.name, arguments)


def _has_quoted_key(value: str, schema: Schema, depth: int) -> bool:
    """`{'x-deck':1}`, at any level. `repair` takes the quotes off."""
    if value[0] not in "{[" or depth >= _DEEPEST_KEY:
        return False
    for position, (key, member) in enumerate(members_of(value)):
        if key != without_quotes(key) and not schema.declares(key):
            return True
        if _has_quoted_key(member, schema.member(key) if value[0] == "{" else schema.item(position), depth + 1):
            return True
    return False


class _QuotedLiterals(Literals):
    def __init__(self, quote: str, delimiters: Delimiters) -> None:
        super().__init__({"{": "}", "[": "]"})
        self._first_char = quote[0]
        self._quote = MarkerSet((_QUOTE, stripped_spellings(quote)))
        not_in_key = (*',{}"\n', quote, *delimiters.closers, *delimiters.boundaries)
        self._key_end = MarkerSet((_COLON, ":"), (BOUNDARY, not_in_key))
        quote_or_call: list[Entry] = [(_QUOTE, [quote]), (_CALL, delimiters.call_openers if delimiters.closers else ())]
        self._in_string = RawEscapes(MarkerSet(*quote_or_call))
        self._in_example = MarkerSet(*quote_or_call, (CLOSE, delimiters.closers))
        self._token = quote
        token = re.escape(quote) if self._in_string.markers.pattern_of(_QUOTE) != NO_MATCH else NO_MATCH
        key = rf"[^\W{re.escape(''.join(self._key_end.first_chars))}]+"
        text = rf"[^{re.escape(''.join(self._in_string.special_chars))}]*"
        member = rf"{key}:(?:{token}{text}{token}|{NUMBER}|true|false|null)"
        self._plain_members = re.compile(rf"{member}(?:,{member}){{0,100}}(?=[,}}])")

    def whole_members(self, scan: Scanner) -> str:
        members = scan.consume(self._plain_members)
        parts = members.split(self._token)  # Every other part is a string.
        for at in range(0, len(parts), 2):
            parts[at] = parts[at].replace(":", '":').replace(",", ',"')
        return members and '"' + '"'.join(parts)

    def read_scalar(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        if char != self._first_char:
            write((yield from read_json_word(scan, Notes())))  # Templates print null as `None`, so that is no slip.
            return
        if (yield from scan.expect(self._quote)) is not _QUOTE:
            raise MalformedCall(Fault.BAD_SYNTAX, "expected a value")
        value = RawString(write)
        while (mark := (yield from value.read(scan, self._in_string))) is _CALL:
            write(escape((yield from self._read_example(scan))))
        if mark is END:
            raise MalformedCall(Fault.UNCLOSED_STRING)
        scan.take()
        value.finish()

    def read_key(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        if char == self._first_char:
            yield from self.read_scalar(char, scan, write, notes)
            return
        key, mark = yield from scan.until(self._key_end)
        if mark is not _COLON or not key:
            raise MalformedCall(Fault.BAD_SYNTAX, "expected a key and a colon")
        write(encode_basestring(key.rstrip(WHITESPACE)))

    def _read_example(self, scan: Scanner) -> Steps[str]:
        """A whole call in a string keeps its quote tokens. Returns it, or else only its opener."""
        start = scan.offset
        scan.take()
        if scan.may_try(Search.NESTED_MARKUP):
            with scan.lookahead() as example:
                if (yield from self._finds_end_of_example(scan)):
                    example.keep()
                else:
                    scan.rule_out(Search.NESTED_MARKUP, scan.offset)
        return scan.since(start)

    def _finds_end_of_example(self, scan: Scanner) -> Steps[bool]:
        levels = [_CALL]
        while levels:
            text, mark = yield from scan.until(self._in_example)
            in_string = levels[-1] is _QUOTE
            if mark is END or (mark is _CALL and not in_string):
                return False
            if mark is _QUOTE and not in_string and not text.rstrip(WHITESPACE).endswith((":", ",", "[", "{")):
                return False  # No string of the example's would open there, so this one ends.
            scan.take()
            if mark is _CALL or (mark is _QUOTE and not in_string):
                levels.append(mark)
            elif mark is _QUOTE or not in_string:
                levels.pop()
        return True
