"""OpenAI's Responses, without stored state."""

from unbraid.proxy.errors import CONTEXT_IS_FULL, ApiError, FullContextError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.chat import openai_error, openai_error_body
from unbraid.proxy.protocols.named_events import NamedEvents
from unbraid.proxy.protocols.responses_request import read_request
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import Ending
from unbraid.surrogates import encodable_text
from unbraid.wire.blocks import Usage
from unbraid.wire.responses import ResponsesStream


class Responses:
    path = "/v1/responses"

    def read(self, body: bytes) -> Request:
        return read_request(body)

    def default_hold(self, request: Request) -> int | None:
        return None

    def writer(self, request: Request, model: str) -> Writer:
        return _Response(ResponsesStream(encodable_text(model), request.echo, request.tool_origins), request.stream)

    def error_body(self, error: ApiError) -> bytes:
        return openai_error_body(error)

    def belongs_in_stream(self, error: ApiError) -> bool:
        return isinstance(error, FullContextError)  # Codex recognises it only in `response.failed`.


class ResponsesCount(Responses):
    path = "/v1/responses/input_tokens"

    def counted(self, tokens: int) -> JsonObject:
        return {"object": "response.input_tokens", "input_tokens": tokens}


class _Response(NamedEvents[ResponsesStream]):
    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        return self._wire.finish(ending.for_client(), usage)

    def _fail(self, error: ApiError) -> None:
        code = CONTEXT_IS_FULL if isinstance(error, FullContextError) else "server_error"
        self._wire.fail(openai_error(error), code)
