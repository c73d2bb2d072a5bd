"""OpenAI's Chat Completions."""

import json
import os
import time

import msgspec

from unbraid.events import Event
from unbraid.message import collect
from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.chat_request import read_request
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import Ending
from unbraid.serving.hold import DEFAULT_HOLD
from unbraid.surrogates import encodable_json, encodable_text
from unbraid.wire.chat import finish_reason
from unbraid.wire.fast_chat import EncodingStream

_encode = msgspec.json.Encoder().encode


class Chat:
    path = "/v1/chat/completions"

    def read(self, body: bytes) -> Request:
        return read_request(body)

    def default_hold(self, request: Request) -> int | None:
        # The official client parses a strict tool's arguments as they come, and raises at spoiled ones.
        return None if request.strict_tools else DEFAULT_HOLD

    def writer(self, request: Request, model: str) -> Writer:
        return _Chunks(request, model) if request.stream else _WholeCompletion(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return openai_error_body(error)

    def belongs_in_stream(self, error: ApiError) -> bool:
        return False


def openai_error(error: ApiError) -> JsonObject:
    fields = {"message": error.message, "type": error.type, "param": error.param, "code": error.code}
    return {name: text and encodable_text(text) for name, text in fields.items()}


def openai_error_body(error: ApiError) -> bytes:
    return _encode({"error": openai_error(error)})


class _Reply:
    def __init__(self, model: str) -> None:
        self._pending: list[bytes] = []
        self._identity: JsonObject = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": encodable_text(model),
        }

    def keep_alive(self) -> None:
        self._pending.append(b": waiting\n\n")

    def fail(self, error: ApiError) -> None:
        # No finish reason and no [DONE] follow, so a client that ignores errors cannot take this for an end.
        self._pending.append(_frame(openai_error_body(error)))

    def take(self) -> bytes:
        data = b"".join(self._pending)
        self._pending.clear()
        return data

    def _with_usage(self, kind: str, choices: list[JsonObject], usage: JsonObject | None) -> bytes:
        body = {**self._identity, "object": kind, "choices": choices, "usage": usage}
        return encodable_json(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()


class _Chunks(_Reply):
    def __init__(self, request: Request, model: str) -> None:
        super().__init__(model)
        self._include_usage = request.include_usage
        self._wires = [EncodingStream(**self._identity, choice=index) for index in range(request.n)]
        self._unannounced = request.n > 1

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        if len(events) == 1 and ending is None and (chunk := self._wires[choice].encoded(events[0])):
            self._pending.append(_frame(chunk))
            return
        if self._unannounced and (events or ending is not None):
            # The official client fails unless choices first appear in order, so the first to speak opens them all.
            self._unannounced = False
            self._add_chunks([first for wire in self._wires for first in wire.start()])
        self._add_chunks(self._wires[choice].feed(events))
        if ending is not None:
            self._add_chunks(self._wires[choice].finish(ending.for_client()))

    def end(self, usage: JsonObject | None) -> None:
        if self._include_usage and usage:
            self._pending.append(_frame(self._with_usage("chat.completion.chunk", [], usage)))
        self._pending.append(_frame(b"[DONE]"))

    def _add_chunks(self, chunks: list[JsonObject]) -> None:
        for chunk in chunks:
            self._pending.append(_frame(_encode(chunk)))


class _WholeCompletion(_Reply):
    def __init__(self, request: Request, model: str) -> None:
        super().__init__(model)
        self._events: list[list[Event]] = [[] for _ in range(request.n)]
        self._reasons: dict[int, str] = {}

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        self._events[choice] += events
        if ending is not None:
            self._reasons[choice] = ending.for_client()

    def end(self, usage: JsonObject | None) -> None:
        choices = [
            {
                "index": index,
                "message": message.to_openai(),
                "logprobs": None,
                "finish_reason": finish_reason(self._reasons[index], bool(message.tool_calls)),
            }
            for index, message in enumerate(map(collect, self._events))
        ]
        self._pending.append(self._with_usage("chat.completion", choices, usage))


def _frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data
