"""One reply, from the upstream's stream to the writer's events.

It is usually one completion, read to its end. But the proxy hangs up when each choice has met a stop string or spent
its thinking budget. A choice that has spent its budget then goes on in a completion of its own, whose prompt ends with
its reasoning and the closer.
"""

import asyncio
import logging
from collections import deque

from msgspec import UNSET, Struct
from msgspec.structs import replace

from unbraid.parser import Parser
from unbraid.proxy.choice import Choice, VettedOutput
from unbraid.proxy.errors import ApiError, broken_upstream, unsuitable_upstream
from unbraid.proxy.metrics import CountingWitness, Metrics
from unbraid.proxy.preparation import Prepared
from unbraid.proxy.protocols import Writer
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.completion import Piece, sampled_in
from unbraid.proxy.upstream.dialects import GENERIC
from unbraid.proxy.upstream.discovery import Profile
from unbraid.proxy.upstream.negotiation import Negotiator, Started, most_tokens
from unbraid.proxy.upstream.plan import Wording
from unbraid.proxy.workers import Workers
from unbraid.serving.endings import STOP_STRING, Ending
from unbraid.wire.chat import finish_reason
from unbraid.wire.messages import CONTEXT_FULL

_CONTEXT_MARGIN = 16
"""Engines stop a few tokens short of the context's end."""
_STRIPS_CALLS = (
    "took a tool call out of the model's text, as mlx-lm does, so that the call is lost. "
    "Serve the model with one that leaves raw text as it is, such as llama-server"
)
_logger = logging.getLogger("unbraid.proxy")


class Services(Struct, frozen=True):
    """What all replies share."""

    settings: ProxySettings
    metrics: Metrics
    workers: Workers
    negotiator: Negotiator


