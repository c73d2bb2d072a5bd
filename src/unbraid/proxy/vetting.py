"""An output, checked against the constraint that was sent with it: llama-server ignores one that it cannot load."""

import asyncio
import json
from typing import NoReturn

from unbraid.declaration import Format
from unbraid.events import Content, Event
from unbraid.parser import Parser
from unbraid.proxy.errors import broken_upstream
from unbraid.proxy.metrics import CountingWitness
from unbraid.proxy.preparation import Prepared
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.negotiation import Started
from unbraid.proxy.upstream.plan import Unbreaking
from unbraid.proxy.workers import Workers
from unbraid.serving.output import Output
from unbraid.serving.witness import CALL_IN_REASONING, FOREIGN_MARKUP, TOOL_CHOICE
from unbraid.tools.validation import fits

_MOST_TOKENS_REVIEWED_AT_ONCE = 2000


class VettedOutput:
    """With `is_slow`, the tools' schemas are such that `feed` must be called in a thread."""

    def __init__(
        self,
        parser: Parser,
        format: Format,
        prepared: Prepared,
        started: Started,
        witness: CountingWitness,
        workers: Workers,
    ) -> None:
        request, plan = prepared.request, started.plan
        self.is_slow = prepared.has_slow_schemas
        self._parser = parser
        reader = Unbreaking(parser, started.invisible) if started.invisible else parser
        reviewed = format if plan.answer_schema is None else None  # In a JSON answer, any markup is data.
        self._output = Output(
            reader, request.policy, witness, request.tools, format=reviewed, used_ids=prepared.call_ids
        )
        self._is_slow_to_judge = prepared.has_branching_schemas
        self._witness = witness
        self._workers = workers
        self._is_constrained = bool(plan.constraint)
        self._answer_schema = plan.answer_schema
        self._answer: list[str] = []
        self._is_finished = False
        self.feed = self._output.feed if plan.answer_schema is None else self._feed_answer

    @property
    def in_reasoning(self) -> bool:
        return self._parser.in_reasoning

    @property
    def whole_calls(self) -> int:
        return self._output.whole_calls

    @property
    def has_met_call(self) -> bool:
        return bool(self.whole_calls or self._witness.kinds - {CALL_IN_REASONING, FOREIGN_MARKUP})

    async def finish(self, reason: str, tokens: int) -> list[Event]:
        """`reason` is what `Ending.for_parser` gives, and `tokens` the output's length."""
        self._is_finished = True
        is_slow = self.is_slow or self._is_slow_to_judge or tokens > _MOST_TOKENS_REVIEWED_AT_ONCE
        events = await asyncio.to_thread(self._output.finish, reason) if is_slow else self._output.finish(reason)
        if not self._is_constrained or reason != "stop" or self.whole_calls:
            return events
        if TOOL_CHOICE in self._witness.kinds:
            _unconstrained("the model wrote no call that the request allows")
        if self._answer_schema is not None:
            self._keep_answer(events)
            if not await self._workers.run_under_way(_is_answer, self._answer_schema, "".join(self._answer)):
                _unconstrained("the model's answer does not fit the schema")
        return events

    def abort(self) -> list[Event]:
        was_finished, self._is_finished = self._is_finished, True
        return [] if was_finished else self._output.finish("abort")

    def _feed_answer(self, text: str) -> list[Event]:
        events = self._output.feed(text)
        self._keep_answer(events)
        return events

    def _keep_answer(self, events: list[Event]) -> None:
        self._answer += [event.text for event in events if type(event) is Content]


def _unconstrained(evidence: str) -> NoReturn:
    raise broken_upstream("unconstrained", f"did not hold the model to what was asked: {evidence}")


def _is_answer(schema: JsonObject, text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return fits(schema, text)
