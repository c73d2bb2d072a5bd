"""The public parser: options in, events out."""

from collections.abc import Callable, Iterable
from typing import Any

from unbraid.declaration import Format
from unbraid.engine.builder import CallBuilder
from unbraid.engine.lanes import Cursor, TextLane
from unbraid.engine.messages import MessageTurn
from unbraid.engine.phrases import LONGEST_WORD
from unbraid.engine.plan import Plan
from unbraid.engine.prompt import current_turn
from unbraid.engine.prose import Channel, Prose
from unbraid.engine.scanner import NEVER, Scanner, Steps
from unbraid.engine.stops import PUNCTUATION_MARKS, WHITESPACE
from unbraid.engine.turn import Turn
from unbraid.events import CallArguments, Content, Event, Reasoning
from unbraid.limits import Limits
from unbraid.message import Message, collect
from unbraid.registry import get_format
from unbraid.tools import as_sequence

_DEFAULT_LIMITS = Limits()
_lstrip = str.lstrip  # Called so, it refuses bytes.


class Parser:
    """Reads one output as it is written. Nothing that the model writes makes it raise.

    Args:
        format: A format's name or alias, or a `Format`.
        tools: The tools on offer. `None`: not known. `[]`: no call is possible, and call markup stays content.
        prompt: The rendered prompt or its tail, which decides the starting state.
        hold: Raw characters of a call to keep back before it starts to stream. `None`: release only whole calls.
        split_reasoning: `False` leaves reasoning and its tags in the content.
        limits: Bounds on the calls of one output.
    """

    __slots__ = (
        *("__weakref__", "_call", "_cursor", "_events", "_index", "_passed", "_reader", "_room", "_scan", "_text"),
        *("_turn", "_word_event"),
    )

    def __init__(
        self,
        format: str | Format,
        *,
        tools: Iterable[Any] | None = None,
        prompt: str = "",
        hold: int | None = 0,
        split_reasoning: bool = True,
        limits: Limits = _DEFAULT_LIMITS,
    ) -> None:
        if hold is not None and (type(hold) is not int or hold < 0):
            raise ValueError(f"hold must be a number of characters or None, not {hold!r}")
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be the rendered text, not {type(prompt).__name__}")
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
        format = get_format(format)
        plan = Plan.of(format)
        self._events: list[Event] = []
        self._scan = scan = Scanner(takes_phrases=limits.name_length >= LONGEST_WORD)
        content = Channel(Content, self._events, holds_trailing=False)
        self._call = call = CallBuilder(format, scan, content, as_sequence(tools), hold, limits)
        content.holds_trailing = plan.answer_is_padded or (call.possible and not format.keeps_space)
        reasoning = Channel(Reasoning, self._events, format.messages is None) if split_reasoning else content
        self._turn = (MessageTurn if format.messages else Turn)(plan, call, reasoning)
        self._reader: Steps[None] | None = self._turn.read()
        # The reader's lane is in one of these.
        self._text: TextLane | None = None
        self._cursor: Cursor | None = None
        self._word_event: Callable[[str], Event] | None = None
        self._passed = scan.passed
        self._room = 0  # how many more characters the lane may take
        self._index: int | None = None  # of the call that the lane streams to
        if prompt and not self._turn.resume_after_marker(prompt) and (begun := current_turn(format, prompt)):
            scan.origin = NEVER
            scan.run(self._reader, begun)
            scan.origin = len(begun)
            self._events.clear()
            call.events.clear()
            content.forget_prompt(self._turn.prose.has_text)
            reasoning.forget_prompt(self._turn.prose.has_text)

    @property
    def in_reasoning(self) -> bool:
        """Whether reasoning is open, after the prompt and the text fed so far."""
        return self._turn.in_reasoning

    def feed(self, delta: str) -> list[Event]:
        """Read the next piece of the output, and return the events that it settles."""
        # This runs for every token, so the lanes are followed here and not in methods of their own.
        if (event := self._word_event) is not None and (_lstrip(delta).isalpha() or delta in PUNCTUATION_MARKS):
            return [event(delta)]
        if (cursor := self._cursor) is not None and (room := self._room - len(delta)) >= 0:
            if cursor.marker in delta or not delta.isprintable() or '"' in delta or "\\" in delta:
                if not (move := cursor.known.get(delta) or cursor.learn(delta)):
                    return self._read(delta)
                delta, taken, self._cursor = move
                self._passed.append(taken)
            else:  # In a string, and JSON as it stands.
                self._passed.append(delta)
            self._room = room
            if not delta:
                return []
            if self._index is not None:
                return [CallArguments(self._index, delta)]
            self._scan.out.append(delta)
            return []
        if (text := self._text) is not None and text.wake.isdisjoint(delta):
            if text.in_line and delta[-1:] not in WHITESPACE:
                return [text.event(delta)]
            delta = text.pass_on(delta)
            self._word_event = text.word_event
            return [text.event(delta)] if delta else []
        return self._read(delta)

    def finish(self, reason: str = "stop") -> list[Event]:
        """End the output, and return the last events. Any reason but `"stop"` means that the output was cut."""
        return self._finish("", reason)

    def _finish(self, delta: str, reason: str) -> list[Event]:
        if not isinstance(reason, str):
            raise TypeError(f'the finish reason must be a string such as "stop", not {type(reason).__name__}')
        self._scan.ended, self._scan.cut = True, reason != "stop"
        events = self._read(delta)
        self._reader = self._text = self._word_event = self._cursor = None
        return events

    def _read(self, delta: str) -> list[Event]:
        if self._reader is None:
            raise RuntimeError("this parser has finished; use a new one for each output")
        if not isinstance(delta, str):
            raise TypeError(f"the output must be text, not {type(delta).__name__}")
        call, scan = self._call, self._scan
        if (cursor := self._cursor) is not None:  # The reader goes on from where the lanes have got to.
            scan.buffer, scan.lane = cursor.held, cursor.lane
        lane = scan.run(self._reader, delta)
        if call.ready:
            call.flush()
        self._text = self._word_event = self._cursor = None
        if type(lane) is Prose:
            self._text, self._word_event = lane, lane.word_event
        elif lane is not None:
            # The reader is woken at the limit on a call's length, and when the call outgrows `hold`.
            last = scan.ceiling
            if call.index is None and call.ready and not call.on_trial:
                last = min(last, call.start + call.hold)
            self._cursor = lane.holding(scan.buffer)  # type: ignore[union-attr]
            self._room = last - scan.base - len(scan.buffer)
            self._index = call.index if scan.out is call.out else None
        events = self._events[:]
        self._events.clear()
        return events


def parse(
    text: str,
    format: str | Format,
    *,
    tools: Iterable[Any] | None = None,
    prompt: str = "",
    finish_reason: str = "stop",
    hold: int | None = 0,
    split_reasoning: bool = True,
    limits: Limits = _DEFAULT_LIMITS,
) -> Message:
    """Read a whole output. This is a `Parser` fed once, so the result is the one that streaming gives."""
    parser = Parser(format, tools=tools, prompt=prompt, hold=hold, split_reasoning=split_reasoning, limits=limits)
    return collect(parser._finish(text, finish_reason))
