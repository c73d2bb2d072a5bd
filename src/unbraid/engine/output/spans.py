"""Where in the output each thing stood.

The rules say so as they read, beside the events that they send. `fill_gaps` then makes spans of that log which cover
the output. A parser of which no spans are asked has a log that keeps nothing.
"""

from collections.abc import Iterable, Iterator
from typing import Final, Literal, NamedTuple

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.text import Channel
from unbraid.engine.scanner import NEVER, Scanner
from unbraid.events import Reasoning

SpanKind = Literal["reasoning", "content", "call", "broken_call", "markup"]


class Span(NamedTuple):
    kind: SpanKind
    start: int
    end: int


class Spans:
    """It keeps nothing. In a `SpanLog`, each span ends where the scanner stands."""

    def text(self, channel: Channel, length: int) -> None:
        """A channel has been given so many characters."""

    def markup_of(self, channel: Channel, length: int) -> None:
        """So many characters open or close the channel's text."""

    def call_opens(self, start: int) -> None: ...

    def next_in_list(self, *, in_brackets: bool) -> None:
        """A call that shares its opener begins here."""

    def call_ends(self) -> None: ...

    def closer_is_due(self) -> None: ...

    def closer_came(self, *, is_its_own: bool) -> None: ...

    def divide_calls(self, calls: list[Span], shift: int) -> None:
        """The last calls were repaired together, and stood here."""

    def broken_call(self, start: int, *, is_closed: bool) -> None: ...

    def reasoning_is_left(self) -> None:
        """Calls have ended the output, and with it reasoning that was never closed."""

    def problem(self) -> None: ...

    def marker_repeats(self) -> None: ...

    def position(self) -> tuple[int, int]:
        return 0, 0

    def forget_since(self, position: tuple[int, int]) -> None: ...


NO_SPANS: Final = Spans()


class SpanLog(Spans):
    def __init__(self, scan: Scanner, content: Channel) -> None:
        self._scan = scan
        self._content = content
        self._call_start: int | None = None
        self._start_in_list = 0
        self._shares_closer = False
        self.logged: list[Span] = []
        """Reasoning and calls, in order."""
        self.content: list[Span] = []
        """All that the content was given. It leaves out the whitespace that proves to be layout."""
        self.problem_ends: list[int] = []
        self.call_lacks_closer = False
        """The last call, whole or broken, has had no closer."""
        self.reasoning_lacks_closer = False
        self.has_repeats = False

    def text(self, channel: Channel, length: int) -> None:
        end = self._scan.offset
        if channel.event is Reasoning:
            self.logged.append(Span("reasoning", end - length, end))
        elif channel is self._content:
            self.content.append(Span("content", end - length, end))

    def markup_of(self, channel: Channel, length: int) -> None:
        if channel.event is Reasoning:
            self.text(channel, length)

    def call_opens(self, start: int) -> None:
        self._call_start = start
        self._shares_closer = False

    def next_in_list(self, *, in_brackets: bool) -> None:
        is_first = self._call_start is not None
        if not is_first and self.logged:  # The one before it has to give up the opener.
            self.logged[-1] = self.logged[-1]._replace(start=self._start_in_list)
        self._start_in_list = self._scan.offset
        self._shares_closer = in_brackets or not is_first
        if self._shares_closer:
            self._call_start = self._start_in_list

    def call_ends(self) -> None:
        end = self._scan.offset
        self.logged.append(Span("call", end if self._call_start is None else self._call_start, end))
        self._call_start = None
        self.call_lacks_closer = False

    def closer_is_due(self) -> None:
        self.call_lacks_closer = True

    def closer_came(self, *, is_its_own: bool) -> None:
        self.call_lacks_closer = False
        if is_its_own and not self._shares_closer and self.logged and self.logged[-1].kind != "reasoning":
            self.logged[-1] = self.logged[-1]._replace(end=self._scan.offset)

    def divide_calls(self, calls: list[Span], shift: int) -> None:
        self.logged[-len(calls) :] = [Span(kind, start + shift, end + shift) for kind, start, end in calls]

    def broken_call(self, start: int, *, is_closed: bool) -> None:
        self.logged.append(Span("broken_call", start, self._scan.offset))
        self._shares_closer = False
        self.call_lacks_closer = not is_closed

    def reasoning_is_left(self) -> None:
        self.reasoning_lacks_closer = True

    def problem(self) -> None:
        self.problem_ends.append(self._scan.offset)

    def marker_repeats(self) -> None:
        self.has_repeats = self.has_repeats or self._scan.origin != NEVER

    def position(self) -> tuple[int, int]:
        return len(self.logged), len(self.problem_ends)

    def forget_since(self, position: tuple[int, int]) -> None:
        logged, problems = position
        self.call_lacks_closer = self.call_lacks_closer and logged == len(self.logged)
        del self.logged[logged:], self.problem_ends[problems:]


