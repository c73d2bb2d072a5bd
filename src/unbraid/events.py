"""What a parser reports. Events are append-only: none of them revises an earlier one."""

from typing import Literal

from msgspec import Struct

ProblemKind = Literal["repaired", "malformed", "truncated", "unknown_tool", "limit"]

REPLACED = "the call is sent again, as it was meant"
"""The message of a problem that withdraws a call only for a recovered one to follow."""


class Content(Struct, frozen=True, gc=False):
    """The next piece of the answer. Never empty."""

    text: str


class Reasoning(Struct, frozen=True, gc=False):
    """The next piece of the reasoning. Never empty."""

    text: str


class CallStart(Struct, frozen=True, gc=False):
    """A call begins. It is not safe to run until its `CallEnd`."""

    index: int
    id: str
    name: str


class CallArguments(Struct, frozen=True, gc=False):
    """The next piece of a call's arguments, as JSON text, whatever syntax the model wrote."""

    index: int
    text: str


class CallEnd(Struct, frozen=True, gc=False):
    """The call is whole."""

    index: int


class Problem(Struct, frozen=True, gc=False):
    """The model departed from its format.

    `message` never quotes the model, so it is safe to log; `text` is the raw text concerned. A problem with the `index`
    of a call that has had no `CallEnd` withdraws that call. `code` names the cause, and stays the same when the message
    is reworded.
    """

    kind: ProblemKind
    message: str
    text: str
    index: int | None = None
    code: str = ""


Event = Content | Reasoning | CallStart | CallArguments | CallEnd | Problem
