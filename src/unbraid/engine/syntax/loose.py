"""A call with quote tokens in which the model has fallen back on other habits. Its whole text is read at once.

It takes ordinary quotes, a bare word, `=`, parentheses, a missing comma, and one quote token missing. Every reading is
followed, and the call counts only if exactly one fits the tool.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from json.encoder import encode_basestring
from typing import Final, NamedTuple

from unbraid.declaration import Quoted
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.syntax.call_end import end_at
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters, Reader
from unbraid.engine.syntax.literals import PYTHON_CONSTANTS, is_json_word
from unbraid.tools.conforming import conformed
from unbraid.tools.guessing import has_required_keys
from unbraid.tools.schema import Schema

_CLOSERS: Final = {"{": "}", "(": ")", "[": "]"}
_NAME_END: Final = MarkerSet((Mark("the start of the arguments"), ("{", "(", *WHITESPACE)))
_SPACE: Final = re.compile(r"\s*")
_KEY: Final = re.compile(r"""(?:"([^"\\]*)"|'([^'\\]*)'|([\w.\-]+))\s*[:=]\s*""")
_ORDINARY_STRING: Final = re.compile(r"""(["'])(?:(?!\1)[^\\]|\\.)*\1""", re.DOTALL)
_BARE_WORD: Final = re.compile(r"""[^\s,{}\[\]()"'<=]+""")
_AFTER_VALUE: Final = re.compile(r"[,}\])]")
_STEPS_FOR_EACH_CHARACTER: Final = 2
_LONGEST_CALL: Final = 65_536


class LooseCall(Reader):
    def __init__(self, syntax: Quoted, delimiters: Delimiters) -> None:
        self._quote = syntax.quote.strip(WHITESPACE)
        self._delimiters = delimiters

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        yield from scan.skip_whitespace()
        longest_name = max(map(len, call.offer.by_name()), default=0)
        name, _ = yield from scan.field(_NAME_END, longest_name)
        if not call.offer.has(name):
            raise Broken("the tool was not offered")
        call.set_name(name)
        text, mark = yield from scan.field(self._delimiters.call_end, _LONGEST_CALL)
        if mark is not CLOSE:
            raise Broken("the call has no closing tag")
        readings = _Readings(text.strip(WHITESPACE), self._quote, call.schema(), call.limits.depth).all()
        if len(readings) != 1:
            raise Broken("the arguments have no single reading")
        call.replace(name, conformed(readings.pop(), call.schema()))
        scan.take()
        return (yield from end_at(call, self._delimiters, CLOSE, has_arguments=True))


class _Piece(NamedTuple):
    """JSON, or else the span of a raw string, after all the pieces before it."""

    previous: "_Piece | None"
    json: str
    start: int = 0
    end: int = 0


class _State(NamedTuple):
    """A reading that has come to an entry of a container, or to its end."""

    position: int
    closers: str
    written: _Piece
    is_first: bool
    lacked_quote: bool


class _Readings:
    def __init__(self, text: str, quote: str, schema: Schema, depth: int) -> None:
        self._text = text
        self._quote = quote
        self._quotes = [found.start() for found in re.finditer(re.escape(quote), text)]
        self._schema = schema
        self._depth = depth

    def all(self) -> set[str]:
        """The arguments as JSON, in each reading that fits. None at all if there are too many to follow."""
        text = self._text
        if text[:1] not in ("{", "("):
            return set()
        readings: set[str] = set()
        waiting = [_State(1, _CLOSERS[text[0]], _Piece(None, "{"), True, False)]
        steps = _STEPS_FOR_EACH_CHARACTER * len(text)
        while waiting and len(readings) < 2:
            state = waiting.pop()
            if state.closers:
                successors = list(self._successors(state))
                waiting += successors
                steps -= len(successors)
                if steps < 0:
                    return set()
            elif state.position == len(text) and has_required_keys(self._json(state.written), self._schema):
                readings.add(self._json(state.written))
        return readings

    def _successors(self, state: _State) -> Iterator[_State]:
        text = self._text
        position = self._after_space(state.position)
        if not state.is_first and text.startswith(",", position):
            position = self._after_space(position + 1)
        elif not state.is_first and state.closers[-1] == "]" and not text.startswith("]", position):
            return  # Two words in a list may as well be one string.
        if text.startswith(state.closers[-1], position):
            written = _Piece(state.written, "]" if state.closers[-1] == "]" else "}")
            yield _State(position + 1, state.closers[:-1], written, False, state.lacked_quote)
            return
        before = "" if state.is_first else ", "
        if state.closers[-1] != "]":
            found = _KEY.match(text, position)
            key = found[found.lastindex or 0] if found else ""
            if found is None or (len(state.closers) == 1 and not self._schema.declares(key)):
                return
            before += encode_basestring(key) + ": "
            position = found.end()
        yield from self._values(position, state._replace(written=_Piece(state.written, before), is_first=False))

    def _values(self, start: int, state: _State) -> Iterator[_State]:
        text = self._text
        if text.startswith(self._quote, start):
            yield from self._quoted_strings(start + len(self._quote), state)
        elif text.startswith(("{", "["), start):
            if len(state.closers) < self._depth:
                closers = state.closers + _CLOSERS[text[start]]
                yield _State(start + 1, closers, _Piece(state.written, text[start]), True, state.lacked_quote)
        elif found := _ORDINARY_STRING.match(text, start):
            if (string := _as_json(found[0])) is not None:
                yield state._replace(position=found.end(), written=_Piece(state.written, string))
        else:
            if found := _BARE_WORD.match(text, start):
                word = PYTHON_CONSTANTS.get(found[0], found[0])
                scalar = word if is_json_word(word) else encode_basestring(word)
                if text[found.end() : found.end() + 1] != "=":
                    yield state._replace(position=found.end(), written=_Piece(state.written, scalar))
            end = self._next_quote(start)
            if end < len(text) and not state.lacked_quote:
                yield _string(state, start, end, end + len(self._quote), lacked_quote=True)

    def _quoted_strings(self, start: int, state: _State) -> Iterator[_State]:
        end = self._next_quote(start)
        if end < len(self._text):
            yield _string(state, start, end, end + len(self._quote), state.lacked_quote)
        if not state.lacked_quote and len(self._quotes) % 2:
            for found in _AFTER_VALUE.finditer(self._text, start, end):
                yield _string(state, start, found.start(), found.start(), lacked_quote=True)

    def _next_quote(self, position: int) -> int:
        index = bisect_left(self._quotes, position)
        return self._quotes[index] if index < len(self._quotes) else len(self._text)

    def _after_space(self, position: int) -> int:
        found = _SPACE.match(self._text, position)
        return found.end() if found else position

    def _json(self, last: _Piece) -> str:
        pieces = []
        piece: _Piece | None = last
        while piece is not None:
            pieces.append(piece.json or (encode_basestring(self._text[piece.start : piece.end]) if piece.start else ""))
            piece = piece.previous
        return "".join(reversed(pieces))


def _string(state: _State, start: int, end: int, position: int, lacked_quote: bool) -> _State:
    return _State(position, state.closers, _Piece(state.written, "", start, end), False, lacked_quote)


def _as_json(string: str) -> str | None:
    """A string in ordinary quotes, if its escapes are JSON's."""
    inside = re.sub(r'\\.|"', _as_json_escape, string[1:-1], flags=re.DOTALL)
    try:
        return encode_basestring(json.loads(f'"{inside}"', strict=False))
    except ValueError:
        return None


def _as_json_escape(found: re.Match[str]) -> str:
    return {"\\'": "'", '"': '\\"'}.get(found[0], found[0])
