"""Calls that end by themselves, and so can follow one another under one opener, with or without brackets."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import NOT_OFFERED, CallBuilder
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.marks import OTHER
from unbraid.engine.scanning.scanner import BLANK, Broken, Cut, Steps
from unbraid.engine.scanning.usual_markup import after_gap
from unbraid.engine.syntax.call_end import end_call
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.literals import unexpected

_TELLING_PREFIX: Final = 3
_UNCLOSED_LIST: Final = "the list of calls was not closed"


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
                    call.report_after_call(_UNCLOSED_LIST)
                raise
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
            call.report_after_call(_UNCLOSED_LIST)
        return True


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
    return Broken(NOT_OFFERED)
