"""The only code that knows where one chunk of text ends and the next begins.

Readers are generators. Each asks the scanner for one of three things, and yields for as long as the answer is `None`:

    while (token := scan.until(stops, pieces)) is None:  # text up to a marker
        yield
    while (token := scan.expect(stops)) is None:  # the marker that comes next, after any whitespace
        yield
    while (char := scan.next_char()) is None:  # the character that comes next, after any whitespace
        yield

An answer depends on the text alone, never on how it was cut, so every reader gives one result for every chunking.

Time is linear. Between chunks the buffer holds nothing but the beginning of a marker or a phrase, which is bounded. A
reader may `rewind` over text that it has looked ahead at, but never over the same text more than a fixed number of
times.
"""

import re
import sys
from collections.abc import Generator
from typing import Literal, TypeVar

from unbraid.engine.lanes import Lane, TextLane
from unbraid.engine.phrases import LONGEST_WORD, Phrase
from unbraid.engine.stops import WHITESPACE, Stops, Token
from unbraid.events import ProblemKind

END = ""
"""The token, or the character, at the end of the output."""
OTHER = "other"
"""The token where `expect` finds text that is none of its markers."""
TOO_LONG = "too long"
"""The token where `until` runs past its bound."""

NEVER = sys.maxsize

_Result = TypeVar("_Result")
Steps = Generator[Lane | TextLane | None, None, _Result]

_skip_whitespace = re.compile(f"[{WHITESPACE}]*").match


class Broken(Exception):
    """What the model wrote is not a call. The scanner stands at the fault."""

    def __init__(self, message: str, kind: ProblemKind = "malformed") -> None:
        self.message = message
        self.kind = kind


class Cut(Exception):
    """The output was cut inside a call."""


