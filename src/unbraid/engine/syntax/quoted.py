"""`{s:<|"|>x<|"|>,n:2}`: bare keys, and raw strings between quote tokens."""

from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Quoted
from unbraid.declaration.markers import WHITESPACE, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.scanning.usual_markup import usual_markup, word
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.fast_strings import RawPath
from unbraid.engine.syntax.json_values import read_json_word
from unbraid.engine.syntax.literals import NEVER_ENDS, UNDECIDED, Literals, String, escape
from unbraid.engine.syntax.values import read_object

_QUOTE: Final = Mark("the quote token")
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
        if has_object and not self._delimiters.closers:
            return self._delimiters.end_call(call, CLOSE)
        mark = yield from scan.expect(self._delimiters.call_end)
        return self._delimiters.end_call(call, mark)


class _QuotedLiterals(Literals):
    def __init__(self, quote: str, delimiters: Delimiters) -> None:
        super().__init__(quotes=(quote[0],))
        self._quote = MarkerSet((_QUOTE, stripped_spellings(quote)))
        not_in_key = (*',{}"\n', quote, *delimiters.closers, *delimiters.boundaries)
        self._key_end = MarkerSet((_COLON, ":"), (BOUNDARY, not_in_key))
        self._string = _QuotedString(self._quote)
        self.usual_key = usual_markup(word(self._key_end.wake), self._key_end.step(_COLON))

    def open_string(self, char: str, scan: Scanner) -> String | None:
        scan.back()
        mark = scan.try_expect(self._quote)
        if mark is None:
            return UNDECIDED
        if mark is not _QUOTE:
            raise Broken("expected a value")
        return self._string

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        # Templates print null as `None`, so that is no repair.
        return read_json_word(scan, out, Repairs())

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        scan.back()
        key, mark = yield from scan.field(self._key_end, scan.ceiling)
        if mark is not _COLON or not key:
            raise Broken("expected a key and a colon")
        out.append(encode_basestring(key.rstrip(WHITESPACE)))


class _QuotedString(String):
    def __init__(self, quote: MarkerSet) -> None:
        super().__init__(RawPath(quote, (), escape, None))
        self._quote = quote

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        pieces: list[str] = []
        try:
            mark = scan.try_until(self._quote, pieces)
        finally:  # A call that is withdrawn here has sent the same, however its text was cut.
            out += map(escape, pieces)
        if mark is None:
            return False
        if mark is END:
            raise Broken(NEVER_ENDS)
        scan.take()
        return True
