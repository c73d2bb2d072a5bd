"""Where a raw value ends. It has no escapes, so markup inside it nests: a file may hold XML or example calls."""

import re
from collections.abc import Sequence
from typing import Final

from unbraid.declaration.markers import WHITESPACE, any_of
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.engine.syntax.entities import CDATA, ENTITY, ESCAPES, read_escape
from unbraid.engine.syntax.raw_string import Layout, RawString
from unbraid.engine.syntax.raw_value import Argument
from unbraid.engine.syntax.survey import Landmark, Survey

_UNCLOSED: Final = "a value's closing tag was missing"
_ESCAPES: Final = MarkerSet(*ESCAPES)
_NO_ESCAPES: Final = MarkerSet()
_LAST_LINE_END: Final = re.compile(r"(\r?\n)[ \t]*\Z")
_LONGEST_INDENTATION: Final = 64
is_stray_text: Final = re.compile(r"[\w\s.,!]{1,64}").fullmatch


class RawValues:
    """A syntax says what its landmarks are, and this decides at which of them a value ends."""

    def __init__(self, delimiters: Delimiters, markers: MarkerSet, has_escapes: bool) -> None:
        self.delimiters = delimiters
        self.markers = markers
        """Where a landmark or an escape may begin."""
        self._escapes = _ESCAPES if has_escapes else _NO_ESCAPES

    def landmark(self, call: CallBuilder, mark: Mark) -> Steps[Landmark | None]:
        """Consume the marker at which the scanner stands, and any more that belongs to it. `None`: it is only text."""
        raise NotImplementedError

    def can_close(self, closer: Landmark, argument: Argument) -> bool:
        raise NotImplementedError

    def without_near_miss(self, text: str, argument: Argument) -> str | None:
        """A value that lacks its closer without its last tag, if that is nearly the closer."""
        raise NotImplementedError

    def key_lacks_opener(self, call: CallBuilder, argument: Argument) -> Steps[bool]:
        """Whether the next argument stands here, with its opener missing or damaged."""
        yield from ()
        return False

    def repeats_opener(self, text: str) -> bool:
        """Whether a value's first text, up to an opener, may belong to that opener."""
        return not text

    def read(
        self, call: CallBuilder, argument: Argument, value: RawString, ending: MarkupPath | None = None
    ) -> Steps[None]:
        """Read the rest of a value. The scanner then stands after its closer, or at the markup that ends it."""
        survey = call.surveys.get(self)
        if not isinstance(survey, Survey) or survey.start > argument.start:
            if (yield from self._read_to_balancing_closer(call, argument, value, ending)):
                return
            call.scan.rewind(argument.start)
            survey = yield from self._survey(call)
            call.note_survey(self, survey)
        self._end_by(survey, call, argument)

    # While the output arrives

    def _read_to_balancing_closer(
        self, call: CallBuilder, argument: Argument, value: RawString, ending: MarkupPath | None
    ) -> Steps[bool]:
        scan = call.scan
        depth = 0
        is_held = False
        follows_stray_closer = False
        while (mark := (yield from value.read(scan, self.markers, ending))) is not END:
            if mark is CDATA or mark is ENTITY:
                yield from read_escape(scan, mark, value)
                continue
            start = scan.offset
            found = yield from self.landmark(call, mark)
            if found is None:
                value.write(scan.since(start))
                continue
            may_close = found.kind == "closer" and not depth and self.can_close(found, argument)
            depth = _depth_after(found, depth)
            if may_close:
                if found.follower or (yield from self.key_lacks_opener(call, argument)):
                    self._check_draft(call, argument, start)
                    finish_at(scan, value, start)
                    if is_held:
                        call.go_on()
                    if follows_stray_closer and not all(key in argument.given for key in argument.parent.declared()):
                        call.repairs.note("a value held its own closing tag, so its end may be another argument")
                    return True
                call.require_keys()  # It may have ended the value after all, and the rest be another argument.
            follows_stray_closer = may_close and stands_as_markup(found.before, argument.layout)
            if not is_held and self._might_end_at(found, call, argument):
                is_held = True
                call.hold_back()
            value.write(scan.since(start))
        return False

    def _might_end_at(self, found: Landmark, call: CallBuilder, argument: Argument) -> bool:
        """Whether a value with no balancing closer would end here."""
        if found.kind == "closer":
            return found.follower in ("key", "end") and self.can_close(found, argument)
        if found.kind == "call closer":
            return bool(found.follower)
        if found.kind == "call opener":
            return found.before == "\n"
        if found.start == argument.start and found.key in ("", argument.key):
            return True
        if found.key == argument.key or not call.offer.has(call.name):
            return bool(found.key) and found.before == "\n"
        return found.key not in argument.given and argument.parent.declares(found.key)

    def _check_draft(self, call: CallBuilder, argument: Argument, end: int) -> None:
        """A draft that breaks off in a value would run on into the next real call, and end with it."""
        if call.tentative is None:
            return
        text = call.scan.since(argument.start)[: end - argument.start]
        region_end = re.search(any_of(call.tentative.region_ends), text)
        if region_end and re.search(any_of(self.delimiters.call_openers), text[region_end.end() :]):
            raise Broken("a value runs on into another call")

    # Once it has stopped

    def _survey(self, call: CallBuilder) -> Steps[Survey]:
        scan = call.scan
        start = scan.offset
        landmarks = []
        unread = RawString([])
        while (mark := (yield from unread.read(scan, self.markers))) is not END:
            if mark is CDATA or mark is ENTITY:
                yield from read_escape(scan, mark, unread)
            elif (found := (yield from self.landmark(call, mark))) is not None:
                landmarks.append(found)
        return Survey(start, scan.since(start), landmarks)

    def _end_by(self, survey: Survey, call: CallBuilder, argument: Argument) -> None:
        scan = call.scan
        start = argument.start
        found = survey.balancing_closer(start)
        if found is None and (repeated := self._repeated_opener(survey, argument)) is not None:
            call.mend("a value's opening tag was written twice")
            start = repeated.end + argument.layout.lead_length(survey.text(repeated.end, repeated.end + 64))
            found = survey.balancing_closer(start)
        if found is None or not self.can_close(found, argument):
            found = self._repaired_end(survey, call, argument, start)
        text = survey.text(start, found.start)
        scan.rewind(found.start)
        if found.kind == "closer":
            self._check_draft(call, argument, found.start)
        elif call.tentative is not None:  # The value may have run over the end of the reasoning or of the fence.
            raise Broken(_UNCLOSED)
        elif found.kind == "opener" and found.key == argument.key:
            raise Broken("an argument begins again inside its own value")
        elif found.kind == "call opener" and self._is_only_a_wrapper(text):
            raise Broken("the call was begun again")
        else:
            call.repairs.note(_UNCLOSED)
            text = self._without_loose_end(text, argument)
        call.revise(argument.position, self._as_json(call, argument, text))
        call.go_on()
        if found.kind == "closer":
            scan.rewind(found.end)

    def _is_only_a_wrapper(self, text: str) -> bool:
        """Whether a value has nothing of its own before the next call."""
        words = text.strip(WHITESPACE)
        return not words or words in self.delimiters.section_openers

    def _repeated_opener(self, survey: Survey, argument: Argument) -> Landmark | None:
        for first in survey.landmarks_from(argument.start):
            is_same = first.kind == "opener" and first.key in ("", argument.key)
            return first if is_same and self.repeats_opener(survey.text(argument.start, first.start)) else None
        return None

    def _repaired_end(self, survey: Survey, call: CallBuilder, argument: Argument, start: int) -> Landmark:
        holds_example = False
        stray: Landmark | None = None  # the last closer that could be the value's, although no valid markup follows
        depth = 0
        for found in survey.landmarks_from(start):
            holds_example = holds_example or found.kind == "call opener"
            if not self._might_end_at(found, call, argument):
                if found.kind == "closer" and not depth:
                    if self.can_close(found, argument):
                        stray = found
                    elif stray is not None:
                        return stray  # The closer of another argument shows that it was.
                depth = _depth_after(found, depth)
                continue
            if holds_example or found.kind == "closer":
                # A text that shows whole examples may also name an opener in passing. Cutting it short would run them.
                closer = survey.closer_after_mention(found.start)
                if closer is not None and self.can_close(closer, argument):
                    found = closer
            if found.kind == "closer":
                call.repairs.note("a value held an opening tag that was never closed")
            elif stray is not None and is_stray_text(survey.text(stray.end, found.start)):
                return stray
            elif stray is not None and stands_as_markup(stray.before, argument.layout):
                call.scan.rewind(stray.end)
                raise Broken("a value's closing tag is followed by what is neither markup nor more of the value")
            return found
        call.scan.rewind(survey.end)
        raise Broken("a value never ends")

    def _without_loose_end(self, text: str, argument: Argument) -> str:
        """Leave out what the model wrote in place of the closer: a near miss of it, or the end of the line."""
        trimmed = self.without_near_miss(text.rstrip(WHITESPACE), argument)
        if trimmed is not None:
            return trimmed
        line_end = _LAST_LINE_END.search(text, max(len(text) - _LONGEST_INDENTATION, 0))
        if line_end is None:
            return text
        return text[: line_end.end(1) if argument.layout.is_padded else line_end.start()]

    def _as_json(self, call: CallBuilder, argument: Argument, text: str) -> str:
        out: list[str] = []
        value = argument.begin(call, out)
        scan = Scanner(text, ended=True)
        while (mark := value.advance(scan, self._escapes)) is CDATA or mark is ENTITY:
            next(read_escape(scan, mark, value), None)
        value.finish()
        return "".join(out)


def _depth_after(found: Landmark, depth: int) -> int:
    if found.kind == "opener":
        return depth + 1
    return depth - 1 if found.kind == "closer" and depth else depth


def stands_as_markup(before: str, layout: Layout) -> bool:
    """Whether a closer stands where the syntax writes one, and not where a sentence or a program would name it."""
    return before == "\n" if layout.is_padded else before not in (" ", "`", '"', "'")


def note_leftovers(call: CallBuilder, leftovers: Sequence[str]) -> None:
    """Report a value that begins or ends in a part of its own tags. It stays as it is, since it may be meant."""
    if leftovers:
        arguments = call.arguments()
        for leftover in leftovers:
            if leftover in arguments:
                call.repairs.note("a value begins or ends in what may be a tag written twice")


def finish_at(scan: Scanner, value: RawString, closer: int) -> None:
    try:
        value.finish()
    except Broken:  # The fault is at the closing tag, however far beyond it the scanner has looked.
        scan.rewind(closer)
        raise