class Scanner:
    __slots__ = (
        *("base", "buffer", "ceiling", "cut", "end", "ended", "keeping", "kept", "marker_edge", "origin"),
        *("lane", "out", "passed", "pos", "slow_until", "takes_phrases"),
    )

    def __init__(self, text: str = "", ended: bool = False, takes_phrases: bool = True) -> None:
        self.buffer = text
        self.pos = 0
        self.end = len(text)  # of what readers may see: the buffer's end, or the ceiling
        self.base = 0  # the offset of the buffer in the whole text
        self.origin = 0  # the offset at which the output begins; `NEVER` while the prompt is being read
        self.ceiling = NEVER  # set only inside a call
        self.marker_edge = 0  # the other end of the marker found last: its start once it is consumed
        self.kept: list[str] = []  # the text just before the buffer, while `keeping`
        self.keeping = False
        self.ended = ended
        self.cut = False
        self.passed: list[str] = []  # text that lanes have taken since the last run
        self.out: list[str] = []  # where their JSON goes
        self.lane: Lane | None = None  # the one that they have come to
        self.takes_phrases = takes_phrases  # not where a name in one could be longer than the limit
        self.slow_until = 0  # a shortcut that scans far ahead has failed, and is not tried again before this offset

    def run(self, reader: Steps[None], chunk: str) -> Lane | TextLane | None:
        """Give a reader one more chunk. Returns its lane, if it has one."""
        if self.passed:
            if passed := "".join(self.passed):
                self.kept.append(passed)
                self.base += len(passed)
            self.passed.clear()
        self.buffer = buffer = self.buffer + chunk
        size, room = len(buffer), self.ceiling - self.base
        self.end = size if size < room else room
        lane = next(reader, None)
        if pos := self.pos:
            buffer = self.buffer
            if self.keeping:
                self.kept.append(buffer[:pos])
            self.buffer = buffer[pos:]
            self.base += pos
            self.pos = 0
        return lane

    # Reading

    def until(self, stops: Stops, pieces: list[str], last: int = NEVER) -> Token | None:
        """Move the text before the next marker into `pieces`, but none past the offset `last`. The marker stays."""
        buffer, pos, end = self.buffer, self.pos, self.end
        if pos >= end:
            return None if self.more_may_come() else END
        last -= self.base
        far = end if end <= last else min(end, last + stops.longest + 1)
        found = stops.pattern.search(buffer, pos if far - pos < 256 else stops.skip(buffer, pos, far), far)
        if found and self.ended and not found.lastindex and self._ends_naturally():
            found = stops.final_pattern.search(buffer, found.start(), far)
        stop = found.start() if found else end
        if stop > last:
            pieces.append(buffer[pos:last])
            self.pos = last
            return TOO_LONG
        if stop > pos:
            pieces.append(buffer[pos:stop])
            self.pos = stop
        if found and (index := found.lastindex):
            self.marker_edge = found.end()
            return stops.tokens[index]
        return None if self.more_may_come() else END

    def take(self) -> str:
        """Consume the marker at which `until` stopped."""
        self.pos, self.marker_edge = self.marker_edge, self.pos
        return self.buffer[self.marker_edge : self.pos]

    def field(self, stops: Stops, limit: int) -> Steps[tuple[str, Token]]:
        """At most `limit` characters, and the token at which they stop."""
        pieces: list[str] = []
        last = self.base + self.pos + limit
        while (token := self.until(stops, pieces, last)) is None:
            yield stops.unmarked if last - self.base - self.pos >= LONGEST_WORD else None
        return "".join(pieces), token

    def expect(self, stops: Stops) -> Token | None:
        """Consume whitespace, and then one of the markers if it stands there."""
        buffer, pos, end = self.buffer, self.pos, self.end
        if pos < end and buffer[pos] in WHITESPACE:
            self.pos = pos = _skip_whitespace(buffer, pos, end).end()  # type: ignore[union-attr]
        self.marker_edge = pos
        if pos >= end:
            return None if self.more_may_come() else END
        found = stops.pattern.match(buffer, pos, end)
        if found and not found.lastindex:
            if self.more_may_come():
                return None
            found = stops.final_pattern.match(buffer, pos, end)
        if not found:
            return OTHER
        self.pos = found.end()
        return stops.tokens[found.lastindex]  # type: ignore[index]

    def next_char(self, whitespace: list[str] | None = None) -> str | None:
        """Consume whitespace, into the list if one is given, and then one character."""
        buffer, pos, end = self.buffer, self.pos, self.end
        if pos < end:
            char = buffer[pos]
            if char in WHITESPACE:
                start, pos = pos, pos + 1
                if pos < end and buffer[pos] in WHITESPACE:
                    pos = _skip_whitespace(buffer, pos, end).end()  # type: ignore[union-attr]
                if whitespace is not None:
                    whitespace.append(buffer[start:pos])
                char = buffer[pos] if pos < end else END
            if char:
                self.marker_edge, self.pos = pos, pos + 1
                return char
        self.marker_edge = self.pos = pos
        return None if self.more_may_come() else END

    def back(self) -> None:
        """Give back what `take`, `expect` or `next_char` has just consumed, whitespace aside."""
        self.pos, self.marker_edge = self.marker_edge, self.pos

    def peek(self) -> str | None:
        """The very next character, which stays."""
        if self.pos < self.end:
            return self.buffer[self.pos]
        return None if self.more_may_come() else END

    def consume(self, pattern: re.Pattern[str]) -> str:
        """Consume what a pattern matches right here. For runs whose meaning is the same wherever they are split."""
        found = pattern.match(self.buffer, self.pos, self.end)
        if found is None:
            return ""
        self.pos = found.end()
        return found[0]

    def phrase(self, phrase: Phrase) -> re.Match[str] | Literal[False] | None:
        """Consume a phrase. `False` if the text is not that phrase, and has to be read piece by piece."""
        if not self.takes_phrases:
            return False
        if self.pos < self.end:
            if (found := phrase.match(self.buffer, self.pos, self.end)) is None:
                return False
            if found.lastgroup is not None:
                self.pos = found.end()
                return found
        return None if self.is_open() else False

    def waits_for(self, beginning: re.Pattern[str]) -> bool:
        """Whether all that is left is this beginning of something, and the rest may yet come."""
        return beginning.fullmatch(self.buffer, self.pos, self.end) is not None and self.more_may_come()

    def ends_in_beginning_of(self, stops: Stops) -> bool:
        """Whether all that is left is the beginning of one of these markers."""
        found = stops.pattern.match(self.buffer, self.pos, self.end)
        return found is not None and not found.lastindex

    def is_open(self) -> bool:
        """Whether a later chunk can add to what readers see."""
        return not self.ended and self.end == len(self.buffer)

    def more_may_come(self) -> bool:
        """Asked when a reader needs text that is not there. Inside a call, that may be the end of the call."""
        if self.end < len(self.buffer):
            raise Broken("the call is longer than the limit", "limit")
        if not self.ended:
            return True
        if self.cut and self.ceiling != NEVER:
            raise Cut
        return False

    def _ends_naturally(self) -> bool:
        return self.end == len(self.buffer) and not (self.cut and self.ceiling != NEVER)

    # Looking back

    @property
    def offset(self) -> int:
        return self.base + self.pos

    def keep(self) -> int:
        """Remember the text from here on, and forget what came before. Returns the offset."""
        self.kept.clear()
        self.keeping = True
        return self.base + self.pos

    def release(self) -> None:
        """Stop remembering text, and lift the ceiling."""
        self.kept.clear()
        self.keeping = False
        self.ceiling, self.end = NEVER, len(self.buffer)

    def set_ceiling(self, offset: int) -> None:
        """Hide the text past an offset. A reader that needs it gets `Broken`, at the same place in every chunking."""
        self.ceiling = offset
        size, room = len(self.buffer), offset - self.base
        self.end = size if size < room else room

    def since(self, offset: int) -> str:
        """The text from a remembered offset to here."""
        if offset < self.base:
            self._restore(offset)
        return self.buffer[offset - self.base : self.pos]

    def rewind(self, offset: int) -> None:
        """Go to a remembered offset."""
        if offset < self.base:
            self._restore(offset)
        self.pos = offset - self.base

    def _restore(self, offset: int) -> None:
        size = missing = self.base - offset
        pieces = [self.buffer]
        while missing > 0:
            piece = self.kept.pop()
            if len(piece) > missing:
                self.kept.append(piece[:-missing])
                piece = piece[-missing:]
            pieces.append(piece)
            missing -= len(piece)
        self.buffer = "".join(reversed(pieces))
        self.base = offset
        self.pos += size
        self.end += size
        self.marker_edge += size
