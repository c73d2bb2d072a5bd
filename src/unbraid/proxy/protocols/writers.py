"""Replies as bytes: a `Writer` for each protocol, and the two shapes of an error.

The objects are made in `unbraid.wire`. A writer frames them, and applies what the request asked of its reply.
"""

import json
import os
import time
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Reasoning
from unbraid.message import collect
from unbraid.proxy.errors import CONTEXT_IS_FULL, ApiError, FullContextError
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.proxy.upstream.usage import counts_of
from unbraid.serving.endings import STOP_STRING, UNKNOWN, Ending
from unbraid.surrogates import encodable_json, encodable_text
from unbraid.wire.blocks import Usage, sealed
from unbraid.wire.chat import EncodingStream, finish_reason
from unbraid.wire.messages import COMPACTION, CONTEXT_FULL, MessagesStream
from unbraid.wire.responses import ResponsesStream, compacted_response, custom_input

_encode = msgspec.json.Encoder().encode
_Wire = TypeVar("_Wire", MessagesStream, ResponsesStream)


_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def openai_error(error: ApiError) -> JsonObject:
    fields = {"message": error.message, "type": error.type, "param": error.param, "code": error.code}
    return {name: text and encodable_text(text) for name, text in fields.items()}


def openai_error_body(error: ApiError) -> bytes:
    return _encode({"error": openai_error(error)})


def anthropic_error(error: ApiError) -> JsonObject:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = _too_long(error) if isinstance(error, FullContextError) else error.message
    return {"type": "error", "error": {"type": kind, "message": encodable_text(message)}}


def _too_long(error: FullContextError) -> str:
    """In the words that Claude Code looks for. The counts tell it how much to drop."""
    if error.prompt_tokens and error.context and error.prompt_tokens > error.context:
        return f"prompt is too long: {error.prompt_tokens} tokens > {error.context} maximum"
    return f"prompt is too long: {error.message}"


class _ChatWriter:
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


class ChunkWriter(_ChatWriter):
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


class CompletionWriter(_ChatWriter):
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


def _encodable(value: Any) -> Any:
    """Without half surrogate pairs, which the encoder refuses."""
    return json.loads(encodable_text(json.dumps(value, ensure_ascii=False)))


def _frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


class _BlockWriter(ABC, Generic[_Wire]):
    """A reply made of blocks, whole or as server-sent events that carry their type as their name.

    The stream starts only with its first event, so that an error before that can still have a status.
    """

    def __init__(self, wire: _Wire, *, streams: bool) -> None:
        self.id = wire.id
        self._wire: _Wire = wire
        self._streams = streams
        self._started = False
        self._ending = Ending(UNKNOWN)
        self._whole: JsonObject = {}

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        if events and not self._started:
            self._start()
        self._wire.feed(events)
        if ending is not None:
            self._ending = ending
        if not self._streams:
            self._wire.pending.clear()

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        """Messages has no place for them."""

    def keep_alive(self) -> None:
        self._start()
        self._wire.keep_alive()

    def end(self, usage: JsonObject | None, timings: JsonObject | None = None) -> None:
        self._start()
        self._whole = self._finish(self._ending, counts_of(usage))

    def fail(self, error: ApiError) -> None:
        self._start()
        self._fail(error)

    def take(self) -> bytes:
        if not self._streams:
            return _encode(self._whole)
        frames = [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), _encode(event)) for event in self._wire.pending]
        self._wire.pending.clear()
        return b"".join(frames)

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._wire.start()

    @abstractmethod
    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        """Gives the whole reply."""

    @abstractmethod
    def _fail(self, error: ApiError) -> None: ...


class ResponseWriter(_BlockWriter[ResponsesStream]):
    def __init__(self, request: Request, model: str) -> None:
        wire = ResponsesStream(encodable_text(model), request.echo, request.tool_origins)
        super().__init__(wire, streams=request.stream)

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        self._wire.add_logprobs(_encodable(sampled.logprobs))

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        return self._wire.finish(ending.for_client(), usage)

    def _fail(self, error: ApiError) -> None:
        code = CONTEXT_IS_FULL if isinstance(error, FullContextError) else "server_error"
        self._wire.fail(openai_error(error), code)


class _Summary:
    """What the model writes of a conversation, and what the request keeps beside that."""

    def __init__(self, request: Request) -> None:
        self.kept = request.kept_with_summary
        self._pieces: list[str] = []

    def add(self, events: list[Event]) -> None:
        self._pieces += [event.text for event in events if type(event) is Content]

    def text(self, ending: Ending) -> str:
        """The client drops its conversation for this, so half a summary is none."""
        text = "".join(self._pieces).strip()
        if not text or ending.for_client() != "stop":
            raise ApiError(502, "the model did not write a whole summary", code="compaction_failed")
        return encodable_text(text)


class SummaryWriter(ResponseWriter):
    """A response whose one item is a `compaction`."""

    def __init__(self, request: Request, model: str) -> None:
        super().__init__(request, model)
        self._summary = _Summary(request)

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        self._summary.add(events)
        super().add(choice, [], ending)

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        self._wire.add_compaction(self._sealed(ending))
        return super()._finish(ending, usage)

    def _sealed(self, ending: Ending) -> str:
        return sealed(f'{{"text": {json.dumps(self._summary.text(ending))}, "kept": {self._summary.kept}}}')


class CompactionWriter(SummaryWriter):
    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        return compacted_response(self.id, self._sealed(ending), usage)


class MessageWriter(_BlockWriter[MessagesStream]):
    def __init__(self, request: Request, model: str) -> None:
        wire = MessagesStream(encodable_text(model), hides_reasoning=request.hides_reasoning)
        super().__init__(wire, streams=request.stream)
        self._stop = request.stop
        self._only_fills_cache = request.purpose == "cache"

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        if not self._only_fills_cache:
            super().add(choice, events, ending)

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        if self._only_fills_cache:
            return self._wire.finish("length", replace(usage, completion_tokens=0, reasoning_tokens=0))
        if ending.reason == CONTEXT_FULL:
            return self._wire.finish(CONTEXT_FULL, usage)
        if ending.matched in self._stop:
            return self._wire.finish(STOP_STRING, usage, encodable_text(ending.matched))
        is_at_stop_string = ending.reason == STOP_STRING and self._stop
        return self._wire.finish(STOP_STRING if is_at_stop_string else ending.for_client(), usage)

    def _fail(self, error: ApiError) -> None:
        self._wire.pending.append(anthropic_error(error))


class MessageSummaryWriter(MessageWriter):
    """A message whose one block is a `compaction`."""

    def __init__(self, request: Request, model: str) -> None:
        super().__init__(request, model)
        self._summary = _Summary(request)

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        self._summary.add(events)
        super().add(choice, [], ending)

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        self._wire.add_compaction(self._summary.text(ending), _encodable(json.loads(self._summary.kept)))
        return self._wire.finish(COMPACTION, usage)
