"""OpenAI's Chat Completions."""

import json
import os
import time
from collections.abc import Mapping

import msgspec

from unbraid.events import Event
from unbraid.message import collect
from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.chat_request import read_request
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import Ending
from unbraid.surrogates import encodable_json, encodable_text
from unbraid.wire.chat import OpenAIStream, finish_reason

_encode = msgspec.json.Encoder().encode


class Chat:
    path = "/v1/chat/completions"

    def key_of(self, headers: Mapping[str, str]) -> str:
        scheme, _, key = headers.get("Authorization", "").partition(" ")
        return key.strip() if scheme.lower() == "bearer" else ""

    def read(self, body: bytes) -> Request:
        return read_request(body)

    def writer(self, request: Request, model: str) -> Writer:
        return _Chunks(request, model) if request.stream else _WholeCompletion(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return _error_body(error)


class _Reply:
    keep_alive = b": waiting\n\n"

    def __init__(self, model: str) -> None:
        self.pending: list[bytes] = []
        self._identity: JsonObject = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": encodable_text(model),
        }

    def fail(self, error: ApiError) -> None:
        # No finish reason and no [DONE] follow, so a client that ignores errors cannot take this for an end.
        self.pending.append(_error_body(error))

    def _with_usage(self, kind: str, choices: list[JsonObject], usage: JsonObject | None) -> bytes:
        body = {**self._identity, "object": kind, "choices": choices, "usage": usage}
        return encodable_json(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()


class _Chunks(_Reply):
    def __init__(self, request: Request, model: str) -> None:
        super().__init__(model)
        self._include_usage = request.include_usage
        self._wires = [OpenAIStream(**self._identity, choice=index) for index in range(request.n)]
        self._unannounced = request.n > 1

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        if self._unannounced and (events or ending is not None):
            # The official client fails unless choices first appear in order, so the first to speak opens them all.
            self._unannounced = False
            self.pending += [_encode(chunk) for wire in self._wires for chunk in wire.start()]
        for chunk in self._wires[choice].feed(events):
            self.pending.append(_encode(chunk))
        if ending is not None:
            self.pending += map(_encode, self._wires[choice].finish(ending.for_client()))

    def end(self, usage: JsonObject | None) -> None:
        if self._include_usage and usage:
            self.pending.append(self._with_usage("chat.completion.chunk", [], usage))
        self.pending.append(b"[DONE]")

    def take(self) -> bytes:
        data = b"data: %b\n\n" % b"\n\ndata: ".join(self.pending)
        self.pending.clear()
        return data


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
        self.pending.append(self._with_usage("chat.completion", choices, usage))

    def take(self) -> bytes:
        return self.pending.pop()


def _error_body(error: ApiError) -> bytes:
    fields = {"message": error.message, "type": error.type, "param": error.param, "code": error.code}
    return json.dumps({"error": fields}).encode()
