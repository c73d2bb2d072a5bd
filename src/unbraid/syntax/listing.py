"""Calls that end by themselves, and so can follow one another under one opener, with or without brackets."""

import functools
import re

from unbraid.engine.builder import CallBuilder
from unbraid.engine.phrases import Phrase
from unbraid.engine.scanner import NEVER, OTHER, Broken, Cut, Steps
from unbraid.engine.stops import Stops
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.literals import unexpected

_TELLING_PREFIX = 3
_UNCLOSED_LIST = "the list of calls was not closed"


def read_name(call: CallBuilder, steps: Steps[str]) -> Steps[str]:
    """Run the steps that read a name. A bare call is given up as soon as no offered tool's name begins so."""
    scan, tools = call.scan, call.tools
    if not call.bare or tools is None:
        return (yield from steps)
    start = scan.offset

    def check(is_offered: bool) -> None:
        if not is_offered:
            scan.rewind(start)  # the same place for every chunking
            raise Broken("the tool was not offered")

    def check_beginning() -> None:
        beginning = scan.since(start).partition("\\")[0]
        check(any(name.startswith(beginning) for name in tools))

    try:
        while True:
            next(steps)
            check_beginning()
            yield None
    except StopIteration as done:
        check(done.value in tools)
        return str(done.value)
    except (Broken, Cut) as error:
        check_beginning()
        call.ready = isinstance(error, Cut) and scan.offset - start >= _TELLING_PREFIX
        raise


@functools.lru_cache(maxsize=128)
def while_offered(phrase: Phrase, names: tuple[str, ...]) -> Phrase:
    """A phrase whose first group is a tool's name, for as long as that could be one of these."""

    def match(text: str, start: int = 0, end: int = NEVER) -> re.Match[str] | None:
        found = phrase.match(text, start, end)
        if found is None or (name := found[1]) is None or name in names:
            return found
        is_growing = found.lastgroup is None and found.end(1) == found.end()
        return found if is_growing and any(offered.startswith(name) for offered in names) else None

    return Phrase(match)


class ListedCalls:
    def __init__(self, frame: Frame) -> None:
        self._has_closer = bool(frame.closers)
        self._after_calls = Stops((CLOSE, frame.closers), (BOUNDARY, frame.boundaries))

    @property
    def opening(self) -> Phrase | None:
        """A lane up to the end of the first call's name."""
        return None

    @property
    def reopening(self) -> Phrase | None:
        """A lane from the end of a call, through its closer, to the end of the next call's name."""
        return None

    def begins_call(self, char: str) -> bool:
        raise NotImplementedError

    def read_call(self, call: CallBuilder) -> Steps[None]:
        """Read one call, whose first character has just been consumed, up to its end."""
        raise NotImplementedError

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        while (char := scan.next_char()) is None:
            yield self.opening
        if in_brackets := char == "[":
            while (char := scan.next_char()) is None:
                yield None
            if char == "]" and not call.bare and not call.on_trial:
                call.note_markup()
                call.mark()
                return True
        if not self.begins_call(char):
            raise unexpected(scan, char, "a call")
        made_before = call.made
        while True:
            try:
                yield from self.read_call(call)
            except Broken as error:
                rest_is_text = call.bare and not call.ready and error.kind != "limit"
                if rest_is_text and in_brackets and call.made > made_before:
                    call.report_after_call(_UNCLOSED_LIST)
                raise
            call.end()
            while (char := scan.next_char()) is None:
                yield self.reopening
            if separated := char in (",", ";"):
                while (char := scan.next_char()) is None:
                    yield None
            if not (self.begins_call(char) and (separated or in_brackets or self._has_closer)):
                break
        if in_brackets and char == "]":
            call.mark()
            return True
        scan.back()
        if separated:
            while (token := scan.expect(self._after_calls)) is None:
                yield None
            scan.back()
            if token is not OTHER:  # A separator that only markup follows is markup too.
                call.mark()
        elif self._has_closer and not (in_brackets or call.bare):
            return True  # Whoever reads the closer would skip the same whitespace again.
        scan.rewind(call.start)
        if in_brackets:
            call.report_after_call(_UNCLOSED_LIST)
        return True
