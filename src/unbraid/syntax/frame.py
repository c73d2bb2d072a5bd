"""The markup around a call, as its reader needs to know it."""

import re
from typing import Protocol

from unbraid.declaration import BodyCall, CallSyntax, Format
from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import OTHER, Broken, Steps
from unbraid.engine.stops import Token, any_of, cores

CLOSE = "close"
"""The token for the call's own closer."""
BOUNDARY = "boundary"
"""The token for markup that cannot be inside a call, and so shows that the call is over."""

MISSING_CLOSER = "the call's closing tag was missing"


class Reader(Protocol):
    def read(self, call: CallBuilder) -> Steps[bool]:
        """Read to the end of the call or calls, and end each. Returns whether the closer has yet to be read."""


class Frame:
    def __init__(self, format: Format, syntax: CallSyntax) -> None:
        section, messages = format.section, format.messages
        self.checks_ids = format.ids != "random"
        """Ids must have a certain shape, so one of that shape that the model writes is its own."""
        self.closers = () if isinstance(syntax, BodyCall) else cores(syntax.close)
        self.call_openers = cores(*(call.open for call in format.calls if not isinstance(call, BodyCall)))
        self.section_openers = cores(section.open) if section else ()
        self.outer_closers = cores(section.close if section else (), messages.end if messages else ())
        self.turn_markers = cores(format.stop, messages.start if messages else ())
        self.boundaries = (*self.outer_closers, *self.call_openers, *self.section_openers, *self.turn_markers)
        self.wrapped_calls = tuple(f"{outer} {inner}" for outer in self.section_openers for inner in self.call_openers)
        self.next_calls = (*self.call_openers, *self.wrapped_calls)
        """What certainly begins another call. A section's opener alone does not: other formats use the same tags."""

    def end_call(self, call: CallBuilder, token: Token) -> bool:
        """End a call whose arguments have no end of their own, at the token that `expect` found after them."""
        if token is OTHER:
            raise Broken("expected an argument or the call's closing tag")
        if token is not CLOSE:
            call.scan.back()
            if self.closers:
                call.repairs[MISSING_CLOSER] = None
        call.end()
        return False

    def check_quoted_value(self, call: CallBuilder, start: int, end: int) -> None:
        """A draft that breaks off in a raw value would run on into the next real call, and end with it."""
        if call.on_trial:
            text = call.scan.since(start)[: end - start]
            region_end = re.search(any_of(call.region_ends), text)
            if region_end and re.search(any_of(self.call_openers), text[region_end.end() :]):
                raise Broken("a value runs on into another call")
