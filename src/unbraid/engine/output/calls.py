"""The call being read: when it may start to stream, and how it ends or is withdrawn."""

import os
import re
from typing import Final

from unbraid.declaration import Format
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.output.spans import Spans
from unbraid.engine.scanning.feeder import CallStream
from unbraid.engine.scanning.scanner import NEVER, Broken, Scanner
from unbraid.engine.slips import Fault, Slip
from unbraid.events import REPLACED, CallArguments, CallEnd, CallStart, Event, Problem
from unbraid.limits import Limits
from unbraid.message import ToolCall
from unbraid.tools.guessing import WRAPPER_KEYS, tools_named
from unbraid.tools.offer import Offer
from unbraid.tools.schema import Schema

_WRAPPED: Final = re.compile(rf'\{{\s*"(?:{"|".join(WRAPPER_KEYS)})"')
_PIECES_UP_TO_FIRST_KEY: Final = 32
_ALPHANUMERIC: Final = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]


class Tentative:
    """Calls that are quoted, or written in reasoning. Nothing is sent of them unless they prove to be real."""

    def __init__(self, before: "CallBuilder") -> None:
        self.started_before = before.started
        self.made_before = before.made
        self.last_whole_before = before.last_whole
        self.spans_before = before.spans.position()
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
        spans: Spans,
    ) -> None:
        super().__init__()
        self._format = format
        self._real_events = events
        self._events = events  # or where tentative ones wait
        self._content = content
        self._hold = NEVER if hold is None else hold
        self.scan = scan
        self.offer = offer
        self.limits = limits
        self.spans = spans
        self.started = 0
        """How many calls have started."""
        self.made = 0
        """How many were whole."""
        self.last_whole: int | None = None
        """The index of the last of those."""
        self.tentative: Tentative | None = None
        self.start = 0
        """The offset of the call's raw text."""
        self.bare = False
        """The call has no marker, so it must prove to be one."""
        self.unwrapped = False
        """Its outer wrapper is missing, so prose that mentions the inner tag looks the same."""
        self.name = ""
        self._id = ""
        self.repairs = Repairs()
        self.has_tag_in_value = False
        self.had_closer = False
        """The last call ended at its own closer."""
        self.unconstrained_before = 0
        """Calls before this offset stand where a grammar lets a model write any text."""
        self._no_leftovers_before = 0

    # Reading one call

    def settle(self) -> None:
        """Everything before here is dealt with, and the raw text of the next call begins."""
        length = self.limits.call_length
        if self.tentative is None:
            self.start = self.scan.keep_at_most(length)
            return
        self.start = self.scan.offset
        self.scan.set_ceiling(self.start + length)

    def begin_at(self, start: int) -> None:
        """The raw text of a call began at an offset that the scanner remembers."""
        self.start = start
        self.scan.set_ceiling(max(start + self.limits.call_length, self.scan.offset))

    def open(self, bare: bool, unwrapped: bool = False) -> None:
        self.bare = bare
        self.unwrapped = unwrapped

    def set_name(self, name: str) -> None:
        if len(name) > self.limits.name_length:
            raise Broken(Fault.NAME_TOO_LONG)
        if not name.strip():
            raise Broken(Fault.BAD_NAME, "the tool's name is empty")
        if self.offer.lacks(name):
            if not self.bare and tools_named(name, self.offer):
                raise Broken(Fault.BAD_NAME, subject=name)
            if self.bare or (self.unwrapped and self.tentative is None):
                raise Broken(Fault.BAD_NAME, "the tool was not offered")
        self.name = name
        if not self.bare:
            self.commit()

    def note_tag_in_value(self) -> None:
        self.has_tag_in_value = True

    def note_closer(self, is_its_own: bool) -> None:
        self.had_closer = is_its_own

    def note_unconstrained(self, end: int) -> None:
        self.unconstrained_before = end

    def may_look_for_leftovers(self) -> bool:
        return self.scan.offset >= self._no_leftovers_before

    def note_no_leftovers(self) -> None:
        self._no_leftovers_before = self.scan.offset

    def hold_if_in_prompt(self) -> None:
        """A call that is whole in the prompt is never sent, so it must not start while what follows it is awaited."""
        if self._ends_in_prompt():
            self.is_held = True

    def _ends_in_prompt(self) -> bool:
        return self.scan.offset <= self.scan.origin

    def set_id(self, id: str) -> None:
        """The model's own id. It is too late for a call that has started."""
        self._id = id

    def commit(self) -> None:
        """From here on, a fault makes a broken call, and not ordinary text."""
        self.ready = True
        if self.made >= self.limits.calls:
            self.name = ""  # so that it never starts
            raise Broken(Fault.TOO_MANY_CALLS)

    def cut_in_name(self) -> None:
        """The output was cut in what is plainly the name of a bare call."""
        self.ready = True

    def schema(self) -> Schema:
        return self.offer.schema(self.name)

    # Changing what has been read

    def arguments(self) -> str:
        """All of them, once a reader has come to their end."""
        return "".join(self.sent + self.out) + "}"

    def may_be_wrapped(self) -> bool:
        """Whether the first key is one under which models put all the arguments."""
        pieces = self.sent[:_PIECES_UP_TO_FIRST_KEY] + self.out[:_PIECES_UP_TO_FIRST_KEY]
        return _WRAPPED.match("".join(pieces)) is not None

    def position(self) -> int:
        """A place in the JSON, for `revise`."""
        return len(self.sent) + len(self.out)

    def hold_back(self) -> None:
        self.flush()
        self.is_held = True

    def go_on(self) -> None:
        self.is_held = False

    def revise(self, position: int, json: str) -> None:
        """Replace the JSON from a position on. If what has been sent does not begin so, the call starts anew."""
        if position >= len(self.sent):
            self.out[position - len(self.sent) :] = [json]
            return
        sent = "".join(self.sent[position:])
        if json.startswith(sent):
            self.out[:] = [json[len(sent) :]]
        else:
            self._start_anew()
            self.out[position:] = [json]

    def replace(self, name: str, arguments: str) -> None:
        """Make this another call, whose arguments are whole."""
        if name != self.name and self.index is not None:
            self._start_anew()
        self.name = name
        self.revise(0, arguments[:-1])

    def recover_as(self, call: ToolCall, slips: list[Slip]) -> None:
        """End a broken call as the one that it was meant to be."""
        self.replace(call.name, call.arguments)
        self._id = call.id
        self.repairs.clear()
        for slip in slips:
            self.repairs.note(slip)
        self.commit()
        self.end()

    def _start_anew(self) -> None:
        self._events.append(Problem("malformed", REPLACED, "", self.index, "replaced"))
        self.index = None
        self.out[:0] = self.sent
        self.sent.clear()

    # Ending one call

    def end(self) -> None:
        self.made += 1
        self.last_whole = None
        if not self._ends_in_prompt() or self.index is not None:
            self.last_whole = index = self._send_start() if self.index is None else self.index
            self._events += CallArguments(index, "".join(self.out) + "}"), CallEnd(index)
            self.spans.call_ends()
            for slip in self.repairs.notes:
                self._report(slip.problem(self.scan.since(self.start), index))
            if self.offer.lacks(self.name):
                self._report(Fault.UNKNOWN_TOOL.problem(self.scan.since(self.start), index))
        self.note_markup()
        self.clear()
        self.settle()

    def give_up(self) -> bool:
        """Send no more of a broken call. Returns whether it was certainly meant as one."""
        self.flush()  # So that whether it started depends on the text alone.
        was_ready = self.ready
        self.ready = False
        return was_ready

    def withdraw(self, fault: Fault, text: str, detail: str = "") -> None:
        self._report(fault.problem(text, self.index, detail))
        self.clear()

    def clear(self) -> None:
        self.out.clear()
        self.sent.clear()
        self.repairs.clear()
        self.has_tag_in_value = False
        self.name = self._id = ""
        self.index = None
        self.ready = self.is_held = False

    def note_markup(self) -> None:
        """Tell the content that a call's markup stands here, which decides what becomes of the whitespace around."""
        if self.tentative is None:
            self._content.markup(trims=not self._format.keeps_space)

    # Problems outside a call

    def report(self, cause: Slip | Fault, text: str) -> None:
        self._report(cause.problem(text))

    def report_after_call(self, slip: Slip, text: str | None = None) -> None:
        """Report a repair that concerns the last whole call. Its text is the markup after that, unless one is given."""
        text = self.scan.since(self.start) if text is None else text
        self._report(slip.problem(text, self.last_whole))

    def _report(self, problem: Problem) -> None:
        self._events.append(problem)
        self.spans.problem()

    # Calls that may prove to be text

    def begin_tentative(self) -> Tentative:
        self.scan.keep()
        self.tentative = attempt = Tentative(self)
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
        self.last_whole = attempt.last_whole_before
        self.spans.forget_since(attempt.spans_before)

    def _end_tentative(self) -> None:
        self.tentative = None
        self._events = self._real_events
        self.clear()

    def forget_prompt(self) -> None:
        """Whole calls in the prompt are never sent."""
        self._events.clear()
        self.spans.forget_since((0, 0))

    # Streaming

    def flush(self) -> int:
        if not self.ready or self.is_held or self.tentative is not None or not self.name:
            return NEVER
        index = self.index
        if index is None:
            if self._hold and self.scan.offset - self.start <= self._hold:
                return min(self.start + self._hold, NEVER)
            if self.scan.in_prompt():  # Its events would be dropped with the prompt's.
                return NEVER
            if (
                self.out
                and self.may_be_wrapped()
                and self.offer.has(self.name)
                and not any(map(self.schema().declares, WRAPPER_KEYS))
            ):
                self.is_held = True
                return NEVER
            index = self._send_start()
        if self.out:
            text = "".join(self.out)
            self.sent += self.out
            self.out.clear()
            if text:
                self._events.append(CallArguments(index, text))
        return NEVER

    def _send_start(self) -> int:
        self.index = index = self.started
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
