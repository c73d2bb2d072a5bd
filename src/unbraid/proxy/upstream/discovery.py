"""What the upstream is, and what it serves. It may be down when we start, or be replaced while we run."""

import asyncio
import logging
import time
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.proxy.errors import UNSUITABLE, ApiError, unsuitable_upstream
from unbraid.proxy.model import Model, model_of
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream import ollama
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import DIALECTS, GENERIC, OLLAMA, Dialect, marker_tokens
from unbraid.proxy.upstream.tokenizing import Tokenizer
from unbraid.proxy.workers import Workers
from unbraid.templates.sources import TemplateText, choose_template

_FRESH_SECONDS = 60
# Less than llama-server takes to start with another model, whose prompts must not be rendered with the old template.
_TEMPLATE_FRESH_SECONDS = 1
_logger = logging.getLogger("unbraid.proxy")


class Profile(Struct, frozen=True, kw_only=True):
    url: str
    """To which `/completions` is added."""
    dialect: Dialect
    model: Model
    name: str
    """The upstream's name for the model."""
    adapters: frozenset[str] = frozenset()
    """Other names that a client may ask for."""
    context: int | None = None
    """The most tokens that prompt and output may have together."""
    adds_bos: bool
    marker_tokens: tuple[str, ...]

    @property
    def root(self) -> str:
        return _root(self.url)


class _Card(Struct):
    id: str
    owned_by: Any = None
    max_model_len: Any = None


class _Listing(Struct):
    data: list[_Card]


class _Properties(Struct):
    chat_template: str
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""


class Discovery:
    """Without a `model`, the upstream is asked for its chat template, and `format` is detected unless it is given."""

    def __init__(
        self, upstream: Upstream, workers: Workers, settings: ProxySettings, model: Model | None, format: Format | None
    ) -> None:
        self._upstream = upstream
        self._workers = workers
        self._settings = settings
        self._given_model = model
        self._given_format = format
        self._profile: Profile | None = None
        self._fresh_until = 0.0
        self._look: asyncio.Task[Profile | ApiError] | None = None

    async def profile(self) -> Profile:
        """With a given model, only the first requests wait for a look. Later ones go on with what the last found."""
        if self._look is None and time.monotonic() > self._fresh_until:
            self._look = asyncio.create_task(self._look_again())
        if self._profile is not None and (self._look is None or self._given_model is not None):
            return self._profile
        assert self._look is not None
        found = await asyncio.shield(self._look)
        if isinstance(found, ApiError):
            raise found
        return found

    def close(self) -> None:
        if self._look is not None:
            self._look.cancel()

    async def _look_again(self) -> Profile | ApiError:
        """A failure is returned, since nobody may be waiting to be told of it."""
        try:
            profile = await self._found()
        except ApiError as error:
            if error.code == UNSUITABLE:
                self._profile = None
            # Where the upstream only did not answer, the request itself will find out if anything is wrong.
            return self._profile or self._assumed(error)
        finally:
            self._look = None
        if profile != self._profile:
            _describe(profile)
        self._profile = profile
        self._fresh_until = time.monotonic() + (_FRESH_SECONDS if self._given_model else _TEMPLATE_FRESH_SECONDS)
        return profile

    def _assumed(self, error: ApiError) -> Profile | ApiError:
        """A server that is slow to list its models can still complete. But Ollama is never used unvetted."""
        model = self._given_model
        dialect = DIALECTS[self._settings.upstream_kind or GENERIC.name]
        if model is None or error.code in (UNSUITABLE, "upstream_unreachable") or dialect is OLLAMA:
            return error
        return Profile(
            url=self._settings.upstream,
            dialect=dialect,
            model=model,
            name=self._settings.upstream_model or model.name,
            adds_bos="add_special_tokens" not in dialect.raw_text,
            marker_tokens=tuple(marker_tokens(model.format)),
        )

    async def _found(self) -> Profile:
        url, cards = await self._listing()
        root = _root(url)
        recognised = await self._recognised(root, cards)
        dialect = DIALECTS[self._settings.upstream_kind or recognised.name]
        name = self._name_among(cards, recognised)
        model = self._given_model or await self._served_model(root, name)
        tokenizer = Tokenizer(self._upstream, root, dialect, name)
        await tokenizer.vet_control_token(model.template.token("eos_token"))
        if dialect is OLLAMA:
            adds_bos = await ollama.vet_model(self._upstream, root, name, model.format)
        else:
            adds_bos = await tokenizer.adds_bos(model.template.token("bos_token"))
        context = next((card.max_model_len for card in cards if card.id == name), None)
        return Profile(
            url=url,
            dialect=dialect,
            model=model,
            name=name,
            adapters=frozenset(card.id for card in cards if recognised.serves_adapters),
            context=context if isinstance(context, int) and context > 0 else None,
            adds_bos=adds_bos,
            marker_tokens=tuple(sorted({*marker_tokens(model.format), *await tokenizer.marker_tokens(model.format)})),
        )

    async def _listing(self) -> tuple[str, list[_Card]]:
        """Behind a gateway's prefix, only asking tells whether `/v1` must follow it."""
        given = self._settings.upstream
        for url in [given] if given.endswith("/v1") else [f"{given}/v1", given]:
            if listing := await self._upstream.look_up(f"{url}/models", _Listing):
                return url, listing.data
        return given, []

    async def _recognised(self, root: str, cards: list[_Card]) -> Dialect:
        owner = cards[0].owned_by if cards else None
        for dialect in DIALECTS.values():
            if dialect.owner == owner:
                return dialect
        return OLLAMA if await ollama.is_ollama(self._upstream, root, [card.id for card in cards]) else GENERIC

    def _name_among(self, cards: list[_Card], dialect: Dialect) -> str:
        if self._settings.upstream_model is not None:
            return self._settings.upstream_model
        name = self._given_model.name if self._given_model else ""
        has_one_model = len(cards) == 1 or (cards and dialect.serves_adapters)
        return cards[0].id if has_one_model and all(card.id != name for card in cards) else name

    async def _served_model(self, root: str, name: str) -> Model:
        # A llama-server that routes among several models needs the name.
        properties = await self._upstream.look_up(f"{root}/props?{urlencode({'model': name})}", _Properties)
        if properties is None or not properties.chat_template:
            raise unsuitable_upstream(
                "gave no chat template at /props. Name the model with --model; "
                "or, if this is llama-server, give it UNBRAID_UPSTREAM_API_KEY or --upstream-model"
            )
        template = _template_in(properties)
        known = self._profile.model if self._profile else None
        if known is not None and (known.name, known.template) == (name, template):
            return known
        try:
            return await self._workers.run(model_of, name, template, self._given_format)
        except ValueError as error:
            raise unsuitable_upstream(f"has a chat template that cannot be used: {error}") from None


def _root(url: str) -> str:
    return url.removesuffix("/v1")


def _template_in(properties: _Properties) -> TemplateText:
    templates = {"default": properties.chat_template, "tool_use": properties.chat_template_tool_use}
    tokens = {"bos_token": properties.bos_token, "eos_token": properties.eos_token}
    return choose_template({name: source for name, source in templates.items() if source}, tokens, "/props")


def _describe(profile: Profile) -> None:
    dialect = profile.dialect
    model = profile.model
    _logger.info(
        "the upstream is %s, and calls the model %r; it writes %s", dialect.name, profile.name, model.format.name
    )
    if dialect.grammar is None:
        _logger.info("this upstream takes no grammar for calls, so the model can break them")
    if dialect.needs_sampling_defaults and not model.sampling_defaults:
        _logger.info("--model has no sampling defaults in a generation_config.json, so the upstream's own are used")
