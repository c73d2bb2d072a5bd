"""The call being read: when it may start to stream, and how it ends or is withdrawn."""

import os
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from unbraid.declaration import Format
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.output.spans import Spans
from unbraid.engine.scanning.feeder import CallStream
from unbraid.engine.scanning.scanner import NEVER, Broken, Scanner
from unbraid.events import REPLACED, CallArguments, CallEnd, CallStart, Event, Problem, ProblemKind
from unbraid.limits import Limits
from unbraid.message import ToolCall
from unbraid.tools.guessing import WRAPPER_KEYS, tools_named
from unbraid.tools.offer import Offer
from unbraid.tools.schema import Schema

NAME_TOO_LONG: Final = "the tool's name is longer than the limit"
GUESSED_NAME: Final = "{name}"
"""Stands in an id for a name that is not yet known."""
NOT_OFFERED: Final = "the tool was not offered"

_LONGEST_MENTION: Final = 256
_WRAPPED: Final = re.compile(rf'\{{\s*"(?:{"|".join(WRAPPER_KEYS)})"')
_PIECES_UP_TO_FIRST_KEY: Final = 32
_ALPHANUMERIC: Final = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]


class Tentative:
    """Calls that are quoted, or written in reasoning. Nothing is sent of them unless they prove to be real."""

    def __init__(self, region_ends: tuple[str, ...], is_mention: bool, before: "CallBuilder") -> None:
        self.region_ends = region_ends
        """What would end the quote or the reasoning that they are in."""
        self.is_mention = is_mention
        """The question is whether they only mention the markers, so an offered name or a long text settles it."""
        self.started_before = before.started
        self.made_before = before.made
        self.last_whole_before = before.last_whole
        self.spans_before = before.spans.position()
        self.events: list[Event] = []


class Doubt(NamedTuple):
    """What has to be checked against the tool before a call counts."""

    mistake: str = ""
    """The slip that is taken as mended. With one, the keys must fit; without, the required ones must be there."""
    names: Sequence[str] = ()
    """The tools that may be meant, if the name is a guess."""
    written_name: str = ""
    """The name that the call keeps if no guess fits, if it can keep one."""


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
        self.doubt: Doubt | None = None
        self.surveys: dict[object, object] = {}
        """What readers have found out about the rest of an output that has ended, each under its own key."""

    # Reading one call

    def settle(self) -> None:
        """Everything before here is dealt with, and the raw text of the next call begins."""
        length = self.limits.call_length
        if self.tentative is None:
            self.start = self.scan.keep_at_most(length)
            return
        self.start = self.scan.offset
        self.scan.set_ceiling(self.start + (min(length, _LONGEST_MENTION) if self.tentative.is_mention else length))

    def begin_at(self, start: int) -> None:
        """The raw text of a call began at an offset that the scanner remembers."""
        self.start = start
        self.scan.set_ceiling(max(start + self.limits.call_length, self.scan.offset))

    def open(self, bare: bool, unwrapped: bool = False) -> None:
        self.bare = bare
        self.unwrapped = unwrapped

    def set_name(self, name: str) -> None:
        if len(name) > self.limits.name_length:
            raise Broken(NAME_TOO_LONG, "limit")
        if not name.strip():
            raise Broken("the tool's name is empty")
        if self.offer.lacks(name):
            half = name[: len(name) // 2]
            if name == f"{half}.{half}" and self.offer.has(half):
                name = half
                self.repairs.note("the tool's name was written twice")
            elif not self.bare and (meant := tools_named(name, self.offer)):
                self.guess_name(meant, "" if self.unwrapped else name)
                return
            elif self.bare or (self.unwrapped and self.tentative is None):
                raise Broken(NOT_OFFERED)
        elif self.tentative is not None and self.tentative.is_mention:
            raise Broken("it is more than a mention")
        self.name = name
        if not self.bare:
            self.commit()

    def guess_name(self, names: Sequence[str], written_name: str) -> None:
        """Hold the call until its arguments show whether it means one of these tools."""
        self.doubt = Doubt("the tool's name was not written as it was offered", names, written_name)
        self.is_held = True
        self.name = names[0]
        self.commit()

    def require_keys(self) -> None:
        """Part of the call may be missing, so it is whole only with its required arguments."""
        self.doubt = self.doubt or Doubt()

    def mend(self, mistake: str) -> None:
        """Take a slip as mended, on condition that the call then fits its tool."""
        if self.doubt is None or not self.doubt.mistake:
            self.doubt = Doubt(mistake)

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

    def note_survey(self, reader: object, survey: object) -> None:
        self.surveys[reader] = survey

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
        """Stream again, unless the name is a guess."""
        self.is_held = self.doubt is not None and bool(self.doubt.names)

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

    def recover_as(self, call: ToolCall, mistake: str) -> None:
        """End a broken call as the one that it was meant to be."""
        self.replace(call.name, call.arguments)
        self._id = call.id
        self.doubt = None
        self.repairs.clear()
        self.repairs.note(mistake)
        self.commit()
        self.end()

    def _start_anew(self) -> None:
        self._events.append(Problem("malformed", REPLACED, "", self.index))
        self.index = None
        self.out[:0] = self.sent
        self.sent.clear()

    # Ending one call

    def end(self) -> None:
        index = self._send_start() if self.index is None else self.index
        self._events += CallArguments(index, "".join(self.out) + "}"), CallEnd(index)
        self.spans.call_ends()
        self.made += 1
        self.last_whole = None if self.scan.in_prompt() else index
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
        self._report(Problem(kind, message, text, self.index))
        self.clear()

    def clear(self) -> None:
        self.out.clear()
        self.sent.clear()
        self.repairs.clear()
        self.doubt = None
        self.name = self._id = ""
        self.index = None
        self.ready = self.is_held = False

    def note_markup(self) -> None:
        """Tell the content that a call's markup stands here, which decides what becomes of the whitespace around."""
        if self.tentative is None:
            self._content.markup(trims=not self._format.keeps_space)

    # Problems outside a call

    def report(self, kind: ProblemKind, message: str, text: str) -> None:
        self._report(Problem(kind, message, text))

    def report_after_call(self, message: str, text: str | None = None) -> None:
        """Report a repair that concerns the last whole call. Its text is the markup after that, unless one is given."""
        text = self.scan.since(self.start) if text is None else text
        self._report(Problem("repaired", message, text, self.last_whole))

    def _report(self, problem: Problem) -> None:
        self._events.append(problem)
        self.spans.problem()

    # Calls that may prove to be text

    def begin_tentative(self, region_ends: tuple[str, ...], is_mention: bool = False) -> Tentative:
        self.scan.keep()
        self.tentative = attempt = Tentative(region_ends, is_mention, self)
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

    def _report_since_start(self, kind: ProblemKind, message: str, index: int | None) -> None:
        self._report(Problem(kind, message, self.scan.since(self.start), index))

    def _send_start(self) -> int:
        self.index = index = self.started
        if not self.scan.in_prompt():  # Whole calls in the prompt do not count.
            self.started += 1
        self._events.append(CallStart(index, self._valid_id(), self.name))
        return index

    def _valid_id(self) -> str:
        own = self._id.replace(GUESSED_NAME, self.name) if self.doubt else self._id
        if self._format.ids == "random":
            return own or "call_" + os.urandom(12).hex()
        if len(own) == 9 and own.isascii() and own.isalnum():
            return own
        return os.urandom(9).translate(_ALPHANUMERIC).decode()
