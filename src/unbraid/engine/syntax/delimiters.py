"""The markup around a call, as its reader needs to know it."""

import re
from typing import Final

from unbraid.declaration import BodyCall, CallSyntax, Format, NamedCall, Nested, Quoted, Tagged
from unbraid.declaration.markers import SUFFIX, any_of, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import Entry, MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.scanning.usual_markup import IMPOSSIBLE, Step

CLOSE: Final = Mark("the call's own closer")
BOUNDARY: Final = Mark("markup that cannot be inside a call, and so shows that the call is over")
_STOP_TOKEN: Final = Mark("a stop token")


class Reader:
    def read(self, call: CallBuilder) -> Steps[bool]:
        """Read to the end of the call or calls, and end each. Returns whether the closer has yet to be read."""
        raise NotImplementedError

    def usual_start(self, bare: bool) -> list[Step]:
        """For speed code: what usually follows the opener, for as long as nothing would be sent."""
        return [IMPOSSIBLE]

    def may_begin(self, text: str, start: int) -> bool | None:
        """For speed code: `False` if a bare call would fail at once here, and `None` if the text cannot yet tell."""
        return True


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
        self.next_call = MarkerSet((BOUNDARY, self.next_calls))
        self.call_end = MarkerSet((CLOSE, self.closers), (BOUNDARY, self.boundaries))
        self.call_or_line_end = MarkerSet((CLOSE, self.closers), (BOUNDARY, (*self.boundaries, "\n")))
        self.call_tags = MarkerSet((CLOSE, self.closers), (BOUNDARY, self.call_openers))
        self.last_closer = re.compile(rf"(?:{any_of(self.closers)})\Z")
        self.value_ends = _value_ends(syntax)
        self.message_starts = stripped_spellings(messages.start if messages else ())
        self.stop_tokens = stop_tokens = stripped_spellings(format.stop)
        self._only_stop_tokens = [token for token in stop_tokens if token not in self.outer_closers]
        self._stop_tokens = MarkerSet((_STOP_TOKEN, stop_tokens))
        self._closing_markup = MarkerSet((BOUNDARY, (*self.closers, *self.outer_closers, *stop_tokens, "]")))

    def markup_follows(self, scan: Scanner, markers: MarkerSet) -> Steps[Mark]:
        """Like `expect`, for a set that `followers` has made. A stop token is markup only at the output's end."""
        mark = yield from scan.expect(markers)
        while mark is _STOP_TOKEN:
            mark = yield from scan.expect(self._stop_tokens)
        return mark

    def followers(self, *entries: Entry) -> MarkerSet:
        return MarkerSet((_STOP_TOKEN, self._only_stop_tokens), *entries)

    def wait_past_closers(self, scan: Scanner) -> Steps[None]:
        """Raise `Cut` if nothing but closing markup stands between here and a cut. No guess is made there."""
        start = scan.offset
        yield from self.past_closers(scan)
        scan.rewind(start)

    def past_closers(self, scan: Scanner) -> Steps[Mark]:
        """Consume closing markup. Returns `END`, `OTHER` for text, or `BOUNDARY` for the next call or message."""
        while (yield from scan.expect(self._closing_markup)) is BOUNDARY:
            pass
        return (yield from scan.expect(self.call_end))


def _value_ends(syntax: CallSyntax) -> tuple[str, ...]:
    """What stands before the closer of a call that has raw values."""
    arguments = syntax.arguments if isinstance(syntax, NamedCall) else None
    if isinstance(arguments, Tagged):
        return tuple(spelling.rpartition(SUFFIX)[2] for spelling in stripped_spellings(arguments.value_close))
    if isinstance(arguments, Quoted):
        return ("}",)
    return (">",) if isinstance(arguments, Nested) else ()
