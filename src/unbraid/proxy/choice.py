"""One choice of a reply: the upstream's pieces in, and the client's events out.

An upstream sees only raw text, so whatever depends on the parts of that text is done here: a stop string ends the
answer and nothing else, and the tokens of reasoning are counted and held to their budget.
"""

import asyncio
import bisect
import functools
import json
import re
from collections.abc import Iterator
from typing import NoReturn

from unbraid.declaration import Format
from unbraid.declaration.markers import any_of, stripped_spellings, without_suffix
from unbraid.events import Content, Event, Reasoning
from unbraid.parser import Parser
from unbraid.proxy.errors import broken_upstream
from unbraid.proxy.metrics import CountingWitness
from unbraid.proxy.preparation import Prepared
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.completion import Piece
from unbraid.proxy.upstream.negotiation import Started
from unbraid.proxy.upstream.plan import Unbreaking
from unbraid.proxy.upstream.usage import written_tokens
from unbraid.proxy.workers import Workers
from unbraid.serving.output import Output
from unbraid.serving.witness import CALL_IN_REASONING, FOREIGN_MARKUP, TOOL_CHOICE
from unbraid.tools.validation import fits

_TAIL_CHARACTERS = 256
_MOST_TOKENS_REVIEWED_AT_ONCE = 2000


class VettedOutput:
    """An output, checked against the constraint that was sent with it: llama-server ignores one that it cannot load.

    With `is_slow`, the tools' schemas are such that `feed` must be called in a thread.
    """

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


class StopStrings:
    """Cuts one answer at the stop string that ends first, however the answer is cut into events."""

    def __init__(self, strings: list[str]) -> None:
        self.matched: str | None = None
        self._strings = sorted(strings)
        self._longest = max(map(len, strings))
        self._held = ""

    def cut(self, events: list[Event]) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if type(event) is not Content:
                kept += [*self.release(), event]
                continue
            text = self._held + event.text
            ends = [(at + len(string), at, string) for string in self._strings if (at := text.find(string)) >= 0]
            if ends:
                _, at, self.matched = min(ends)
                self._held = text[:at]
                return kept + self.release()
            at = self._first_beginning(text)
            self._held = text[at:]
            if at:
                kept.append(Content(text[:at]))
        return kept

    def release(self) -> list[Event]:
        """What looked like the beginning of a stop string, and was none."""
        held, self._held = self._held, ""
        return [Content(held)] if held else []

    def _first_beginning(self, text: str) -> int:
        for at in range(max(len(text) - self._longest + 1, 0), len(text)):
            rest = text[at:]
            nearest = bisect.bisect_left(self._strings, rest)
            if nearest < len(self._strings) and self._strings[nearest].startswith(rest):
                return at
        return len(text)


