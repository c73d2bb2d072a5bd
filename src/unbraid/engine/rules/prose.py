"""Text outside calls: it streams into a channel, and a place in it may be quoted as code."""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import NO_SPANS, Spans
from unbraid.engine.rules.fast_prose import LONGEST_GAP, TICK, ProseState, shared_prose_state, shared_stretch
from unbraid.engine.rules.quoting import Quoting
from unbraid.engine.scanning.fast_paths import FastPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Scanner, Steps

STOP: Final = Mark("a stop token")

_TICKS: Final = re.compile("[`~]+")


class Prose:
    def __init__(self, scan: Scanner, channel: Channel, stop_tokens: MarkerSet, spans: Spans) -> None:
        self._scan = scan
        self._spans = spans
        self._stop_tokens = stop_tokens
        self.channel = channel
        self.has_text = False
        self.quoting = Quoting()
        self._last_space = ""  # the whitespace character in which the text ends, if it ends in one

    def enter(self, channel: Channel) -> None:
        """Begin a stretch of text. No quoting carries over from the last one."""
        self.channel = channel
        self.has_text = False
        self.quoting = Quoting()
        self._last_space = ""

    def is_quoted(self) -> bool:
        return self.quoting.is_quoted()

    def is_in_line(self) -> bool:
        """Whether text, and not markup or a line's start, stands before here."""
        return not (self.quoting.line_is_blank or self.channel.blank)

    def is_in_sentence(self) -> bool:
        return self._last_space == " " and self.is_in_line()

    def read(self, markers: MarkerSet, quotes: bool = True, first: MarkerSet | None = None) -> Steps[Mark]:
        """Stream text up to the next marker, which stays. `quotes` says whether backticks and tildes count.

        Stop tokens are dealt with here, and so is a `TICK` at which no fence can begin. Until there is text, `first`
        is used in place of `markers`.
        """
        scan = self._scan
        pieces: list[str] = []
        while True:
            mark = scan.try_until(markers if first is None or self.has_text else first, pieces)
            text = ""
            if pieces:
                self._send(text := pieces.pop())
            if mark is END:
                return mark
            stop_tokens = ""
            if mark is STOP:
                start = scan.keep()
                is_over = yield from self.only_stop_tokens_remain()
                stop_tokens = "" if is_over else scan.since(start)
                scan.release()
                if is_over:
                    return END
            if text and quotes:  # Only now, since at the end of the output nothing depends on it.
                self.quoting.read(text)
            elif text:
                self.quoting.skip(text)
            if mark is None:
                yield self._fast_path(markers if first is None or self.has_text else first, quotes)
                self._resume()
            elif mark is STOP:
                self.write(stop_tokens)
            elif mark is TICK and not self.quoting.may_begin_fence():
                self.pass_ticks()
            else:
                self.quoting.settle(scan.try_peek() or "")
                return mark

    def pass_ticks(self) -> None:
        ticks = self._scan.consume(_TICKS)
        self._send(ticks)
        self.quoting.read(ticks)

    def _fast_path(self, markers: MarkerSet, quotes: bool) -> FastPath | None:
        channel = self.channel
        scan = self._scan
        if channel.blank or scan.offset < scan.origin:
            return markers.undecided()
        gap = channel.gap(LONGEST_GAP)
        if gap is None or not self.has_text or self._spans is not NO_SPANS:
            return None
        stretch = shared_stretch(markers, channel.event, channel.holds_trailing, quotes)
        return shared_prose_state(stretch, self.quoting.state(), gap, self._last_space, scan.rest())

    def _resume(self) -> None:
        reached = self._scan.resumed_at
        if isinstance(reached, ProseState):
            self.quoting = Quoting(reached.quoting)
            self._last_space = reached.last_space
            self.channel.resume(reached.gap)

    def only_stop_tokens_remain(self) -> Steps[bool]:
        mark = STOP
        while mark is STOP:
            mark = yield from self._scan.expect(self._stop_tokens)
        return mark is END

    def write(self, text: str) -> None:
        """Send text that ends where the scanner stands, and in which no backtick counts."""
        if text:
            self._send(text)
            self.quoting.skip(text)

    def write_unread(self, channel: Channel, text: str) -> None:
        """Send text in which not even a line's end counts, such as that of a broken call."""
        self.quoting.leave_line_start()
        self.has_text = True
        self._send_to(channel, text)

    def _send(self, text: str) -> None:
        if text:
            self.has_text = self.has_text or not text.isspace() or bool(text.strip(WHITESPACE))
            self._send_to(self.channel, text)

    def _send_to(self, channel: Channel, text: str) -> None:
        if text:
            self._last_space = text[-1] if text[-1] in WHITESPACE else ""
        text = self._scan.without_prompt(text)
        if text:
            channel.write(text)
            self._spans.text(channel, len(text))
