"""The markup around a call, as its reader needs to know it."""

import re
from typing import Final

from unbraid.declaration import BodyCall, CallSyntax, Format
from unbraid.declaration.markers import any_of, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import OTHER, Mark
from unbraid.engine.scanning.scanner import Broken, Steps

CLOSE: Final = Mark("the call's own closer")
BOUNDARY: Final = Mark("markup that cannot be inside a call, and so shows that the call is over")

MISSING_CLOSER: Final = "the call's closing tag was missing"
KEY_TOO_LONG: Final = "an argument's name is longer than the limit"


class Reader:
    def read(self, call: CallBuilder) -> Steps[bool]:
        """Read to the end of the call or calls, and end each. Returns whether the closer has yet to be read."""
        raise NotImplementedError


class Delimiters:
    def __init__(self, format: Format, syntax: CallSyntax) -> None:
        section = format.section
        messages = format.messages
        self.checks_ids = format.ids != "random"
        """Ids must have a certain shape, so one of that shape that the model writes is its own."""
        self.closers = () if isinstance(syntax, BodyCall) else stripped_spellings(syntax.close)
        self.call_openers = stripped_spellings(*(call.open for call in format.calls if not isinstance(call, BodyCall)))
        self.section_openers = stripped_spellings(section.open) if section else ()
        self.outer_closers = stripped_spellings(section.close if section else (), messages.end if messages else ())
        self.turn_markers = stripped_spellings(format.stop, messages.start if messages else ())
        self.boundaries = self.outer_closers + self.call_openers + self.section_openers + self.turn_markers
        self.wrapped_calls = tuple(f"{outer} {inner}" for outer in self.section_openers for inner in self.call_openers)
        self.next_calls = self.call_openers + self.wrapped_calls
        """What certainly begins another call. A section's opener alone does not: other formats use the same tags."""
        self.call_end = MarkerSet((CLOSE, self.closers), (BOUNDARY, self.boundaries))

    def end_call(self, call: CallBuilder, mark: Mark) -> bool:
        """End a call whose arguments have no end of their own, at the mark that `expect` found after them."""
        if mark is OTHER:
            raise Broken("expected an argument or the call's closing tag")
        if mark is not CLOSE:
            call.scan.back()
            if self.closers:
                call.repairs.note(MISSING_CLOSER)
        call.end()
        return False

    def check_quoted_value(self, call: CallBuilder, start: int, end: int) -> None:
        """A draft that breaks off in a raw value would run on into the next real call, and end with it."""
        if call.tentative is None:
            return
        text = call.scan.since(start)[: end - start]
        region_end = re.search(any_of(call.tentative.region_ends), text)
        if region_end and re.search(any_of(self.call_openers), text[region_end.end() :]):
            raise Broken("a value runs on into another call")
