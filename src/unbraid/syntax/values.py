"""Nested objects and lists, whichever way their scalars are written."""

import functools
import re
from collections.abc import Callable

from unbraid.engine.builder import Repairs
from unbraid.engine.lanes import Lane, Move
from unbraid.engine.scanner import Broken, Scanner, Steps
from unbraid.syntax.literals import IN_WORD, NUMBER, TOO_DEEP, Literals, String, unexpected

# A place knows only a few of the innermost levels, and lanes may open only a few more, so that there are few places.
_KNOWN_LEVELS, _LEVELS_OF_A_PLACE = 3, 6
_LONGEST_COMMA = 40
_LONGEST_MOVE = 20  # A longer text will not be remembered, so the real reader may as well have it.
# A whole word in the first group, or else a short one that may go on.
_word = re.compile(rf"(true|false|null|{NUMBER})(?=[^{IN_WORD}])|[{IN_WORD}]{{1,32}}\Z").match
_number = re.compile(rf"({NUMBER})(?=[^{IN_WORD}])|[-0-9][{IN_WORD}]{{0,31}}\Z").match

_State = Callable[["ValueReader"], Steps[None] | None]


class ValueReader:
    """Reads one value of at most `depth` levels. The last piece of a container is its closing bracket alone.

    Nesting is kept on a list, so depth costs no recursion. `wanted` is the method for what may come next. It reads that
    and names its successor, and returns any steps that have to run first.
    """

    __slots__ = ("comma", "depth", "out", "repairs", "scan", "stack", "string", "syntax", "undecided", "wanted")

    def __init__(self, syntax: Literals, scan: Scanner, out: list[str], repairs: Repairs, depth: int) -> None:
        self.syntax = syntax
        self.scan = scan
        self.out = out
        self.repairs = repairs
        self.depth = depth
        self.wanted: _State = ValueReader.value
        self.string: String | None = None  # that is open
        self.stack: list[str] = []  # of closing brackets
        self.comma: list[str] = []  # with the whitespace after it, held until it proves not to be a trailing one
        # `(x)` is x but `(x,)` is a list, so a parenthesis's first item waits apart. By level: where it is to go.
        self.undecided: dict[int, list[str]] = {}

    def read(self, first: str | None = None) -> Steps[None]:
        """`first` is the value's first character, if that has just been consumed."""
        scan = self.scan
        if first == "{" and scan.buffer[scan.pos : scan.pos + 2] in ("", '"') and scan.is_open():
            scan.back()  # There is nothing to send yet, so the lanes may as well have all of it.
            yield from self._pause()
        elif first is not None and (steps := self._begin_value(first, in_list=False)) is not None:
            yield from steps
        while self.stack or self.string or self.wanted is not ValueReader.separator:
            if (steps := self.wanted(self) if self.string is None else self.rest_of_string()) is not None:
                yield from steps

    def value(self) -> Steps[None] | None:
        char = self.scan.next_char(self.out)
        return self._pause() if char is None else self._begin_value(char, in_list=False)

    def entry(self) -> Steps[None] | None:
        """A key or an item, or the end of their container."""
        if (char := self.scan.next_char(self.comma or self.out)) is None:
            return self._pause()
        if char == self.stack[-1]:
            if self.comma and not self.syntax.allows_trailing_comma:
                self.repairs["there was a trailing comma"] = None
            self.out += self.comma[1:]
            self.comma.clear()
            self._close(after_item=False)
            return None
        self.out += self.comma
        self.comma.clear()
        return self._begin_key(char) if self.stack[-1] == "}" else self._begin_value(char, in_list=True)

    def colon(self) -> Steps[None] | None:
        if (char := self.scan.next_char(self.out)) is None:
            return self._pause()
        if char != ":":
            raise unexpected(self.scan, char, "a colon")
        self.out.append(char)
        self.wanted = ValueReader.value
        return None

    def separator(self) -> Steps[None] | None:
        """A comma, or the end of the container."""
        if (char := self.scan.next_char(self.out)) is None:
            return self._pause()
        if char == self.stack[-1]:
            self._close(after_item=True)
            return None
        if char != ",":
            raise unexpected(self.scan, char, "a comma or a closing bracket")
        if len(self.stack) in self.undecided:
            item, self.out = self.out, self.undecided.pop(len(self.stack))
            self.out += "[", "".join(item)
        self.comma.append(char)
        self.wanted = ValueReader.entry
        return None

    def rest_of_string(self) -> Steps[None] | None:
        """Read on in the open string. `wanted` is what comes after it."""
        if not self.string.advance(self.scan, self.out, self.repairs):  # type: ignore[union-attr]
            return self._pause()
        self.out.append('"')
        self.string = None
        return None

    def _begin_key(self, char: str) -> Steps[None] | None:
        scan, syntax = self.scan, self.syntax
        scan.back()
        if (key := syntax.simple_key(scan)) is None:
            return self._pause()
        if key:
            self.out.append(key)
            self.wanted = ValueReader.value
            return None
        scan.next_char()
        return self._begin_scalar(char, ValueReader.colon)

    def _begin_value(self, char: str, in_list: bool) -> Steps[None] | None:
        scan, syntax = self.scan, self.syntax
        worth_a_try = scan.end - scan.pos > 8 and (in_list or char in syntax.closers)
        if worth_a_try and len(self.stack) + 2 <= self.depth and (whole := syntax.whole_values(scan, in_list)):
            self.out += whole[:-1], whole[-1]
        elif char in syntax.quotes:
            return self._begin_scalar(char, ValueReader.separator)
        elif char in syntax.closers:
            self._open(char)
            return None
        elif (word := _word(scan.buffer, scan.marker_edge, scan.end)) and word.lastindex:
            self.out.append(word[0])
            scan.pos = word.end()
        elif word and scan.is_open():
            scan.back()
            return self._pause()
        else:
            return self._begin_scalar(char, ValueReader.separator)
        self.wanted = ValueReader.separator
        return None

    def _begin_scalar(self, char: str, successor: _State) -> Steps[None] | None:
        scan, syntax = self.scan, self.syntax
        if (string := char in syntax.quotes and syntax.open_string(char, scan)) is None:
            return self._pause()
        self.wanted = successor
        if not string:
            return (syntax.key if successor is ValueReader.colon else syntax.scalar)(char, scan, self.out, self.repairs)
        self.out.append('"')
        self.string = string
        return None

    def _open(self, bracket: str) -> None:
        if len(self.stack) >= self.depth:
            self.scan.back()
            raise Broken(TOO_DEEP, "limit")
        self.stack.append(self.syntax.closers[bracket])
        if bracket == "(":
            self.undecided[len(self.stack)], self.out = self.out, []
        else:
            self.out.append(bracket)
        self.wanted = ValueReader.entry

    def _close(self, after_item: bool) -> None:
        if len(self.stack) in self.undecided:
            item, self.out = self.out, self.undecided.pop(len(self.stack))
            self.out.append("".join(item) if after_item else "[]")
        else:
            self.out.append("}" if self.stack[-1] == "}" else "]")
        self.stack.pop()
        self.wanted = ValueReader.separator

    def _pause(self) -> Steps[None]:
        """Wait for more text, and go on from wherever the lanes have got to by then."""
        if self.undecided or len(self.comma) > _LONGEST_COMMA or len(comma := "".join(self.comma)) > _LONGEST_COMMA:
            yield None
            return
        scan, stack, outer, depth = self.scan, self.stack, 0, self.depth
        if depth > _LEVELS_OF_A_PLACE:
            outer = len(stack) - _KNOWN_LEVELS if len(stack) > _KNOWN_LEVELS else 0
            depth = depth - outer if depth - outer < _LEVELS_OF_A_PLACE else _LEVELS_OF_A_PLACE
        scan.out = self.out
        scan.lane = _place(self.syntax, "".join(stack[outer:]), self.wanted, self.string, comma, depth)
        yield scan.lane
        self.resume(scan.lane, outer)

    def resume(self, place: "Place", outer: int = 0) -> None:
        """Take on the state of a place that lies inside `outer` levels."""
        self.stack[outer:], self.comma = place.stack, [*place.comma]
        self.wanted, self.string = place.wanted, place.string