class Choice:
    """Once it `is_cut`, it takes no more pieces. With `is_stepwise`, it is fed one piece at a time."""

    def __init__(
        self,
        index: int,
        output: VettedOutput,
        format: Format,
        stop: list[str],
        budget: int | None,
        *,
        is_stepwise: bool,
    ) -> None:
        self.index = index
        self.output = output
        self.is_cut = False
        self.tokens = 0
        """As the upstream counts them if it does so as it goes, and otherwise one for each piece."""
        self.tail: str | None = None
        """The end of the raw text; `None` if no piece has had a field for it."""
        self.reasoning: list[str] = []
        """What the client has been sent of it, for as long as a budget may end it."""
        self._stop = StopStrings(stop) if stop else None
        self._budget = budget
        self._is_stepwise = is_stepwise or bool(stop) or budget is not None
        self._earlier_tokens = 0
        closer_ends = _closer_ends(format)
        self._may_close = re.compile(any_of(closer_ends)).search
        self._may_reason = bool(closer_ends)
        self._has_reasoned = False
        self._was_in_reasoning = self._may_reason and output.in_reasoning
        self._tokens_at_closer = 0.0

    @property
    def matched(self) -> str | None:
        return self._stop.matched if self._stop else None

    @property
    def reasoning_tokens(self) -> float:
        """With the markers. If the reasoning is still open, that is all of them."""
        if not self._has_reasoned:
            return 0
        return self.tokens if self._was_in_reasoning else self._tokens_at_closer

    def batches(self, run: list[Piece]) -> Iterator[list[Piece]]:
        """Pieces that arrived together are parsed together, so a busy proxy catches up, unless each one matters.

        One that may end the reasoning stands alone, so that its tokens are counted. Feed each before asking for more.
        """
        start = 0
        if self._is_stepwise or (self._may_reason and self._may_close("".join(_texts_of(run)))):
            for at, piece in enumerate(run):
                if self._is_stepwise or (piece.text and self._may_close(piece.text)):
                    yield from filter(None, (run[start:at], [piece]))
                    start = at + 1
                    if not (self._is_stepwise or self._may_reason):
                        break
        if start < len(run):
            yield run[start:]

    def feed(self, batch: list[Piece]) -> list[Event]:
        last = batch[-1]
        tokens_before = self.tokens
        usage = last.usage
        if len(batch) == 1:
            text = last.text
            self.tokens += bool(text)
        else:
            texts = _texts_of(batch)
            text = "".join(texts)
            self.tokens += len(texts)
            usage = usage or batch[-2].usage  # The piece that ends a choice may have none.
        if usage and (count := written_tokens(usage)) is not None:
            self.tokens = self._earlier_tokens + count
        if not text:
            if self.tail is None and any(piece.text is not None for piece in batch):
                self.tail = ""
            return []
        events = self.output.feed(text)
        if self._may_reason:
            if len(events) == 1 and type(events[0]) is Reasoning and self._budget is None and not self._may_close(text):
                self._has_reasoned = self._was_in_reasoning = True  # Nearly every token of reasoning.
            else:
                self._follow_reasoning(text, events, tokens_before)
        if not self._is_stepwise:
            self.tail = text
            return events
        self.tail = ((self.tail or "") + text)[-_TAIL_CHARACTERS:]
        if self._stop is not None:
            events = self._stop.cut(events)
            self.is_cut |= self._stop.matched is not None
        return events

    def ended(self, events: list[Event]) -> list[Event]:
        """The output's last events, as the client may see them."""
        return events if self._stop is None else self._stop.cut(events) + self._stop.release()

    def end_reasoning(self) -> list[Event]:
        """What the parser still held of it."""
        events = self.ended(self.output.abort())
        self.reasoning += [event.text for event in events if type(event) is Reasoning]
        return events

    def resume(self, output: VettedOutput) -> None:
        """Go on with an output that follows the reasoning."""
        self.output = output
        self.is_cut = self._may_reason = self._was_in_reasoning = False
        self._earlier_tokens = self._tokens_at_closer = self.tokens
        self.reasoning = []

    def _follow_reasoning(self, text: str, events: list[Event], tokens_before: int) -> None:
        """Until the answer or a call begins."""
        thoughts = [event.text for event in events if type(event) is Reasoning]
        if thoughts:
            self._has_reasoned = self._was_in_reasoning = True
        if len(thoughts) < len(events):
            if self._was_in_reasoning:
                share = min(sum(map(len, thoughts)) / len(text), 1)
                self._tokens_at_closer = tokens_before + share * (self.tokens - tokens_before)
            self._may_reason = self._was_in_reasoning = False
            self.reasoning = []
            return
        is_spent = False
        if self._budget is not None:
            self.reasoning += thoughts
            is_spent = self.tokens >= self._budget
        # To ask the parser costs more than to feed it, and only a marker can change what it says.
        if is_spent or self._may_close(text):
            if self._was_in_reasoning:
                self._tokens_at_closer = self.tokens
            self._was_in_reasoning = self.output.in_reasoning
            self.is_cut = is_spent and self._was_in_reasoning


def _texts_of(pieces: list[Piece]) -> list[str]:
    return [piece.text for piece in pieces if piece.text]


@functools.lru_cache(maxsize=4)
def _closer_ends(format: Format) -> set[str]:
    """The last characters of the markers that end reasoning."""
    closers = [tags.close for tags in format.reasoning]
    if format.messages is not None and format.messages.reasoning:
        closers.append(format.messages.end)
    return {without_suffix(closer)[-1:] for closer in stripped_spellings(*closers)} - {""}
