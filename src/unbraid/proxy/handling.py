"""What every request for a reply goes through, whoever serves it: its body, its way out, metrics and the log."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod

import anyio
from aiohttp import web
from aiohttp.http import HttpProcessingError

from unbraid.proxy.errors import ApiError, LongHistoryError, UpstreamError
from unbraid.proxy.metrics import Metrics, NoticeLog
from unbraid.proxy.protocols import ClientProtocol, CountingProtocol, Writer
from unbraid.proxy.relay import Reply, Stream, send_whole
from unbraid.proxy.request import Request
from unbraid.proxy.settings import MAX_BODY_BYTES, ProxySettings
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.workers import Workers

_CLIENT_LEFT = 499
_logger = logging.getLogger("unbraid.proxy")

Outcome = tuple[web.StreamResponse, ApiError | None]
"""A response, and the failure that it tells of, if any."""


class Handler(ABC):
    def __init__(self, settings: ProxySettings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._notices = NoticeLog(_logger)
        self._workers = Workers()
        self._upstream = Upstream(settings)

    async def close(self) -> None:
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

    @abstractmethod
    async def count_tokens(self, protocol: CountingProtocol, client: web.Request) -> web.Response: ...

    @abstractmethod
    async def _answer(self, protocol: ClientProtocol, client: web.Request) -> Outcome: ...

    async def _send(
        self, client: web.Request, protocol: ClientProtocol, request: Request, writer: Writer, reply: Reply
    ) -> Outcome:
        if not request.stream:
            return await send_whole(reply, writer), None
        stream = Stream(client, protocol, writer, self._settings.timeout)
        return stream.response, await stream.send(reply)

    async def _body(self, client: web.Request) -> bytes:
        try:
            with anyio.fail_after(self._settings.timeout):
                return await _read_body(client)
        except TimeoutError:
            raise ApiError(408, f"the body did not arrive in {self._settings.timeout:g} seconds") from None

    def _noted(self, error: ApiError) -> int:
        """Count and log a failure of the upstream. Gives the error's status."""
        if isinstance(error, LongHistoryError):
            _logger.warning("%s", error.message)
        elif isinstance(error, UpstreamError):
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
