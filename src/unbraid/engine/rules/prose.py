"""Text outside calls: it streams into a channel, and a place in it may be quoted as code."""

from collections.abc import Callable
from typing import Final, NamedTuple

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import NO_SPANS, Spans
from unbraid.engine.scanning.fast_paths import FastPath, ProsePath
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Scanner, Steps

STOP: Final = Mark("a stop token")
FENCE: Final = Mark("a fence that may hold calls")
TICK: Final = Mark("a backtick or a tilde")
TICKS: Final = (TICK, ("`", "~"))

_SHORTEST_FENCE: Final = 3
_LINE_ENDS: Final = ("\n", "\r")
_LANGUAGE: Final = RunEnd("a-z0-9")
_RUN_OF: Final = {char: RunEnd(char) for char in "`~"}


class _Fence(NamedTuple):
    char: str
    length: int


class Prose:
    def __init__(self, scan: Scanner, channel: Channel, stop_tokens: MarkerSet, spans: Spans) -> None:
        self._scan = scan
        self._spans = spans
        self._stop_tokens = stop_tokens
        self.enter(channel)

    def enter(self, channel: Channel) -> None:
        """Begin a stretch of text. No quoting carries over from the last one."""
        self.channel = channel
        self.has_text = False
        self.line_is_blank = True
        self.last_space = ""
        """The whitespace character in which the text ends, if it ends in one."""
        self.ticks = 0
        """The length of the run that opened inline code on this line."""
        self._opening: _Fence | None = None  # that run, if it opens a fence when the line ends
        self._fence: _Fence | None = None

    def is_quoted(self) -> bool:
        return self.ticks > 0 or self._fence is not None

    def is_in_line(self) -> bool:
        """Whether text, and not markup or a line's start, stands before here."""
        return not (self.line_is_blank or self.channel.blank)

    def is_in_sentence(self) -> bool:
        return self.last_space == " " and self.is_in_line()

    def read(self, markers: MarkerSet, wants_fence: Callable[[], bool] | None = None) -> Steps[Mark]:
        """Stream text up to the next marker that is not a backtick or a stop token. The marker stays."""
        scan = self._scan
        pieces: list[str] = []
        while True:
            mark = scan.try_until(markers, pieces)
            if pieces:
                self.write(pieces.pop())
            if mark is None:
                path = self._fast_path(markers)
                yield path
                if isinstance(path, ProsePath):
                    self.line_is_blank = path.line_is_blank
                    self.last_space = path.last_space
            elif mark is TICK:
                if wants_fence and self.line_is_blank and not self.is_quoted() and wants_fence():
                    return FENCE
                yield from self._run_of_ticks()
            elif mark is STOP:
                start = scan.keep()
                if not (yield from self.only_stop_tokens_remain()):
                    self.write(scan.since(start))
                scan.release()
            else:
                return mark

    def _fast_path(self, markers: MarkerSet) -> FastPath | None:
        channel = self.channel
        if channel.blank or self._scan.available():
            return markers.undecided()
        if not self.has_text or self._spans is not NO_SPANS:
            return None
        wake = markers.wake | {"\n"} if self.ticks else markers.wake
        passes_words = markers.passes_words and not self.ticks
        return ProsePath(channel.event, wake, passes_words, channel.lend_gap(), self.line_is_blank, self.last_space)

    def only_stop_tokens_remain(self) -> Steps[bool]:
        mark = STOP
        while mark is STOP:
            mark = yield from self._scan.expect(self._stop_tokens)
        return mark is END

    def write(self, text: str) -> None:
        """Send text that ends where the scanner stands."""
        if not text:
            return
        self.last_space = text[-1] if text[-1] in WHITESPACE else ""
        if not self.has_text:
            self.has_text = bool(text.strip(WHITESPACE))
        if "\n" in text:
            if self.ticks:
                self._fence = self._opening
                self._opening = None
                self.ticks = 0
            self.line_is_blank = text.rstrip(" \t\r")[-1] == "\n"
        elif self.line_is_blank:
            self.line_is_blank = not text.strip(WHITESPACE)
        text = self._scan.without_prompt(text)
        if text:
            self.channel.write(text)
            self._spans.text(self.channel, len(text))

    def write_unread(self, channel: Channel, text: str) -> None:
        """Send text in which no quoting counts, such as that of a broken call."""
        if text:
            self.last_space = text[-1] if text[-1] in WHITESPACE else ""
        self.line_is_blank = False
        self.has_text = True
        text = self._scan.without_prompt(text)
        if text:
            channel.write(text)
            self._spans.text(channel, len(text))

    def _run_of_ticks(self) -> Steps[None]:
        scan = self._scan
        starts_line = self.line_is_blank
        char = yield from scan.peek()
        length = yield from self._write_run(_RUN_OF[char])
        following = yield from scan.peek()
        if self._fence is not None:
            stands_alone = not following.isalnum() if starts_line else following in _LINE_ENDS
            if stands_alone and char == self._fence.char and length >= self._fence.length:
                self._fence = None
        elif self.ticks:
            if char == "`":
                self._opening = None
                if length == self.ticks:
                    self.ticks = 0
        elif starts_line and length >= _SHORTEST_FENCE:
            self.ticks = length
            self._opening = _Fence(char, length)
        elif char == "`":
            self.ticks = length
            if length >= _SHORTEST_FENCE:
                # After a list's bullet or a few words, it is a fence if only its language follows.
                yield from self._write_run(_LANGUAGE)
                if (yield from scan.peek()) in _LINE_ENDS:
                    self._opening = _Fence(char, length)

    def _write_run(self, run: RunEnd) -> Steps[int]:
        start = self._scan.offset
        pieces: list[str] = []
        while True:
            mark = self._scan.try_until(run, pieces)
            if pieces:
                self.write(pieces.pop())
            if mark is not None:
                return self._scan.offset - start
            yield None
