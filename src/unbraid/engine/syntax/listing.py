"""Calls that end by themselves, and so can follow one another under one opener: `[f(a=1), g()]`, or `{…}; {…}`.

JSON and Python share this. Either may also stand with no marker at all, and is then a call only if it names an offered
tool and stands alone.
"""

import re
from collections.abc import Callable
from typing import Final

from unbraid.engine.markers import OTHER, Mark, RunEnd
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import NO_CHAR, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip, Truncated
from unbraid.engine.syntax.containers import unexpected
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.ending import check_no_argument_follows, check_nothing_follows, end_call
from unbraid.tools.json_text import members_of

_SEPARATORS: Final = (",", ";")
_SPACES_END: Final = RunEnd(" \t")
_TELLING_PREFIX: Final = 3
_ONLY_A_BRACKET: Final = re.compile(r"\]?\s*\Z")


class ListedCalls(Reader):
    def __init__(self, delimiters: Delimiters) -> None:
        self._delimiters = delimiters

    def begins_call(self, char: str) -> bool:
        raise NotImplementedError

    def read_call(self, call: CallBuilder) -> Steps[None]:
        """Read one call, from its first character to its last."""
        raise NotImplementedError

    def opening_test(self, call: CallBuilder) -> Callable[[str], object]:
        """Whether a text is more than a beginning of a call's usual opening, which is cheaper to read in one piece."""
        return bool

    def _awaits_opening(self, call: CallBuilder) -> bool:
        begun = call.scan.unfinished()
        has_opening = self.opening_test(call)
        is_awaited = begun is not None and not has_opening(begun)
        call.read_part(has_opening if is_awaited else None)
        return is_awaited

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        scan = call.scan
        while self._awaits_opening(call):
            yield None
        char = yield from scan.peek_char()
        in_brackets = char == "["
        if in_brackets:
            scan.advance()
            char = yield from scan.peek_char()
            if char == "]" and not call.is_markerless and call.speculation is None:  # `[TOOL_CALLS] []`
                scan.advance()
                call.note_markup()
                call.begin()
                return None
        if not self.begins_call(char):
            raise unexpected(char, "a call")
        has_closer = bool(self._delimiters.closers)
        made_before = call.made
        while True:
            call.spans.next_in_list(in_brackets=in_brackets)
            try:
                yield from self.read_call(call)
            except MalformedCall as error:
                rest_is_text = call.is_markerless and not (call.is_committed or error.is_limit)
                if rest_is_text and in_brackets and call.made > made_before:  # `[f(a=1), and so on]`
                    call.report_after_call(Slip.UNCLOSED_LIST)
                raise
            yield from self._check_end(call, in_brackets=in_brackets, is_first=call.made == made_before)
            yield from end_call(call, self._delimiters)
            if in_brackets or (has_closer and not call.is_markerless):
                call.spans.closer_is_due()
            char = yield from scan.peek_char()
            is_separated = char in _SEPARATORS
            if is_separated:
                scan.advance()
                char = yield from scan.peek_char()
            if not (self.begins_call(char) and (is_separated or in_brackets or has_closer)):
                break
            while self._awaits_opening(call):
                yield None
        if in_brackets and char == "]":
            scan.advance()
            call.spans.closer_came(is_its_own=False)
            call.begin()
        elif is_separated or in_brackets or call.is_markerless or not has_closer:
            yield from self._leave_list(call, in_brackets=in_brackets, is_separated=is_separated)
        return None

    def _leave_list(self, call: CallBuilder, *, in_brackets: bool, is_separated: bool) -> Steps[None]:
        """What follows the last call is text, its whitespace too. A separator that only markup follows is markup."""
        if is_separated and (yield from call.scan.peek_marker(self._delimiters.call_end)) is not OTHER:
            call.begin()
        call.scan.seek(call.start)
        if in_brackets:
            call.report_after_call(Slip.UNCLOSED_LIST)

    def _check_end(self, call: CallBuilder, *, in_brackets: bool, is_first: bool) -> Steps[None]:
        scan = call.scan
        call.read_part(None)
        is_plain = scan.match(self._delimiters.plain_end()) or (scan.ended and scan.match(_ONLY_A_BRACKET))
        if not is_plain and (yield from self._next_call_follows(call, in_brackets=in_brackets)):
            yield from check_no_argument_follows(call)
            return
        if call.is_markerless and is_first:
            if not is_plain and (yield from _sentence_goes_on(call, in_brackets=in_brackets)):
                raise MalformedCall(Fault.NO_CALL, "what began as a call with no marker is a part of a sentence")
            if _is_definition(call):
                raise MalformedCall(Fault.NO_CALL, "what began as a call with no marker is a tool's definition")
        if not is_plain:
            yield from check_nothing_follows(call, self._delimiters)

    def _next_call_follows(self, call: CallBuilder, *, in_brackets: bool) -> Steps[bool]:
        scan = call.scan
        call.hold_if_in_prompt()
        with scan.lookahead():
            try:
                char = yield from scan.peek_char()
                if char in _SEPARATORS:
                    scan.advance()
                    return self.begins_call((yield from scan.peek_char()))
            except (Truncated, MalformedCall):  # The call itself is whole, and within the limit.
                return False
        # In `[f(a=1) for x in y]`, `for` begins no call.
        return self.begins_call(char) and (char == "{" or not (in_brackets or call.is_markerless))


def _sentence_goes_on(call: CallBuilder, *, in_brackets: bool) -> Steps[bool]:
    """`[f(x=1) for x in y]`, `[f()](link)` or `{"name": …} would do`."""
    scan = call.scan
    with scan.lookahead():
        try:
            if in_brackets:
                char = yield from scan.peek_char()
                if char not in ("]", ",", NO_CHAR):
                    return char.isalnum() or char in ".[+*"
                scan.advance(len(char))
            yield from scan.until(_SPACES_END, call.limits.name_length)
            char = yield from scan.peek()
        except (Truncated, MalformedCall):
            return False
    return char.islower() or char in ("(", ",", ":")


def _is_definition(call: CallBuilder) -> bool:
    """`{"name": "f", "parameters": {"type": "object", "properties": …}}`"""
    arguments = call.arguments()
    is_schema = '"properties"' in arguments and {"type", "properties"} <= dict(members_of(arguments)).keys()
    return is_schema and not call.tools.accepts(call.name, arguments)


def read_name(call: CallBuilder, steps: Steps[str], start: int) -> Steps[str]:
    """Run the steps that read a name from `start`. With no marker, it is text once no offered name begins so."""
    if not (call.is_markerless and call.tools.is_known):
        return (yield from steps)
    names: list[str] = []
    try:
        for _ in _collecting(steps, names):
            _check_beginning(call, start)
            yield None
    except MalformedCall:
        _check_beginning(call, start)
        raise
    except Truncated:
        _check_beginning(call, start)
        if call.scan.offset - start >= _TELLING_PREFIX:
            call.commit_without_name()
        raise
    if not call.tools.has(names[0]):
        raise _not_offered(call, start)
    return names[0]


def _collecting(steps: Steps[str], results: list[str]) -> Steps[None]:
    results.append((yield from steps))


def _check_beginning(call: CallBuilder, start: int) -> None:
    if not call.tools.has_name_beginning(call.scan.since(start).partition("\\")[0]):
        raise _not_offered(call, start)


def _not_offered(call: CallBuilder, start: int) -> MalformedCall:
    call.scan.seek(start)  # the same place for every chunking
    return MalformedCall(Fault.BAD_NAME, "the tool was not offered")
