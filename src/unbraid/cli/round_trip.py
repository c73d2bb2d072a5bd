"""Whether a format reads back what it writes. A format file can be valid and still fail at that."""

import json
from collections.abc import Iterator
from typing import Any

from unbraid.declaration import Format
from unbraid.message import Message, ToolCall
from unbraid.parser import parse

_TYPES = {"city": "string", "days": "integer", "exact": "boolean", "hours": "array"}
_TOOLS = [
    {"name": "get_weather", "parameters": {"properties": {key: {"type": kind} for key, kind in _TYPES.items()}}},
    {"name": "get_time"},
]


def _call(name: str, **arguments: Any) -> ToolCall:
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))


_PARIS = _call("get_weather", city="Paris", days=2)
_SAMPLES = {
    "an answer": Message("It is sunny."),
    "reasoning": Message("It is sunny.", "I know this."),
    "a call": Message(tool_calls=[_PARIS]),
    "a call without arguments": Message(tool_calls=[_call("get_time")]),
    "an answer and two calls": Message("Let me check.", tool_calls=[_PARIS, _PARIS]),
    "other values": Message(tool_calls=[_call("get_weather", city=' Zürich\n"Nord" ', exact=True, hours=[6, 18])]),
}


def failures(format: Format) -> Iterator[str]:
    """One line for each sample message that does not come back as it was."""
    for about, message in _SAMPLES.items():
        if message.reasoning and not (format.reasoning or format.messages):
            continue
        text = format.render(message)
        read_back = parse(text, format, tools=_TOOLS)
        written = _parts(message)
        for part, value in _parts(read_back).items():
            if value != written[part]:
                yield f"{about}: {text!r} gives the {part} {value!r}, not {written[part]!r}"
                break


def _parts(message: Message) -> dict[str, Any]:
    return {
        "calls": [(call.name, json.loads(call.arguments)) for call in message.tool_calls],
        "answer": message.content,
        "reasoning": message.reasoning,
        "problems": [problem.message for problem in message.problems],
    }
