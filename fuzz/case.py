"""One input for the oracles: an output, and the options that it is parsed with."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

import unbraid
from benchmarks.markup import can_reason, object_schema, render, tool

_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
TOOLS = [
    tool("f", s=_STRING, n=_INTEGER, u={"anyOf": [_STRING, {"type": "null"}]}, b={"type": "boolean"}),
    tool("g", l={"type": "array", "items": object_schema(s=_STRING, n={"type": "number"})}, o={"type": "object"}),
]
TOOLS[0]["function"]["parameters"]["required"] = ["s"]
_TOOL_CHOICES = {"offered": TOOLS, "unknown": None, "none": []}

TRACER = "§"
"""A character that is part of no marker, so that each one in an output must turn up in the result."""
HEADER_LENGTH = 3
"""A fuzzer's input is this many bytes of options, and then the text in UTF-8."""


class Case(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    format: str
    text: str
    tools: Literal["offered", "unknown", "none"] = "offered"
    prompt: str = ""
    split_reasoning: bool = True
    call_length: int | None = None
    """With a number, the other limits are tight too."""
    name_length: int = 12
    """The tight limit on names. Under a very tight one, readers take no usual markup in one step."""
    finish_reason: str = "stop"
    hold: int = 1
    """Tried besides `0` and `None`."""

    @classmethod
    def from_bytes(cls, format: str, data: bytes) -> "Case":
        flags, hold, call_length = data[:HEADER_LENGTH].ljust(HEADER_LENGTH, b"\0")
        return cls(
            format,
            decode(data[HEADER_LENGTH:]),
            tools=("offered", "offered", "unknown", "none")[flags & 3],
            prompt=_prompt(format, flags >> 2 & 3),
            split_reasoning=not flags & 16,
            call_length=call_length + 1 if flags & 32 else None,
            name_length=64 if flags & 128 else 12,
            finish_reason="length" if flags & 64 else "stop",
            hold=hold or 1,
        )

    @classmethod
    def from_json(cls, line: str) -> "Case":
        # The standard library's JSON, unlike msgspec's, can carry a lone surrogate.
        return msgspec.convert(json.loads(line), cls)

    def to_json(self) -> str:
        line = json.dumps(msgspec.to_builtins(self), ensure_ascii=False)
        return line.encode(errors="backslashreplace").decode()

    def options(self) -> dict[str, Any]:
        tight = self.call_length and unbraid.Limits(
            depth=3, name_length=self.name_length, call_length=self.call_length, calls=2
        )
        return {
            "tools": _TOOL_CHOICES[self.tools],
            "prompt": self.prompt,
            "split_reasoning": self.split_reasoning,
            "limits": tight or unbraid.Limits(),
        }


def decode(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return data.decode(errors="ignore")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _prompt(format: str, choice: int) -> str:
    """Mostly nothing; otherwise the prompt opens the reasoning, or a call."""
    if choice == 2 and can_reason(unbraid.get_format(format)):
        return render(format, reasoning="\0").partition("\0")[0]
    return render(format, [("zzz", {})]).partition("zzz")[0] if choice == 3 else ""
