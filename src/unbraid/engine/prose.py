"""Text outside calls: which of its whitespace is markup, and whether a place in it is quoted as code."""

from collections.abc import Callable

from unbraid.engine.lanes import Lane, TextLane
from unbraid.engine.scanner import END, Scanner, Steps
from unbraid.engine.stops import WHITESPACE, RunEnd, Stops, Token
from unbraid.events import Content, Event, Reasoning

TICK = "tick"
STOP = "stop"
FENCE = "fence"
TICKS = (TICK, ("`", "~"))

_LANGUAGE = RunEnd("a-z0-9")
_RUN_OF = {char: RunEnd(char) for char in "`~"}


class Channel:
    """The content or the reasoning. It holds back whitespace for as long as markup could make it layout."""

    __slots__ = ("blank", "event", "events", "gap", "holds_trailing", "joiner", "started", "touched", "trims")

    def __init__(self, event: type[Content] | type[Reasoning], events: list[Event], holds_trailing: bool) -> None:
        self.event = event
        self.events = events
        self.holds_trailing = holds_trailing
        self.gap: list[str] = []  # whitespace that is being held
        self.joiner = ""  # whitespace from before the last markup
        self.started = False  # some text has been sent
        self.blank = True  # there has been only whitespace since the last markup
        self.touched = False  # there has been markup
        self.trims = False  # that markup takes the whitespace after it

    def write(self, text: str) -> None:
        body, trailing = text, ""
        if text[-1] in WHITESPACE and (self.holds_trailing or self.blank):
            words = text.rstrip(WHITESPACE)
            if not words:
                self.gap.append(text)
                return
            if self.holds_trailing:
                body, trailing = words, text[len(words) :]
        if self.gap:
            body = "".join(self.gap) + body
            self.gap.clear()
        if self.blank:
            body = self._after_markup(body) if self.trims else body
            self.blank, self.started, self.joiner = False, True, ""
        self.events.append(self.event(body))
        if trailing:
            self.gap.append(trailing)

    def _after_markup(self, text: str) -> str:
        if self.started:  # Words on either side of markup must not run together.
            return text if text[0] in WHITESPACE else self.joiner + text
        words = text.lstrip(WHITESPACE)
        _, newline, indentation = text[: len(text) - len(words)].rpartition("\n")
        return indentation + words if newline else words

    def markup(self, trims: bool) -> None:
        """Note that markup stands here."""
        if self.gap:
            self.joiner = self.joiner or "".join(self.gap)
            self.gap.clear()
        self.blank = self.touched = True
        self.trims = trims

    def finish(self) -> None:
        if self.gap and not (self.blank and self.touched):
            self.events.append(self.event("".join(self.gap)))
        self.gap.clear()

    def forget_prompt(self, in_text: bool) -> None:
        """What the prompt held was never sent, and an answer with no markup of its own stays as it is."""
        self.gap.clear()
        self.trims = self.trims and not in_text and self.event is Reasoning
        self.started, self.blank, self.touched, self.joiner = False, True, self.trims, ""


