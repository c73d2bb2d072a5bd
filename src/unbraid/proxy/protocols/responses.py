"""OpenAI's Responses, without stored state."""

from unbraid.events import Content, Event
from unbraid.proxy.errors import CONTEXT_IS_FULL, ApiError, FullContextError, invalid
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.chat import openai_error, openai_error_body
from unbraid.proxy.protocols.named_events import NamedEvents
from unbraid.proxy.protocols.responses_input import sealed_summary
from unbraid.proxy.protocols.responses_request import read_request
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import Ending
from unbraid.surrogates import encodable_text
from unbraid.wire.blocks import Usage
from unbraid.wire.responses import ResponsesStream, compacted_response


class Responses:
    path = "/v1/responses"

    def read(self, body: bytes) -> Request:
        return read_request(body)

    def default_hold(self, request: Request) -> int | None:
        return None

    def writer(self, request: Request, model: str) -> Writer:
        return _Summary(request, model) if request.purpose == "summary" else _Response(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return openai_error_body(error)

    def belongs_in_stream(self, error: ApiError) -> bool:
        return isinstance(error, FullContextError)  # Codex recognises it only in `response.failed`.


class ResponsesCount(Responses):
    path = "/v1/responses/input_tokens"

    def counted(self, tokens: int) -> JsonObject:
        return {"object": "response.input_tokens", "input_tokens": tokens}


class Compaction(Responses):
    path = "/v1/responses/compact"

    def read(self, body: bytes) -> Request:
        request = read_request(body, compacts=True)
        if request.stream:
            raise invalid("stream", "is not supported here; end the `input` of a response with a `compaction_trigger`")
        return request

    def writer(self, request: Request, model: str) -> Writer:
        return _Compacted(request, model)


class _Response(NamedEvents[ResponsesStream]):
    def __init__(self, request: Request, model: str) -> None:
        wire = ResponsesStream(encodable_text(model), request.echo, request.tool_origins)
        super().__init__(wire, streams=request.stream)

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        return self._wire.finish(ending.for_client(), usage)

    def _fail(self, error: ApiError) -> None:
        code = CONTEXT_IS_FULL if isinstance(error, FullContextError) else "server_error"
        self._wire.fail(openai_error(error), code)


class _Summary(_Response):
    """A response whose one item is a `compaction`."""

    def __init__(self, request: Request, model: str) -> None:
        super().__init__(request, model)
        self._kept = request.kept_with_summary
        self._pieces: list[str] = []

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        self._pieces += [event.text for event in events if type(event) is Content]
        super().add(choice, [], ending)

    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        self._wire.add_compaction(self._sealed(ending))
        return super()._finish(ending, usage)

    def _sealed(self, ending: Ending) -> str:
        """The client drops its conversation for this, so half a summary is none."""
        text = "".join(self._pieces).strip()
        if not text or ending.for_client() != "stop":
            raise ApiError(502, "the model did not write a whole summary", code="compaction_failed")
        return sealed_summary(text, self._kept)


class _Compacted(_Summary):
    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        return compacted_response(self.id, self._sealed(ending), usage)