class Generation:
    """`start` it, `advance` it until that is false, and `close` it in any case."""

    def __init__(
        self, services: Services, prepared: Prepared, profile: Profile, steering: Steering, writer: Writer
    ) -> None:
        self._services = services
        self._prepared = prepared
        self._request = request = prepared.request
        self._profile = profile
        self._steering = steering
        self._format = profile.model.format
        self._writer = writer
        self._limit = request.max_tokens or services.settings.max_tokens
        self._wants_sampled = request.logprobs is not None or request.return_token_ids or "n_probs" in request.options
        self._hold: int | None = None
        self._choices: list[Choice] = []
        self._reading: dict[int, Choice] = {}
        """By their index in the completion."""
        self._abandoned: set[int] = set()
        """The indexes that the completion goes on with, although their choices were cut."""
        self._spent: deque[Choice] = deque()
        """Choices whose answers are still to be asked for."""
        self._out_of_tokens: list[Choice] = []
        """Choices that have ended for a cause that only the usage tells."""
        self._prompt_usage: JsonObject | None = None
        """From when the proxy first hung up."""

    async def start(self, hold: int | None) -> None:
        request = self._request
        self._hold = hold
        self._started = await self._services.negotiator.start(request, self._prepared.plans, self._profile)
        plan = self._started.plan
        budget = request.thinking_budget
        if budget is not None and self._limit is not None and budget >= self._limit:
            budget = None
        is_stepwise = self._wants_sampled or "stop_token_ids" in request.options
        try:
            for index in range(request.n):
                if index:
                    await asyncio.sleep(0)  # Each parser indexes all the tools.
                output = self._output(self._started)
                self._choices.append(Choice(index, output, self._format, request.stop, budget, is_stepwise=is_stepwise))
        except BaseException:
            self._started.completion.close()
            raise
        self._reading = dict(enumerate(self._choices))
        self._estimated_prompt = most_tokens(plan.wording.text) if request.stop or budget is not None else 0
        # A reply can take minutes, and needs no prompt.
        self._started = replace(self._started, plan=replace(plan, wording=Wording("")))
        self._prepared.plans.clear()

    async def advance(self) -> bool:
        """Read once from the upstream, and hand the events to the writer. False when there is nothing more."""
        try:
            runs = await self._started.completion.read()
            for run in runs:
                index = run[0].index or 0
                choice = self._reading.get(index)
                if choice is None:
                    self._check_idle(index, run)
                    continue
                for batch in choice.batches(run) if len(run) > 1 else (run,):
                    if self._wants_sampled and (sampled := sampled_in(batch[0], self._request)):
                        self._writer.add_sampled(choice.index, sampled)
                    events = (
                        await asyncio.to_thread(choice.feed, batch) if choice.output.is_slow else choice.feed(batch)
                    )
                    if events:
                        self._writer.add(choice.index, events, None)
                    if choice.is_cut or batch[-1].finish_reason:
                        await self._leave(index, choice, batch[-1])
                        break
            if self._reading and not runs:
                raise broken_upstream("disconnected", f"ended its answer before choice {min(self._reading)} finished")
        except ApiError:
            if self._reading or self._spent:
                for choice in self._reading.values():
                    self._writer.add(choice.index, choice.ended(choice.output.abort()), None)
                raise
            runs = []  # Only the usage can be missing.
        if self._reading or (runs and not self._abandoned):
            return True
        return await self._go_on()

    def end(self) -> None:
        usage = self._usage()
        for choice in self._out_of_tokens:
            self._writer.add(choice.index, [], Ending(CONTEXT_FULL if self._has_filled_context(usage) else "length"))
        self._writer.end(usage, self._started.completion.timings)

    def close(self) -> None:
        self._started.completion.close()
        if usage := self._usage():
            for kind in ("prompt", "completion"):
                self._services.metrics.tokens.labels(kind).inc(usage[f"{kind}_tokens"])

    def _output(self, started: Started) -> VettedOutput:
        request, plan, services = self._request, started.plan, self._services
        has_schema = plan.answer_schema is not None
        parser = Parser(
            self._format, tools=request.tools, prompt=plan.prompt, hold=self._hold, constrained_answer=has_schema
        )
        witness = CountingWitness(_logger, services.settings.log_text, self._writer.id, services.metrics)
        return VettedOutput(parser, self._format, self._prepared, started, witness, services.workers)

    def _check_idle(self, index: int, run: list[Piece]) -> None:
        if index not in self._abandoned and (index not in range(self._request.n) or any(piece.text for piece in run)):
            raise broken_upstream("unreadable", f"sent text for choice {index}, which is not under way")

    async def _leave(self, index: int, choice: Choice, piece: Piece) -> None:
        """The completion has no more for this choice."""
        if choice.matched is not None:
            self._end_choice(choice, Ending(STOP_STRING, choice.matched))
        elif piece.finish_reason:
            await self._finish(choice, piece.finish_reason, piece)
        else:
            self._writer.add(choice.index, choice.end_reasoning(), None)
            self._spent.append(choice)
        if not piece.finish_reason:
            self._abandoned.add(index)
        del self._reading[index]

    async def _finish(self, choice: Choice, reason: str, piece: Piece) -> None:
        if choice.tail is None:
            raise broken_upstream("unreadable", "answered with no `text` field, as a chat route does. Check --upstream")
        ending = self._ending(choice, reason, piece)
        events = await choice.output.finish(ending.for_parser(self._format), choice.tokens)
        if ending.reason == "tool_calls" and not choice.output.has_met_call:
            raise unsuitable_upstream(_STRIPS_CALLS)
        self._writer.add(choice.index, choice.ended(events), None)
        self._end_choice(choice, ending if choice.matched is None else Ending(STOP_STRING, choice.matched))

    def _end_choice(self, choice: Choice, ending: Ending) -> None:
        if ending.reason == "length" and self._request.n == 1:
            self._out_of_tokens.append(choice)
        else:
            self._writer.add(choice.index, [], ending)
        reason = finish_reason(ending.for_client(), choice.output.whole_calls > 0)
        self._services.metrics.choices.labels(reason).inc()

    def _ending(self, choice: Choice, reason: str, piece: Piece) -> Ending:
        if reason in ("abort", "error", "cancelled"):
            raise broken_upstream("aborted", f"gave up before the end of its answer (finish reason {reason!r})")
        if Ending(reason).for_client() not in ("stop", "content_filter"):
            return Ending("length")
        matched = piece.stop_reason if piece.stop_reason is not UNSET else piece.matched_stop
        if isinstance(matched, str):
            return Ending(reason, matched)
        stop_ids = self._request.options.get("stop_token_ids") or ()
        if matched is UNSET and stop_ids:  # It may have been one of them, and the server does not say.
            return Ending(reason, choice.tail)
        return Ending(STOP_STRING if reason == "stop" and matched in stop_ids else reason)

    async def _go_on(self) -> bool:
        """After a completion: start the next, if a choice needs one."""
        completion = self._started.completion
        completion.close()
        if self._abandoned and self._prompt_usage is None:
            self._prompt_usage = completion.prompt_usage or {"prompt_tokens": self._estimated_prompt}
        while self._spent:
            choice = self._spent.popleft()
            room = None if self._limit is None else self._limit - choice.tokens
            if room is None or room > 0:
                await self._ask_for_answer(choice, room)
                return True
            self._end_choice(choice, Ending("length"))
        return False

    async def _ask_for_answer(self, choice: Choice, room: int | None) -> None:
        services = self._services
        request = replace(self._request, n=1, max_tokens=room)
        prompt, reasoning = self._prepared.prompt, "".join(choice.reasoning)
        plans = await services.workers.run_under_way(self._steering.plans_after, request, prompt, reasoning)
        self._started = await services.negotiator.start(request, plans, self._profile)
        choice.resume(self._output(self._started))
        self._reading = {0: choice}
        self._abandoned = set()

    def _usage(self) -> JsonObject | None:
        counted = sum(choice.tokens for choice in self._choices)
        if self._prompt_usage is None:
            usage = self._started.completion.usage
        else:
            total = self._prompt_usage["prompt_tokens"] + counted
            usage = {**self._prompt_usage, "completion_tokens": counted, "total_tokens": total}
        reasoning = sum(choice.reasoning_tokens for choice in self._choices)
        if usage is None or not reasoning or usage.get("completion_tokens_details", {}).get("reasoning_tokens"):
            return usage
        # Where a piece was not always one token, the reasoning gets its share of what the upstream counted.
        written = usage["completion_tokens"]
        reasoning = min(max(int(reasoning * written // max(counted, 1)), 1), written)
        return {**usage, "completion_tokens_details": {"reasoning_tokens": reasoning}}

    def _has_filled_context(self, usage: JsonObject | None) -> bool:
        """Servers say `length` for that as for a limit."""
        if usage is None or (self._limit is not None and usage["completion_tokens"] >= self._limit):
            return False
        context = self._profile.context
        if context is not None and usage["total_tokens"] >= context - _CONTEXT_MARGIN:
            return True
        sent, written = self._started.limit, usage["completion_tokens"]
        # A gateway may only estimate its counts, so there the reply must be far short of its limit.
        stopped_early = sent is None or (2 * written + 1024 if self._profile.dialect is GENERIC else written) < sent
        return self._started.was_shortened or (context is None and stopped_early)
