"""OpenAI's Chat Completions."""

import json
import os
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from unbraid.events import CallArguments, CallEnd, CallStart, Event, Reasoning
from unbraid.message import collect
from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.chat_request import read_request
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.serving.endings import Ending
from unbraid.serving.hold import DEFAULT_HOLD
from unbraid.surrogates import encodable_json, encodable_text
from unbraid.wire.chat import finish_reason
from unbraid.wire.fast_chat import EncodingStream
from unbraid.wire.responses import custom_input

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
    def __init__(self, request: Request, model: str) -> None:
        self._hides_reasoning = request.hides_reasoning
        self._custom_tools = request.tool_origins
        self._pending: list[bytes] = []
        self.id = f"chatcmpl-{os.urandom(12).hex()}"
        self._identity: JsonObject = {
            "id": self.id,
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

    def _shown(self, events: list[Event]) -> list[Event]:
        return [event for event in events if type(event) is not Reasoning] if self._hides_reasoning else events

    def _with_custom_calls(self, message: JsonObject) -> JsonObject:
        """A message, or a delta whose calls are whole. To the model, a custom tool was a function."""
        for call in message.get("tool_calls", ()) if self._custom_tools else ():
            if call["function"]["name"] in self._custom_tools:
                function = call.pop("function")
                call.update(
                    type="custom", custom={"name": function["name"], "input": custom_input(function["arguments"])}
                )
        return message

    def _with_usage(self, kind: str, choices: list[JsonObject], usage: JsonObject | None, **more: Any) -> bytes:
        body = {**self._identity, "object": kind, "choices": choices, "usage": usage}
        body |= {name: value for name, value in more.items() if value}
        return encodable_json(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()


class _WholeCalls:
    """Passes a choice's calls on only once they have ended. A custom tool's input has no JSON that could be spoiled."""

    def __init__(self) -> None:
        self._open: list[CallStart | CallArguments | CallEnd] = []
        self._count = 0

    def of(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if type(event) is CallStart:
                self._open = [event]
            elif type(event) is CallArguments:
                self._open.append(event)
            elif type(event) is CallEnd:
                self._open.append(event)
                passed += [replace(part, index=self._count) for part in self._open]
                self._count += 1
            else:
                passed.append(event)
        return passed


class _Chunks(_Reply):
    def __init__(self, request: Request, model: str) -> None:
        super().__init__(request, model)
        self._include_usage = request.include_usage
        self._wires = [EncodingStream(**self._identity, choice=index) for index in range(request.n)]
        self._whole_calls = [_WholeCalls() for _ in self._wires]
        self._unannounced = request.n > 1

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        events = self._shown(events)
        if self._custom_tools:
            events = self._whole_calls[choice].of(events)
        if len(events) == 1 and ending is None and (chunk := self._wires[choice].encoded(events[0])):
            self._pending.append(_frame(chunk))
            return
        if events or ending is not None:
            self._announce()
        self._add_chunks(self._wires[choice].feed(events))
        if ending is not None:
            self._add_chunks(self._wires[choice].finish(ending.for_client()))

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        """In a chunk of their own, since a token may give no text, or text that is sent later."""
        self._announce()
        self._add_chunks(self._wires[choice].start())
        entry = {"index": choice, "delta": {}, "finish_reason": None, **_members_for(sampled)}
        self._add_document([entry], None, prompt_token_ids=sampled.prompt_ids)

    def end(self, usage: JsonObject | None, timings: JsonObject | None = None) -> None:
        if self._include_usage and usage:
            self._add_document([], usage, timings=timings)
        elif timings:
            # Only a client that asks for the usage expects a chunk with no choice.
            self._add_document([{"index": 0, "delta": {}, "finish_reason": None}], None, timings=timings)
        self._pending.append(_frame(b"[DONE]"))

    def _announce(self) -> None:
        """The official client fails unless choices first appear in order, so the first to speak opens them all."""
        if self._unannounced:
            self._unannounced = False
            self._add_chunks([first for wire in self._wires for first in wire.start()])

    def _add_document(self, choices: list[JsonObject], usage: JsonObject | None, **more: Any) -> None:
        self._pending.append(_frame(self._with_usage("chat.completion.chunk", choices, usage, **more)))

    def _add_chunks(self, chunks: list[JsonObject]) -> None:
        for chunk in chunks:
            self._with_custom_calls(chunk["choices"][0]["delta"])
            self._pending.append(_frame(_encode(chunk)))


class _WholeCompletion(_Reply):
    def __init__(self, request: Request, model: str) -> None:
        super().__init__(request, model)
        self._events: list[list[Event]] = [[] for _ in range(request.n)]
        self._reasons: dict[int, str] = {}
        self._sampled = [Sampled() for _ in range(request.n)]
        self._prompt_ids: list[int] = []

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        self._events[choice] += self._shown(events)
        if ending is not None:
            self._reasons[choice] = ending.for_client()

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        self._sampled[choice].logprobs.extend(sampled.logprobs)
        self._sampled[choice].ids.extend(sampled.ids)
        self._prompt_ids = self._prompt_ids or sampled.prompt_ids

    def end(self, usage: JsonObject | None, timings: JsonObject | None = None) -> None:
        choices = [
            {
                "index": index,
                "message": self._with_custom_calls(message.to_openai()),
                **_members_for(self._sampled[index]),
                "finish_reason": finish_reason(self._reasons[index], bool(message.tool_calls)),
            }
            for index, message in enumerate(map(collect, self._events))
        ]
        more = {"prompt_token_ids": self._prompt_ids, "timings": timings}
        self._pending.append(self._with_usage("chat.completion", choices, usage, **more))


def _members_for(sampled: Sampled) -> JsonObject:
    """Those of a choice. The ids are where vLLM and SGLang put them."""
    logprobs = {"content": sampled.logprobs, "refusal": None} if sampled.logprobs else None
    return {"logprobs": logprobs, **({"token_ids": sampled.ids} if sampled.ids else {})}


def _frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data
