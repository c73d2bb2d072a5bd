"""One output in a server: raw text in, and the events that the client may see out."""

import re
import secrets
import string
from collections.abc import Container, Iterable
from typing import Any, Protocol

from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.message import Message, ToolCall
from unbraid.serving.witness import MISSING_CALL, RULED_OUT_CALL, SURPLUS_CALL, UNFIT_STRICT_CALL, Witness, review
from unbraid.tools.definitions import as_sequence, field, index_tools, parameters_of
from unbraid.tools.policy import ToolPolicy
from unbraid.tools.validation import fits
from unbraid.wire.withdrawal import spoiler

_MOST_LOOSE_EVENTS = 512


class Reader(Protocol):
    """A `Parser`, or something around one."""

    def feed(self, delta: str) -> list[Event]: ...

    def finish(self, reason: str = "stop") -> list[Event]: ...


class Output:
    """Problems go to the witness. Calls that the policy rules out are left out, and the rest numbered without gaps.

    A call that is withdrawn gets a last piece of arguments that no client reads, and no `CallEnd`. A call to one of
    `tools` that is marked `strict` is withdrawn, or left out if none of it has been sent, unless it fits its schema.
    No call has one of the `used_ids`, which are those of the conversation so far, or the id of another call.
    Given its `format`, the whole reply is reviewed at the end, which changes nothing in it.
    """

    def __init__(
        self,
        parser: Reader,
        policy: ToolPolicy,
        witness: Witness,
        tools: Iterable[Any] | None = (),
        *,
        format: Format | None = None,
        used_ids: Container[str] = (),
    ) -> None:
        self._format = format
        self._unsorted: list[Event] = []
        self._answer: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
        self._used_ids = used_ids
        self._ids: set[str] = set()
        self._parser = parser
        self._policy = policy
        self._witness = witness
        self._tools = as_sequence(tools) or ()
        self._started = 0
        self._name = ""
        self._arguments: list[str] | None = None  # of the open call, unless that is left out
        self.whole_calls = 0

    def feed(self, text: str) -> list[Event]:
        events = self._parser.feed(text)
        if self._format is not None:
            self._unsorted += events
            if len(self._unsorted) > _MOST_LOOSE_EVENTS:
                self._sort_out()
        for event in events:
            if type(event) is not Content and type(event) is not Reasoning:
                return self._vetted(events)
        return events

    def finish(self, reason: str) -> list[Event]:
        """`reason` is what `Ending.for_parser` gives."""
        last = self._parser.finish(reason)
        events = self._vetted(last)
        if self._policy.required and reason == "stop" and not self.whole_calls:
            self._witness.report(MISSING_CALL)
        if self._format is not None:
            self._unsorted += last
            self._sort_out()
            # Reasoning that was cut may have been about to make its call.
            reasoning = "".join(self._reasoning) if reason == "stop" else ""
            for finding in review(self._format, self._tools, Message("".join(self._answer), reasoning, self._calls)):
                self._witness.report(finding)
        return events

    def _sort_out(self) -> None:
        """An event for each token would take fifty times the memory of its text."""
        self._answer.append("".join([event.text for event in self._unsorted if type(event) is Content]))
        self._reasoning.append("".join([event.text for event in self._unsorted if type(event) is Reasoning]))
        self._unsorted.clear()

    def _vetted(self, events: list[Event]) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if type(event) is CallArguments:
                if self._arguments is not None:
                    self._arguments.append(event.text)
                    kept.append(self._renumbered(event))
            elif type(event) is CallStart:
                if self._allows(event.name):
                    self._started += 1
                    self._name = event.name
                    self._arguments = []
                    kept.append(CallStart(self._started - 1, self._unique(event.id), event.name))
            elif type(event) is CallEnd:
                if self._arguments is not None:
                    self._end(self._arguments, kept)
            elif type(event) is Problem:
                self._witness.report(event)
                if self._arguments is not None:
                    self._withdraw(self._arguments, kept)
            else:
                kept.append(event)
        return kept

    def _end(self, arguments: list[str], kept: list[Event]) -> None:
        self._arguments = None
        if self._keeps_strictness(arguments):
            self.whole_calls += 1
            self._witness.whole_call()
            if self._format is not None:
                self._calls.append(ToolCall("", self._name, "".join(arguments)))
            kept.append(CallEnd(self._started - 1))
            return
        self._witness.report(UNFIT_STRICT_CALL)
        # A parser gives the last brace together with the end, so the client has not seen whole arguments.
        while arguments and kept and type(kept[-1]) is CallArguments:
            kept.pop()
            arguments.pop()
        if kept and type(kept[-1]) is CallStart:
            kept.pop()
            self._started -= 1
        else:
            self._withdraw(arguments, kept)

    def _withdraw(self, sent: list[str], kept: list[Event]) -> None:
        self._arguments = None
        kept.append(CallArguments(self._started - 1, spoiler("".join(sent))))

    def _keeps_strictness(self, arguments: list[str]) -> bool:
        definition = index_tools(self._tools).get(self._name)
        return not field(definition, "strict") or fits(parameters_of(definition), "".join(arguments))

    def _renumbered(self, event: CallArguments) -> Event:
        index = self._started - 1
        return event if event.index == index else replace(event, index=index)

    def _unique(self, id: str) -> str:
        while id in self._ids or id in self._used_ids:
            # Kimi numbers its calls, as in `functions.search:0`, and may start again in each turn.
            if numbered := re.fullmatch(r"(.*:)(\d{1,9})", id):
                id = f"{numbered[1]}{int(numbered[2]) + 1}"
            else:
                id = "".join(secrets.choice(string.ascii_letters) for _ in range(9))  # Mistral takes no other form.
        self._ids.add(id)
        return id

    def _allows(self, name: str) -> bool:
        if self._policy.rules_out(name):
            self._witness.report(RULED_OUT_CALL)
        elif self.whole_calls and not self._policy.parallel:
            self._witness.report(SURPLUS_CALL)
        else:
            return True
        return False
