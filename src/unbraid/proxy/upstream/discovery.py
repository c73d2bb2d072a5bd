"""What kind of server the upstream is. It may be down when we start, or be replaced while we run."""

import asyncio
import logging
import time
from typing import Any

from msgspec import Struct

from unbraid.proxy.errors import ApiError
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import DIALECTS, GENERIC, Dialect

_FRESH_SECONDS = 60
_logger = logging.getLogger("unbraid.proxy")


class Profile(Struct, frozen=True):
    dialect: Dialect
    model: str
    """The upstream's name for the model."""
    adapters: frozenset[str]
    """Other names that a client may ask for."""
    context: int | None
    """The most tokens that prompt and output may have together."""
    adds_bos: bool


class Discovery:
    def __init__(self, upstream: Upstream, settings: ProxySettings, bos_token: str) -> None:
        self._upstream, self._settings, self._bos_token = upstream, settings, bos_token
        self._profile: Profile | None = None
        self._fresh_until = 0.0
        self._look: asyncio.Task[Profile] | None = None

    async def profile(self) -> Profile:
        """Only the first requests wait for a look. Later ones go on with what the last look found."""
        if self._look is None and time.monotonic() > self._fresh_until:
            self._look = asyncio.create_task(self._look_again())
        if self._profile is not None:
            return self._profile
        assert self._look is not None
        return await asyncio.shield(self._look)

    def close(self) -> None:
        if self._look is not None:
            self._look.cancel()

    async def _look_again(self) -> Profile:
        try:
            profile = await self._profile_of(_cards(await self._upstream.models()))
        except ApiError:
            # The request itself will tell the client what is wrong, if anything is.
            return self._profile or await self._profile_of([], ask=False)
        finally:
            self._look = None
        if profile != self._profile:
            _logger.info("the upstream is %s, and calls the model %r", profile.dialect.name, profile.model)
        self._profile, self._fresh_until = profile, time.monotonic() + _FRESH_SECONDS
        return profile

    async def _profile_of(self, cards: list[JsonObject], ask: bool = True) -> Profile:
        settings, by_name = self._settings, {card["id"]: card for card in cards}
        owner = cards[0].get("owned_by") if cards else None
        recognised = next((dialect for dialect in DIALECTS.values() if dialect.owner == owner), GENERIC)
        dialect = DIALECTS[settings.upstream_kind] if settings.upstream_kind else recognised
        model = settings.upstream_model or settings.model
        only_one = len(cards) == 1 or (cards and recognised.serves_adapters)
        if only_one and settings.upstream_model is None and model not in by_name:
            model = cards[0]["id"]
        context = by_name.get(model, {}).get("max_model_len")
        return Profile(
            dialect,
            model,
            frozenset(by_name if recognised.serves_adapters else ()),
            context if isinstance(context, int) and context > 0 else None,
            await self._adds_bos(dialect, model, ask),
        )

    async def _adds_bos(self, dialect: Dialect, model: str, ask: bool) -> bool:
        if not self._bos_token or "add_special_tokens" in dialect.raw_text:
            return False
        if ask and dialect.tokenize_field is not None:
            question = {"model": model, dialect.tokenize_field: self._bos_token, "add_special": True}
            answer = await self._upstream.tokenize(question)
            if isinstance(answer, dict) and isinstance(tokens := answer.get("tokens"), list):
                return len(tokens) > 1 and tokens[0] == tokens[1]
        return True  # Tokenizers do by default, for nearly every model whose template writes one.


def _cards(listing: Any) -> list[JsonObject]:
    cards = listing.get("data") if isinstance(listing, dict) else None
    if not isinstance(cards, list):
        return []
    return [card for card in cards if isinstance(card, dict) and isinstance(card.get("id"), str)]
