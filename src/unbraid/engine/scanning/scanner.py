"""The buffer, and the questions that readers ask of it.

Readers are generators. A reader asks for one of three things, and waits for as long as the text cannot yet tell:

    char = yield from scan.char()  # the character that comes next, after any whitespace
    mark = yield from scan.expect(markers)  # the marker that comes next, after any whitespace
    text, mark = yield from scan.field(markers, limit)  # the text up to a marker

An answer depends on the text alone, never on how it was cut, so every reader gives one result for every chunking. A
reader that has work to do before it waits uses the `try_` forms, which answer `None` instead of waiting.

Time is linear. Between chunks the buffer holds nothing but a beginning of markup, which is bounded. A reader may
`rewind` over text that it has looked ahead at, but never over the same text more than a fixed number of times.
"""

import re
from collections.abc import Callable, Generator
from typing import Final, NamedTuple, TypeVar

from unbraid.declaration.markers import GAP_PATTERN, WHITESPACE
from unbraid.engine.scanning.fast_paths import SPEED, FastPath, FastState, MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.usual_markup import LONGEST_WORD, UsualMarkup, unfinished
from unbraid.engine.slips import Fault

NO_CHAR: Final = ""
"""The character at the end of the output."""
NEVER: Final = 1 << 60
"""An offset that no output reaches. Compiled code still keeps it in a machine word."""

_Result = TypeVar("_Result")
Steps = Generator[FastPath | None, None, _Result]

_LONG_TEXT: Final = 256
_find_non_whitespace: Final = re.compile(f"[^{WHITESPACE}]").search
BLANK: Final = unfinished(GAP_PATTERN)


class Broken(Exception):
    """What the model wrote is not a call. The scanner stands at the fault."""

    def __init__(self, fault: Fault, detail: str = "", subject: str = "") -> None:
        self.fault = fault
        self.kind = fault.kind
        self.detail = detail
        self.subject = subject
        """The name or the key that was refused."""


class Cut(Exception):
    """The output was cut inside a call."""


class Work(NamedTuple):
    """Counts by which tests hold the engine to linear time and bounded memory."""

    wakes: int
    characters_revisited: int
    characters_kept: int


