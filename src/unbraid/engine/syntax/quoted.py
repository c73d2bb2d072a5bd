"""`{s:<|"|>x<|"|>,n:2}`: bare keys, and raw strings between quote tokens."""

from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Quoted
from unbraid.declaration.markers import WHITESPACE, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.markers import Entry, MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.scanning.usual_markup import usual_markup, word
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.call_end import end_at, end_call
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.fast_strings import RawPath
from unbraid.engine.syntax.json_values import read_json_word
from unbraid.engine.syntax.literals import UNDECIDED, Literals, String, escape
from unbraid.engine.syntax.values import read_object
from unbraid.tools.conforming import conformed, plainly_conforms
from unbraid.tools.guessing import without_quotes
from unbraid.tools.json_text import members_of
from unbraid.tools.schema import Schema

_QUOTE: Final = Mark("the quote token")
_CALL: Final = Mark("a call's opener, in a string")
_COLON: Final = Mark("a colon")


class QuotedArguments(Reader):
    def __init__(self, syntax: Quoted, delimiters: Delimiters) -> None:
        self._delimiters = delimiters
        self._literals = _QuotedLiterals(syntax.quote.strip(WHITESPACE), delimiters)

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        has_object = (yield from scan.char()) == "{"
        if has_object:
            yield from read_object(self._literals, scan, call)
        else:
            scan.back()
            call.out.append("{")
        if has_object and call.offer.has(call.name):
            _conform(call)
        if has_object and not self._delimiters.closers:
            yield from end_call(call, self._delimiters)
            return False
        mark = yield from scan.expect(self._delimiters.call_end)
        return (yield from end_at(call, self._delimiters, mark, has_object))


def _conform(call: CallBuilder) -> None:
    """Only the quote token makes a string, and models leave it out around digits, or put it around a number."""
    written = call.arguments()
    if "\"'" in written and _has_quoted_key(written, call.schema()):
        raise Broken(Fault.BAD_KEY)
    arguments = written if plainly_conforms(written, call.schema()) else conformed(written, call.schema())
    if arguments != written:
        call.repairs.note(Slip.WRONG_TYPE)
        call.replace(call.name, arguments)


def _has_quoted_key(value: str, schema: Schema, depth: int = 0) -> bool:
    """`{'x-deck':1}`, at any level."""
    for position, (key, member) in enumerate(members_of(value) if value[0] in "{[" and depth < 16 else ()):
        if key != without_quotes(key) and not schema.declares(key):
            return True
        if _has_quoted_key(member, schema.member(key) if value[0] == "{" else schema.item(position), depth + 1):
            return True
    return False


class _QuotedLiterals(Literals):
    def __init__(self, quote: str, delimiters: Delimiters) -> None:
        super().__init__(quotes=(quote[0],))
        self._quote = MarkerSet((_QUOTE, stripped_spellings(quote)))
        not_in_key = (*',{}"\n', quote, *delimiters.closers, *delimiters.boundaries)
        self._key_end = MarkerSet((_COLON, ":"), (BOUNDARY, not_in_key))
        self._string = _QuotedString(quote, delimiters)
        self.usual_key = usual_markup(word(self._key_end.wake), self._key_end.step(_COLON))

    def open_string(self, char: str, scan: Scanner) -> String | None:
        scan.back()
        mark = scan.try_expect(self._quote)
        if mark is None:
            return UNDECIDED
        if mark is not _QUOTE:
            raise Broken(Fault.BAD_SYNTAX, "expected a value")
        return self._string

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        # Templates print null as `None`, so that is no repair.
        return read_json_word(scan, out, Repairs())

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        scan.back()
        key, mark = yield from scan.field(self._key_end, scan.ceiling)
        if mark is not _COLON or not key:
            raise Broken(Fault.BAD_SYNTAX, "expected a key and a colon")
        out.append(encode_basestring(key.rstrip(WHITESPACE)))


class _QuotedString(String):
    """It ends at the next quote token, unless that is inside a whole example of a call."""

    def __init__(self, quote: str, delimiters: Delimiters) -> None:
        quote_or_call: list[Entry] = [(_QUOTE, [quote]), (_CALL, delimiters.call_openers if delimiters.closers else ())]
        self._markers = MarkerSet(*quote_or_call)
        self._in_example = MarkerSet(*quote_or_call, (CLOSE, delimiters.closers))
        super().__init__(RawPath(self._markers, (), escape, None))

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        mark = _write_up_to(scan, self._markers, out)
        if mark is END:
            raise Broken(Fault.UNCLOSED_STRING)
        if mark is _QUOTE:
            scan.take()
        return mark is _QUOTE

    def detour(self, scan: Scanner, out: list[str]) -> Steps[None] | None:
        if scan.available() and scan.try_until(self._markers, []) is _CALL:
            return self._read_example(scan, out)
        return None

    def _read_example(self, scan: Scanner, out: list[str]) -> Steps[None]:
        start = scan.offset
        scan.take()
        after_opener = scan.offset
        if scan.may_search() and not (yield from self._finds_end_of_example(scan)):
            scan.note_vain_search(scan.offset)
            scan.rewind(after_opener)
        out.append(escape(scan.since(start)))

    def _finds_end_of_example(self, scan: Scanner) -> Steps[bool]:
        levels = [_CALL]
        while levels:
            text, mark = yield from scan.field(self._in_example, scan.ceiling)
            in_string = levels[-1] is _QUOTE
            if mark is END or (mark is _CALL and not in_string):
                return False
            if mark is _QUOTE and not in_string and not text.rstrip(WHITESPACE).endswith((":", ",", "[", "{")):
                return False
            scan.take()
            if mark is _CALL or (mark is _QUOTE and not in_string):
                levels.append(mark)
            elif mark is _QUOTE or not in_string:
                levels.pop()
        return True


def _write_up_to(scan: Scanner, markers: MarkerSet, out: list[str]) -> Mark | None:
    pieces: list[str] = []
    try:
        return scan.try_until(markers, pieces)
    finally:  # A call that is withdrawn here has sent the same, however its text was cut.
        out += map(escape, pieces)
