"""One output in a server: raw text in, and the events that the client may see out."""

import logging
import re
import secrets
import string
from collections.abc import Container, Iterable
from typing import Any, Protocol

from msgspec.structs import replace

from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.serving.log import log_problem
from unbraid.tools.definitions import as_sequence, field, index_tools, parameters_of
from unbraid.tools.policy import ToolPolicy
from unbraid.tools.validation import fits
from unbraid.wire.withdrawal import spoiler

TOOL_CHOICE_PROBLEM = "tool_choice"


class Reader(Protocol):
    """A `Parser`, or something around one."""

    def feed(self, delta: str) -> list[Event]: ...

    def finish(self, reason: str = "stop") -> list[Event]: ...


class Witness:
    """Is told what happens in an output, and logs it. A server that also counts it overrides the methods."""

    def __init__(self, logger: logging.Logger, logs_text: bool) -> None:
        self._logger = logger
        self._logs_text = logs_text

    def problem(self, problem: Problem) -> None:
        log_problem(self._logger, problem, self._logs_text)

    def against_policy(self, message: str) -> None:
        self._logger.warning("%s: %s", TOOL_CHOICE_PROBLEM, message)

    def whole_call(self) -> None:
        pass


class Output:
    """Problems go to the witness. Calls that the policy rules out are left out, and the rest numbered without gaps.

    A call that is withdrawn gets a last piece of arguments that no client reads, and no `CallEnd`. A call to one of
    `tools` that is marked `strict` is withdrawn, or left out if none of it has been sent, unless it fits its schema.
    No call has one of the `used_ids`, which are those of the conversation so far, or the id of another call.
    """

    def __init__(
        self,
        parser: Reader,
        policy: ToolPolicy,
        witness: Witness,
        tools: Iterable[Any] | None = (),
        *,
        used_ids: Container[str] = (),
    ) -> None:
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
        for event in events:
            if type(event) is not Content and type(event) is not Reasoning:
                return self._vetted(events)
        return events

    def finish(self, reason: str) -> list[Event]:
        """`reason` is what `Ending.for_parser` gives."""
        events = self._vetted(self._parser.finish(reason))
        if self._policy.required and reason == "stop" and not self.whole_calls:
            self._witness.against_policy("the model wrote no whole call, although one was required")
        return events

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
                self._witness.problem(event)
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
            kept.append(CallEnd(self._started - 1))
            return
        self._witness.against_policy("a call to a strict tool is not returned, as it does not fit the tool's schema")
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
            self._witness.against_policy("a call to a tool that was ruled out is not returned")
        elif self.whole_calls and not self._policy.parallel:
            self._witness.against_policy("a further call is not returned, as the request allows only one")
        else:
            return True
        return False
