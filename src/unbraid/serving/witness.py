"""What went wrong in a reply, for a server's log and its counters.

The parser reports what it could not read. `review` finds what it read without complaint, although the client will not
get what the model meant: the usual signs of a wrong format or a weak model.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.events import Problem, ProblemKind
from unbraid.mending import foreign_format
from unbraid.message import Message
from unbraid.parser import parse
from unbraid.serving.prefill import answer_opening
from unbraid.tools.definitions import as_sequence, index_tools, parameters_of
from unbraid.tools.validation import fits

TOOL_CHOICE = "tool_choice"
FOREIGN_MARKUP = "foreign_markup"
UNFIT_ARGUMENTS = "unfit_arguments"
CALL_IN_REASONING = "call_in_reasoning"
PROBLEM_KINDS: tuple[str, ...] = (
    *get_args(ProblemKind),
    TOOL_CHOICE,
    FOREIGN_MARKUP,
    UNFIT_ARGUMENTS,
    CALL_IN_REASONING,
)

_LOGGED_CHARACTERS = 2000


class Finding(Struct, frozen=True):
    """Like a `Problem`, but of any of the `PROBLEM_KINDS`."""

    kind: str
    code: str
    message: str
    text: str = ""
    index: int | None = None


MISSING_CALL = Finding(TOOL_CHOICE, "missing_call", "the model wrote no whole call, although one was required")
RULED_OUT_CALL = Finding(TOOL_CHOICE, "ruled_out_call", "a call to a tool that was ruled out is not returned")
SURPLUS_CALL = Finding(TOOL_CHOICE, "surplus_call", "a further call is not returned, as the request allows only one")
UNFIT_STRICT_CALL = Finding(
    TOOL_CHOICE, "unfit_strict_call", "a call to a strict tool is not returned, as it does not fit the tool's schema"
)


class Witness:
    """Is told what happens in one reply, and logs it. A server that also counts overrides `count` and `whole_call`."""

    def __init__(self, logger: logging.Logger, logs_text: bool, reply_id: str = "") -> None:
        self.reply_id = reply_id
        self._logger = logger
        self._logs_text = logs_text

    def report(self, finding: Finding | Problem) -> None:
        """One line. The model's text may be private, so it is left out unless asked for, and then escaped and cut."""
        self.count(finding.kind, finding.code)
        call = "" if finding.index is None else f" in call {finding.index}"
        line = f"{finding.kind}{call}: {finding.message}"
        if self._logs_text and finding.text:
            more = len(finding.text) - _LOGGED_CHARACTERS
            line += f": {finding.text[:_LOGGED_CHARACTERS]!r}" + (f" and {more} more characters" if more > 0 else "")
        # An engine may take a reply's id from a client's header.
        reply = f" reply={repr(self.reply_id[:128])[1:-1]}" if self.reply_id else ""
        line += f" [code={finding.code or finding.kind}{reply}]"
        self._logger.log(logging.INFO if finding.kind == "repaired" else logging.WARNING, "%s", line)

    def count(self, kind: str, code: str) -> None:
        pass

    def whole_call(self) -> None:
        pass


def review(format: Format, tools: Iterable[Any] | None, message: Message) -> Iterator[Finding]:
    """`message` is the reply as the client gets it."""
    tools = as_sequence(tools)
    definitions = index_tools(tools or ()) if message.tool_calls else {}
    for index, call in enumerate(message.tool_calls):
        if call.name in definitions and not fits(parameters_of(definitions[call.name]), call.arguments):
            complaint = "the arguments do not fit the tool's schema, and are returned as they are"
            yield Finding(UNFIT_ARGUMENTS, UNFIT_ARGUMENTS, complaint, call.arguments, index)
    if message.content and (other := foreign_format(message.content, format, tools=tools)):
        complaint = f"the answer holds markup of the format {other.name!r}, but is read as {format.name!r}"
        yield Finding(FOREIGN_MARKUP, FOREIGN_MARKUP, complaint, message.content)
    # A call that is drafted in reasoning and then made is no fault.
    if tools and message.reasoning and not message.tool_calls:
        as_answer = parse(answer_opening(format, "") + message.reasoning, format, tools=tools)
        if as_answer.tool_calls:
            complaint = "the reasoning holds a call, and the reply has none"
            yield Finding(CALL_IN_REASONING, CALL_IN_REASONING, complaint, message.reasoning[-_LOGGED_CHARACTERS:])
