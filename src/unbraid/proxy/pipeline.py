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
from unbraid.parser import Parser
from unbraid.proxy.errors import ApiError, UpstreamError
from unbraid.proxy.metrics import CountingWitness, Metrics
from unbraid.proxy.model import Model
from unbraid.proxy.notices import MOST_NOTICES_OF_A_REQUEST, NoticeLog
from unbraid.proxy.preparation import Prepared, prepare, prompt_of, warm_up
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.relay import Stream, send_whole
from unbraid.proxy.request import Plan, Request
from unbraid.proxy.settings import MAX_BODY_BYTES, ProxySettings
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.choices import Choices
from unbraid.proxy.upstream.completion import Completion
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.discovery import Discovery, Profile
from unbraid.proxy.upstream.negotiation import Negotiator
from unbraid.proxy.upstream.usage import counts_of
from unbraid.proxy.vetting import VettedOutput
from unbraid.proxy.workers import Workers

_CLIENT_LEFT = 499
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
        self.discovery = Discovery(self._upstream, self._workers, settings, model, format)
        if model is not None:
            self._notices.add(*model.notices)

    async def warm_up(self) -> None:
        await self._workers.make_ready(warm_up)

    async def close(self) -> None:
        self.discovery.close()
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

    async def count_tokens(self, protocol: ClientProtocol, client: web.Request) -> web.Response:
        body = await self._body(client)
        profile = await self.discovery.profile()
        prompt = await prompt_of(protocol, body, self._steering(profile), self._workers)
        return web.json_response({"input_tokens": await self._negotiator.count_tokens(prompt, profile)})

    async def _answer(
        self, protocol: ClientProtocol, client: web.Request
    ) -> tuple[web.StreamResponse, ApiError | None]:
        prepared, profile = await self._prepared(protocol, client)
        request = prepared.request
        writer = protocol.writer(request, request.model or profile.model.name)
        generation = self._generation(prepared, profile, self._hold(protocol, request))
        if not request.stream:
            return await send_whole(generation, writer), None
        stream = Stream(client, protocol, writer, self._settings.timeout)
        return stream.response, await stream.send(generation)

    async def _prepared(self, protocol: ClientProtocol, client: web.Request) -> tuple[Prepared, Profile]:
        """A function of its own, so that the body is freed before a long reply begins."""
        body = await self._body(client)
        profile = await self.discovery.profile()
        prepared = await prepare(protocol, body, self._steering(profile), self._workers)
        self._notices.add(*prepared.request.notices)
        for name, cause in itertools.islice(prepared.plans[0].loosened.items(), MOST_NOTICES_OF_A_REQUEST):
            _log_loosened(name, cause)
        return prepared, profile

    def _steering(self, profile: Profile) -> Steering:
        return Steering(profile.model, profile.dialect, self._settings.constrain == "always")

    def _hold(self, protocol: ClientProtocol, request: Request) -> int | None:
        hold = self._settings.hold
        return protocol.default_hold(request) if hold == "auto" else hold

    @asynccontextmanager
    async def _generation(self, prepared: Prepared, profile: Profile, hold: int | None) -> AsyncIterator[Choices]:
        request = prepared.request
        plan, completion = await self._negotiator.start(request, prepared.plans, profile)
        try:
            outputs: list[VettedOutput] = []
            for _ in range(request.n):
                if outputs:
                    await asyncio.sleep(0)  # Each parser indexes all the tools.
                outputs.append(self._output(prepared, plan, profile.model.format, hold))
            del plan, prepared.plans[:]  # A reply can take minutes, and needs no prompt.
            yield Choices(completion, outputs, request, profile, self._metrics)
        finally:
            completion.close()
            self._count_tokens_of(completion)

    def _output(self, prepared: Prepared, plan: Plan, format: Format, hold: int | None) -> VettedOutput:
        request = prepared.request
        has_schema = plan.answer_schema is not None
        parser = Parser(format, tools=request.tools, prompt=plan.prompt, hold=hold, constrained_answer=has_schema)
        witness = CountingWitness(_logger, self._settings.log_text, self._metrics)
        return VettedOutput(parser, request, plan, witness, self._workers, prepared.has_slow_schemas)

    def _count_tokens_of(self, completion: Completion) -> None:
        usage = counts_of(completion.usage)
        self._metrics.tokens.labels("prompt").inc(usage.prompt_tokens)
        self._metrics.tokens.labels("completion").inc(usage.completion_tokens)

    async def _body(self, client: web.Request) -> bytes:
        try:
            with anyio.fail_after(self._settings.timeout):
                return await _read_body(client)
        except TimeoutError:
            raise ApiError(408, f"the body did not arrive in {self._settings.timeout:g} seconds") from None

    def _noted(self, error: ApiError) -> int:
        """Count and log a failure of the upstream. Gives the error's status."""
        if isinstance(error, UpstreamError):
            self._metrics.upstream_errors.labels("reported").inc()
            _logger.warning("the upstream reported an error, with status %d", error.status)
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
