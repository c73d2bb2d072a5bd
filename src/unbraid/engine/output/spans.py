"""Where in the output each thing stood. The rules say so as they read, beside the events that they send."""

from typing import Final, Literal, NamedTuple

from unbraid.engine.output.channel import Channel
from unbraid.engine.scanning.scanner import Scanner
from unbraid.events import Reasoning

SpanKind = Literal["reasoning", "content", "call", "broken_call", "markup"]


class Claim(NamedTuple):
    kind: SpanKind
    start: int
    end: int


class Spans:
    """Keeps nothing, for the parsers of which no spans are asked. Each claim ends where the scanner stands."""

    def text(self, channel: Channel, length: int) -> None:
        """A channel has been given so many characters."""

    def markup_of(self, channel: Channel, length: int) -> None:
        """So many characters open or close the channel's text."""

    def call_opens(self, start: int | None = None) -> None:
        """At an offset, or else with the marker that has just been consumed."""

    def next_in_list(self, in_brackets: bool) -> None:
        """A call that shares its opener begins with the character that has just been consumed."""

    def call_ends(self) -> None: ...

    def closer_is_due(self) -> None: ...

    def closer_came(self, is_its_own: bool) -> None: ...

    def divide_calls(self, calls: list[Claim], shift: int) -> None:
        """The last calls were recovered together, and stood here."""

    def broken_call(self, start: int, is_closed: bool) -> None: ...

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
        self.claims: list[Claim] = []
        """Reasoning and calls, in order."""
        self.content: list[Claim] = []
        """All that the content was given. It leaves out the whitespace that proves to be layout."""
        self.problem_ends: list[int] = []
        self.call_lacks_closer = False
        """The last call, whole or broken, has had no closer."""
        self.reasoning_lacks_closer = False
        self.has_repeats = False

    def text(self, channel: Channel, length: int) -> None:
        end = self._scan.offset
        if channel.event is Reasoning:
            self.claims.append(Claim("reasoning", end - length, end))
        elif channel is self._content:
            self.content.append(Claim("content", end - length, end))

    def markup_of(self, channel: Channel, length: int) -> None:
        if channel.event is Reasoning:
            self.text(channel, length)

    def call_opens(self, start: int | None = None) -> None:
        self._call_start = self._scan.marker_start() if start is None else start
        self._shares_closer = False

    def next_in_list(self, in_brackets: bool) -> None:
        is_first = self._call_start is not None
        if not is_first and self.claims:  # The one before it has to give up the opener.
            self.claims[-1] = self.claims[-1]._replace(start=self._start_in_list)
        self._start_in_list = self._scan.offset - 1
        self._shares_closer = in_brackets or not is_first
        if self._shares_closer:
            self._call_start = self._start_in_list

    def call_ends(self) -> None:
        end = self._scan.offset
        self.claims.append(Claim("call", end if self._call_start is None else self._call_start, end))
        self._call_start = None
        self.call_lacks_closer = False

    def closer_is_due(self) -> None:
        self.call_lacks_closer = True

    def closer_came(self, is_its_own: bool) -> None:
        self.call_lacks_closer = False
        if is_its_own and not self._shares_closer and self.claims and self.claims[-1].kind != "reasoning":
            self.claims[-1] = self.claims[-1]._replace(end=self._scan.offset)

    def divide_calls(self, calls: list[Claim], shift: int) -> None:
        self.claims[-len(calls) :] = [Claim(kind, start + shift, end + shift) for kind, start, end in calls]

    def broken_call(self, start: int, is_closed: bool) -> None:
        self.claims.append(Claim("broken_call", start, self._scan.offset))
        self._shares_closer = False
        self.call_lacks_closer = not is_closed

    def reasoning_is_left(self) -> None:
        self.reasoning_lacks_closer = True

    def problem(self) -> None:
        self.problem_ends.append(self._scan.offset)

    def marker_repeats(self) -> None:
        self.has_repeats = self.has_repeats or not self._scan.in_prompt()

    def position(self) -> tuple[int, int]:
        return len(self.claims), len(self.problem_ends)

    def forget_since(self, position: tuple[int, int]) -> None:
        claims, problems = position
        self.call_lacks_closer = self.call_lacks_closer and claims == len(self.claims)
        del self.claims[claims:], self.problem_ends[problems:]
