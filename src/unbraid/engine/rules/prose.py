"""Text outside calls: it streams into a channel, and a place in it may be quoted."""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import Spans
from unbraid.engine.rules.markdown import Markdown, Place
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Scanner, Steps

STOP: Final = Mark("a stop token")
TICK: Final = Mark("a backtick or a tilde, where a fence may hold calls")

_TICKS: Final = re.compile("[`~]+")


class Prose:
    def __init__(self, scan: Scanner, channel: Channel, stop_tokens: MarkerSet, spans: Spans) -> None:
        self._scan = scan
        self._spans = spans
        self._stop_tokens = stop_tokens
        self.channel = channel
        self.has_text = False
        self.markdown = Markdown()
        self._stop_tokens_end = 0

    def enter(self, channel: Channel) -> None:
        """Begin a stretch of text. No quoting carries over from the last one."""
        self.channel = channel
        self.has_text = False
        self.markdown = Markdown()

    def is_quoted(self) -> bool:
        return self.markdown.in_code()

    def is_in_line(self) -> bool:
        """Whether text, and not markup or a line's start, stands before here."""
        return not (self._follows_markup() or self.markdown.at_line_start())

    def place(self) -> Place:
        return Place.FREE if self._follows_markup() else self.markdown.place()

    def _follows_markup(self) -> bool:
        return self.channel.blank and self.channel.touched

    def read(self, markers: MarkerSet, quotes: bool = True, first: MarkerSet | None = None) -> Steps[Mark]:
        """Stream text up to the next marker, which stays. `quotes` says whether it is Markdown.

        A `TICK` at which no fence can begin is dealt with here, and so are stop tokens that end the output. Until there
        is text, `first` is used in place of `markers`.
        """
        scan = self._scan
        pieces: list[str] = []
        while True:
            mark = scan.try_until(markers if first is None or self.has_text else first, pieces)
            if pieces:
                self.write_markdown(pieces.pop()) if quotes else self.write(pieces.pop())
            if mark is None:
                yield None
            elif mark is TICK and (not self.markdown.at_line_start() or self.is_quoted()):
                self.pass_ticks()
            elif mark is STOP:
                start = scan.keep()
                is_over = yield from self.only_stop_tokens_remain()
                end = scan.offset
                if not is_over:
                    scan.rewind(start)
                    self._stop_tokens_end = end
                scan.release()
                return END if is_over else STOP
            else:
                return mark

    def pass_ticks(self) -> None:
        self.write_markdown(self._scan.consume(_TICKS))

    def pass_stop_tokens(self) -> None:
        """Send as text those at which `read` has stopped."""
        self.write_markdown(self._scan.take_some(self._stop_tokens_end - self._scan.offset))

    def only_stop_tokens_remain(self) -> Steps[bool]:
        mark = STOP
        while mark is STOP:
            mark = yield from self._scan.expect(self._stop_tokens)
        return mark is END

    def write_markdown(self, text: str) -> None:
        """Send text that ends where the scanner stands."""
        if text:
            self._send(self.channel, text)
            self.markdown.read(text)

    def write(self, text: str) -> None:
        """Likewise for text in which no backtick and no newline counts, such as a marker or a quoted call."""
        self.write_to(self.channel, text)

    def write_to(self, channel: Channel, text: str) -> None:
        if text:
            self._send(channel, text)
            self.markdown.skip(text)

    def _send(self, channel: Channel, text: str) -> None:
        self.has_text = self.has_text or bool(text.strip(WHITESPACE))
        text = self._scan.without_prompt(text)
        if text:
            channel.write(text)
            self._spans.text(channel, len(text))
