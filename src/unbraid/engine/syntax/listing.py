"""Calls that end by themselves, and so can follow one another under one opener, with or without brackets."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.marks import OTHER
from unbraid.engine.scanning.scanner import BLANK, Broken, Cut, Steps
from unbraid.engine.scanning.usual_markup import after_gap
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.call_end import check_nothing_follows, end_call
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.literals import unexpected
from unbraid.tools.json_text import members_of

_TELLING_PREFIX: Final = 3
_LINE_GOES_ON: Final = RunEnd(" \t")


class ListedCalls(Reader):
    def __init__(self, delimiters: Delimiters) -> None:
        self._delimiters = delimiters
        self._has_closer = bool(delimiters.closers)
        self._after_calls = delimiters.call_end

    def begins_call(self, char: str) -> bool:
        raise NotImplementedError

    def read_call(self, call: CallBuilder) -> Steps[None]:
        """Read one call, whose first character has just been consumed, up to its end."""
        raise NotImplementedError

    def opening(self) -> MarkupPath:
        """The fast path from the opener into the first call."""
        return BLANK

    def reopening(self) -> MarkupPath:
        """The fast path from the end of one call into the next."""
        return BLANK

    def may_begin(self, text: str, start: int) -> bool | None:
        first = after_gap(text, start + 1) if text[start] == "[" else start
        if first == len(text):
            return None
        return text[first] in WHITESPACE or (self.begins_call(text[first]) and self.may_go_on(text, first + 1))

    def may_go_on(self, text: str, start: int) -> bool | None:
        """`may_begin`, for the text after a call's first character."""
        return True

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        char = yield from scan.char(self.opening())
        in_brackets = char == "["
        if in_brackets:
            char = yield from scan.char()
            if char == "]" and not call.bare and call.tentative is None:
                call.note_markup()
                call.settle()
                return True
        if not self.begins_call(char):
            raise unexpected(scan, char, "a call")
        made_before = call.made
        while True:
            call.spans.next_in_list(in_brackets)
            try:
                yield from self.read_call(call)
            except Broken as error:
                rest_is_text = call.bare and not call.ready and error.kind != "limit"
                if rest_is_text and in_brackets and call.made > made_before:
                    call.report_after_call(Slip.UNCLOSED_LIST)
                raise
            if not (yield from self._next_call_follows(call, in_brackets)):
                if call.bare and call.made == made_before:
                    yield from _check_stands_alone(call, in_brackets)
                yield from check_nothing_follows(call, self._delimiters)
            yield from end_call(call, self._delimiters)
            if in_brackets or (self._has_closer and not call.bare):
                call.spans.closer_is_due()
            char = yield from scan.char(self.reopening())
            separated = char in (",", ";")
            if separated:
                char = yield from scan.char()
            if not (self.begins_call(char) and (separated or in_brackets or self._has_closer)):
                break
        if in_brackets and char == "]":
            call.spans.closer_came(is_its_own=False)
            call.settle()
            return True
        scan.back()
        if separated:
            mark = yield from scan.expect(self._after_calls)
            scan.back()
            if mark is not OTHER:  # A separator that only markup follows is markup too.
                call.settle()
        elif self._has_closer and not (in_brackets or call.bare):
            return True  # Whoever reads the closer would skip the same whitespace again.
        scan.rewind(call.start)
        if in_brackets:
            call.report_after_call(Slip.UNCLOSED_LIST)
        return True

    def _next_call_follows(self, call: CallBuilder, in_brackets: bool) -> Steps[bool]:
        scan = call.scan
        start = scan.offset
        call.hold_if_in_prompt()
        try:
            char = yield from scan.char()
            is_separated = char in (",", ";")
            if is_separated:
                char = yield from scan.char()
        except (Cut, Broken):  # The call itself is whole, and within the limit.
            char = ""
            is_separated = False
        scan.rewind(start)
        return self.begins_call(char) and (is_separated or char == "{" or not (in_brackets or call.bare))


def _check_stands_alone(call: CallBuilder, in_brackets: bool) -> Steps[None]:
    """With no marker, `[f(x=1) for x in y]`, `[f()](link)` and `{"name": …} would do` are text. So is a definition."""
    scan = call.scan
    start = scan.offset
    following = ""
    try:
        if in_brackets and (yield from scan.char()) not in ("]", ",", ""):
            scan.back()
            following = "(" if (yield from scan.peek()).isalnum() else ""
        else:
            yield from scan.field(_LINE_GOES_ON, call.limits.name_length)
            following = yield from scan.peek()
    except (Cut, Broken):
        following = ""
    scan.rewind(start)
    if following.islower() or following in ("(", ",", ":"):
        raise Broken(Fault.NO_CALL, "what began as a call with no marker is a part of a sentence")
    is_schema = (
        '"properties"' in call.arguments() and {"type", "properties"} <= dict(members_of(call.arguments())).keys()
    )
    if is_schema and not call.offer.accepts(call.name, call.arguments()):
        raise Broken(Fault.NO_CALL, "what began as a call with no marker is a tool's definition")


def read_name(call: CallBuilder, steps: Steps[str]) -> Steps[str]:
    """Run the steps that read a name. A bare call is given up as soon as no offered tool's name begins so."""
    if not call.bare or not call.offer.is_known:
        return (yield from steps)
    start = call.scan.offset
    names: list[str] = []
    try:
        for _ in _collecting(steps, names):
            _check_beginning(call, start)
            yield None
    except Broken:
        _check_beginning(call, start)
        raise
    except Cut:
        _check_beginning(call, start)
        if call.scan.offset - start >= _TELLING_PREFIX:
            call.cut_in_name()
        raise
    if not call.offer.has(names[0]):
        raise _not_offered(call, start)
    return names[0]


def _collecting(steps: Steps[str], results: list[str]) -> Steps[None]:
    results.append((yield from steps))


def _check_beginning(call: CallBuilder, start: int) -> None:
    beginning = call.scan.since(start).partition("\\")[0]
    if not call.offer.has_name_beginning(beginning):
        raise _not_offered(call, start)


def _not_offered(call: CallBuilder, start: int) -> Broken:
    call.scan.rewind(start)  # the same place for every chunking
    return Broken(Fault.BAD_NAME, "the tool was not offered")
