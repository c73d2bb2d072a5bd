"""The buffer, and the questions that readers ask of it.

Readers are generators. One peeks, waiting for as long as the text cannot yet tell, and then consumes:

    char = yield from scan.peek_char()  # the character after any whitespace; `advance` consumes it
    mark = yield from scan.peek_marker(markers)  # the marker after any whitespace; `take` consumes it
    text, mark = yield from scan.until(markers, limit)  # consumes the text before a marker; `take` consumes that

An answer depends on the text alone, never on how it was cut. A reader that has work to do before it waits uses the
`try_` forms, which answer `None` instead of waiting. One that has to see further reads on inside `with
scan.lookahead()`.

Time is linear. Between deltas the buffer holds only the beginning of a marker. A lookahead with no bound says how far
it got with `rule_out`, and none of its kind begins before there again.
"""

import re
from collections.abc import Callable, Generator
from enum import IntEnum, auto
from typing import Final, Literal, TypeVar

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import END, OTHER, TOO_LONG, Mark, MarkerSet
from unbraid.engine.slips import Fault, MalformedCall, Truncated

NO_CHAR: Final = ""
"""The character at the end of the output."""
NEVER: Final = 1 << 60
"""An offset that no output reaches. Compiled code still keeps it in a machine word."""
STRIDE: Final = 64
"""The most characters that may gather before a waiting reader is resumed."""

_LONGEST_UNFINISHED: Final = 1024
_NON_WHITESPACE: Final = re.compile(f"[^{WHITESPACE}]")

_Result = TypeVar("_Result")
Steps = Generator[object, None, _Result]
"""A reader. What it yields tells `feed` what it waits for: a pattern to be found in the text, or `None` for any text.
"""


class Search(IntEnum):
    """The kinds of lookahead that have no bound."""

    CALL = auto()
    DRAFT = auto()
    FENCED_CALLS = auto()
    EXAMPLE = auto()
    FENCE_END = auto()
    NESTED_MARKUP = auto()
    LEFTOVERS = auto()
    REWRITE = auto()
    REST_OF_OUTPUT = auto()
    WHOLE_VALUE = auto()


