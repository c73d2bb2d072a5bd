"""`{s:<|"|>x<|"|>,n:2}`: bare keys, and raw strings between quote tokens."""

from functools import cached_property
from json.encoder import encode_basestring

from unbraid.declaration import Quoted
from unbraid.engine.builder import CallBuilder, Repairs
from unbraid.engine.lanes import Move
from unbraid.engine.phrases import Phrase, phrase, word
from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token, cores
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.json_values import read_json_word
from unbraid.syntax.literals import NEVER_ENDS, Literals, String, escape
from unbraid.syntax.values import ValueReader

_QUOTE, _COLON = "quote", "colon"


class _QuotedString(String):
    __slots__ = ("_quote",)

    def __init__(self, quote: Stops) -> None:
        super().__init__(quote.sole_wake)
        self._quote = quote

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        pieces: list[str] = []
        try:
            token = scan.until(self._quote, pieces)
        finally:  # A call that is withdrawn here has sent the same, however its text was cut.
            out += map(escape, pieces)
        if token is END:
            raise Broken(NEVER_ENDS)
        if token is not None:
            scan.take()
        return token is not None

    def follow(self, text: str) -> Move | None:
        return None if self._quote.pattern.search(text) else (escape(text), text, self.entry)


class QuotedArguments(Literals):
    def __init__(self, syntax: Quoted, frame: Frame) -> None:
        quote = cores(syntax.quote)
        self._frame = frame
        self.quotes = (quote[0][0],)
        self._quote = Stops((_QUOTE, quote))
        self._key_end = Stops((_COLON, ":"), (BOUNDARY, (*',{}"\n', *quote, *frame.closers, *frame.boundaries)))
        self._after = Stops((CLOSE, frame.closers), (BOUNDARY, frame.boundaries))
        self._string = _QuotedString(self._quote)

    @cached_property
    def _simple_key(self) -> Phrase:
        return phrase(word(self._key_end.wake), self._key_end.step(_COLON))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        while (char := scan.next_char()) is None:
            yield None
        if char == "{":
            yield from ValueReader(self, scan, call.out, call.repairs, call.limits.depth).read(char)
            call.out.pop()
        else:
            scan.back()
            call.out.append("{")
        token: Token = CLOSE
        while (self._frame.closers or char != "{") and (token := scan.expect(self._after)) is None:
            yield self._after.undecided
        return self._frame.end_call(call, token)

    def open_string(self, char: str, scan: Scanner) -> String | None:
        scan.back()
        if (token := scan.expect(self._quote)) is not None and token is not _QUOTE:
            raise Broken("expected a value")
        return None if token is None else self._string

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        # Templates print null as `None`, so that is no repair.
        return read_json_word(scan, out, {})

    def simple_key(self, scan: Scanner) -> str | None:
        if (found := scan.phrase(self._simple_key)) is None:
            return None
        return f'"{found[1]}":' if found else ""

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        scan.back()
        key, token = yield from scan.field(self._key_end, scan.ceiling)
        if token is not _COLON or not key:
            raise Broken("expected a key and a colon")
        out.append(encode_basestring(key.rstrip(WHITESPACE)))
