"""The public parser: options in, events out."""

from collections.abc import Callable, Iterable
from typing import Any

from unbraid.declaration import Format
from unbraid.engine.builder import CallBuilder
from unbraid.engine.messages import MessageTurn
from unbraid.engine.plan import Plan
from unbraid.engine.prompt import current_turn
from unbraid.engine.prose import Channel
from unbraid.engine.scanner import NEVER, Scanner, Steps
from unbraid.engine.stops import WHITESPACE
from unbraid.engine.turn import Turn
from unbraid.events import CallArguments, Content, Event, Reasoning
from unbraid.limits import Limits
from unbraid.message import Message, collect
from unbraid.registry import get_format
from unbraid.tools import as_sequence

_DEFAULT_LIMITS = Limits()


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
        *("_call", "_events", "_index", "_last", "_reader", "_scan", "_target", "_text_event", "_turn", "_wake"),
        "__weakref__",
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
        self._scan = scan = Scanner()
        content = Channel(Content, self._events, holds_trailing=False)
        self._call = call = CallBuilder(format, scan, content, as_sequence(tools), hold, limits)
        content.holds_trailing = plan.answer_is_padded or (call.possible and not format.keeps_space)
        reasoning = Channel(Reasoning, self._events, format.messages is None) if split_reasoning else content
        self._turn = (MessageTurn if format.messages else Turn)(plan, call, reasoning)
        self._reader: Steps[None] | None = self._turn.read()
        # The reader's lane: see `scanner.Lane`.
        self._wake: frozenset[str] | None = None
        self._text_event: Callable[[str], Event] | None = None
        self._target: list[str] = call.out
        self._index: int | None = None
        self._last = 0
        if prompt and (begun := current_turn(format, prompt)):
            scan.origin = len(begun)
            scan.run(self._reader, begun)
            self._events.clear()
            call.events.clear()
            content.forget_prompt()
            reasoning.forget_prompt()

    @property
    def in_reasoning(self) -> bool:
        """Whether reasoning is open, after the prompt and the text fed so far."""
        return self._turn.in_reasoning

    def feed(self, delta: str) -> list[Event]:
        """Read the next piece of the output, and return the events that it settles."""
        wake = self._wake
        if wake is not None and wake.isdisjoint(delta):
            if (event := self._text_event) is not None:
                if delta[-1:] not in WHITESPACE:
                    return [event(delta)]
            elif (scan := self._scan).base < (offset := scan.base + len(delta)) <= self._last:
                scan.base = offset
                scan.kept.append(delta)
                if self._index is not None:
                    return [CallArguments(self._index, delta)]
                self._target.append(delta)
                return []
        return self._read(delta)

    def finish(self, reason: str = "stop") -> list[Event]:
        """End the output, and return the last events. Any reason but `"stop"` means that the output was cut."""
        return self._finish("", reason)

    def _finish(self, delta: str, reason: str) -> list[Event]:
        if not isinstance(reason, str):
            raise TypeError(f'the finish reason must be a string such as "stop", not {type(reason).__name__}')
        self._scan.ended, self._scan.cut = True, reason != "stop"
        events = self._read(delta)
        self._reader = self._wake = None
        return events

    def _read(self, delta: str) -> list[Event]:
        if self._reader is None:
            raise RuntimeError("this parser has finished; use a new one for each output")
        if not isinstance(delta, str):
            raise TypeError(f"the output must be text, not {type(delta).__name__}")
        call = self._call
        lane = self._scan.run(self._reader, delta)
        if call.ready:
            call.flush()
        if lane is None:
            self._wake = None
        else:
            self._wake, target, last = lane
            if isinstance(target, list):
                self._text_event, self._target = None, target
                self._index = call.index if target is call.out else None
                held_until = call.start + call.hold if call.ready and call.index is None else NEVER
                self._last = min(last, self._scan.ceiling, NEVER if call.on_trial else held_until)
            else:
                self._text_event = target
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
