"""One request, in any protocol, from its body to its metrics."""

import asyncio
import logging
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.parser import Parser
from unbraid.proxy.errors import ApiError, UpstreamError
from unbraid.proxy.metrics import CountingWitness, Metrics
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.relay import send_stream, send_whole
from unbraid.proxy.request import Plan, Request
from unbraid.proxy.settings import MAX_BODY_BYTES, ProxySettings
from unbraid.proxy.steering import plans, render_prompt
from unbraid.proxy.upstream.choices import Choices
from unbraid.proxy.upstream.completion import token_count
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import Dialect
from unbraid.proxy.upstream.discovery import Discovery
from unbraid.proxy.upstream.negotiation import Negotiator
from unbraid.serving.output import Output
from unbraid.templates.conversation import Conversation
from unbraid.templates.template import ChatTemplate

_CLIENT_LEFT = 499
_LARGE_BODY_BYTES = 32 * 1024
_logger = logging.getLogger("unbraid.proxy")


class Pipeline:
    def __init__(self, settings: ProxySettings, template: ChatTemplate, format: Format, metrics: Metrics) -> None:
        bos_token, eos_token = (template.special_tokens.get(name, "") for name in ("bos_token", "eos_token"))
        if eos_token.strip() and eos_token not in format.stop:
            format = replace(format, stop=(*format.stop, eos_token))  # `llama-server --special` prints it.
        self._settings, self._format, self._metrics = settings, format, metrics
        if format.draft:
            _logger.warning("the format is a draft, derived from the chat template; `unbraid detect` shows it")
        self._conversation = Conversation(template, format)
        if not self._conversation.shows_tools:
            _logger.warning("the chat template has no place for tools, so they are described in the system message")
        self._witness = CountingWitness(_logger, settings.log_text, metrics)
        self._upstream = Upstream(settings)
        self._discovery = Discovery(self._upstream, settings, bos_token)
        self._negotiator = Negotiator(self._upstream, settings, format, bos_token)

    async def close(self) -> None:
        self._discovery.close()
        await self._upstream.close()

    async def handle(self, protocol: ClientProtocol, client: web.Request) -> web.StreamResponse:
        status, started = 500, time.monotonic()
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
            _logger.info("chat completion: %d in %.2f s", status, seconds)

    async def _answer(
        self, protocol: ClientProtocol, client: web.Request
    ) -> tuple[web.StreamResponse, ApiError | None]:
        request, choices = await self._start(protocol, client)
        completion = choices.completion
        try:
            writer = protocol.writer(request, request.model or self._settings.model)
            if request.stream:
                return await send_stream(choices, writer, client, self._settings.timeout)
            return await send_whole(choices, writer), None
        finally:
            completion.close()
            for kind in ("prompt", "completion"):
                self._metrics.tokens.labels(kind).inc(token_count(completion.usage or {}, f"{kind}_tokens"))

    async def _start(self, protocol: ClientProtocol, client: web.Request) -> tuple[Request, Choices]:
        """A function of its own, so that the body and the prompt are freed before a long reply begins."""
        try:
            body = await asyncio.wait_for(_read_body(client), self._settings.timeout)
        except asyncio.TimeoutError:
            raise ApiError(408, f"the body did not arrive in {self._settings.timeout:g} seconds") from None
        profile = await self._discovery.profile()
        if len(body) > _LARGE_BODY_BYTES:  # Rendering a long conversation would hold up every other stream.
            request, ways = await asyncio.to_thread(self._prepare, protocol, body, profile.dialect)
        else:
            request, ways = self._prepare(protocol, body, profile.dialect)
        plan, completion = await self._negotiator.start(request, ways, profile)
        try:
            outputs = [self._output(request, plan.prompt) for _ in range(request.n)]
        except BaseException:
            completion.close()
            raise
        return request, Choices(completion, outputs, request, self._format, self._metrics)

    def _output(self, request: Request, prompt: str) -> Output:
        parser = Parser(self._format, tools=request.tools, prompt=prompt, hold=self._settings.hold)
        return Output(parser, request.policy, self._witness)

    def _prepare(self, protocol: ClientProtocol, body: bytes, dialect: Dialect) -> tuple[Request, list[Plan]]:
        try:
            request = protocol.read(body)
            prompt = render_prompt(self._conversation, request)
            return replace(request, messages=[]), plans(request, prompt, self._format, dialect)
        except RecursionError:
            raise ApiError(400, "the body is nested too deeply") from None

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
