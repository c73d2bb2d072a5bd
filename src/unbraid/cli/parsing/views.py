"""The ways of writing a parse that programs read: a message, events, or server-sent events."""

import sys
from collections.abc import Iterable
from typing import Any, Protocol

from msgspec.structs import asdict

from unbraid.cli.terminal import printable_json, warn
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.message import collect
from unbraid.reading import Reading
from unbraid.wire.chat import OpenAIStream, finish_reason

Origin = dict[str, str | int]
"""Where in a log an output stands: its `line`, and any `id` and `choice`. Empty for an output on its own."""
Fields = dict[str, Any]

_EXCERPT_LENGTH = 200
_EVENT_TYPES: dict[type, str] = {
    Content: "content",
    Reasoning: "reasoning",
    CallStart: "call_start",
    CallArguments: "call_arguments",
    CallEnd: "call_end",
    Problem: "problem",
}


class View(Protocol):
    """Writes the events of one output to standard output."""

    def __init__(self, origin: Origin) -> None: ...

    def show(self, events: list[Event]) -> None: ...

    def finish(self, reason: str, more: Fields, others: Fields) -> None:
        """`more` are fields of the result besides the message, and `others` the record's own."""


class MessageView:
    """The OpenAI assistant message. In a log it comes with its origin, finish reason and problems."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._events: list[Event] = []

    def show(self, events: list[Event]) -> None:
        self._events += events
        if not self._origin:
            _report_problems(events, self._origin)

    def finish(self, reason: str, more: Fields, others: Fields) -> None:
        message = collect(self._events)
        if not (self._origin or more):
            _write([printable_json(message.to_openai(), indent=2 if sys.stdout.isatty() else None), "\n"])
            return
        result: dict[str, Any] = {
            **self._origin,
            "message": message.to_openai(),
            "finish_reason": finish_reason(reason, bool(message.tool_calls)),
            "problems": [asdict(problem) for problem in message.problems],
            **more,
        }
        result |= {f"record_{name}" if name in result else name: value for name, value in others.items()}
        _write([printable_json(result), "\n"])


class EventsView:
    """One JSON object a line for each event."""

    def __init__(self, origin: Origin) -> None:
        # `id` is taken: it is a field of `call_start`.
        self._origin = {"record_id" if key == "id" else key: value for key, value in origin.items()}

    def show(self, events: list[Event]) -> None:
        objects = ({**self._origin, "type": _EVENT_TYPES[type(event)], **asdict(event)} for event in events)
        _write(printable_json(fields) + "\n" for fields in objects)

    def finish(self, reason: str, more: Fields, others: Fields) -> None:
        pass


class SseView:
    """The body of a streamed chat completion."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._stream = OpenAIStream(id=str(origin["id"]) if "id" in origin else None)

    def show(self, events: list[Event]) -> None:
        self._send(self._stream.feed(events))
        _report_problems(events, self._origin)

    def finish(self, reason: str, more: Fields, others: Fields) -> None:
        self._send(self._stream.finish(reason))
        _write(["data: [DONE]\n\n"])

    def _send(self, chunks: list[dict[str, Any]]) -> None:
        _write(f"data: {printable_json(chunk)}\n\n" for chunk in chunks)


def reading_fields(reading: Reading) -> Fields:
    spans = [asdict(span) | {"problems": [*map(asdict, span.problems)]} for span in reading.spans]
    return {"spans": spans, "cut": reading.cut, "left_open": reading.left_open, "well_formed": reading.well_formed}


def excerpt(text: str) -> str:
    """The start and the end of a long text."""
    left_out, half = len(text) - _EXCERPT_LENGTH, _EXCERPT_LENGTH // 2
    return text if left_out < half else f"{text[:half]} [{left_out:,} more characters] {text[-half:]}"


def _report_problems(events: list[Event], origin: Origin) -> None:
    """Neither a message nor the wire has a place for problems, and a lost call must not go unnoticed."""
    where = f"line {origin['line']}: " if origin else ""
    for event in events:
        if type(event) is Problem:
            text = f": {printable_json(excerpt(event.text))}" if event.text else ""
            warn(f"{where}problem ({event.kind}): {event.message}{text}")


def _write(pieces: Iterable[str]) -> None:
    sys.stdout.write("".join(pieces))
    sys.stdout.flush()
