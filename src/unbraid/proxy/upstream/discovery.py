"""What the upstream is, and what it serves. It may be down when we start, or be replaced while we run."""

import asyncio
import logging
import re
import time
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.proxy.errors import UNSUITABLE, ApiError, unsuitable_upstream
from unbraid.proxy.model import Model, model_of, public_name
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream import ollama
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import DIALECTS, GENERIC, LLAMA_CPP, MLX_LM, OLLAMA, Dialect, marker_tokens
from unbraid.proxy.upstream.tokenizing import Tokenizer
from unbraid.proxy.workers import Workers
from unbraid.templates.sources import TemplateText, choose_template

_FRESH_SECONDS = 60
# Less than llama-server takes to start with another model, whose prompts must not be rendered with the old template.
_TEMPLATE_FRESH_SECONDS = 1
# After a look that left questions open, the next request looks again. If they stay open, that grows rarer.
_DOUBT_SECONDS = (0, 0, 0.5, 1, 2, 5)
_LOOK_WAIT_SECONDS = 1
_logger = logging.getLogger("unbraid.proxy")


class Profile(Struct, frozen=True, kw_only=True):
    url: str
    """To which `/completions` is added."""
    dialect: Dialect
    model: Model
    name: str
    """The upstream's name for the model."""
    public_name: str
    adapters: frozenset[str] = frozenset()
    """Other names that a client may ask for."""
    context: int | None = None
    """The most tokens that prompt and output may have together."""
    adds_bos: bool
    marker_tokens: tuple[str, ...]
    is_guess: bool = False
    """The upstream left a question unanswered, so that some of this is assumed."""

    @property
    def root(self) -> str:
        return _root(self.url)


