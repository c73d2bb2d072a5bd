"""The call being read: when it may start to stream, and how it ends or is withdrawn."""

import os
from typing import Final

from unbraid.declaration import Format
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.feeder import CallStream
from unbraid.engine.scanning.scanner import NEVER, Broken, Scanner
from unbraid.events import CallArguments, CallEnd, CallStart, Event, Problem, ProblemKind
from unbraid.limits import Limits
from unbraid.tools.offer import Offer
from unbraid.tools.schema import Schema

NAME_TOO_LONG: Final = "the tool's name is longer than the limit"
NOT_OFFERED: Final = "the tool was not offered"

_ALPHANUMERIC: Final = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]


class Tentative:
    """Calls that are quoted, or written in reasoning. Nothing is sent of them unless they prove to be real."""

    def __init__(self, region_ends: tuple[str, ...], started_before: int, made_before: int) -> None:
        self.region_ends = region_ends
        """What would end the quote or the reasoning that they are in."""
        self.started_before = started_before
        self.made_before = made_before
        self.events: list[Event] = []


class CallBuilder(CallStream):
    """Readers write the JSON of the arguments, all but the last brace, which `end` adds."""

    def __init__(
        self,
        format: Format,
        scan: Scanner,
        events: list[Event],
        content: Channel,
        offer: Offer,
        hold: int | None,
        limits: Limits,
    ) -> None:
        super().__init__()
        self._format = format
        self._sent = events
        self._events = events  # or where tentative ones wait
        self._content = content
        self._hold = NEVER if hold is None else hold
        self.scan = scan
        self.offer = offer
        self.limits = limits
        self.started = 0
        """How many calls have started."""
        self.made = 0
        """How many were whole."""
        self.tentative: Tentative | None = None
        self.start = 0
        """The offset of the call's raw text."""
        self.bare = False
        """The call has no marker, so it must prove to be one."""
        self._unwrapped = False  # Its outer wrapper is missing, so prose that mentions the inner tag looks the same.
        self.ready = False
        """This is certainly meant as a call."""
        self.name = ""
        self._id = ""
        self.repairs = Repairs()

    # Reading one call

    def settle(self) -> None:
        """Everything before here is dealt with, and the raw text of the next call begins."""
        scan = self.scan
        self.start = scan.keep() if self.tentative is None else scan.offset
        scan.set_ceiling(self.start + self.limits.call_length)

    def begin_at(self, start: int) -> None:
        """The raw text of a call began at an offset that the scanner remembers."""
        self.start = start
        self.scan.set_ceiling(max(start + self.limits.call_length, self.scan.offset))

    def open(self, bare: bool) -> None:
        self.bare = bare

    def lacks_wrapper(self) -> None:
        self._unwrapped = True
        self.repairs.note("the opening tag around the call was missing")

    def set_name(self, name: str) -> None:
        if len(name) > self.limits.name_length:
            raise Broken(NAME_TOO_LONG, "limit")
        if not name:
            raise Broken("the tool's name is empty")
        if self.offer.lacks(name):
            half = name[: len(name) // 2]
            if name == f"{half}.{half}" and self.offer.has(half):
                name = half
                self.repairs.note("the tool's name was written twice")
            elif self.bare or (self._unwrapped and self.tentative is None):
                raise Broken(NOT_OFFERED)
        self.name = name
        if not self.bare:
            self.commit()

    def set_id(self, id: str) -> None:
        """The model's own id. It is too late for a call that has started."""
        self._id = id

    def commit(self) -> None:
        """From here on, a fault makes a broken call, and not ordinary text."""
        self.ready = True
        if self.made >= self.limits.calls:
            self.name = ""  # so that it never starts
            raise Broken("there are more calls than the limit", "limit")

    def cut_in_name(self) -> None:
        """The output was cut in what is plainly the name of a bare call."""
        self.ready = True

    def schema(self) -> Schema:
        return self.offer.schema(self.name)

    def end(self) -> None:
        index = self._send_start() if self.index is None else self.index
        self._events += CallArguments(index, "".join(self.out) + "}"), CallEnd(index)
        self.made += 1
        if self.repairs.notes:
            self._report_since_start("repaired", "; ".join(self.repairs.notes), index)
        if self.offer.lacks(self.name):
            self._report_since_start("unknown_tool", "the model called a tool that was not offered", index)
        self.note_markup()
        self.clear()
        self.settle()

    def give_up(self) -> bool:
        """Send no more of a broken call. Returns whether it was certainly meant as one."""
        self.flush()  # So that whether it started depends on the text alone.
        was_ready = self.ready
        self.ready = False
        return was_ready

    def withdraw(self, kind: ProblemKind, message: str, text: str) -> None:
        self._events.append(Problem(kind, message, text, self.index))
        self.clear()

    def clear(self) -> None:
        self.out.clear()
        self.repairs.clear()
        self.name = self._id = ""
        self.index = None
        self.ready = self._unwrapped = False

    def note_markup(self) -> None:
        """Tell the content that a call's markup stands here, which decides what becomes of the whitespace around."""
        if self.tentative is None:
            self._content.markup(trims=not self._format.keeps_space)

    # Problems outside a call

    def report(self, kind: ProblemKind, message: str, text: str) -> None:
        self._events.append(Problem(kind, message, text))

    def report_after_call(self, message: str) -> None:
        """Report a repair to the markup that follows the last whole call."""
        self._report_since_start("repaired", message, self.started - 1 if self.started else None)

    # Calls that may prove to be text

    def begin_tentative(self, region_ends: tuple[str, ...]) -> Tentative:
        self.scan.keep()
        self.tentative = attempt = Tentative(region_ends, self.started, self.made)
        self._events = attempt.events
        self.settle()
        return attempt

    def keep(self, attempt: Tentative) -> None:
        self._end_tentative()
        self._events += attempt.events

    def discard(self, attempt: Tentative) -> None:
        self._end_tentative()
        self.started = attempt.started_before
        self.made = attempt.made_before

    def _end_tentative(self) -> None:
        self.tentative = None
        self._events = self._sent
        self.clear()

    def forget_prompt(self) -> None:
        """Whole calls in the prompt are never sent."""
        self._events.clear()

    # Streaming

    def flush(self) -> int:
        if not self.ready or self.tentative is not None or not self.name:
            return NEVER
        index = self.index
        if index is None:
            if self.scan.offset - self.start <= self._hold:
                return min(self.start + self._hold, NEVER)
            index = self._send_start()
        if self.out:
            text = "".join(self.out)
            self.out.clear()
            if text:
                self._events.append(CallArguments(index, text))
        return NEVER

    def _report_since_start(self, kind: ProblemKind, message: str, index: int | None) -> None:
        self._events.append(Problem(kind, message, self.scan.since(self.start), index))

    def _send_start(self) -> int:
        self.index = index = self.started
        if not self.scan.in_prompt():  # Whole calls in the prompt do not count.
            self.started += 1
        self._events.append(CallStart(index, self._valid_id(), self.name))
        return index

    def _valid_id(self) -> str:
        own = self._id
        if self._format.ids == "random":
            return own or "call_" + os.urandom(12).hex()
        if len(own) == 9 and own.isascii() and own.isalnum():
            return own
        return os.urandom(9).translate(_ALPHANUMERIC).decode()
