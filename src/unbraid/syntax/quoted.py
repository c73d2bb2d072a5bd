"""`{s:<|"|>x<|"|>,n:2}`: bare keys, and raw strings between quote tokens."""

import re
from json.encoder import encode_basestring

from unbraid.declaration import Quoted
from unbraid.engine.builder import CallBuilder, Repairs
from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token, cores
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.json_strings import NEVER_ENDS
from unbraid.syntax.json_values import read_json_word
from unbraid.syntax.literals import Literals
from unbraid.syntax.raw_string import RawString

_QUOTE, _COLON = "quote", "colon"
_SIMPLE_KEY = re.compile(r"\w{1,32}:")


class QuotedArguments(Literals):
    def __init__(self, syntax: Quoted, frame: Frame) -> None:
        quote = cores(syntax.quote)
        self._frame = frame
        self._first = quote[0][0]
        self._quote = Stops((_QUOTE, quote))
        self._key_end = Stops((_COLON, ":"), (BOUNDARY, (*',{}"\n', *quote, *frame.closers, *frame.boundaries)))
        self._after = Stops((CLOSE, frame.closers), (BOUNDARY, frame.boundaries))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        while (char := scan.next_char()) is None:
            yield None
        scan.back()
        if char == "{":
            yield from scan.directly(self.read_value(scan, call.out, call.repairs, call.limits.depth))
            call.out.pop()
        else:
            call.out.append("{")
        token: Token = CLOSE
        while (self._frame.closers or char != "{") and (token := scan.expect(self._after)) is None:
            yield None
        return self._frame.end_call(call, token)

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        # Templates print null as `None`, so that is no repair.
        return self._string(scan, out) if char == self._first else read_json_word(scan, out, {})

    def simple_key(self, scan: Scanner, out: list[str]) -> str | None:
        key = scan.consume(_SIMPLE_KEY)
        return key and f'"{key[:-1]}":'

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        if char == self._first:
            yield from self._string(scan, out)
            return
        scan.back()
        key, token = yield from scan.field(self._key_end, scan.ceiling)
        if token is not _COLON or not key:
            raise Broken("expected a key and a colon")
        out.append(encode_basestring(key.rstrip(WHITESPACE)))

    def _string(self, scan: Scanner, out: list[str]) -> Steps[None]:
        scan.back()
        while (token := scan.expect(self._quote)) is None:
            yield None
        if token is not _QUOTE:
            raise Broken("expected a value")
        string = RawString(out)
        if (yield from string.read(scan, self._quote)) is END:
            raise Broken(NEVER_ENDS)
        scan.take()
        string.finish()
