"""The call being read: when it may start to stream, and how it ends or is withdrawn."""

import os
from collections.abc import Sequence
from typing import Any

from unbraid.declaration import Format
from unbraid.engine.prose import Channel
from unbraid.engine.scanner import NEVER, Broken, Scanner
from unbraid.events import CallArguments, CallEnd, CallStart, Event, Problem, ProblemKind
from unbraid.limits import Limits
from unbraid.schema import UNKNOWN, Schema
from unbraid.tools import index_tools, parameters_of

Repairs = dict[str, None]
"""What had to be mended, in plain words: an ordered set."""

_ALPHANUMERIC = (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256]
_FEW_TOOLS = 16


class CallBuilder:
    """Readers append JSON text to `out`, all but the last brace, which `end` adds."""

    __slots__ = (
        *("_definitions", "_tools", "bare", "content", "events", "format", "hold", "id", "index", "limits", "made"),
        *("name", "on_trial", "out", "possible", "ready", "region_ends", "repairs", "scan", "start", "started"),
        "unwrapped",
    )

    def __init__(
        self,
        format: Format,
        scan: Scanner,
        content: Channel,
        tools: Sequence[Any] | None,
        hold: int | None,
        limits: Limits,
    ) -> None:
        self.format = format
        self.scan = scan
        self.content = content
        self.events: list[Event] = content.events
        self.hold = NEVER if hold is None else hold
        self.limits = limits
        definitions = None if tools is None else index_tools(tools)
        self.possible = definitions is None or bool(definitions)
        self._tools = tools
        # A long list is indexed again when a call needs it, so that an idle parser stays small.
        self._definitions = definitions if definitions is None or len(definitions) <= _FEW_TOOLS else None
        self.started = 0
        self.made = 0
        self.on_trial = False  # the call is quoted, so nothing is sent unless it ends the output
        self.region_ends: tuple[str, ...] = ()  # what would end the quote or the reasoning that it is on trial in
        self.unwrapped = False  # its outer wrapper is missing, so prose that mentions the inner tag looks the same
        self.bare = False  # the call has no marker, so it must prove to be one
        self.out: list[str] = []
        self.repairs: Repairs = {}
        self.start = 0
        self.name = self.id = ""
        self.index: int | None = None
        self.ready = False  # this is certainly meant as a call, and its name is known

    @property
    def tools(self) -> dict[str, Any] | None:
        if self._definitions is None and self._tools is not None:
            self._definitions = index_tools(self._tools)
        return self._definitions

    def offers(self, name: str) -> bool:
        return name in (self.tools or ())

    def schema(self) -> Schema:
        definition = (self.tools or {}).get(self.name)
        return UNKNOWN if definition is None else Schema.of(parameters_of(definition))

    def mark(self) -> None:
        """Everything before here is settled; the raw text of the next call begins."""
        scan = self.scan
        self.start = scan.base + scan.pos if self.on_trial else scan.keep()
        scan.set_ceiling(self.start + self.limits.call_length)

    def set_name(self, name: str, id: str = "") -> None:
        if len(name) > self.limits.name_length:
            raise Broken("the tool's name is longer than the limit", "limit")
        if not name:
            raise Broken("the tool's name is empty")
        if (tools := self.tools) is not None and name not in tools:
            half = name[: len(name) // 2]
            if half in tools and name == f"{half}.{half}":
                name = half
                self.repairs["the tool's name was written twice"] = None
            elif self.bare or (self.unwrapped and not self.on_trial):
                raise Broken("the tool was not offered")
        self.name, self.id = name, id
        if not self.bare:
            self.commit()

    def commit(self) -> None:
        self.ready = True
        if self.made >= self.limits.calls:
            self.name = ""  # so that it never starts
            raise Broken("there are more calls than the limit", "limit")

    def flush(self) -> None:
        """Send what has been read, once the call has outgrown `hold`."""
        if self.index is None:
            if (
                self.on_trial
                or not (self.ready and self.name)
                or self.scan.base + self.scan.pos - self.start <= self.hold
            ):
                return
            self._send_start()
        if self.out:
            if text := "".join(self.out):
                self.events.append(CallArguments(self.index, text))  # type: ignore[arg-type]
            self.out.clear()

    def end(self) -> None:
        index = self._send_start() if self.index is None else self.index
        self.events += CallArguments(index, "".join(self.out) + "}"), CallEnd(index)
        self.made += 1
        if self.repairs:
            self.report("repaired", "; ".join(self.repairs), index)
        if self._tools is not None and not self.offers(self.name):
            self.report("unknown_tool", "the model called a tool that was not offered", index)
        self.note_markup()
        self.clear()
        self.mark()

    def note_markup(self) -> None:
        """Tell the content that a call's markup stands here, which decides what becomes of the whitespace around."""
        if not self.on_trial:
            self.content.markup(trims=not self.format.keeps_space)

    def withdraw(self, kind: ProblemKind, message: str, text: str) -> None:
        self.events.append(Problem(kind, message, text, self.index))
        self.clear()

    def report(self, kind: ProblemKind, message: str, index: int | None = None) -> None:
        """Report a problem with the text since the mark."""
        self.events.append(Problem(kind, message, self.scan.since(self.start), index))

    def report_after_call(self, message: str) -> None:
        """Report a repair to the markup that follows the last whole call."""
        self.report("repaired", message, self.started - 1 if self.started else None)

    def clear(self) -> None:
        self.out.clear()
        self.repairs.clear()
        self.name = self.id = ""
        self.index, self.ready, self.unwrapped = None, False, False

    def _send_start(self) -> int:
        self.index = index = self.started
        self.started += self.scan.origin != NEVER  # Whole calls in the prompt do not count.
        self.events.append(CallStart(index, self._valid_id(), self.name))
        return index

    def _valid_id(self) -> str:
        if self.format.ids == "random":
            return self.id or "call_" + os.urandom(12).hex()
        if len(self.id) == 9 and self.id.isascii() and self.id.isalnum():
            return self.id
        return os.urandom(9).translate(_ALPHANUMERIC).decode()
