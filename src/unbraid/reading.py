"""A message together with where each of its parts stood, and with how well the output kept to its format."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.events import Problem
from unbraid.limits import Limits
from unbraid.message import Message
from unbraid.parser import SpanKind, Trace, TracingParser
from unbraid.tools.definitions import parameters_of

_DEFAULT_LIMITS = Limits()


class Span(Struct):
    """The characters or tokens from `start` up to `end`. `call` is a position in the message's `tool_calls`."""

    kind: SpanKind
    start: int
    end: int
    call: int | None = None
    problems: list[Problem] = []


@dataclass(frozen=True)
class Reading:
    """One output, read. The spans are in order, and cover all of it."""

    message: Message
    spans: list[Span]
    cut: bool
    """The output did not stop by itself."""
    left_open: Literal["reasoning", "call"] | None
    _has_repeats: bool = field(repr=False)
    _schemas: list[Any] = field(repr=False)

    @functools.cached_property
    def well_formed(self) -> bool:
        """Not cut, nothing left open, no problem, no repeated marker, and every call fits its schema."""
        if self.cut or self.left_open or self.message.problems or self._has_repeats:
            return False
        if not any(self._schemas):
            return True
        from unbraid.tools.validation import fits  # Judging a call costs more than reading it, so it waits until here.

        calls = zip(self._schemas, self.message.tool_calls, strict=True)
        return all(fits(schema, call.arguments) for schema, call in calls)


def read(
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
) -> Reading:
    """`parse`, with the spans of the output in characters."""
    parser = TracingParser(
        format,
        tools=tools,
        prompt=prompt,
        hold=hold,
        split_reasoning=split_reasoning,
        constrained_answer=constrained_answer,
        limits=limits,
    )
    message = parser.read_rest(text, finish_reason)
    return reading_of(message, parser.trace(text, message), finish_reason != "stop")


def reading_of(message: Message, trace: Trace, cut: bool, token_starts: Sequence[int] | None = None) -> Reading:
    """With the offset at which each token starts, the spans count tokens."""
    spans = [Span(*tile) for tile in trace.tiles]
    calls = [span for span in spans if span.kind == "call"]
    for position, span in enumerate(calls):
        span.call = position
    if message.problems:
        _place_problems(spans, calls, zip(message.problems, trace.problem_ends, strict=True))
    if token_starts is not None:
        spans = _in_tokens(spans, token_starts)
    tools = [trace.offer.by_name().get(call.name) for call in message.tool_calls]
    schemas = [None if tool is None else parameters_of(tool) for tool in tools]
    return Reading(message, spans, cut, trace.left_open, trace.has_repeats, schemas)


def _place_problems(spans: list[Span], calls: list[Span], problems: Iterable[tuple[Problem, int]]) -> None:
    """A problem lies with its call, or else with the span in which the last word of its text stands."""
    starts = [span.start for span in spans]
    for problem, end in problems:
        if problem.index is not None:
            calls[problem.index].problems.append(problem)
        elif spans:
            last_word = end - 1 - (len(problem.text) - len(problem.text.rstrip()))
            spans[max(bisect_right(starts, last_word) - 1, 0)].problems.append(problem)


def _in_tokens(spans: list[Span], starts: Sequence[int]) -> list[Span]:
    """A token belongs to the span in which it starts. Those after the text, which pad it, are markup."""
    result: list[Span] = []
    reached = 0
    for span in spans:
        span.start = reached
        span.end = reached = bisect_left(starts, span.end, reached)
        _add(result, span)
    if reached < len(starts):
        _add(result, Span("markup", reached, len(starts)))
    return result


def _add(spans: list[Span], span: Span) -> None:
    goes_on = bool(spans) and spans[-1].kind == span.kind and span.kind not in ("call", "broken_call")
    if goes_on or (spans and span.start == span.end and span.call is None):
        spans[-1].end = span.end
        spans[-1].problems += span.problems
    else:
        spans.append(span)
