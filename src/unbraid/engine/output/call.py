"""The call being read: when it may start to stream, and how it ends or is withdrawn.

A reader gives the builder a name, and writes the JSON of the arguments, all but the last brace. Only `end` sends that
brace, so the arguments of a call that breaks never parse. The call's raw text and its JSON are kept until it ends,
since a repair may yet replace them.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from unbraid.declaration import Format
from unbraid.engine.output.spans import Spans
from unbraid.engine.output.text import Channel
from unbraid.engine.scanner import NEVER, Scanner
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.events import REPLACED, CallArguments, CallEnd, CallStart, Event, Problem
from unbraid.limits import Limits
from unbraid.message import ToolCall
from unbraid.tools.guessing import WRAPPER_KEYS, tools_named
from unbraid.tools.offered import Tools
from unbraid.tools.schema import Schema

_WRAPPED: Final = re.compile(rf'\{{\s*"(?:{"|".join(WRAPPER_KEYS)})"')
_PIECES_UP_TO_FIRST_KEY: Final = 32
_BARE_OPENING: Final = len('{"')
_ALPHANUMERIC: Final = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]


class Notes:
    """The slips in one call or value, each once, in the order in which they were met."""

    def __init__(self) -> None:
        self.slips: list[Slip] = []
        self.has_invalid_escape = False
        """In Python that is no slip, but it shows all the same that backslashes were not escaped."""

    def add(self, *slips: Slip) -> None:
        self.slips += [slip for slip in slips if slip not in self.slips]

    def add_invalid_escape(self) -> None:
        self.has_invalid_escape = True

    def clear(self) -> None:
        self.slips.clear()
        self.has_invalid_escape = False


class Speculation(NamedTuple):
    """Calls that may prove to be text. Their events wait here, and the rest is what to go back to."""

    events: list[Event]
    started: int
    made: int
    last_whole: int | None
    spans: tuple[int, int]


class CallBuilder:
    def __init__(
        self,
        format: Format,
        scan: Scanner,
        events: list[Event],
        content: Channel,
        tools: Tools,
        hold: int | None,
        limits: Limits,
        spans: Spans,
    ) -> None:
        self._format = format
        self._real_events = events
        self._events = events  # or a speculation's
        self._content = content
        self.hold = NEVER if hold is None or hold > NEVER else hold
        self.scan = scan
        self.tools = tools
        self.limits = limits
        self.spans = spans

        # Of the output
        self.started = 0
        self.made = 0
        """How many calls were whole."""
        self._last_whole: int | None = None  # the index of the last of those
        self.speculation: Speculation | None = None

        # Of this call
        self.start = 0
        """The offset of its raw text."""
        self.is_markerless = False
        """It has no marker, so it must prove to be a call."""
        self.lacks_section = False
        """The opener around it is missing, so prose that mentions its own tag looks the same."""
        self.is_committed = False
        """It is certainly meant as a call. From here on, a fault makes a broken call, and not ordinary text."""
        self.name = ""
        self.notes = Notes()
        self.part_end: Callable[[str], object] | None = None
        """Whether a text may end the part that is being read. Until then `feed` need not resume the reader."""
        self.part_markup: re.Pattern[str] | None = None
        """What is never sent of that part, such as its tags. `feed` loses no time by waiting for that."""
        self._id = ""
        self._index: int | None = None  # set once it has started to stream
        self._is_held = False
        self._sent: list[str] = []
        self._unsent: list[str] = []
        self.write: Callable[[str], None] = self._unsent.append

    # Reading

    def begin(self) -> None:
        """Everything before here is dealt with, and the raw text of the next call begins."""
        self.start = self.scan.begin_call(self.limits.call_length)

    def begin_at(self, start: int) -> None:
        """The raw text began earlier, with the header of its message."""
        self.start = start
        self.scan.set_limit(max(start + self.limits.call_length, self.scan.offset))

    def open(self, *, is_markerless: bool, lacks_section: bool = False) -> None:
        self.is_markerless = is_markerless
        self.lacks_section = lacks_section

    def read_part(self, may_end: Callable[[str], object] | None) -> None:
        self.part_end = may_end

    def awaits_arguments(self, may_end: Callable[[str], object], markup: re.Pattern[str] | None = None) -> bool:
        """`read_part`, for the arguments. Whether the reader should wait for them, since they are cheapest whole."""
        self.part_end = may_end
        self.part_markup = markup
        begun = self.scan.unfinished()
        if begun is None:
            return False
        has_words = len(begun) > _BARE_OPENING and len(markup.sub("", begun) if markup else begun) > _BARE_OPENING
        return not (has_words or may_end(begun))

    def set_name(self, name: str) -> None:
        if len(name) > self.limits.name_length:
            raise MalformedCall(Fault.NAME_TOO_LONG)
        if not name.strip():
            raise MalformedCall(Fault.BAD_NAME, "the tool's name is empty")
        if self.tools.lacks(name):
            if not self.is_markerless and tools_named(name, self.tools):  # `functions.f`, for `repair`
                raise MalformedCall(Fault.BAD_NAME, subject=name)
            if self.is_markerless or (self.lacks_section and self.speculation is None):
                raise MalformedCall(Fault.BAD_NAME, "the tool was not offered")
        self.name = name
        if not self.is_markerless:
            self.commit()

    def set_id(self, id: str) -> None:
        """The model's own id. It is too late for a call that has started."""
        self._id = id

    def commit(self) -> None:
        self.is_committed = True
        if self.made >= self.limits.calls:
            self.name = ""  # so that it never starts
            raise MalformedCall(Fault.TOO_MANY_CALLS)

    def commit_without_name(self) -> None:
        """The output was cut in what is plainly the name of a call with no marker."""
        self.is_committed = True

    def schema(self) -> Schema:
        return self.tools.schema(self.name)

    def arguments(self) -> str:
        """All of them, once a reader has come to their end."""
        return "".join(self._sent + self._unsent) + "}"

    def may_be_wrapped(self) -> bool:
        """Whether the first key is one under which models put all the arguments: `{"input": {"path": …}}`."""
        pieces = self._sent[:_PIECES_UP_TO_FIRST_KEY] + self._unsent[:_PIECES_UP_TO_FIRST_KEY]
        return _WRAPPED.match("".join(pieces)) is not None

    def replace(self, name: str, arguments: str) -> None:
        """Make this another call, with whole arguments. If what was sent does not begin so, the call starts anew."""
        sent = "".join(self._sent)
        if self._index is not None and not (name == self.name and arguments[:-1].startswith(sent)):
            self._events.append(Problem("malformed", REPLACED, "", self._index, "replaced"))
            self._index = None
            self._sent.clear()
            sent = ""
        self.name = name
        self._unsent[:] = [arguments[len(sent) : -1]]

    # Streaming

    def flush(self) -> None:
        """Send what may be sent."""
        if not (self.is_committed and self.name) or self._is_held or self.speculation is not None:
            return
        index = self._index
        if index is None:
            is_short = self.hold > 0 and self.scan.offset - self.start <= self.hold
            if is_short or self.scan.origin == NEVER:  # In the prompt, its events would be dropped.
                return
            if self._unsent and self._may_be_unwrapped():
                self._is_held = True
                return
            index = self._send_start()
        if self._unsent:
            text = "".join(self._unsent)
            self._sent.append(text)
            self._unsent.clear()
            if text:
                self._events.append(CallArguments(index, text))

    def _may_be_unwrapped(self) -> bool:
        return (
            self.may_be_wrapped() and self.tools.has(self.name) and not any(map(self.schema().declares, WRAPPER_KEYS))
        )

    def streaming_index(self) -> int | None:
        """The call's index, if what is written is sent at once."""
        return None if self._is_held else self._index

    def held_until(self) -> int:
        """The offset up to which `hold` keeps this call back. Negative if nothing waits for that."""
        return self.start + self.hold if self._index is None and self.scan.limit != NEVER else -1

    def hold_back(self) -> None:
        """Send nothing more for now, because what is being read may prove to mean something else."""
        self.flush()
        self._is_held = True

    def go_on(self) -> None:
        self._is_held = False

    def hold_if_in_prompt(self) -> None:
        """A call that is whole in the prompt is never sent, so it must not start while what follows it is awaited."""
        self._is_held = self._is_held or self.scan.offset <= self.scan.origin

    def _send_start(self) -> int:
        self._index = index = self.started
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

    # Ending

    def end(self) -> None:
        self.made += 1
        self._last_whole = None
        if self.scan.offset > self.scan.origin or self._index is not None or self._is_only_a_header():
            self._last_whole = index = self._send_start() if self._index is None else self._index
            self._events += CallArguments(index, "".join(self._unsent) + "}"), CallEnd(index)
            self.spans.call_ends()
            for slip in self.notes.slips:
                self._report(slip.problem(self.scan.since(self.start), index))
            if self.tools.lacks(self.name):
                self._report(Fault.UNKNOWN_TOOL.problem(self.scan.since(self.start), index))
        self.note_markup()
        self.clear()
        self.begin()

    def _is_only_a_header(self) -> bool:
        """After ` to=f<|message|>` in the prompt, it is the output that ends the call, though it adds no character."""
        in_output = self.scan.origin != NEVER and not self._is_held
        return in_output and self._format.messages is not None and self.arguments() == "{}"

    def end_as(self, meant: ToolCall, slips: Sequence[Slip]) -> None:
        """End a broken call as the one that it was meant to be."""
        self.replace(meant.name, meant.arguments)
        self._id = meant.id
        self.notes.clear()
        self.notes.add(*slips)
        self.commit()
        self.end()

    def give_up(self) -> bool:
        """Send no more of a broken call. Returns whether it was certainly meant as one."""
        self.flush()  # So that whether it started depends on the text alone.
        was_committed = self.is_committed
        self.is_committed = False
        self.part_end = None
        return was_committed

    def withdraw(self, fault: Fault, text: str, detail: str = "") -> None:
        self._report(fault.problem(text, self._index, detail))
        self.clear()

    def has_started(self) -> bool:
        return self._index is not None

    def clear(self) -> None:
        self._unsent.clear()
        self._sent.clear()
        self.notes.clear()
        self.name = self._id = ""
        self._index = self.part_end = None
        self.is_committed = self._is_held = False

    def note_markup(self) -> None:
        """Tell the content that a call's markup stands here, which decides what becomes of the whitespace around."""
        if self.speculation is None:
            self._content.markup(trims=not self._format.keeps_space)

    # Problems outside a call

    def report(self, cause: Slip | Fault, text: str) -> None:
        self._report(cause.problem(text))

    def report_after_call(self, slip: Slip, text: str | None = None) -> None:
        """Report a slip that concerns the last whole call. Its text is the markup after that, unless one is given."""
        self._report(slip.problem(self.scan.since(self.start) if text is None else text, self._last_whole))

    def _report(self, problem: Problem) -> None:
        self._events.append(problem)
        self.spans.problem()

    # Calls that may prove to be text

    def speculate(self) -> Speculation:
        self.speculation = begun = Speculation([], self.started, self.made, self._last_whole, self.spans.position())
        self._events = begun.events
        self.begin()
        return begun

    def end_speculation(self, speculation: Speculation, *, is_real: bool) -> None:
        self.speculation = None
        self._events = self._real_events
        self.clear()
        self.scan.set_limit(NEVER)
        if is_real:
            self._events += speculation.events
        else:
            self.started = speculation.started
            self.made = speculation.made
            self._last_whole = speculation.last_whole
            self.spans.forget_since(speculation.spans)

    def forget_prompt(self) -> None:
        self._events.clear()
        self.spans.forget_since((0, 0))
