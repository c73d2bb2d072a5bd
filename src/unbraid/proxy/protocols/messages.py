"""Anthropic's Messages."""

import json

from msgspec.structs import replace

from unbraid.events import Event
from unbraid.proxy.errors import ApiError, FullContextError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.messages_request import read_request, read_request_to_count
from unbraid.proxy.protocols.named_events import NamedEvents
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import STOP_STRING, Ending
from unbraid.surrogates import encodable_text
from unbraid.wire.blocks import Usage
from unbraid.wire.messages import CONTEXT_FULL, MessagesStream

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class Messages:
    path = "/v1/messages"

    def read(self, body: bytes) -> Request:
        return read_request(body)

    def default_hold(self, request: Request) -> int | None:
        return None  # The official client raises at spoiled arguments, and would complete those that only stop.

    def writer(self, request: Request, model: str) -> Writer:
        return _Message(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return json.dumps(_error_event(error)).encode()

    def belongs_in_stream(self, error: ApiError) -> bool:
        return False


class MessagesCount(Messages):
    path = "/v1/messages/count_tokens"

    def read(self, body: bytes) -> Request:
        return read_request_to_count(body)

    def counted(self, tokens: int) -> JsonObject:
        return {"input_tokens": tokens}


class _Message(NamedEvents[MessagesStream]):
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
        self._wire.pending.append(_error_event(error))


def _error_event(error: ApiError) -> JsonObject:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = _too_long(error) if isinstance(error, FullContextError) else error.message
    return {"type": "error", "error": {"type": kind, "message": encodable_text(message)}}


def _too_long(error: FullContextError) -> str:
    """In the words that Claude Code looks for. The counts tell it how much to drop."""
    if error.prompt_tokens and error.context and error.prompt_tokens > error.context:
        return f"prompt is too long: {error.prompt_tokens} tokens > {error.context} maximum"
    return f"prompt is too long: {error.message}"
