"""The routes, and what applies to all of them: the API key, errors in the client's shape, and draining."""

import asyncio
import functools
import hmac
import logging
import traceback
from collections.abc import Mapping
from datetime import datetime, timezone

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from unbraid.declaration import Format
from unbraid.proxy.errors import UNSUITABLE, ApiError
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.model import Model
from unbraid.proxy.pipeline import Pipeline
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.protocols.messages import Messages
from unbraid.proxy.protocols.responses import Responses
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings

_MESSAGES = Messages()
_PROTOCOLS: tuple[ClientProtocol, ...] = (Chat(), Responses(), _MESSAGES)
_RETRY_SECONDS = 0.5

_logger = logging.getLogger("unbraid.proxy")


class Proxy:
    """Made inside the event loop that will run it. Without a `model`, it serves the upstream's."""

    def __init__(self, settings: ProxySettings, model: Model | None, format: Format | None = None) -> None:
        self._key = settings.api_key.encode() if settings.api_key else None
        self._given_model = model
        self._created = datetime.now(timezone.utc).replace(microsecond=0)
        self._metrics = Metrics()
        self._pipeline = Pipeline(settings, model, format, self._metrics)
        self._draining = False
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()

        self.app = web.Application(middlewares=[self._guard])
        self.app.on_cleanup.append(lambda _: self._pipeline.close())
        for protocol in _PROTOCOLS:
            self.app.router.add_post(protocol.path, functools.partial(self._pipeline.handle, protocol))
        count_tokens = functools.partial(self._pipeline.count_tokens, _MESSAGES)
        self.app.router.add_post(f"{_MESSAGES.path}/count_tokens", count_tokens)
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/v1/models/{id:.+}", self._model)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._exposition)

    async def get_ready(self) -> None:
        """Do early what the first request would wait for. A `ValueError` says why no request could be served."""
        await self._pipeline.warm_up()
        has_waited = False
        while self._given_model is None:
            try:
                await self._pipeline.discovery.profile()
                return
            except ApiError as error:
                if error.code == UNSUITABLE:
                    raise ValueError(error.message) from None
                if not has_waited:
                    _logger.info("waiting for the upstream, to ask it for its model")
                has_waited = True
            await asyncio.sleep(_RETRY_SECONDS)

    async def drain(self) -> None:
        """Refuse new requests, and wait for those under way."""
        self._draining = True
        _logger.info("stopping; requests under way: %d", self._in_flight)
        await self._idle.wait()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._in_flight += 1
        self._idle.clear()
        try:
            self._admit(request)
            return await handler(request)
        except ApiError as error:
            return _response(request, error)
        except web.HTTPException as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return _response(
                request, ApiError(error.status, f"{error.reason}: {request.method} {request.path}", headers=allowed)
            )
        except Exception as error:
            # An exception's message may quote the request, so only its type and its stack are logged.
            _logger.error("%s at:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            if request.writer.output_size and request.transport is not None:
                request.transport.abort()  # A stream has begun, and must not seem to end well.
            return _response(request, ApiError(500, "unbraid failed; its log says where"))
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    def _admit(self, request: web.Request) -> None:
        if self._draining:
            raise ApiError(503, "the server is stopping", code="stopping", headers={"Connection": "close"})
        if self._key is None or request.path == "/health":
            return
        if not any(hmac.compare_digest(key.encode(errors="replace"), self._key) for key in _keys_in(request.headers)):
            message = "this server needs its API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
            raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    async def _models(self, request: web.Request) -> web.Response:
        card = await self._card(request)
        if _protocol_of(request) is _MESSAGES:
            return web.json_response({"data": [card], "has_more": False, "first_id": card["id"], "last_id": card["id"]})
        return web.json_response({"object": "list", "data": [card]})

    async def _model(self, request: web.Request) -> web.Response:
        card = await self._card(request)
        if request.match_info["id"] != card["id"]:
            raise ApiError(404, f"the model here is {card['id']!r}", param="model", code="model_not_found")
        return web.json_response(card)

    async def _card(self, request: web.Request) -> JsonObject:
        name = (self._given_model or (await self._pipeline.discovery.profile()).model).name
        if _protocol_of(request) is _MESSAGES:
            created_at = self._created.isoformat()
            return {"id": name, "type": "model", "display_name": name, "created_at": created_at, "lifecycle": "active"}
        return {"id": name, "object": "model", "created": int(self._created.timestamp()), "owned_by": "unbraid"}

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _exposition(self, _: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": content_type})


def _protocol_of(request: web.Request) -> ClientProtocol:
    """On a route that belongs to none, a header tells Anthropic's clients from OpenAI's."""
    likely = _MESSAGES if "anthropic-version" in request.headers else _PROTOCOLS[0]
    return next((protocol for protocol in _PROTOCOLS if request.path.startswith(protocol.path)), likely)


def _keys_in(headers: Mapping[str, str]) -> list[str]:
    """Claude Code may send both, with different values."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return [token.strip() if scheme.lower() == "bearer" else "", headers.get("X-Api-Key", "").strip()]


def _response(request: web.Request, error: ApiError) -> web.Response:
    body = _protocol_of(request).error_body(error)
    return web.Response(status=error.status, body=body, content_type="application/json", headers=error.headers)