class Place(Lane):
    """All that a `ValueReader` knows at a pause. To learn a move, a new reader is set down here and given the text."""

    __slots__ = ("comma", "depth", "stack", "string", "syntax", "wanted")

    def __init__(
        self, syntax: Literals, stack: str, wanted: _State, string: String | None, comma: str, depth: int
    ) -> None:
        super().__init__(string.entry.marker if string else "")
        self.syntax, self.stack, self.wanted = syntax, stack, wanted
        self.string, self.comma, self.depth = string, comma, depth

    def follow(self, text: str) -> Move | None:
        if self.string is not None:
            if move := self.string.follow(text):
                return move[0], move[1], self.holding(move[2].held)
        elif text.isdigit() and len(text) < _LONGEST_MOVE:
            return "", "", self.holding(text)
        elif (found := _number(text)) and text[0] not in self.syntax.quotes:
            if (number := found[1]) is None:
                return "", "", self.holding(text)
            if self.wanted is ValueReader.value or self.stack[-1:] == "]":
                return self._past_number(number, text[len(number) :])
        return self._ask_reader(text) if len(text) <= _LONGEST_MOVE else None

    def _past_number(self, number: str, rest: str) -> Move | None:
        """A number passes as it is written, just as `true` does, whose move can be remembered."""
        move = self.holding("true").learn(rest)
        return move and (move[0].replace("true", number, 1), number + move[1][4:], move[2])

    def _ask_reader(self, text: str) -> Move | None:
        scan = Scanner(text)
        out: list[str] = []
        repairs: Repairs = {}
        reader = ValueReader(self.syntax, scan, out, repairs, self.depth)
        reader.resume(self)
        try:
            lane = next(reader.read(), None)
        except Broken:
            return None
        if repairs or type(lane) is not Place:
            return None
        return "".join(out), text[: scan.pos], lane.holding(text[scan.pos :])


_place = functools.lru_cache(maxsize=1024)(Place)
