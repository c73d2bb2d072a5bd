"""`unbraid serve --mend`: one request to any chat endpoint. There is no template, and the model need not be known."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, nullcontext
from typing import TypeVar
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.mending import KEEP_ALIVE
from unbraid.proxy.chat_route.endpoint import Answer, ChatEndpoint, StreamedAnswer, WholeAnswer
from unbraid.proxy.chat_route.reply import ChatReply
from unbraid.proxy.chat_route.translation import Translated, translated
from unbraid.proxy.errors import ApiError, UpstreamError
from unbraid.proxy.handling import Handler, Outcome
from unbraid.proxy.metrics import MOST_NOTICES_OF_A_REQUEST, Metrics
from unbraid.proxy.protocols import ClientProtocol, CountingProtocol, Writer
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.protocols.fields import decode_body
from unbraid.proxy.protocols.writers import openai_error_body
from unbraid.proxy.relay import Stream
from unbraid.proxy.request import JsonObject, Request
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.negotiation import most_tokens
from unbraid.surrogates import encodable_text

_QUICK_BODY_BYTES = 256 * 1024

_T = TypeVar("_T")


class MendingPipeline(Handler):
    """`format` is a hint."""

    def __init__(self, settings: ProxySettings, format: Format | None, metrics: Metrics) -> None:
        super().__init__(settings, metrics)
        self._format = format
        self._endpoint = ChatEndpoint(self._upstream, settings, metrics, self._notices)
        self._known_url = settings.upstream if settings.upstream.endswith("/v1") else None

    async def get_ready(self) -> None:
        """Nothing must be known of the upstream before a request."""

    async def models(self, client: web.Request) -> web.Response:
        """The upstream's list, or one model of it."""
        segments = ["models", *filter(None, client.match_info.get("id", "").split("/"))]
        if ".." in segments:  # It would lead to another route, with the upstream's key.
            raise ApiError(404, "there is no such model", param="model", code="model_not_found")
        answer = await self._endpoint.get(f"{await self._url()}/{quote('/'.join(segments), safe='/:@')}")
        return self._passed(answer)[0]

    async def count_tokens(self, protocol: CountingProtocol, client: web.Request) -> web.Response:
        body = await self._body(client)
        self._notices.add("a chat endpoint does not count tokens, so their number is estimated")
        return web.json_response(protocol.counted(await self._quickly(_estimated_tokens, protocol, body)))

    async def _answer(self, protocol: ClientProtocol, client: web.Request) -> Outcome:
        if isinstance(protocol, Chat):
            return await self._pass_through(protocol, client)
        request, sent = await self._quickly(_read, protocol, await self._body(client))
        self._notices.add(*request.notices)
        writer = protocol.writer(request, request.model or self._settings.upstream_model or "unknown")
        return await self._send(client, protocol, request, writer, self._reply(request, sent, writer))

    async def _pass_through(self, protocol: Chat, client: web.Request) -> Outcome:
        body = await self._body(client)
        answer = await self._endpoint.post(await self._url(), body, decode_body(body), self._format)
        del body  # A reply can take minutes.
        if isinstance(answer, WholeAnswer):
            return self._passed(answer)
        with closing(answer):
            frames = _Frames(answer)
            stream = Stream(client, protocol, frames, self._settings.timeout)
            stream.response.headers.update(answer.headers)
            return stream.response, await stream.send(nullcontext(frames))

    def _passed(self, answer: WholeAnswer) -> tuple[web.Response, ApiError | None]:
        if answer.status == 401:  # As it came, it would send the user to check the client's key, which is not used.
            raise answer.error()
        failure = UpstreamError(answer.status, "") if answer.status >= 400 else None
        return web.Response(status=answer.status, body=answer.body, headers=answer.headers), failure

    @asynccontextmanager
    async def _reply(self, request: Request, sent: Translated, writer: Writer) -> AsyncIterator[ChatReply]:
        answer = await self._negotiated(sent.chat, self._settings.upstream_model or request.model, writer.id)
        with closing(ChatReply(self._endpoint, answer, request, sent, writer)) as reply:
            yield reply

    async def _negotiated(self, chat: JsonObject, model: str, reply_id: str) -> Answer:
        try:
            return await self._endpoint.negotiate(await self._url(), {"model": model, **chat}, self._format, reply_id)
        except UpstreamError as error:
            # Claude Code asks for its makers' models by name for its side tasks, whatever `--model` says.
            only = await self._only_model() if error.status == 404 and not self._settings.upstream_model else None
            if only in (None, model):
                raise
        return await self._endpoint.negotiate(await self._url(), {"model": only, **chat}, self._format, reply_id)

    async def _only_model(self) -> str | None:
        listing = await self._upstream.look_up(f"{await self._url()}/models", _Listing)
        return listing.data[0].id if listing and len(listing.data) == 1 else None

    async def _url(self) -> str:
        """Only asking tells whether `/v1` must follow a prefix: it follows `/api`, but not `/v1beta/openai`."""
        given = self._settings.upstream
        for url in () if self._known_url else (f"{given}/v1", given):
            if await self._upstream.look_up(f"{url}/models", _Listing):
                self._known_url = url
                break
        return self._known_url or given

    async def _quickly(self, read: Callable[[ClientProtocol, bytes], _T], protocol: ClientProtocol, body: bytes) -> _T:
        try:
            if len(body) <= _QUICK_BODY_BYTES:
                return read(protocol, body)
            return await self._workers.run(read, protocol, body, size=len(body))
        except RecursionError:
            raise ApiError(400, "the body is nested too deeply") from None


class _Card(Struct):
    id: str


class _Listing(Struct):
    data: list[_Card]


class _Frames:
    """A chat stream on its way to a chat client. It is its own `Source` and `Outlet`."""

    def __init__(self, answer: StreamedAnswer) -> None:
        self._answer = answer
        self._pending = b""

    async def advance(self) -> bool:
        try:
            received = await self._answer.read()
        except ApiError:
            self._pending += self._answer.rest()
            raise
        self._pending += self._answer.rest() if received is None else received
        return received is not None

    def end(self) -> None:
        """The upstream's own last frames have been passed on."""

    def keep_alive(self) -> None:
        """Only for a silence of our making, so that a healthy stream keeps its bytes."""
        if self._answer.is_holding:
            self._pending += KEEP_ALIVE

    def fail(self, error: ApiError) -> None:
        # The blank line ends a frame that was cut.
        self._pending += b"\n\ndata: %b\n\n" % openai_error_body(error)

    def take(self) -> bytes:
        pending, self._pending = self._pending, b""
        return pending


def _read(protocol: ClientProtocol, body: bytes) -> tuple[Request, Translated]:
    request = protocol.read(body)
    notices = list(dict.fromkeys(request.notices))[:MOST_NOTICES_OF_A_REQUEST]
    return replace(request, messages=[], pictures=None, notices=notices), translated(request)


def _estimated_tokens(protocol: ClientProtocol, body: bytes) -> int:
    request = protocol.read(body)
    return most_tokens(encodable_text(json.dumps([request.messages, request.tools], ensure_ascii=False)))
