"""The markup around a call, as its reader needs to know it."""

import re
from collections.abc import Callable
from typing import Final

from unbraid.declaration import BodyCall, CallSyntax, Format, NamedCall, Nested, Quoted, Tagged
from unbraid.declaration.markers import GAP_PATTERN, SUFFIX, any_of, stripped_spellings
from unbraid.engine.markers import Entry, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Scanner, Steps

CLOSE: Final = Mark("the call's own closer")
BOUNDARY: Final = Mark("markup that cannot be inside a call, and so shows that the call is over")
_STOP_TOKEN: Final = Mark("a stop token")
AFTER_LAST_BRACKET: Final = r"[})][\s})\]]*[^\s})\]]"
"""A call of JSON or Python ends with the first thing that follows its last bracket."""


class Reader:
    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        """Read to the end of the call or calls, and end each.

        Returns `CLOSE` if it has consumed the closer, `BOUNDARY` if that is missing, and `None` if it is yet to be
        read.
        """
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
        self.stop_tokens = stripped_spellings(format.stop)
        self.message_starts = stripped_spellings(messages.start if messages else ())
        self.turn_markers = self.stop_tokens + self.message_starts
        self.boundaries = self.outer_closers + self.call_openers + self.section_openers + self.turn_markers
        in_sections = tuple(f"{outer} {inner}" for outer in self.section_openers for inner in self.call_openers)
        self.next_calls = self.call_openers + in_sections
        """What certainly begins another call. A section's opener alone does not: other formats use the same tags."""
        self.value_ends = _value_ends(syntax)

        self.closer = MarkerSet((CLOSE, self.closers))
        self.next_call = MarkerSet((BOUNDARY, self.next_calls))
        self.call_end = MarkerSet((CLOSE, self.closers), (BOUNDARY, self.boundaries))
        self.call_or_line_end = MarkerSet((CLOSE, self.closers), (BOUNDARY, (*self.boundaries, "\n")))
        self.call_tags = MarkerSet((CLOSE, self.closers), (BOUNDARY, self.call_openers))
        self._stop_tokens = MarkerSet((_STOP_TOKEN, self.stop_tokens))
        self._closing_markup = MarkerSet((BOUNDARY, (*self.closers, *self.outer_closers, *self.stop_tokens, "]")))
        self._plain_end: re.Pattern[str] | None = None
        self._bracketed_end: re.Pattern[str] | None = None

    def plain_end(self) -> re.Pattern[str]:
        """Markup right after a call of JSON or Python, or after its list. It shows at a glance that nothing is left."""
        if self._plain_end is None:
            self._plain_end = re.compile(
                rf"\]?{GAP_PATTERN}(?=\W)(?![{{,;(:)}}\]])(?:{any_of(self.closers + self.boundaries)})"
            )
        return self._plain_end

    def may_end_bracketed(self) -> Callable[[str], object]:
        """For `CallBuilder.read_part`, where a call ends with a bracket, or has no arguments and ends at a marker."""
        if self._bracketed_end is None:
            self._bracketed_end = re.compile(f"{AFTER_LAST_BRACKET}|{any_of(self.closers + self.boundaries)}")
        return self._bracketed_end.search

    def followers(self, *entries: Entry) -> MarkerSet:
        """A set for `markup_follows`."""
        return MarkerSet((_STOP_TOKEN, [each for each in self.stop_tokens if each not in self.outer_closers]), *entries)

    def markup_follows(self, scan: Scanner, followers: MarkerSet) -> Steps[Mark]:
        """Like `expect`, but a stop token is markup only at the end: a file may hold `</tool_call><|im_end|>`."""
        mark = yield from scan.expect(followers)
        while mark is _STOP_TOKEN:
            mark = yield from scan.expect(self._stop_tokens)
        return mark

    def after_closers(self, scan: Scanner) -> Steps[Mark]:
        """What follows the closing markup here: `END`, `OTHER` for text, or `BOUNDARY` for the next call or message.

        It raises `Truncated` if a cut does. No repair is made there, since the rest might have shown it to be wrong.
        """
        with scan.lookahead():
            while (yield from scan.expect(self._closing_markup)) is BOUNDARY:
                pass
            return (yield from scan.peek_marker(self.call_end))


def _value_ends(syntax: CallSyntax) -> tuple[str, ...]:
    """What stands before the closer of a call that has raw values."""
    arguments = syntax.arguments if isinstance(syntax, NamedCall) else None
    if isinstance(arguments, Tagged):
        return tuple(spelling.rpartition(SUFFIX)[2] for spelling in stripped_spellings(arguments.value_close))
    if isinstance(arguments, Quoted):
        return ("}",)
    return (">",) if isinstance(arguments, Nested) else ()
