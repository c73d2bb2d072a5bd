"""One request, in any protocol, from its body to its metrics."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from unbraid.declaration import Format
from unbraid.grammar import log_loosened
from unbraid.proxy.errors import UNSUITABLE, ApiError, NoRouteError, UpstreamError
from unbraid.proxy.generation import Generation, Services
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.model import ListedModel, Model, public_name
from unbraid.proxy.notices import MOST_NOTICES_OF_A_REQUEST, NoticeLog
from unbraid.proxy.preparation import Prepared, prepare, prompt_of, warm_up
from unbraid.proxy.protocols import ClientProtocol, CountingProtocol, Writer
from unbraid.proxy.relay import Stream, send_whole
from unbraid.proxy.request import Request
from unbraid.proxy.settings import MAX_BODY_BYTES, ProxySettings
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.discovery import Discovery, Profile
from unbraid.proxy.upstream.negotiation import Negotiator
from unbraid.proxy.workers import Workers

_CLIENT_LEFT = 499
_RETRY_SECONDS = 0.5
_logger = logging.getLogger("unbraid.proxy")
_log_loosened = log_loosened(_logger)


class Pipeline:
    def __init__(self, settings: ProxySettings, model: Model | None, format: Format | None, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._notices = NoticeLog(_logger)
        self._workers = Workers()
        self._upstream = Upstream(settings)
        self._negotiator = Negotiator(self._upstream, settings.max_tokens, self._notices)
        self._services = Services(settings, metrics, self._workers, self._negotiator)
        self._discovery = Discovery(self._upstream, self._workers, settings, model, format)
        self._given_model = model
        if model is not None:
            self._notices.add(*model.notices)

    async def get_ready(self) -> None:
        """Do early what the first request would wait for. A `ValueError` says why no request could be served."""
        await self._workers.make_ready(warm_up)
        if self._given_model is not None:
            await self.listed_model()  # So that the log says at once if the upstream serves another.
            return
        for attempt in itertools.count():
            try:
                await self._discovery.profile()
                return
            except ApiError as error:
                if error.code == UNSUITABLE:
                    raise ValueError(error.message) from None
                if not attempt:
                    _logger.info("waiting for the upstream, to ask it for its model")
            await asyncio.sleep(_RETRY_SECONDS)

    async def listed_model(self) -> ListedModel:
        try:
            profile = await self._discovery.profile()
        except ApiError:
            if self._given_model is None:
                raise
            return ListedModel(public_name(self._given_model.name))
        return ListedModel(profile.public_name, profile.context)

    async def close(self) -> None:
        self._discovery.close()
        await self._upstream.close()

    async def handle(self, protocol: ClientProtocol, client: web.Request) -> web.StreamResponse:
        status = 500
        started = time.monotonic()
        self._metrics.in_flight.inc()
        try:
            response, failure = await self._answer(protocol, client)
            status = 200 if failure is None else self._noted(failure)
            return response
        except ApiError as error:
            status = self._noted(error)
            raise
        except asyncio.CancelledError:
            status = _CLIENT_LEFT
            raise
        except ConnectionError:
            status = _CLIENT_LEFT
            return web.Response(status=status)
        finally:
            seconds = time.monotonic() - started
            self._metrics.in_flight.dec()
            self._metrics.requests.labels(status).inc()
            self._metrics.duration.observe(seconds)
            _logger.info("%s: %d in %.2f s", protocol.path, status, seconds)

    async def count_tokens(self, protocol: CountingProtocol, client: web.Request) -> web.Response:
        body = await self._body(client)
        profile = await self._discovery.profile()
        prompt = await prompt_of(protocol, body, self._steering(profile), self._workers)
        return web.json_response(protocol.counted(await self._negotiator.count_tokens(prompt, profile)))

    async def _answer(
        self, protocol: ClientProtocol, client: web.Request
    ) -> tuple[web.StreamResponse, ApiError | None]:
        prepared, profile = await self._prepared(protocol, client)
        request = prepared.request
        writer = protocol.writer(request, request.model or profile.public_name)
        generation = self._generation(prepared, profile, writer, self._hold(protocol, request))
        if not request.stream:
            return await send_whole(generation, writer), None
        stream = Stream(client, protocol, writer, self._settings.timeout)
        return stream.response, await stream.send(generation)

    async def _prepared(self, protocol: ClientProtocol, client: web.Request) -> tuple[Prepared, Profile]:
        """A function of its own, so that the body is freed before a long reply begins."""
        body = await self._body(client)
        profile = await self._discovery.profile()
        prepared = await prepare(protocol, body, self._steering(profile), self._workers)
        self._notices.add(*prepared.request.notices)
        loosened = prepared.plans[0].loosened if prepared.plans else {}
        for name, cause in itertools.islice(loosened.items(), MOST_NOTICES_OF_A_REQUEST):
            _log_loosened(name, cause)
        return prepared, profile

    def _steering(self, profile: Profile) -> Steering:
        return Steering(profile.model, profile.dialect, self._settings.constrain == "always")

    def _hold(self, protocol: ClientProtocol, request: Request) -> int | None:
        hold = self._settings.hold
        return protocol.default_hold(request) if hold == "auto" else hold

    @asynccontextmanager
    async def _generation(
        self, prepared: Prepared, profile: Profile, writer: Writer, hold: int | None
    ) -> AsyncIterator[Generation]:
        if prepared.failure is not None:
            raise prepared.failure
        generation = Generation(self._services, prepared, profile, self._steering(profile), writer)
        try:
            await generation.start(hold)
        except ApiError as error:
            moved = await self._moved(profile, error)
            if moved is None:
                raise
            generation = Generation(self._services, prepared, moved, self._steering(moved), writer)
            await generation.start(hold)
        try:
            yield generation
        finally:
            generation.close()

    async def _moved(self, profile: Profile, error: ApiError) -> Profile | None:
        """After a 404: the upstream as it is now, if it has another name or path and the request's plans still hold."""
        if error.status != 404 and not isinstance(error, NoRouteError):
            return None
        self._discovery.doubt()
        now = await self._discovery.profile()
        has_moved = (now.url, now.name) != (profile.url, profile.name)
        return now if has_moved and self._steering(now) == self._steering(profile) else None

    async def _body(self, client: web.Request) -> bytes:
        try:
            with anyio.fail_after(self._settings.timeout):
                return await _read_body(client)
        except TimeoutError:
            raise ApiError(408, f"the body did not arrive in {self._settings.timeout:g} seconds") from None

    def _noted(self, error: ApiError) -> int:
        """Count and log a failure of the upstream. Gives the error's status."""
        if error.code in ("upstream_unreachable", "upstream_disconnected"):
            self._discovery.doubt()  # It may come back as another server.
        if isinstance(error, UpstreamError):
            self._metrics.upstream_errors.labels("reported").inc()
            advice = "; set UNBRAID_UPSTREAM_API_KEY" if error.status == 401 else ""
            _logger.warning("the upstream reported an error, with status %d%s", error.status, advice)
        elif error.code is not None and error.code.startswith("upstream_"):
            self._metrics.upstream_errors.labels(error.code.removeprefix("upstream_")).inc()
            _logger.warning("%s", error.message)
        return error.status


async def _read_body(client: web.Request) -> bytes:
    body = bytearray()
    try:
        while (client.content_length or 0) <= MAX_BODY_BYTES and len(body) <= MAX_BODY_BYTES:
            if not (received := await client.content.readany()):
                return bytes(body)
            body += received
    except (web.RequestPayloadError, HttpProcessingError):
        raise ApiError(400, "the body is not encoded as its headers say") from None
    raise ApiError(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB", code="request_too_large")
