"""The frames of a chat completion's stream: cutting bytes into them, reading them, and writing new ones."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec

from unbraid.surrogates import encodable_json

KEEP_ALIVE = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"

_FRAME_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_FIELD = re.compile(rb"^(?:\xef\xbb\xbf)?data: ?(.*)")


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class CallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: None = None


class Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[CallDelta] | None = None


class Choice(msgspec.Struct, gc=False):
    index: Literal[0] | None = None
    delta: Delta | None = None
    finish_reason: str | None = None


class Chunk(msgspec.Struct, gc=False):
    """One that can be mended: no error, and at most one choice, made of text and calls of functions."""

    choices: Annotated[list[Choice], msgspec.Meta(max_length=1)] | None = None
    error: None = None


_decode_chunk = msgspec.json.Decoder(Chunk).decode


class FrameCutter:
    """Cuts bytes into whole frames, each with its blank line. Time is linear, however the bytes come."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        if b"\n\n" in data and b"\r" not in data and b"\r" not in self.rest:
            *bodies, rest = (bytes(self.rest) + data).split(b"\n\n")
            self.rest = bytearray(rest)
            return [body + b"\n\n" for body in bodies]
        searched = max(len(self.rest) - 3, 0)
        self.rest += data
        frames, start = [], 0
        for end in _FRAME_END.finditer(self.rest, searched):
            frames.append(bytes(self.rest[start : end.end()]))
            start = end.end()
        del self.rest[:start]
        return frames

    def take_rest(self) -> bytes:
        rest, self.rest = bytes(self.rest), bytearray()
        return rest


def data_of(frame: bytes) -> bytes:
    return b"\n".join(found[1] for line in frame.splitlines() if (found := _FIELD.match(line)))


def chunk_of(frame: bytes) -> Chunk | None:
    """An empty chunk for a comment, and `None` for `[DONE]` or anything else that is no such chunk."""
    try:
        if frame[:5] == b"data:":
            return _decode_chunk(frame[5:])
    except (ValueError, msgspec.DecodeError, RecursionError):  # Several lines, or half a surrogate pair.
        pass
    try:
        return msgspec.convert(json.loads(data), Chunk) if (data := data_of(frame)).strip() else Chunk()
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None


def encoded(value: Any) -> bytes:
    return encodable_json(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def frame_of(chunk: Any) -> bytes:
    return b"data: " + encoded(chunk) + b"\n\n"


def frame_like(model: bytes, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
    """A new frame of the same stream as another."""
    chunk = json.loads(data_of(model))
    chunk.pop("usage", None)
    return frame_of(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def rewritten(frame: bytes, without: tuple[str, ...], **choice_members: Any) -> bytes:
    """A frame without some members of its delta. All the rest stays; if there is none, neither does the frame."""
    chunk = json.loads(data_of(frame) or "{}")
    if not chunk.get("choices"):
        return frame
    choice = chunk["choices"][0]
    kept = {name: value for name, value in (choice.get("delta") or {}).items() if name not in without}
    choice |= {"delta": kept, **choice_members}
    return frame_of(chunk) if any(kept.values()) or choice.get("finish_reason") or chunk.get("usage") else b""
