"""Turn a chat request into a completion request that the upstream accepts.

If the upstream refuses something that we added, we ask again without it. What the client asked for is never changed.
"""

import logging
import re

from unbraid.declaration import Format
from unbraid.proxy.errors import UpstreamError, invalid
from unbraid.proxy.request import JsonObject, Plan, Request
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.completion import Completion
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import GENERIC, marker_tokens
from unbraid.proxy.upstream.discovery import Profile

_BUDGET_WITHOUT_CONTEXT = 32_768
_SMALLEST_BUDGET = 32
_UNKNOWN_FIELD = re.compile(
    "unrecogni[sz]ed|unknown|unsupported|unexpected|extra|not (permitted|allowed|supported)", re.I
)
_logger = logging.getLogger("unbraid.proxy")


class Negotiator:
    def __init__(self, upstream: Upstream, settings: ProxySettings, format: Format, bos_token: str) -> None:
        self._upstream, self._default_budget, self._bos_token = upstream, settings.max_tokens, bos_token
        self._marker_tokens = marker_tokens(format)
        self._refused_fields: set[str] = set()
        self._warnings: set[str] = set()

    async def start(self, request: Request, plans: list[Plan], profile: Profile) -> tuple[Plan, Completion]:
        """Start the first plan that the upstream accepts."""
        plan, *fallbacks = plans
        asked = _asked_for(request, profile)
        budget = None if request.max_tokens else self._budget(plan.prompt, profile)
        refused = set(self._refused_fields if profile.dialect is GENERIC else ())
        while True:
            added = {name: value for name, value in self._additions(profile).items() if name not in refused}
            prompt = plan.prompt.removeprefix(self._bos_token) if profile.adds_bos else plan.prompt
            body = {**asked, "prompt": prompt, **plan.constraint, **added, **({"max_tokens": budget} if budget else {})}
            try:
                completion = await self._upstream.complete(body)
            except UpstreamError as error:
                if error.status not in (400, 422):
                    raise
                complaint = f"{error.param} {error.message}"
                if profile.dialect is GENERIC and (named := _unknown_fields(complaint, added)):
                    refused |= named
                elif budget and budget > _SMALLEST_BUDGET and re.search(rf"max_tokens|\b{budget}\b", complaint):
                    budget //= 2
                elif fallbacks:
                    plan, *fallbacks = fallbacks
                else:
                    raise
                continue
            self._note_losses(request, plan, plans[0], refused)
            return plan, completion

    def _additions(self, profile: Profile) -> JsonObject:
        preserved = {"preserved_tokens": self._marker_tokens} if profile.dialect.preserved_tokens else {}
        return {"stream_options": {"include_usage": True}, **profile.dialect.raw_text, **preserved}

    def _budget(self, prompt: str, profile: Profile) -> int | None:
        """`max_tokens` for a request that has none. Leaving it out means 16 to most servers, and so does null."""
        if self._default_budget is not None or not profile.dialect.needs_max_tokens:
            return self._default_budget
        if profile.context is None:
            return _BUDGET_WITHOUT_CONTEXT
        # A token is seldom under three bytes. Where this guess is too high, the upstream clamps it or refuses it.
        return max(profile.context - len(prompt.encode()) // 3 - 16, profile.context // 4, 1)

    def _note_losses(self, request: Request, plan: Plan, best: Plan, refused: set[str]) -> None:
        self._refused_fields |= refused
        for name in refused:
            self._warn_once(f"the upstream does not take `{name}`, so it is no longer sent")
        if plan is not best:
            self._warn_once("the upstream refused a structural tag, so the request went without a grammar")
        if request.has_strict_tool and not plan.constraint:
            self._warn_once("a request has `strict` tools, but without a structural tag their schemas are not enforced")

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            _logger.warning(warning)


def _unknown_fields(complaint: str, added: JsonObject) -> set[str]:
    quotes_the_request = re.search("""["']prompt["']: """, complaint)  # Then it names every field, at fault or not.
    if quotes_the_request or not _UNKNOWN_FIELD.search(complaint):
        return set()
    return {name for name in added if name in complaint}


def _asked_for(request: Request, profile: Profile) -> JsonObject:
    dialect = profile.dialect
    # A stream shows a stall early, and closing it cancels the work, so one is asked for in any case.
    body: JsonObject = {"model": request.model if request.model in profile.adapters else profile.model, "stream": True}
    for name, value in request.options.items():
        if name not in dialect.options:
            raise invalid(name, f"is not supported by the upstream, which is {dialect.name}")
        body[dialect.spellings.get(name, name)] = value
    optional = {"max_tokens": request.max_tokens, "stop": request.stop, "n": request.n if request.n > 1 else None}
    return body | {name: value for name, value in optional.items() if value}
