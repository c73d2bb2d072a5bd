"""Turn a request into a completion request that the upstream accepts.

If the upstream refuses something that we added, we ask again without it. Of what the client asked for, only a limit
that is beyond the context's end is changed.
"""

import asyncio
import re

from msgspec import Struct

from unbraid.proxy.errors import FullContextError, UpstreamError, invalid
from unbraid.proxy.metrics import NoticeLog
from unbraid.proxy.request import JsonObject, Request
from unbraid.proxy.upstream import ollama
from unbraid.proxy.upstream.completion import Completion
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import GENERIC, OLLAMA
from unbraid.proxy.upstream.discovery import Profile
from unbraid.proxy.upstream.plan import Plan, Wording
from unbraid.proxy.upstream.sse import EventDecoder
from unbraid.proxy.upstream.tokenizing import Tokenizer
from unbraid.serving.prefill import reasoning_closer, reasoning_opener

_BUDGET_WITHOUT_CONTEXT = 32_768
_SMALLEST_BUDGET = 32
_BYTES_A_TOKEN = 3
"""A token is seldom shorter."""
_UNKNOWN_FIELD = re.compile(
    "unrecogni[sz]ed|unknown|unsupported|unexpected|extra|not (permitted|allowed|supported)", re.I
)


class Started(Struct, frozen=True):
    plan: Plan
    completion: Completion
    invisible: str
    """The character that breaks spellings in the prompt, if it was sent so."""
    limit: int | None
    """The `max_tokens` that was sent."""
    was_shortened: bool
    """The limit had to be lowered to fit the context."""


