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

from unbraid.declaration.markers import any_of
from unbraid.engine.syntax.containers import PYTHON_CONSTANTS, is_json_word
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.tools.conforming import conformed
from unbraid.tools.guessing import has_required_keys
from unbraid.tools.schema import Schema

_CLOSERS: Final = {"{": "}", "(": ")", "[": "]"}
_SPACE: Final = re.compile(r"\s*")
_KEY: Final = re.compile(r"""(?:"([^"\\]*)"|'([^'\\]*)'|([\w.\-]+))\s*[:=]\s*""")
_ORDINARY_STRING: Final = re.compile(r"""(["'])(?:(?!\1)[^\\]|\\.)*\1""", re.DOTALL)
_BARE_WORD: Final = re.compile(r"""[^\s,{}\[\]()"'<=]+""")
_AFTER_VALUE: Final = re.compile(r"[,}\])]")
_STEPS_FOR_EACH_CHARACTER: Final = 2
_MOST_STEPS: Final = 64
_BARE_KEY: Final = re.compile(r"\s*,?\s*([\w.\-]+)\s*[:=]\s*")
_LONGEST_CALL: Final = 65_536


def loose_readings(body: str, quote: str, schema: Schema, depth: int) -> list[str]:
    """The arguments as JSON, in the first two readings that fit."""
    if body.startswith("{{") and body.endswith("}}"):  # `call:f{{"s": "x"}}`
        body = body[1:-1]
    readings = _Readings(body, quote, schema, depth).all() if len(body) <= _LONGEST_CALL else set()
    return [conformed(reading, schema) for reading in sorted(readings)]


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
            if found is None or (len(state.closers) == 1 and not self._schema.allows(key)):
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


def with_inner_quotes(
    text: str, start: int, quote: str, delimiters: Delimiters, schema: Schema, mask: str
) -> tuple[str, int] | None:
    """A call whose strings hold quote tokens, with those masked, and its length. The text is the rest of the output.

    A string then ends only at a token that a declared key or the call's end follows, and nothing but whole calls may
    follow that end. There must be one way to cut it so.
    """
    reader = _InnerQuotes(text, quote, delimiters, schema)
    readings = reader.all(start + 1) if text.startswith("{", start) else []
    if len(readings) != 1:
        return None
    strings, end = readings[0]
    markup = re.compile(any_of((quote, *delimiters.call_openers, *delimiters.closers)))
    pieces = []
    reached = 0
    for first, last in strings:
        pieces += [text[reached:first], markup.sub(lambda found: mask.join(found[0]), text[first:last])]
        reached = last
    return "".join(pieces) + text[reached:end], end


_Spans = tuple[tuple[int, int], ...]


class _InnerQuotes:
    def __init__(self, text: str, quote: str, delimiters: Delimiters, schema: Schema) -> None:
        self._text = text
        self._quote = quote
        self._schema = schema
        opener = any_of(delimiters.call_openers)
        closer = any_of(delimiters.closers)
        token = re.escape(quote)
        keys = "|".join(map(re.escape, schema.declared())) or "(?!)"
        self._opener = re.compile(opener)
        self._closer = re.compile(closer)
        self._key = re.compile(rf"\s*({keys})\s*:\s*")
        self._next = re.compile(rf"\s*(?:,(?=\s*({keys})\s*:)|\}}\s*(?:{closer}))")
        self._string_end = re.compile(token + f"(?={self._next.pattern})")
        self._in_other_value = re.compile(rf"{token}(?s:.*?){token}|[\[\]{{}},]")
        self._lacks_quote = re.compile(rf",\s*({keys})\s*:\s*{token}")
        self._whole_calls = re.compile(
            rf"(?:\s*(?:{opener})(?:(?!{closer}|{opener}).)*(?:{closer}))*(?:\s*(?:{any_of(delimiters.turn_markers)}))*\s*",
            re.DOTALL,
        )
        self._steps = _MOST_STEPS

    def all(self, start: int) -> list[tuple[_Spans, int]]:
        """The strings and the end of each reading. None at all if there are too many to follow."""
        readings = list(self._members(start, (), ()))
        return readings if self._steps >= 0 else []

    def _members(self, start: int, keys: tuple[str, ...], strings: _Spans) -> Iterator[tuple[_Spans, int]]:
        key = self._key.match(self._text, start)
        if key is None or key[1] in keys:
            return
        keys += (key[1],)
        for string, end in self._values(key.end()):
            self._steps -= 1
            following = self._next.match(self._text, end)
            if self._steps < 0 or following is None:
                return
            if following[1] is not None:
                yield from self._members(following.end(), keys, strings + string)
            elif self._ends_call(keys, strings + string, following.end()):
                yield strings + string, following.end()
                return  # To go on would swallow the calls after this one.

    def _values(self, start: int) -> Iterator[tuple[_Spans, int]]:
        if self._text.startswith(self._quote, start):
            start += len(self._quote)
            for found in self._string_end.finditer(self._text, start):
                yield ((start, found.start()),), found.end()
            return
        depth = 0
        for found in self._in_other_value.finditer(self._text, start):
            if not depth and found[0] in ",}":
                yield (), found.start()
                return
            depth += (found[0] in "[{") - (found[0] in "]}")

    def _ends_call(self, keys: tuple[str, ...], strings: _Spans, end: int) -> bool:
        values = [self._text[first:last] for first, last in strings]
        if not set(keys).issuperset(self._schema.required()) or any(self._hides_argument(v, keys) for v in values):
            return False
        # The closers may be those of an example, in a file that a stop token cut short.
        *before, example = self._opener.split(values[-1] if values else "")
        if before and example.count(self._quote) % 2 and not self._closer.search(example):
            return False
        rest = self._text[end:].split(self._quote)
        return len(rest) % 2 == 1 and self._whole_calls.fullmatch("".join(rest[::2])) is not None

    def _hides_argument(self, value: str, keys: tuple[str, ...]) -> bool:
        """`a.md<|"|> limit:20` lacks a comma, and `a.md,note:<|"|>x` a quote token."""
        before, is_quoted, after = value.partition(self._quote)
        if is_quoted and "{" not in before and _BARE_KEY.match(after):
            return True
        named = [found[1] for found in self._lacks_quote.finditer(value)]
        named += [found[1] for found in self._string_end.finditer(value) if found[1]]
        return not set(keys).issuperset(named)
