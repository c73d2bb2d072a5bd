"""A whole assistant message, and how a stream of events adds up to one."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.events import REPLACED, CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.surrogates import encodable_json, encodable_text


class ToolCall(Struct, frozen=True):
    """A whole call. `arguments` is the text of a JSON object."""

    id: str
    name: str
    arguments: str


class Message(Struct):
    """Everything that one output held."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    problems: list[Problem] = []

    def to_openai(self, *, reasoning_field: str = "reasoning_content") -> dict[str, Any]:
        """The assistant message of a chat completion."""
        content = encodable_text(self.content)
        message: dict[str, Any] = {"role": "assistant", "content": content if content or not self.tool_calls else None}
        if self.reasoning:
            message[reasoning_field] = encodable_text(self.reasoning)
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": encodable_text(call.id),
                    "type": "function",
                    "function": {"name": encodable_text(call.name), "arguments": encodable_json(call.arguments)},
                }
                for call in self.tool_calls
            ]
        return message


def collect(events: Iterable[Event]) -> Message:
    """Add up a stream's events.

    Calls that never ended are left out, and a problem's index becomes a position in `tool_calls`, or `None`.
    """
    content: list[str] = []
    reasoning: list[str] = []
    started: dict[int, tuple[CallStart, list[str]]] = {}
    calls: list[ToolCall] = []
    positions: dict[int | None, int] = {}
    problems: list[Problem] = []
    for event in events:
        if type(event) is Content:
            content.append(event.text)
        elif type(event) is CallArguments:
            started[event.index][1].append(event.text)
        elif type(event) is Reasoning:
            reasoning.append(event.text)
        elif type(event) is CallStart:
            started[event.index] = event, []
        elif type(event) is CallEnd:
            start, pieces = started.pop(event.index)
            positions[event.index] = len(calls)
            calls.append(ToolCall(start.id, start.name, "".join(pieces)))
        elif type(event) is Problem:
            if event.message != REPLACED:  # Whether that happens depends on `hold`, and changes no result.
                problems.append(replace(event, index=positions.get(event.index)))
        else:
            raise TypeError(f"collect takes events, not {type(event).__name__}")
    return Message("".join(content), "".join(reasoning), calls, problems)