class Negotiator:
    def __init__(self, upstream: Upstream, default_budget: int | None, notices: NoticeLog) -> None:
        self._upstream = upstream
        self._default_budget = default_budget
        self._notices = notices
        self._refused_fields: set[str] = set()

    async def start(self, request: Request, plans: list[Plan], profile: Profile) -> Started:
        """Start the first plan that the upstream accepts."""
        plan, *fallbacks = plans
        asked = _asked_for(request, profile)
        budget = self._budget(request, plan.wording.text, profile)
        prompt, invisible = await self._as_sent(plan.wording, profile)
        was_shortened = False
        refused = set(self._refused_fields if profile.dialect is GENERIC else ())
        while True:
            await asyncio.sleep(0)  # Receiving a very long prompt and encoding it are each a pause for other streams.
            added = {name: value for name, value in _additions(profile).items() if name not in refused}
            limit = {"max_tokens": budget} if budget else {}
            body = {**asked, "prompt": prompt, **plan.constraint, **added, **limit}
            try:
                completion = await self._begun(body, plan, profile)
            except UpstreamError as error:
                is_refusal = error.status in (400, 422)
                if is_refusal and profile.dialect is GENERIC and (named := _unknown_fields(error, added)):
                    refused |= named
                elif is_refusal and (smaller := _smaller_budget(error, budget, is_ours=not request.max_tokens)):
                    budget = smaller
                    was_shortened |= isinstance(error, FullContextError)
                elif fallbacks and (is_refusal or error.status == 500) and not isinstance(error, FullContextError):
                    plan, *fallbacks = fallbacks
                    prompt, invisible = await self._as_sent(plan.wording, profile)
                else:
                    raise
                continue
            self._note_losses(request, plan, plans[0], refused)
            return Started(plan, completion, invisible, budget, was_shortened)

    async def count_tokens(self, wording: Wording, profile: Profile) -> int:
        prompt, _ = await self._as_sent(wording, profile)
        ids = await self._tokenizer(profile).ids(prompt) if isinstance(prompt, str) else prompt
        if ids is not None:
            return len(ids)
        self._notices.add("the upstream does not count tokens, so their number is estimated")
        return most_tokens(wording.text)

    def _tokenizer(self, profile: Profile) -> Tokenizer:
        return Tokenizer(self._upstream, profile.root, profile.dialect, profile.name, is_patient=True)

    async def _as_sent(self, wording: Wording, profile: Profile) -> tuple[str | list[int], str]:
        """The prompt, and the invisible character if that is in it."""
        added_bos = profile.model.template.token("bos_token") if profile.adds_bos else ""
        if wording.gapped:
            if prompt := await self._tokenizer(profile).without_gaps(wording.gapped.removeprefix(added_bos)):
                return prompt, ""
            self._notices.add("the upstream gave no token ids, so special tokens in messages are broken as text")
        return wording.text.removeprefix(added_bos), wording.invisible

    async def _begun(self, body: JsonObject, plan: Plan, profile: Profile) -> Completion:
        """An engine may refuse a request only in its stream's first event."""
        size = len(plan.wording.text)
        if profile.dialect is OLLAMA:
            format = profile.model.format
            opener = reasoning_opener(format, plan.prompt) or ""
            lines = ollama.LineDecoder(opener, reasoning_closer(format, plan.prompt + opener))
            url = f"{profile.root}/api/generate"
            completion = await self._upstream.complete(url, ollama.generate_body(body), lines, size)
        else:
            completion = await self._upstream.complete(f"{profile.url}/completions", body, EventDecoder(), size)
        try:
            await completion.read_ahead()
        except BaseException:
            completion.close()
            raise
        return completion

    def _budget(self, request: Request, prompt: str, profile: Profile) -> int | None:
        """The `max_tokens` to send. Leaving it out means 16 to most servers, and so does null."""
        if request.max_tokens is not None:
            return min(request.max_tokens, profile.context or request.max_tokens)
        if self._default_budget is not None or not profile.dialect.needs_max_tokens:
            return self._default_budget
        if profile.context is None:
            return _BUDGET_WITHOUT_CONTEXT
        # Where this guess is too high, the upstream clamps it or refuses it.
        return max(profile.context - most_tokens(prompt) - 16, profile.context // 4, 1)

    def _note_losses(self, request: Request, plan: Plan, best: Plan, refused: set[str]) -> None:
        self._refused_fields |= refused
        for name in refused:
            self._notices.add(f"the upstream does not take `{name}`, so it is no longer sent")
        if plan is not best:
            self._notices.add("the upstream refused a grammar, so the request went without one")
        if not plan.constraint and request.strict_tools:
            self._notices.add(
                "a request has `strict` tools, but without a grammar their schemas are not enforced: "
                "a call that does not fit is left out"
            )


def most_tokens(prompt: str) -> int:
    return -(-len(prompt.encode()) // _BYTES_A_TOKEN)


def _additions(profile: Profile) -> JsonObject:
    dialect = profile.dialect
    preserved = {"preserved_tokens": profile.marker_tokens} if dialect.preserved_tokens else {}
    usage = {"include_usage": True, **({"continuous_usage_stats": True} if dialect.running_usage else {})}
    return {"stream_options": usage, **dialect.raw_text, **dialect.progress, **preserved}


def _unknown_fields(error: UpstreamError, added: JsonObject) -> set[str]:
    complaint = f"{error.param} {error.message}"
    quotes_the_request = re.search("""["']prompt["']: """, complaint)  # Then it names every field, at fault or not.
    if quotes_the_request or not _UNKNOWN_FIELD.search(complaint):
        return set()
    return {name for name in added if name in complaint}


def _smaller_budget(error: UpstreamError, budget: int | None, is_ours: bool) -> int | None:
    """Agents ask for 32,000 tokens whatever the context. No output could have gone past the context's end anyway."""
    if budget is None or budget <= _SMALLEST_BUDGET:
        return None
    if not re.search(rf"max_tokens|\b{budget}\b", f"{error.param} {error.message}"):
        return None
    if not isinstance(error, FullContextError) or error.context is None:
        return budget // 2 if is_ours else None
    if error.prompt_tokens is None:
        return budget // 2
    room = error.context - error.prompt_tokens - 1
    if room < _SMALLEST_BUDGET:
        return None
    return room if room < budget else budget // 2


def _asked_for(request: Request, profile: Profile) -> JsonObject:
    dialect = profile.dialect
    # A stream shows a stall early, and closing it cancels the work, so one is asked for in any case.
    body: JsonObject = {"model": request.model if request.model in profile.adapters else profile.name, "stream": True}
    if dialect.needs_sampling_defaults:
        body.update(profile.model.sampling_defaults)
    for name, value in request.options.items():
        if name not in dialect.options:
            raise invalid(name, f"is not supported by the upstream, which is {dialect.name}")
        body[dialect.spellings.get(name, name)] = value
    if request.logprobs is not None:
        if not dialect.logprobs:
            raise invalid("logprobs", f"is not supported by the upstream, which is {dialect.name}")
        body["logprobs"] = max(request.logprobs, 1)  # To llama-server, 0 means none at all.
    if request.return_token_ids:
        if not dialect.token_ids:
            raise invalid("return_token_ids", f"is not supported by the upstream, which is {dialect.name}")
        if request.thinking_budget is not None:
            raise invalid("return_token_ids", "cannot be combined with a thinking budget, which adds tokens of its own")
        body["return_token_ids"] = True
    return body | ({"n": request.n} if request.n > 1 else {})
