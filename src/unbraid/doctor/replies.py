"""A chat completion as a client adds it up, whole or streamed, and what was wrong with its wire.

Nothing here raises on what a server sent: each departure from the protocol is a `Problem` in `Reply.faults`, and the
rest is read as far as it goes. What the model wrote is not judged here.
"""

import json
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from msgspec import Struct

from unbraid.events import Problem

Json = dict[str, Any]

REASONING_FIELDS = ("reasoning_content", "reasoning")
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")
_LINE_END = re.compile("\r\n?|\n")
_STREAM_START = re.compile(r"\ufeff?\s*(data|event|id|retry|):")


class Wire(Enum):
    """The faults of the wire. A member's name in lower case is the problem's code."""

    HTTP_ERROR = "the request was answered with an error"
    ERROR_IN_REPLY = "an error came in place of the reply, or in the middle of it"
    UNREADABLE_REPLY = "the reply, or a part of it, is not in the shape of a chat completion"
    WRONG_MODE = "the request's `stream` was not followed"
    ARGUMENTS_NOT_TEXT = "a call's `arguments` is not a string"
    MISSING_NAME = "a call has no name"
    REPEATED_NAME = "a call's name was sent again, so clients join the two"
    MISSING_ID = "a call has no id, so no result can refer to it"
    SHARED_ID = "two calls have the same id"
    CHANGED_ID = "a call's id changed in the middle of it"
    MISSING_INDEX = "a piece of a call has no `index`"
    SHARED_INDEX = "two calls have the same `index`, so clients join them"
    SKIPPED_INDEX = "the calls' indexes do not count up from 0"
    MISSING_FINISH_REASON = "the reply ended with no finish reason"
    UNKNOWN_FINISH_REASON = "the finish reason is none of the protocol's"
    CALLS_WITH_STOP = "the reply has calls, but its finish reason is `stop`"
    EARLY_FINISH_REASON = "the reply went on after its finish reason"

    @property
    def code(self) -> str:
        return self.name.lower()


class Call(Struct):
    id: str = ""
    name: str = ""
    arguments: str = ""
    pieces: int = 0
    """In how many deltas its arguments came."""


class Reply(Struct):
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = []
    finish_reason: str | None = None
    usage: Json = {}
    faults: list[Problem] = []
    error: str | None = None
    """What the server said in place of a reply."""
    refused_text: str | None = None
    """The model's output, where a host sent it back inside that error because it could not parse it."""
    is_streamed: bool = False
    status: int = 200
    """HTTP's, or the one in an error that came after a 200."""

    @property
    def message(self) -> Json:
        """The assistant message, in the shape that the protocol asks for."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls
        ]
        return {"role": "assistant", "content": self.content, "reasoning_content": self.reasoning, "tool_calls": calls}

    @property
    def is_cut(self) -> bool:
        has_broken_off = self.is_streamed and self.finish_reason is None
        return has_broken_off or self.finish_reason in ("length", "content_filter")

    @property
    def ending(self) -> str:
        """The finish reason to mend with."""
        return self.finish_reason or ("length" if self.is_cut else "stop")

    def tokens(self, kind: str) -> int | None:
        """The server's count of `prompt`, `completion` or `reasoning` tokens."""
        counts = self.usage.get("completion_tokens_details") if kind == "reasoning" else self.usage
        count = counts.get(f"{kind}_tokens") if isinstance(counts, dict) else None
        return count if type(count) is int and count > 0 else None


def read_reply(body: Any, request: Json, status: int = 200, *, choice: int = 0) -> Reply:
    """`body` is the response's text, its decoded JSON, or the list of a stream's decoded chunks."""
    reader = _Reader(choice)
    reader.reply.status = status
    if isinstance(body, str):
        body = list(_chunks(body)) if is_stream(body) and status == 200 else decoded(body)
    if status != 200:
        reader.fail(Wire.HTTP_ERROR, f"HTTP {status}: {error_message(body)}", body)
        return reader.reply
    is_streamed = reader.reply.is_streamed = isinstance(body, list)
    for document in body if is_streamed else [body]:
        reader.add(document, "delta" if is_streamed else "message")
    if "messages" in request and is_streamed != bool(request.get("stream")) and reader.has_choice:
        reader.note(Wire.WRONG_MODE, "")
    reader.finish(is_forced=request.get("tool_choice") not in (None, "auto", "none"))
    return reader.reply


def is_stream(text: str) -> bool:
    return _STREAM_START.match(text) is not None


def decoded(text: str) -> Any:
    """The JSON value of a text, or else the text."""
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return text


def error_message(body: Any) -> str:
    """Servers put it in `error.message`, `error`, `message` or `detail`."""
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return _as_text(body).strip() or "no message"