class Scanner:
    def __init__(self, text: str = "", *, ended: bool = False) -> None:
        self._buffer = text
        self._pos = 0
        self._end = len(text)  # of what readers may see: the buffer's end, or the limit
        self._base = 0  # the offset of the buffer in the whole text
        self._marker_length = 0  # of the marker that was found last
        self._kept: list[str] = []  # the text just before the buffer, inside a call or a lookahead
        self._lookaheads = 0
        self._ruled_out: dict[Search, int] = {}
        self.limit = NEVER
        """Inside a call, the offset past which the text is hidden."""
        self.origin = 0
        """The offset at which the output begins, after the prompt's part of it. `NEVER` while that is being read."""
        self.ended = ended
        self.cut = False
        """The output did not stop by itself."""
        self.work = 0
        """The characters that were searched in vain or read again. Tests hold the engine to linear time by it."""
        self.resumes = 0

    # Feeding

    def run(self, reader: Steps[None], text: str) -> object:
        """Resume a reader with more text. Returns what it then waits for."""
        self.resumes += 1
        self._buffer = buffer = self._buffer + text
        room = self.limit - self._base
        self._end = len(buffer) if len(buffer) < room else room
        wait = next(reader, None)
        pos = self._pos
        if pos:
            if self.limit != NEVER or self._lookaheads:
                self._kept.append(self._buffer[:pos])
            elif self._kept:
                self._kept.clear()
            self._buffer = self._buffer[pos:]
            self._base += pos
            self._end -= pos
            self._pos = 0
        return wait

    def run_on_prompt(self, reader: Steps[None], text: str) -> None:
        self.origin = NEVER
        self.run(reader, text)
        self.origin = len(text)

    def close(self, *, cut: bool) -> None:
        """The next text is the last."""
        self.ended = True
        self.cut = cut

    # Waiting for an answer

    def peek(self) -> Steps[str]:
        """The very next character."""
        while (char := self.try_peek()) is None:
            yield None
        return char

    def peek_char(self) -> Steps[str]:
        """Consume whitespace, and see the character after it."""
        while (char := self.try_peek_char()) is None:
            yield _NON_WHITESPACE
        return char

    def peek_marker(self, markers: MarkerSet) -> Steps[Mark]:
        """Consume whitespace, and see which marker stands after it. `OTHER` and `END` take nothing."""
        while (mark := self.try_peek_marker(markers)) is None:
            yield markers.decided()
        return mark

    def expect(self, markers: MarkerSet) -> Steps[Mark]:
        """`peek_marker`, and then `take`."""
        while (mark := self.try_peek_marker(markers)) is None:
            yield markers.decided()
        self._pos += self._marker_length
        return mark

    def until(self, markers: MarkerSet, longest: int = NEVER) -> Steps[tuple[str, Mark]]:
        """Consume text up to a marker, or else so many characters."""
        pieces: list[str] = []
        last = self._base + self._pos + longest
        while (mark := self.try_until(markers, pieces.append, last)) is None:
            yield markers.whole() if last - self._base - self._pos >= STRIDE else None
        return "".join(pieces), mark

    # Asking without waiting

    def try_peek(self) -> str | None:
        if self._pos < self._end:
            return self._buffer[self._pos]
        return None if self._more_may_come() else NO_CHAR

    def try_peek_char(self, write_whitespace: Callable[[str], None] | None = None) -> str | None:
        start = self._pos
        if start < self._end:
            char = self._buffer[start]
            if char not in WHITESPACE:
                return char
            self._skip_whitespace()
            if write_whitespace is not None:
                write_whitespace(self._buffer[start : self._pos])
        return self.try_peek()

    def try_peek_marker(self, markers: MarkerSet) -> Mark | None:
        if self._pos < self._end and self._buffer[self._pos] in WHITESPACE:
            self._skip_whitespace()
        pos = self._pos
        self._marker_length = 0
        if pos >= self._end:
            return None if self._more_may_come() else END
        patterns = markers.compiled or markers.patterns()
        found = patterns.open_ended.match(self._buffer, pos, self._end)
        if found and not found.lastindex:
            if self._more_may_come():
                return None
            found = markers.whole().match(self._buffer, pos, self._end)
        if not found:
            return OTHER
        self._marker_length = found.end() - pos
        return patterns.marks[found.lastindex or 0]

    def try_until(self, markers: MarkerSet, write: Callable[[str], None], last: int = NEVER) -> Mark | None:
        """Consume and write the text before the next marker, but none past the offset `last`."""
        buffer = self._buffer
        pos = self._pos
        end = self._end
        if pos >= end:
            return None if self._more_may_come() else END
        patterns = markers.compiled or markers.patterns()
        last -= self._base
        far = end if end <= last else min(end, last + patterns.longest + 1)
        found = patterns.open_ended.search(buffer, pos, far)
        if found and not found.lastindex and self._ends_by_itself():
            found = markers.whole().search(buffer, found.start(), far)
        stop = found.start() if found else end
        if stop > last:
            self._pos = last
            write(buffer[pos:last])
            return TOO_LONG
        if stop > pos:
            self._pos = stop
            write(buffer[pos:stop])
        if found and found.lastindex:
            self._marker_length = found.end() - stop
            return patterns.marks[found.lastindex]
        return None if self._more_may_come() else END

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """What a pattern matches right here, in the text that has come. Nothing is consumed."""
        return pattern.match(self._buffer, self._pos, self._end)

    def waits_for(self, beginning: re.Pattern[str]) -> bool:
        """Whether all that is left is this beginning of something, and the rest may yet come."""
        return beginning.fullmatch(self._buffer, self._pos, self._end) is not None and self._more_may_come()

    def unread(self, most: int = NEVER) -> str:
        """The characters that have come and are not yet consumed, or the first so many."""
        return self._buffer[self._pos : self._end if most >= self._end else min(self._end, self._pos + most)]

    def unfinished(self) -> str | None:
        """All that is unread, if that is little and the output may yet add to it."""
        is_all = self._end == len(self._buffer) and self._end - self._pos <= _LONGEST_UNFINISHED
        return self._buffer[self._pos :] if is_all and not self.ended and self.origin != NEVER else None

    def arrived(self) -> int:
        """The offset at which the text in sight ends."""
        return self._base + self._end

    def _skip_whitespace(self) -> None:
        found = _NON_WHITESPACE.search(self._buffer, self._pos, self._end)
        self._pos = found.start() if found else self._end

    def _more_may_come(self) -> bool:
        """Asked when a reader needs text that is not there. Inside a call, that may be the end of the call."""
        if self._end < len(self._buffer):
            raise MalformedCall(Fault.CALL_TOO_LONG)
        if not self.ended:
            return True
        if self.cut and self.limit != NEVER:
            raise Truncated
        return False

    def _ends_by_itself(self) -> bool:
        is_cut_in_call = self.cut and self.limit != NEVER
        return self.ended and self._end == len(self._buffer) and not is_cut_in_call

    # Consuming what has been seen

    def advance(self, characters: int = 1) -> None:
        self._pos += characters

    def take(self) -> str:
        """Consume the marker that was found last."""
        start = self._pos
        self._pos += self._marker_length
        return self._buffer[start : self._pos]

    def consume(self, pattern: re.Pattern[str]) -> str:
        """Consume what a pattern matches right here. For runs whose meaning is the same wherever they are split."""
        found = pattern.match(self._buffer, self._pos, self._end)
        if found is None:
            return ""
        self._pos = found.end()
        return found[0]

    def scan_whole_value(self, find_end: Callable[[str, int], int]) -> str:
        """Consume text up to where `find_end(text, start)` says; nothing if that is `NEVER` or past the limit."""
        start = self._pos
        if not self.may_try(Search.WHOLE_VALUE):
            return ""
        end = find_end(self._buffer, start)
        if end >= self._end:
            self.work += self._end - start
            self.rule_out(Search.WHOLE_VALUE, self._base + len(self._buffer))
            return ""
        self._pos = end
        return self._buffer[start:end]

    # Going back

    @property
    def offset(self) -> int:
        """The characters before here, with those that the prompt has written of the output."""
        return self._base + self._pos

    def set_limit(self, offset: int) -> None:
        """Hide the text past an offset, and remember all that is consumed until `NEVER` lifts the limit.

        A reader that needs hidden text gets `MalformedCall`, at the same place whether it was fed a megabyte or a byte.
        """
        self.limit = offset
        room = offset - self._base
        self._end = len(self._buffer) if len(self._buffer) < room else room

    def begin_call(self, longest: int) -> int:
        """`set_limit` from here, which is returned. Nothing before is read again, unless a lookahead began there."""
        if not self._lookaheads:
            self._kept.clear()
        self.limit = self._base + self._pos + longest
        room = self._pos + longest
        self._end = len(self._buffer) if len(self._buffer) < room else room
        return self._base + self._pos

    def lookahead(self) -> "Lookahead":
        """`with` this, read on and then come back, unless `keep` is called. A fault stays where it was met."""
        self._lookaheads += 1
        return Lookahead(self, self._base + self._pos)

    def end_lookahead(self) -> None:
        self._lookaheads -= 1

    def may_try(self, search: Search, start: int = -1) -> bool:
        """Whether a search may begin at an offset, or else here."""
        return not self._ruled_out or (self.offset if start < 0 else start) >= self._ruled_out.get(search, 0)

    def rule_out(self, search: Search, before: int) -> None:
        self._ruled_out[search] = max(before, self._ruled_out.get(search, 0))

    def previous_char(self) -> str:
        if self._pos:
            return self._buffer[self._pos - 1]
        return self._kept[-1][-1:] if self._kept else NO_CHAR

    def since(self, offset: int) -> str:
        """The text from an offset in this call or lookahead to here."""
        self._recall(offset)
        return self._buffer[offset - self._base : self._pos]

    def seek(self, offset: int) -> None:
        """Go to an offset in this call or lookahead."""
        self._recall(offset)
        self._pos = offset - self._base

    def _recall(self, offset: int) -> None:
        """Bring the text from an offset on back into the buffer."""
        size = missing = self._base - offset
        self.work += max(self._pos + size, 0)
        if size <= 0:
            return
        pieces = [self._buffer]
        while missing > 0:
            piece = self._kept.pop()
            if len(piece) > missing:
                self._kept.append(piece[:-missing])
                piece = piece[-missing:]
            pieces.append(piece)
            missing -= len(piece)
        self._buffer = "".join(reversed(pieces))
        self._base = offset
        self._pos += size
        self._end += size


class Lookahead:
    def __init__(self, scan: Scanner, start: int) -> None:
        self._scan = scan
        self._is_kept = False
        self.start = start

    def keep(self) -> None:
        """What was read stays consumed."""
        self._is_kept = True

    def __enter__(self) -> "Lookahead":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> Literal[False]:
        if kind is None and not self._is_kept:
            self._scan.seek(self.start)
        self._scan.end_lookahead()
        return False


def run_to_end(reader: Steps[_Result]) -> _Result:
    """The result of a reader whose scanner has all of its text, and so never waits."""
    try:
        next(reader)
    except StopIteration as done:
        result: _Result = done.value
        return result
    raise RuntimeError("the reader waits although its text has ended")
