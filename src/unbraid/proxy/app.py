"""The routes, and what applies to all of them: the API key, errors in one shape, and draining."""

import asyncio
import functools
import hmac
import logging
import time
import traceback

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from unbraid.declaration import Format
from unbraid.proxy.errors import ApiError
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.pipeline import Pipeline
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.settings import ProxySettings
from unbraid.templates.template import ChatTemplate

_PROTOCOLS: tuple[ClientProtocol, ...] = (Chat(),)
"""The first also speaks for the routes that belong to none."""

_logger = logging.getLogger("unbraid.proxy")


class Proxy:
    """Made inside the event loop that will run it."""

    def __init__(self, settings: ProxySettings, template: ChatTemplate, format: Format) -> None:
        self._key = settings.api_key.encode() if settings.api_key else None
        self._card = {"id": settings.model, "object": "model", "created": int(time.time()), "owned_by": "unbraid"}
        self._metrics = Metrics()
        self._pipeline = Pipeline(settings, template, format, self._metrics)
        self._draining = False
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()

        self.app = web.Application(middlewares=[self._guard])
        self.app.on_cleanup.append(lambda _: self._pipeline.close())
        for protocol in _PROTOCOLS:
            self.app.router.add_post(protocol.path, functools.partial(self._pipeline.handle, protocol))
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/v1/models/{id:.+}", self._model)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._exposition)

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
        key = _protocol_of(request).key_of(request.headers)
        if not hmac.compare_digest(key.encode(errors="replace"), self._key):
            message = "this server needs its API key, as `Authorization: Bearer KEY`"
            raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._card]})

    async def _model(self, request: web.Request) -> web.Response:
        if request.match_info["id"] != self._card["id"]:
            raise ApiError(404, f"the model here is {self._card['id']!r}", param="model", code="model_not_found")
        return web.json_response(self._card)

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _exposition(self, _: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": content_type})


def _protocol_of(request: web.Request) -> ClientProtocol:
    return next((protocol for protocol in _PROTOCOLS if request.path.startswith(protocol.path)), _PROTOCOLS[0])


def _response(request: web.Request, error: ApiError) -> web.Response:
    body = _protocol_of(request).error_body(error)
    return web.Response(status=error.status, body=body, content_type="application/json", headers=error.headers)
