"""The public parser: options in, events out."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, NamedTuple, NoReturn

from unbraid.declaration import Format
from unbraid.engine.compiled import LONGEST_TAIL, CompiledFormat
from unbraid.engine.feed import Feeder
from unbraid.engine.output.spans import SpanKind as SpanKind
from unbraid.engine.output.spans import SpanLog, fill_gaps
from unbraid.engine.rules.messages import MessageTurn
from unbraid.engine.rules.text import TextTurn
from unbraid.engine.rules.turn import Options
from unbraid.events import Event
from unbraid.formats.registry import get_format
from unbraid.limits import Limits
from unbraid.message import Message, collect
from unbraid.tools.offered import Tools

_DEFAULT_LIMITS: Final = Limits()


class Parser:
    """Reads one output as it is written. Nothing that the model writes makes it raise.

    Args:
        format: A format's name or alias, or a `Format`.
        tools: The tools on offer. `None`: not known. `[]`: no call is possible, and call markup stays content.
        prompt: The rendered prompt or its tail, which decides the starting state.
        hold: Raw characters of a call to keep back before it starts to stream. `None`: release only whole calls.
        split_reasoning: `False` leaves reasoning and its tags in the content.
        constrained_answer: A schema or a grammar constrains the answer, so markers inside it are data.
        limits: Bounds on the calls of one output.
    """

    _logs_spans = False

    def __init__(
        self,
        format: str | Format,
        *,
        tools: Iterable[Any] | None = None,
        prompt: str = "",
        hold: int | None = 0,
        split_reasoning: bool = True,
        constrained_answer: bool = False,
        limits: Limits = _DEFAULT_LIMITS,
    ) -> None:
        if hold is not None and (type(hold) is not int or hold < 0):
            raise ValueError(f"hold must be a number of characters or None, not {hold!r}")
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be the rendered text, not {type(prompt).__name__}")
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
        compiled = CompiledFormat.of(get_format(format))
        kind = TextTurn if compiled.headers is None else MessageTurn
        options = Options(hold, bool(split_reasoning), bool(constrained_answer), limits, self._logs_spans)
        self._turn = turn = kind(compiled, Tools(tools), options)
        self._feeder = feeder = Feeder(turn.scan, turn.start(prompt), turn.events, turn.call)
        if type(self).feed is _OWN_FEED:  # One call fewer for each token, unless a subclass wants to see them.
            self.feed = feeder.feed  # type: ignore[method-assign]

    def feed(self, delta: str) -> list[Event]:
        """Read the next piece of the output, and return the events that it settles."""
        return self._feeder.feed(delta)

    @property
    def in_reasoning(self) -> bool:
        """Whether reasoning is open, after the prompt and the text fed so far."""
        return self._turn.in_reasoning()

    def finish(self, reason: str = "stop") -> list[Event]:
        """End the output, and return the last events. Any reason but `"stop"` means that the output was cut."""
        return self._finish("", reason)

    def _finish(self, delta: str, reason: str) -> list[Event]:
        if not isinstance(reason, str):
            raise TypeError(f'the finish reason must be a string such as "stop", not {type(reason).__name__}')
        return self._feeder.feed_last(delta, cut=reason != "stop")

    def __reduce__(self) -> NoReturn:
        # `copy` and `pickle` both ask here. A shallow copy would share the state of the original.
        raise TypeError("a Parser cannot be copied or pickled; make a new one, and feed it the same text")


_OWN_FEED: Final = Parser.feed


def parse(
    text: str,
    format: str | Format,
    *,
    tools: Iterable[Any] | None = None,
    prompt: str = "",
    finish_reason: str = "stop",
    hold: int | None = 0,
    split_reasoning: bool = True,
    constrained_answer: bool = False,
    limits: Limits = _DEFAULT_LIMITS,
) -> Message:
    """Read a whole output. This is a `Parser` fed once, so the result is the one that streaming gives."""
    parser = Parser(
        format,
        tools=tools,
        prompt=prompt,
        hold=hold,
        split_reasoning=split_reasoning,
        constrained_answer=constrained_answer,
        limits=limits,
    )
    return collect(parser._finish(text, finish_reason))


class Trace(NamedTuple):
    """What a parser has noted beside its events. Offsets count the characters of the output."""

    tiles: Sequence[tuple[SpanKind, int, int]]
    problem_ends: list[int]
    """Where the text of each of the message's problems ends."""
    left_open: Literal["reasoning", "call"] | None
    has_repeats: bool
    tools: Tools


class TracingParser(Parser):
    """The parser behind `read` and `Codec.read`; it is not public."""

    _logs_spans = True

    def read_rest(self, text: str, reason: str) -> Message:
        return collect(self._finish(text, reason))

    def trace(self, text: str, message: Message) -> Trace:
        """`text` is all that was fed, and `message` what the events add up to."""
        turn = self._turn
        log = turn.spans
        assert isinstance(log, SpanLog)
        origin = turn.scan.origin
        spans = fill_gaps(log, origin, text, message.content)
        last = next((span.kind for span in reversed(spans) if span.kind != "markup"), None)
        left_open: Literal["reasoning", "call"] | None = None
        if log.call_lacks_closer and last in ("call", "broken_call"):
            left_open = "call"
        elif self.in_reasoning or log.reasoning_lacks_closer:
            left_open = "reasoning"
        return Trace(spans, [end - origin for end in log.problem_ends], left_open, log.has_repeats, turn.call.tools)


class PromptState:
    """Where a prompt leaves the model, as a parser reads it. For the grammar and the servers; it is not public."""

    def __init__(self, format: Format, prompt: str) -> None:
        self._format = format
        self.tail = prompt[-LONGEST_TAIL:]
        """As much of the prompt as is read."""
        self.turn = CompiledFormat.of(format).current_turn(prompt)
        """What the prompt has already written of the model's turn."""

    def in_reasoning(self) -> bool:
        return Parser(self._format, prompt=self.tail).in_reasoning

    def in_call(self) -> bool:
        problems = parse("", self._format, prompt=self.tail, finish_reason="length").problems
        return any(problem.kind == "truncated" for problem in problems)