def fill_gaps(log: SpanLog, origin: int, text: str, content: str) -> list[Span]:
    """`text` began at the offset `origin`, and `content` is what was sent of it. The gaps are markup."""
    logged = [_without_layout(span, text) for span in _in_output(log.logged, origin)]
    sent = list(_sent(_in_output(log.content, origin), text, content))
    sent.reverse()
    result: list[Span] = []
    reached = 0
    for kind, start, end in [*logged, Span("markup", len(text), len(text))]:
        while sent and sent[-1].start < start:
            piece = sent.pop()
            if piece.end > start:  # The text of a broken call is content too.
                sent.append(Span("content", start, piece.end))
            reached = _add(result, Span("content", piece.start, min(piece.end, start)), reached)
        reached = _add(result, Span(kind, start, end), reached)
    return result


def _add(result: list[Span], span: Span, reached: int) -> int:
    kind, start, end = span
    if start > reached:
        _add(result, Span("markup", reached, start), reached)
    start = max(start, reached)
    if start >= end and kind != "call":
        return start
    if result and result[-1].kind == kind and kind not in ("call", "broken_call"):
        start = result.pop().start
    result.append(Span(kind, start, max(start, end)))
    return result[-1].end


def _in_output(logged: Iterable[Span], origin: int) -> Iterator[Span]:
    for kind, start, end in logged:
        yield Span(kind, start - origin, max(end - origin, 0))


def _without_layout(span: Span, text: str) -> Span:
    """Whitespace inside a call is no layout: the prompt may have begun the call, and the output may end in it."""
    if span.kind == "reasoning":
        return span
    kind, start, end = _trimmed(Span(span.kind, max(span.start, 0), span.end), text)
    is_cut = kind == "broken_call" and span.end == len(text)
    return Span(kind, 0 if span.start < 0 else start, span.end if is_cut else end)


def _trimmed(span: Span, text: str) -> Span:
    words = text[span.start : span.end].lstrip(WHITESPACE)
    start = span.end - len(words)
    return Span(span.kind, start, start + len(words.rstrip(WHITESPACE)))


def _sent(writes: Iterable[Span], text: str, content: str) -> Iterator[Span]:
    """What the content was given, without the whitespace that it left out."""
    position = 0
    gaps: list[Span] = []
    for write in writes:
        words = _trimmed(write, text)
        if words.start > write.start:
            joins = bool(gaps) and gaps[-1].end == write.start
            gaps.append(Span("content", gaps.pop().start if joins else write.start, words.start))
        if words.start < words.end:
            found = content.index(text[words.start], position)
            yield from _sent_gaps(gaps, text, content[position:found], words.start)
            yield words
            position = found + words.end - words.start
            gaps = [Span("content", words.end, write.end)] if words.end < write.end else []
    yield from _sent_gaps(gaps, text, content[position:], len(text))


def _sent_gaps(gaps: list[Span], text: str, whitespace: str, next_words: int) -> Iterator[Span]:
    """Of the gap before words the end may be sent, such as an indentation. Any other is sent whole, or not at all."""
    last: list[Span] = []
    if whitespace and gaps and gaps[-1].end == next_words:
        length = min(next_words - gaps[-1].start, len(whitespace))
        if whitespace.endswith(text[next_words - length : next_words]):
            last = [Span("content", next_words - length, next_words)]
            whitespace = whitespace[:-length]
            gaps = gaps[:-1]
    for gap in gaps:
        if whitespace.startswith(text[gap.start : gap.end]):
            whitespace = whitespace[gap.end - gap.start :]
            yield gap
    yield from last
