"""Text outside calls. It streams into a channel, and `markdown` follows it to tell where a marker stands."""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.compiled import BETWEEN_JSON_STRINGS, ESCAPE, QUOTE, TICK, CompiledFormat
from unbraid.engine.feed import InText
from unbraid.engine.headers import STOP
from unbraid.engine.markers import END, Mark, MarkerSet, RunEnd
from unbraid.engine.output.spans import Spans
from unbraid.engine.output.text import Channel
from unbraid.engine.rules.markdown import Markdown, Place
from unbraid.engine.scanner import STRIDE, Scanner, Steps

_TICKS: Final = re.compile("[`~]+")
_JSON_WORDS_END: Final = RunEnd(BETWEEN_JSON_STRINGS)


class Prose:
    def __init__(self, compiled: CompiledFormat, scan: Scanner, channel: Channel, spans: Spans) -> None:
        self._compiled = compiled
        self._scan = scan
        self._spans = spans
        self._stop_tokens_end = 0
        self._markdown: Markdown | None = None
        self.channel = channel
        self.has_text = False

    def enter(self, channel: Channel) -> None:
        """Begin a stretch of text. No quoting carries over from the last one."""
        self.channel = channel
        self.has_text = False
        self._markdown = None

    # Where the scanner stands

    def markdown(self) -> Markdown:
        if self._markdown is None:
            self._markdown = Markdown()
        return self._markdown

    def in_code(self) -> bool:
        return self.has_text and self.markdown().in_code()

    def is_in_line(self) -> bool:
        """Whether text, and not markup or a line's start, stands before here."""
        return not (self._markdown is None or self.channel.follows_markup() or self._markdown.at_line_start())

    def place(self) -> Place:
        return Place.FREE if self._markdown is None or self.channel.follows_markup() else self._markdown.place()

    # Reading

    def read(self, markers: MarkerSet, first: MarkerSet | None = None, *, is_markdown: bool = True) -> Steps[Mark]:
        """Stream text up to the next marker, which stays. Until there is text, `first` is used in place of `markers`.

        A `TICK` at which no fence can begin is dealt with here, and so are stop tokens that end the output.
        """
        scan = self._scan
        write = self.write_markdown if is_markdown else self.write
        while True:
            mark = scan.try_until(markers if first is None or self.has_text else first, write)
            if mark is None:
                yield self._wait(markers if first is None or self.has_text else first)
            elif mark is TICK and (not self.markdown().at_line_start() or self.in_code()):
                self.pass_ticks()
            elif mark is STOP:
                with scan.lookahead() as stop_tokens:
                    if (yield from self.only_stop_tokens_remain()):
                        stop_tokens.keep()
                        return END
                    self._stop_tokens_end = scan.offset
                return STOP
            else:
                return mark

    def _wait(self, markers: MarkerSet) -> object:
        channel = self.channel
        if channel.is_blank:  # Whitespace is held here, so nothing is sent before something else comes.
            return markers.decided()
        return InText(markers, channel) if self.has_text and channel.gap_length <= STRIDE else None

    def pass_ticks(self) -> None:
        self.write_markdown(self._scan.consume(_TICKS))

    def pass_stop_tokens(self) -> None:
        """Send as text those at which `read` has stopped: `A turn ends with <|im_end|> and…`."""
        text = self._scan.unread(self._stop_tokens_end - self._scan.offset)
        self._scan.advance(len(text))
        self.write_markdown(text)

    def only_stop_tokens_remain(self) -> Steps[bool]:
        mark = STOP
        while mark is STOP:
            mark = yield from self._scan.expect(self._compiled.stop_tokens)
        return mark is END

    def pass_json(self) -> Steps[None]:
        """Stream a JSON answer to its end, or to where it is no longer JSON.

        Where calls have no marker, `{"example": {"name": "f", "parameters": {}}}` holds none.
        """
        scan = self._scan
        depth = 0
        previous = ":"
        pieces: list[str] = []
        while True:
            mark = scan.try_until(_JSON_WORDS_END, pieces.append)
            if pieces:
                previous = pieces[0].rstrip(WHITESPACE)[-1:] or previous
                self.write_markdown(pieces.pop())
            if mark is None:
                yield None
                continue
            char = scan.try_peek()
            if char in ("{", "[") and previous in ":,[":
                depth += 1
            elif char in ("}", "]"):
                depth -= 1
            elif char != '"':
                return
            previous = scan.take()
            self.write(previous)
            if not depth or (char == '"' and not (yield from self._pass_json_string())):
                return

    def _pass_json_string(self) -> Steps[bool]:
        """Returns whether the string is closed on its line."""
        scan = self._scan
        while True:
            mark = yield from self.read(self._compiled.json_string_end, is_markdown=False)
            if mark is STOP:
                self.pass_stop_tokens()
                continue
            if mark is not QUOTE and mark is not ESCAPE:
                return False
            self.write(scan.take())
            if mark is QUOTE:
                return True
            escaped = yield from scan.peek()
            if escaped in ('"', "\\"):
                scan.advance()
                self.write(escaped)

    # Writing text that ends where the scanner stands

    def write_markdown(self, text: str) -> None:
        if text:
            self._send(self.channel, text)
            self.markdown().read(text)

    def write(self, text: str) -> None:
        """For text in which no backtick and no newline counts, such as a marker or a quoted call."""
        self.write_to(self.channel, text)

    def write_to(self, channel: Channel, text: str) -> None:
        if text:
            self._send(channel, text)
            self.markdown().skip(text)

    def without_prompt(self, text: str) -> str:
        """The part that the model wrote."""
        written = self._scan.offset - self._scan.origin
        return text if written >= len(text) else text[len(text) - max(written, 0) :]

    def _send(self, channel: Channel, text: str) -> None:
        self.has_text = self.has_text or bool(text.strip(WHITESPACE))
        if self._scan.origin:
            text = self.without_prompt(text)
        if text:
            channel.write(text)
            self._spans.text(channel, len(text))