def _chunks(stream: str) -> Iterator[Any]:
    data: list[str] = []
    for line in [*_LINE_END.split(stream.removeprefix("\ufeff")), ""]:
        if line.startswith("data:"):
            data.append(line[5:].removeprefix(" "))
        elif not line:
            event, data = "\n".join(data).strip(), []
            if event == "[DONE]":
                return
            if event:
                yield decoded(event)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Reader:
    def __init__(self, choice: int) -> None:
        self.reply = Reply()
        self.has_choice = False
        self._choice = choice
        self._by_index: dict[int, Call] = {}

    def note(self, fault: Wire, evidence: Any) -> None:
        if all(problem.code != fault.code for problem in self.reply.faults):
            self.reply.faults.append(Problem("malformed", fault.value, _as_text(evidence), code=fault.code))

    def fail(self, fault: Wire, error: str, document: Any = None) -> None:
        self.reply.error = error
        self.note(fault, error)
        match document:
            case {"error": {"failed_generation": str(text)}} | {"failed_generation": str(text)}:
                self.reply.refused_text = text

    def add(self, document: Any, member: str) -> None:
        if isinstance(document, dict) and (document.get("error") or document.get("object") == "error"):
            self.fail(Wire.ERROR_IN_REPLY, error_message(document), document)
            match document:
                case {"error": {"code": int(status)}} | {"code": int(status)}:
                    self.reply.status = status
            return
        if not isinstance(document, dict):
            self.note(Wire.UNREADABLE_REPLY, document)
            return
        if isinstance(document.get("usage"), dict):
            self.reply.usage = document["usage"]
        for choice in self._objects(document.get("choices")):
            if (choice.get("index") or 0) == self._choice:
                self.has_choice = True
                self._add_choice(choice, member)
        if member == "message" and not self.has_choice:
            self.note(Wire.UNREADABLE_REPLY, document)

    def finish(self, *, is_forced: bool) -> None:
        reply = self.reply
        if reply.error is not None:
            return
        if not self.has_choice:
            self.fail(Wire.UNREADABLE_REPLY, reply.faults[0].text if reply.faults else "an empty stream")
            return
        ids = [call.id for call in reply.calls if call.id]
        if len(ids) < len(reply.calls):
            self.note(Wire.MISSING_ID, "")
        if len(set(ids)) < len(ids):
            self.note(Wire.SHARED_ID, ids)
        if not all(call.name for call in reply.calls):
            self.note(Wire.MISSING_NAME, "")
        if list(self._by_index) != list(range(len(self._by_index))):
            self.note(Wire.SKIPPED_INDEX, list(self._by_index))
        if reply.finish_reason is None:
            self.note(Wire.MISSING_FINISH_REASON, "")
        elif reply.finish_reason not in _FINISH_REASONS:
            self.note(Wire.UNKNOWN_FINISH_REASON, reply.finish_reason)
        elif reply.finish_reason == "stop" and reply.calls and not is_forced:  # OpenAI ends a forced call with `stop`.
            self.note(Wire.CALLS_WITH_STOP, "")

    def _add_choice(self, choice: Json, member: str) -> None:
        reply, fields = self.reply, choice.get(member)
        if not isinstance(fields, dict):
            if fields is not None or member == "message" or not choice.get("finish_reason"):
                self.note(Wire.UNREADABLE_REPLY, choice)
            fields = {}
        content = self._text(fields.get("content"))
        # Some servers send the same reasoning in both fields.
        reasoning = next((text for name in REASONING_FIELDS if isinstance(text := fields.get(name), str) and text), "")
        pieces = list(self._objects(fields.get("tool_calls")))
        if reply.finish_reason is not None and (content or reasoning or pieces):
            self.note(Wire.EARLY_FINISH_REASON, fields)
        reply.content += content
        reply.reasoning += reasoning
        for piece in pieces:
            self._add_piece(piece, is_whole=member == "message")
        if choice.get("finish_reason"):
            reply.finish_reason = _as_text(choice["finish_reason"])

    def _add_piece(self, piece: Json, *, is_whole: bool) -> None:
        function = next(self._objects([piece.get("function") or {}]), {})
        id, name, arguments = self._text(piece.get("id")), self._text(function.get("name")), function.get("arguments")
        call = None if is_whole else self._continued(piece, id, name)
        if call is None:
            call = Call()
            self.reply.calls.append(call)
            if not is_whole and type(piece.get("index")) is int:
                self._by_index[piece["index"]] = call
        if id and call.id not in ("", id):
            self.note(Wire.CHANGED_ID, [call.id, id])
        call.id = call.id or id
        if name and name == call.name:
            self.note(Wire.REPEATED_NAME, name)
        else:
            call.name += name
        if arguments is not None and not isinstance(arguments, str):
            self.note(Wire.ARGUMENTS_NOT_TEXT, arguments)
        if arguments not in (None, ""):
            call.arguments += _as_text(arguments)
            call.pieces += 1

    def _continued(self, piece: Json, id: str, name: str) -> Call | None:
        """The call that a delta adds to, or `None` if it begins one."""
        index = piece.get("index")
        if type(index) is not int:
            self.note(Wire.MISSING_INDEX, piece)
            return self.reply.calls[-1] if self.reply.calls and not name else None
        call = self._by_index.get(index)
        if call is not None and name and isinstance(decoded(call.arguments), dict) and id != call.id:
            self.note(Wire.SHARED_INDEX, piece)  # A new id and a name, after arguments that are whole.
            return None
        return call

    def _objects(self, value: Any) -> Iterator[Json]:
        items: Iterable[Any] = value if isinstance(value, list) else [] if value is None else [None]
        for item in items:
            if isinstance(item, dict):
                yield item
            else:
                self.note(Wire.UNREADABLE_REPLY, value)

    def _text(self, value: Any) -> str:
        if isinstance(value, list):  # Mistral's API gives a list of parts.
            return "".join(self._text(part.get("text")) for part in self._objects(value))
        if value is not None and not isinstance(value, str):
            self.note(Wire.UNREADABLE_REPLY, value)
        return value if isinstance(value, str) else ""