class Scanner:
    def __init__(self, text: str = "", ended: bool = False, longest_name: int = NEVER) -> None:
        self._buffer = text
        self._pos = 0
        self._end = len(text)  # of what readers may see: the buffer's end, or the ceiling
        self._base = 0  # the offset of the buffer in the whole text
        self._origin = 0  # the offset at which the output begins; `NEVER` while the prompt is being read
        self._ceiling = NEVER  # set only inside a call
        self._edge = 0  # the other end of the marker found last: its start once it is consumed
        self._kept: list[str] = []  # the text just before the buffer, while `_keeping`
        self._keeping = False
        self._no_leap_before = 0
        self._searched_in_vain = 0
        self._wakes = 0
        self._revisited = 0
        self.ended = ended
        self.cut = False
        """The output did not stop by itself."""
        self.is_fast = SPEED.enabled
        """Whether readers may take shortcuts."""
        self._takes_usual_markup = self.is_fast and longest_name >= LONGEST_WORD
        self.json_sink: list[str] = []
        """Where the JSON of a fast path goes."""
        self.resumed_at: FastPath | None = None
        """The path that the chunks had come to when the reader was woken, if they took one."""

    # Feeding

    def run(self, reader: Steps[None], chunk: str) -> FastPath | None:
        """Give a reader one more chunk. Returns its fast path, if it has one."""
        self._wakes += 1
        self._buffer = buffer = self._buffer + chunk
        room = self._ceiling - self._base
        size = len(buffer)
        self._end = size if size < room else room
        path = next(reader, None)
        self.resumed_at = None
        pos = self._pos
        if pos:
            if self._keeping:
                self._kept.append(self._buffer[:pos])
            self._buffer = self._buffer[pos:]
            self._base += pos
            self._end -= pos
            self._pos = 0
        return path if self.is_fast else None

    def run_on_prompt(self, reader: Steps[None], text: str) -> None:
        """Give a reader what the prompt has written of the output."""
        self._origin = NEVER
        self.run(reader, text)
        self._origin = len(text)

    def close(self, cut: bool) -> None:
        """The next chunk is the last."""
        self.ended = True
        self.cut = cut

    def leave_fast_path(self, state: FastState, passed: list[str]) -> None:
        """Go on from where a fast path has got to, and take over the text that it has passed."""
        if text := "".join(passed):
            passed.clear()
            self._kept.append(text)
            self._base += len(text)
        self._buffer = state.held
        self.resumed_at = state.path

    def enter_fast_path(self, path: MarkupPath, last: int) -> tuple[FastState, int]:
        """Where a path begins, and how many characters it may take before the text passes `last` or the ceiling."""
        held = self._buffer
        if self._ceiling < last:
            last = self._ceiling
        return path.holding(held) if held else path.entry, last - self._base - len(held)

    def send_json_to(self, sink: list[str]) -> None:
        self.json_sink = sink

    def work(self) -> Work:
        return Work(self._wakes, self._revisited, len(self._buffer) + sum(map(len, self._kept)))

    # Waiting for an answer

    def char(self, meanwhile: MarkupPath = BLANK) -> Steps[str]:
        """Consume whitespace, and then one character."""
        while (char := self.try_char()) is None:
            yield meanwhile
        return char

    def peek(self) -> Steps[str]:
        """The very next character, which stays."""
        while (char := self.try_peek()) is None:
            yield None
        return char

    def skip_whitespace(self) -> Steps[str]:
        """Consume whitespace. Returns the character after it, which stays."""
        while (char := self.try_char()) is None:
            yield BLANK
        self.back()
        return char

    def expect(self, markers: MarkerSet, meanwhile: MarkupPath | None = None) -> Steps[Mark]:
        """Consume whitespace, and then one of the markers if it stands there."""
        while (mark := self.try_expect(markers)) is None:
            yield meanwhile or markers.undecided()
        return mark

    def field(self, markers: MarkerSet, limit: int) -> Steps[tuple[str, Mark]]:
        """Consume at most `limit` characters, up to a marker, which stays."""
        pieces: list[str] = []
        last = self._base + self._pos + limit
        while (mark := self.try_until(markers, pieces, last)) is None:
            has_room = last - self._base - self._pos >= LONGEST_WORD
            yield markers.unmarked() if has_room else None
        return "".join(pieces), mark

    def usual(self, markup: UsualMarkup) -> Steps[re.Match[str] | None]:
        """Consume markup that is written as usual. `None` if it is not, and has to be read piece by piece."""
        while self._takes_usual_markup:
            if self._pos < self._end:
                found = markup.match(self._buffer, self._pos, self._end)
                if found is None:
                    break
                if found.lastgroup is not None:
                    self._pos = found.end()
                    return found
            if not self.is_open():
                break
            yield markup
        return None

    # Asking without waiting

    def try_until(self, markers: MarkerSet, pieces: list[str], last: int = NEVER) -> Mark | None:
        """Move the text before the next marker into `pieces`, but none past the offset `last`. The marker stays."""
        buffer = self._buffer
        pos = self._pos
        end = self._end
        if pos >= end:
            return None if self._more_may_come() else END
        patterns = markers.compiled or markers.patterns()
        last -= self._base
        far = end if end <= last else min(end, last + patterns.longest + 1)
        first = pos if far - pos < _LONG_TEXT else markers.skip(buffer, pos, far)
        found = patterns.open_ended.search(buffer, first, far)
        if found and self.ended and not found.lastindex and self._ends_naturally():
            found = patterns.final().search(buffer, found.start(), far)
        stop = found.start() if found else end
        if stop > last:
            pieces.append(buffer[pos:last])
            self._pos = last
            return TOO_LONG
        if stop > pos:
            pieces.append(buffer[pos:stop])
            self._pos = stop
        if found and found.lastindex:
            self._edge = found.end()
            return patterns.marks[found.lastindex]
        return None if self._more_may_come() else END

    def try_expect(self, markers: MarkerSet) -> Mark | None:
        buffer = self._buffer
        pos = self._pos
        end = self._end
        if pos < end and buffer[pos] in WHITESPACE:
            self._pos = pos = self._after_whitespace(pos)
        self._edge = pos
        if pos >= end:
            return None if self._more_may_come() else END
        patterns = markers.compiled or markers.patterns()
        found = patterns.open_ended.match(buffer, pos, end)
        if found and not found.lastindex:
            if self._more_may_come():
                return None
            found = patterns.final().match(buffer, pos, end)
        if not found:
            return OTHER
        self._pos = found.end()
        return patterns.marks[found.lastindex or 0]

    def try_char(self, whitespace: list[str] | None = None) -> str | None:
        """The whitespace goes into the list, if one is given."""
        buffer = self._buffer
        pos = self._pos
        while pos < self._end:
            char = buffer[pos]
            if char not in WHITESPACE:
                self._edge = pos
                self._pos = pos + 1
                return char
            start = pos
            pos = self._after_whitespace(start)
            if whitespace is not None:
                whitespace.append(buffer[start:pos])
        self._edge = self._pos = pos
        return None if self._more_may_come() else NO_CHAR

    def try_usual(self, markup: UsualMarkup) -> re.Match[str] | None:
        """Consume usual markup, if all of it has come."""
        found = markup.match(self._buffer, self._pos, self._end) if self._takes_usual_markup else None
        if found is None or found.lastgroup is None:
            return None
        self._pos = found.end()
        return found

    def may_become(self, markup: UsualMarkup) -> bool:
        """Whether what `try_usual` did not take is a beginning of that markup, and the rest may yet come."""
        if not (self._takes_usual_markup and self.is_open()):
            return False
        return markup.match(self._buffer, self._pos, self._end) is not None

    def try_peek(self) -> str | None:
        if self._pos < self._end:
            return self._buffer[self._pos]
        return None if self._more_may_come() else NO_CHAR

    def waits_for(self, beginning: re.Pattern[str]) -> bool:
        """Whether all that is left is this beginning of something, and the rest may yet come."""
        return beginning.fullmatch(self._buffer, self._pos, self._end) is not None and self._more_may_come()

    def ends_in_beginning_of(self, markers: MarkerSet) -> bool:
        """Whether all that is left is the beginning of one of these markers."""
        found = self.match(markers.patterns().open_ended)
        return found is not None and not found.lastindex

    def is_open(self) -> bool:
        """Whether a later chunk can add to what readers see."""
        return not self.ended and self._end == len(self._buffer)

    def available(self) -> int:
        """How many characters have come that are not yet consumed."""
        return self._end - self._pos

    def rest(self, most: int = 0) -> str:
        """Those characters, or the first so many. They stay."""
        return self._buffer[self._pos : min(self._end, self._pos + most) if most else self._end]

    def _after_whitespace(self, pos: int) -> int:
        pos += 1
        if pos == self._end or self._buffer[pos] not in WHITESPACE:
            return pos
        found = _find_non_whitespace(self._buffer, pos, self._end)
        return found.start() if found else self._end

    def _more_may_come(self) -> bool:
        """Asked when a reader needs text that is not there. Inside a call, that may be the end of the call."""
        if self._end < len(self._buffer):
            raise Broken(Fault.CALL_TOO_LONG)
        if not self.ended:
            return True
        if self.cut and self._ceiling != NEVER:
            raise Cut
        return False

    def _ends_naturally(self) -> bool:
        return self._end == len(self._buffer) and not (self.cut and self._ceiling != NEVER)

    # Consuming text that is known to be there

    def take(self) -> str:
        """Consume the marker at which `field` or `try_until` stopped, or which `back` gave back."""
        start = self._pos
        self._pos = self._edge
        self._edge = start
        return self._buffer[start : self._pos]

    def back(self) -> None:
        """Give back the marker or the character that has just been consumed, but not the whitespace before it."""
        self._pos, self._edge = self._edge, self._pos

    def accept(self, char: str) -> bool:
        """Consume this character, if it is the very next one."""
        if self.try_peek() != char:
            return False
        self._pos += 1
        return True

    def match(self, pattern: re.Pattern[str], most: int = 0) -> re.Match[str] | None:
        """What a pattern matches right here, in at most so many characters. It stays."""
        end = min(self._end, self._pos + most) if most else self._end
        return pattern.match(self._buffer, self._pos, end)

    def consume(self, pattern: re.Pattern[str]) -> str:
        """Consume what a pattern matches right here. For runs whose meaning is the same wherever they are split."""
        found = pattern.match(self._buffer, self._pos, self._end)
        if found is None:
            return ""
        self._pos = found.end()
        return found[0]

    def take_some(self, most: int) -> str:
        """Consume what has come, but at most so many characters."""
        start = self._pos
        self._pos = min(start + most, self._end)
        return self._buffer[start : self._pos]

    def move(self, characters: int) -> None:
        """Consume characters that have been looked at, or give back some of this chunk."""
        self._pos += characters

    def leap(self, find_end: Callable[[str, int], int]) -> str:
        """Consume text up to where `find_end(text, start)` says; nothing if that is `NEVER` or past the ceiling.

        Such a search can run far, so after a failure it is not tried again on the text that has come.
        """
        start = self._pos
        if not self.is_fast or self._base + start < self._no_leap_before:
            return ""
        end = find_end(self._buffer, start)
        if end >= self._end:
            self._no_leap_before = self._base + len(self._buffer)
            return ""
        self._pos = end
        return self._buffer[start:end]

    # Looking back

    @property
    def offset(self) -> int:
        """The characters before here, with those that the prompt has written of the output."""
        return self._base + self._pos

    @property
    def ceiling(self) -> int:
        return self._ceiling

    @property
    def origin(self) -> int:
        return self._origin

    def marker_start(self) -> int:
        """The offset of the marker that has just been consumed."""
        return self._base + self._edge

    def previous_char(self) -> str:
        """The character before here, if it is remembered."""
        if self._pos:
            return self._buffer[self._pos - 1]
        return self._kept[-1][-1:] if self._kept else NO_CHAR

    def note_vain_search(self, reached: int) -> None:
        """A reader has looked far ahead for something that was not there. To stay linear, none does so again."""
        self._searched_in_vain = max(reached, self._searched_in_vain)

    def may_search(self) -> bool:
        return self._base + self._pos >= self._searched_in_vain

    def in_prompt(self) -> bool:
        return self._origin == NEVER

    def without_prompt(self, text: str) -> str:
        """Of text that ends where the scanner stands, the part that the model wrote."""
        written = self._base + self._pos - self._origin
        if written >= len(text):
            return text
        return text[len(text) - max(written, 0) :]

    def keep(self) -> int:
        """Remember the text from here on, and forget what came before. Returns the offset."""
        self._kept.clear()
        self._keeping = True
        return self._base + self._pos

    def keep_at_most(self, length: int) -> int:
        """`keep`, with the ceiling so many characters from here."""
        self._kept.clear()
        self._keeping = True
        start = self._base + self._pos
        self._ceiling = start + length
        self._end = len(self._buffer)
        if self._end > length:
            self._end = min(self._end, self._pos + length)
        return start

    def release(self) -> None:
        """Stop remembering text, and lift the ceiling."""
        self._kept.clear()
        self._keeping = False
        self._ceiling = NEVER
        self._end = len(self._buffer)

    def set_ceiling(self, offset: int) -> None:
        """Hide the text past an offset. A reader that needs it gets `Broken`, at the same place in every chunking."""
        self._ceiling = offset
        room = offset - self._base
        self._end = len(self._buffer) if len(self._buffer) < room else room

    def since(self, offset: int) -> str:
        """The text from a remembered offset to here."""
        self._revisit(offset)
        return self._buffer[offset - self._base : self._pos]

    def rewind(self, offset: int) -> None:
        """Go to a remembered offset."""
        self._revisit(offset)
        self._edge = self._pos = offset - self._base

    def _revisit(self, offset: int) -> None:
        """Bring the text from an offset on back into the buffer."""
        self._revisited += self._base + self._pos - offset
        size = missing = self._base - offset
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
        self._edge += size
