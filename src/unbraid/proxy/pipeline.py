"""One request, in any protocol, through the model's template and the upstream's raw text."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from aiohttp import web

from unbraid.declaration import Format
from unbraid.grammar import log_loosened
from unbraid.proxy.chat_route.endpoint import ChatEndpoint
from unbraid.proxy.chat_route.pictures import reply_with_pictures
from unbraid.proxy.errors import UNSUITABLE, ApiError, NoRouteError
from unbraid.proxy.generation import Generation, Services
from unbraid.proxy.handling import Handler, Outcome
from unbraid.proxy.metrics import MOST_NOTICES_OF_A_REQUEST, Metrics
from unbraid.proxy.model import ListedModel, Model, public_name
from unbraid.proxy.preparation import Prepared, prepare, prompt_of, warm_up
from unbraid.proxy.protocols import ClientProtocol, CountingProtocol, Writer
from unbraid.proxy.relay import Source
from unbraid.proxy.request import Request
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.discovery import Discovery, Profile
from unbraid.proxy.upstream.negotiation import Negotiator

_RETRY_SECONDS = 0.5
_logger = logging.getLogger("unbraid.proxy")
_log_loosened = log_loosened(_logger)


class Pipeline(Handler):
    def __init__(self, settings: ProxySettings, model: Model | None, format: Format | None, metrics: Metrics) -> None:
        super().__init__(settings, metrics)
        self._negotiator = Negotiator(self._upstream, settings.max_tokens, self._notices)
        self._services = Services(settings, metrics, self._workers, self._negotiator)
        self._discovery = Discovery(self._upstream, self._workers, settings, model, format)
        self._chat_route = ChatEndpoint(self._upstream, settings, metrics, self._notices)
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
        await super().close()

    async def count_tokens(self, protocol: CountingProtocol, client: web.Request) -> web.Response:
        body = await self._body(client)
        profile = await self._discovery.profile()
        prompt = await prompt_of(protocol, body, self._steering(profile), self._workers)
        return web.json_response(protocol.counted(await self._negotiator.count_tokens(prompt, profile)))

    async def _answer(self, protocol: ClientProtocol, client: web.Request) -> Outcome:
        prepared, profile = await self._prepared(protocol, client)
        request = prepared.request
        writer = protocol.writer(request, request.model or profile.public_name)
        generation = self._generation(prepared, profile, writer, self._hold(protocol, request))
        return await self._send(client, protocol, request, writer, generation)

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
    ) -> AsyncIterator[Source]:
        source = None
        if prepared.with_pictures is not None:
            source = await reply_with_pictures(
                self._chat_route, prepared.request, prepared.with_pictures, profile, writer
            )
        with closing(source or await self._started(prepared, profile, writer, hold)) as started:
            yield started

    async def _started(self, prepared: Prepared, profile: Profile, writer: Writer, hold: int | None) -> Generation:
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
        return generation

    async def _moved(self, profile: Profile, error: ApiError) -> Profile | None:
        """After a 404: the upstream as it is now, if it has another name or path and the request's plans still hold."""
        if error.status != 404 and not isinstance(error, NoRouteError):
            return None
        self._discovery.doubt()
        now = await self._discovery.profile()
        has_moved = (now.url, now.name) != (profile.url, profile.name)
        return now if has_moved and self._steering(now) == self._steering(profile) else None

    def _noted(self, error: ApiError) -> int:
        if error.code in ("upstream_unreachable", "upstream_disconnected"):
            self._discovery.doubt()  # It may come back as another server.
        return super()._noted(error)