class _Card(Struct):
    id: str
    owned_by: Any = None
    created: Any = None
    root: Any = None
    """What vLLM has loaded, whatever name it serves that by."""
    max_model_len: Any = None
    meta: Any = None

    @property
    def context(self) -> int | None:
        size = self.meta.get("n_ctx") if isinstance(self.meta, dict) else self.max_model_len
        return size if type(size) is int and size > 0 else None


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
        self._doubts = 0
        """How many looks in a row have left questions open."""
        self._look: asyncio.Task[Profile | ApiError] | None = None

    async def profile(self) -> Profile:
        """With a given model and no cause for doubt, a request goes on with what the last look found."""
        if self._look is None and time.monotonic() >= self._fresh_until:
            self._look = asyncio.create_task(self._look_again())
        look = self._look
        if self._profile is not None and (look is None or self._given_model is not None):
            if look is not None and self._doubts:
                await asyncio.wait([look], timeout=_LOOK_WAIT_SECONDS)
            if self._profile is not None:
                return self._profile
        assert look is not None
        found = await asyncio.shield(look)
        if isinstance(found, ApiError):
            raise found
        return found

    def doubt(self) -> None:
        """A request has shown that the upstream may not be what it was."""
        self._doubts = self._doubts or 1
        self._fresh_until = 0.0

    def close(self) -> None:
        if self._look is not None:
            self._look.cancel()

    async def _look_again(self) -> Profile | ApiError:
        """A failure is returned, since nobody may be waiting to be told of it."""
        try:
            profile = await self._found()
        except ApiError as error:
            # Where the upstream only did not answer, the request itself will find out if anything is wrong.
            known = None if error.code == UNSUITABLE else self._profile or self._assumed(error)
            self._profile = known
            self.doubt()
            return known or error
        finally:
            self._look = None
        if profile != self._profile:
            _describe(profile)
        self._profile = profile
        seconds: float = _FRESH_SECONDS if self._given_model else _TEMPLATE_FRESH_SECONDS
        if profile.is_guess:
            seconds = min(seconds, _DOUBT_SECONDS[min(self._doubts, len(_DOUBT_SECONDS) - 1)])
        self._doubts = self._doubts + 1 if profile.is_guess else 0
        self._fresh_until = time.monotonic() + seconds
        return profile

    def _assumed(self, error: ApiError) -> Profile | None:
        """A server that is slow to list its models can still complete. But Ollama is never used unvetted."""
        model = self._given_model
        dialect = DIALECTS[self._settings.upstream_kind or GENERIC.name]
        if model is None or error.code == "upstream_unreachable" or dialect is OLLAMA:
            return None
        return Profile(
            url=self._settings.upstream,
            dialect=dialect,
            model=model,
            name=self._settings.upstream_model or dialect.own_name or model.name,
            public_name=public_name(model.name),
            adds_bos="add_special_tokens" not in dialect.raw_text,
            marker_tokens=tuple(marker_tokens(model.format)),
            is_guess=True,
        )

    async def _found(self) -> Profile:
        url, cards = await self._listing()
        root = _root(url)
        recognised = await self._recognised(root, cards)
        dialect = DIALECTS[self._settings.upstream_kind or recognised.name]
        name = self._settings.upstream_model or dialect.own_name or self._name_among(cards, recognised)
        card = next((card for card in cards if card.id == name), None)
        context = card.context if card else None
        model = self._given_model or await self._served_model(root, name)
        tokenizer = Tokenizer(self._upstream, root, dialect, name, is_patient=False)
        await tokenizer.vet_control_token(model.template.token("eos_token"))
        if dialect is OLLAMA:
            adds_bos, context = await ollama.vet_model(self._upstream, root, name, model.format)
        else:
            adds_bos = await tokenizer.adds_bos(model.template.token("bos_token"))
        markers = {*marker_tokens(model.format), *await tokenizer.marker_tokens(model.format)}
        is_new = self._profile is None or self._profile.name != name
        if self._given_model is not None and card is not None and is_new:
            await self._compare(self._given_model, card, root, dialect)
        return Profile(
            url=url,
            dialect=dialect,
            model=model,
            name=name,
            public_name=public_name(model.name),
            adapters=frozenset(card.id for card in cards if recognised.serves_adapters),
            context=context,
            adds_bos=adds_bos,
            marker_tokens=tuple(sorted(markers)),
            is_guess=not cards or tokenizer.has_failed,
        )

    async def _compare(self, model: Model, card: _Card, root: str, dialect: Dialect) -> None:
        """With another model's template nothing fails: the model only seems stupid."""
        if any(_are_alike(model.name, name) for name in (card.id, card.root) if isinstance(name, str)):
            return
        properties = await self._properties(root, card.id) if dialect is LLAMA_CPP else None
        if properties is None or _template_in(properties).source.strip() != model.template.source.strip():
            _logger.warning(
                "--model is %r, but the upstream serves %r; if that is another model, its prompts will be wrong",
                model.name,
                card.id,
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
            if owner in dialect.owners:
                return dialect
        if cards and all(card.owned_by is None and card.created is not None for card in cards):
            return MLX_LM  # Only it leaves out the owner, which OpenAI's schema requires.
        return OLLAMA if await ollama.is_ollama(self._upstream, root, [card.id for card in cards]) else GENERIC

    def _name_among(self, cards: list[_Card], dialect: Dialect) -> str:
        name = self._given_model.name if self._given_model else ""
        has_one_model = len(cards) == 1 or (cards and dialect.serves_adapters)
        return cards[0].id if has_one_model and all(card.id != name for card in cards) else name

    async def _properties(self, root: str, name: str) -> _Properties | None:
        # A llama-server that routes among several models needs the name.
        properties = await self._upstream.look_up(f"{root}/props?{urlencode({'model': name})}", _Properties)
        return properties if properties is not None and properties.chat_template else None

    async def _served_model(self, root: str, name: str) -> Model:
        properties = await self._properties(root, name)
        if properties is None:
            raise unsuitable_upstream(
                "gave no chat template at /props. Name the model with --model; or, for a chat endpoint, use --mend; "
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


def _are_alike(ours: str, theirs: str) -> bool:
    """`Qwen/Qwen3-8B` is like `qwen3:8b` and `/models/Qwen3-8B-Q4_K_M.gguf`, and unlike `Qwen/Qwen3-Coder-30B`."""
    stems = (
        public_name(name).rpartition("/")[2].removesuffix(".gguf").removesuffix(":latest") for name in (ours, theirs)
    )
    shorter, longer = sorted((re.sub(r"[\W_]", "", stem.lower()) for stem in stems), key=len)
    return shorter in longer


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
