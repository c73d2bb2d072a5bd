"""The routes, and what applies to all of them: access, errors in the client's shape, and draining."""

import asyncio
import functools
import logging
import traceback
from datetime import datetime, timezone

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from unbraid.declaration import Format
from unbraid.proxy.access import Access
from unbraid.proxy.chat_route.pipeline import MendingPipeline
from unbraid.proxy.errors import ApiError
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.model import Model
from unbraid.proxy.pipeline import Pipeline
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.protocols.messages import Messages, MessagesCount
from unbraid.proxy.protocols.responses import Compaction, Responses, ResponsesCount
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings

_MESSAGES = Messages()
_PROTOCOLS: tuple[ClientProtocol, ...] = (Chat(), Responses(), Compaction(), _MESSAGES)

_logger = logging.getLogger("unbraid.proxy")


class Proxy:
    """Made inside the event loop that will run it. Without a `model`, it serves the upstream's."""

    def __init__(self, settings: ProxySettings, model: Model | None, format: Format | None = None) -> None:
        self._access = Access(settings)
        self._created = datetime.now(timezone.utc).replace(microsecond=0)
        self._metrics = Metrics()
        self._pipeline: Pipeline | MendingPipeline
        models: Handler
        one_model: Handler
        if settings.mend:
            self._pipeline = MendingPipeline(settings, format, self._metrics)
            models = one_model = self._pipeline.models
        else:
            self._pipeline = Pipeline(settings, model, format, self._metrics)
            models, one_model = (functools.partial(each, self._pipeline) for each in (self._models, self._model))
        self._draining = False
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()

        self.app = web.Application(middlewares=[self._guard])
        self.app.on_cleanup.append(lambda _: self._pipeline.close())
        self.app.on_response_prepare.append(self._access.share)
        for protocol in _PROTOCOLS:
            self.app.router.add_post(protocol.path, functools.partial(self._pipeline.handle, protocol))
        for counting in (MessagesCount(), ResponsesCount()):
            self.app.router.add_post(counting.path, functools.partial(self._pipeline.count_tokens, counting))
        self.app.router.add_get("/v1/models", models)
        self.app.router.add_get("/v1/models/{id:.+}", one_model)
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/metrics", self._exposition)

    async def get_ready(self) -> None:
        """Do early what the first request would wait for. A `ValueError` says why no request could be served."""
        await self._pipeline.get_ready()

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
            if self._draining:
                raise ApiError(503, "the server is stopping", code="stopping", headers={"Connection": "close"})
            if (preflight := self._access.preflight(request)) is not None:
                return preflight
            self._access.admit(request)
            return await handler(request)
        except ApiError as error:
            # A worker's task holds its error, whose frames hold the task and the body: a cycle of up to 100 MiB.
            error.__traceback__ = None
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

    async def _models(self, pipeline: Pipeline, request: web.Request) -> web.Response:
        card = await self._card(pipeline, request)
        if _protocol_of(request) is _MESSAGES:
            return web.json_response({"data": [card], "has_more": False, "first_id": card["id"], "last_id": card["id"]})
        return web.json_response({"object": "list", "data": [card]})

    async def _model(self, pipeline: Pipeline, request: web.Request) -> web.Response:
        card = await self._card(pipeline, request)
        if request.match_info["id"] != card["id"]:
            raise ApiError(404, f"the model here is {card['id']!r}", param="model", code="model_not_found")
        return web.json_response(card)

    async def _card(self, pipeline: Pipeline, request: web.Request) -> JsonObject:
        name, context = await pipeline.listed_model()
        if _protocol_of(request) is _MESSAGES:
            card = {"id": name, "type": "model", "display_name": name, "created_at": self._created.isoformat()}
            return {**card, "lifecycle": "active", "max_input_tokens": context}
        # OpenAI has no field for the context. Clients look where vLLM, OpenRouter and llama-server put it.
        sizes = {"max_model_len": context, "context_length": context, "meta": {"n_ctx": context}} if context else {}
        return {
            "id": name,
            "object": "model",
            "created": int(self._created.timestamp()),
            "owned_by": "unbraid",
            **sizes,
        }

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _exposition(self, _: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": content_type})


def _protocol_of(request: web.Request) -> ClientProtocol:
    """On a route that belongs to none, a header tells Anthropic's clients from OpenAI's."""
    likely = _MESSAGES if "anthropic-version" in request.headers else _PROTOCOLS[0]
    return next((protocol for protocol in _PROTOCOLS if request.path.startswith(protocol.path)), likely)


def _response(request: web.Request, error: ApiError) -> web.Response:
    body = _protocol_of(request).error_body(error)
    return web.Response(status=error.status, body=body, content_type="application/json", headers=error.headers)