class Prose:
    """Streams text into a channel, and follows its code fences and inline backticks. It is its own `TextLane`."""

    __slots__ = (
        *("channel", "event", "fence", "has_text", "line_is_blank", "opening", "scan", "stop_tokens"),
        *("ignores_words", "in_line", "ticks", "wake", "word_event"),
    )
    event: Callable[[str], Event]
    word_event: Callable[[str], Event] | None

    def __init__(self, scan: Scanner, channel: Channel, stop_tokens: Stops) -> None:
        self.scan = scan
        self.stop_tokens = stop_tokens
        self.enter(channel)

    def enter(self, channel: Channel) -> None:
        """Begin a stretch of text. No quoting carries over from the last one."""
        self.channel = channel
        self.has_text = False
        self.line_is_blank = True
        self.ticks = 0  # the length of the run that opened inline code on this line
        self.opening: tuple[str, int] | None = None  # that run, if it opens a fence when the line ends
        self.fence: tuple[str, int] | None = None

    @property
    def quoted(self) -> bool:
        return bool(self.ticks or self.fence)

    def read(self, stops: Stops, wants_fence: Callable[[], bool] | None = None) -> Steps[Token]:
        """Stream text up to the next marker that is not a backtick or a stop token. The marker stays."""
        scan = self.scan
        pieces: list[str] = []
        while True:
            token = scan.until(stops, pieces)
            if pieces:
                self.write(pieces.pop())
            if token is None:
                yield self._lane(stops)
            elif token is TICK:
                if wants_fence and self.line_is_blank and not self.quoted and wants_fence():
                    return FENCE
                yield from self._run_of_ticks()
            elif token is STOP:
                start = scan.keep()
                if not (yield from self.only_stop_tokens_remain()):
                    self.write(scan.since(start))
                scan.release()
            else:
                return token

    def _lane(self, stops: Stops) -> Lane | TextLane | None:
        channel = self.channel
        if channel.blank or self.scan.pos < self.scan.end:
            return stops.undecided
        if not self.has_text:
            return None
        self.event = channel.event
        self.ignores_words = stops.ignores_words and not self.ticks
        self.wake = stops.wake | {"\n"} if self.ticks else stops.wake
        self.pass_on("")
        return self

    def pass_on(self, chunk: str) -> str:
        """What `write` comes to in the middle of a text, with no quoting about to change."""
        channel, words = self.channel, chunk.rstrip(WHITESPACE)
        gap, trailing = channel.gap, chunk[len(words) :]
        self.line_is_blank = "\n" in trailing or (self.line_is_blank and not words)
        if channel.holds_trailing:
            chunk = words
            if words and gap:
                chunk = "".join(gap) + words
                gap.clear()
            if trailing:
                gap.append(trailing)
        self.in_line = in_line = not (gap or self.line_is_blank)
        self.word_event = self.event if in_line and self.ignores_words else None
        return chunk

    def only_stop_tokens_remain(self) -> Steps[bool]:
        while True:
            while (token := self.scan.expect(self.stop_tokens)) is None:
                yield None
            if token is not STOP:
                return token is END

    def write(self, text: str) -> None:
        """Send text that ends where the scanner stands."""
        if not self.has_text:
            self.has_text = bool(text.strip(WHITESPACE))
        if "\n" in text:
            if self.ticks:
                self.fence, self.ticks, self.opening = self.opening, 0, None
            self.line_is_blank = text.rstrip(" \t\r")[-1] == "\n"
        elif self.line_is_blank:
            self.line_is_blank = not text.strip(WHITESPACE)
        if self.scan.origin:
            text = self.without_prompt(text)
        if text:
            self.channel.write(text)

    def without_prompt(self, text: str) -> str:
        """Of text that ends where the scanner stands, the part that the model wrote."""
        scan = self.scan
        written = scan.base + scan.pos - scan.origin
        return text if written >= len(text) else text[len(text) - max(written, 0) :]

    def _run_of_ticks(self) -> Steps[None]:
        scan, starts_line = self.scan, self.line_is_blank
        char = scan.buffer[scan.pos]
        length = yield from self._write_run(_RUN_OF[char])
        following = scan.peek() or END
        if self.fence is not None:
            closes = not following.isalnum() if starts_line else following in ("\n", "\r")
            if closes and char == self.fence[0] and length >= self.fence[1]:
                self.fence = None
        elif self.ticks:
            if char == "`":
                self.ticks, self.opening = 0 if length == self.ticks else self.ticks, None
        elif starts_line and length >= 3:
            self.ticks, self.opening = length, (char, length)
        elif char == "`":
            self.ticks = length
            if length >= 3:  # After a list's bullet or a few words, it is a fence if only its language follows.
                yield from self._write_run(_LANGUAGE)
                self.opening = (char, length) if scan.peek() in ("\n", "\r") else None

    def _write_run(self, run: RunEnd) -> Steps[int]:
        length = 0
        pieces: list[str] = []
        while True:
            token = self.scan.until(run, pieces)
            if pieces:
                length += len(pieces[0])
                self.write(pieces.pop())
            if token is not None:
                return length
            yield None
