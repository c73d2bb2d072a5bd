"""A block of calls, from its first marker to its last."""

import re
from typing import Final

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.rules.broken import LOOKAHEAD, BrokenCalls
from unbraid.engine.rules.compiled import SECTION, SECTION_END, CompiledFormat
from unbraid.engine.rules.repairing import Repairer
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Cut, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.engine.syntax.styles import CallOpener, CallStyle

_is_closing_tag: Final = re.compile(r"</[\w:.|-]+>\s*").fullmatch
_LONGEST_STRAY_TEXT: Final = 64
_JSON: Final = Mark("the start of JSON")
_JSON_BEGINS: Final = MarkerSet((_JSON, ("{", "[ {")))
_BRACKETS_END: Final = RunEnd(r"}\])")


def begins_block(mark: Mark) -> bool:
    return mark is SECTION or isinstance(mark, CallOpener)


class Blocks:
    def __init__(self, compiled: CompiledFormat, call: CallBuilder, broken: BrokenCalls) -> None:
        self._compiled = compiled
        self._call = call
        self._broken = broken
        self._scan = call.scan
        self._repairer: Repairer | None = None
        self.owes_closer = False
        """Text followed a call before its closer did, so the closer may still come."""

    def read(self, attempt: Steps[None]) -> Steps[None]:
        """Run an attempt at real calls, and deal with its faults. The caller has settled the text before them."""
        try:
            try:
                yield from attempt
            except Broken as error:
                yield from self._broken.turn_into_text(error)
        except Cut:
            self._broken.report_cut()
        self._scan.release()

    def attempt(self, first: Mark) -> Steps[None]:
        """Read the block whose first marker has just been consumed. Only a section gets over faults by itself."""
        self.owes_closer = False
        if self._compiled.format.section is None and isinstance(first, CallOpener):
            return self._opened_call(first)
        return self._section(first)

    def late_closer_came(self, mark: Mark) -> None:
        self._call.spans.closer_came(is_its_own=False)
        if mark is SECTION_END or self._compiled.format.section is None:
            self.owes_closer = False

    def forget_closer(self) -> None:
        self.owes_closer = False

    def _repair(self, style: CallStyle, start: int, error: Broken, header_name: str = "") -> Steps[bool]:
        if self._repairer is None:
            self._repairer = Repairer(self._compiled.format, self._call)
        return self._repairer.attempt(style, max(start, self._call.start), error, header_name)

    def _opened_call(self, opener: CallOpener, unwrapped: bool = False) -> Steps[None]:
        self._call.open(opener.bare, unwrapped)
        self._call.spans.call_opens()
        if opener.is_damaged:
            self._call.repairs.note(Slip.MISSING_OPENER)
        if not opener.is_marker:
            self._scan.back()
        if opener.json_too is not None:
            return self._either(opener.json_too, opener.style)
        return self.calls_in(opener.style)

    def _either(self, json: CallStyle, other: CallStyle) -> Steps[None]:
        mark = yield from self._scan.expect(_JSON_BEGINS)
        self._scan.back()
        yield from self.calls_in(json if mark is _JSON else other)

    def calls_in(self, style: CallStyle, header_name: str = "") -> Steps[None]:
        """Read what follows an opener, and its closer."""
        scan = self._scan
        call = self._call
        start = scan.offset
        try:
            if header_name:
                call.set_name(header_name)
            closer_is_due = yield from style.reader.read(call)
        except Broken as fault:
            if not (yield from self._repair(style, start, fault, header_name)):
                raise
            return
        if not closer_is_due or call.bare:
            return
        if style.closer is None:
            yield from self._surplus_brackets()
            return
        call.spans.closer_is_due()
        mark = yield from scan.expect(style.closer)
        if mark is OTHER and (yield from self._surplus_brackets()):
            mark = yield from scan.expect(style.closer)
        if mark is OTHER and (yield from self._stray_text_before(CLOSE)):
            mark = CLOSE
        if mark is CLOSE:
            call.spans.closer_came(is_its_own=True)
            call.settle()
        else:
            scan.rewind(call.start)
            call.report_after_call(Slip.MISSING_CLOSER)
            self.owes_closer = True

    def _surplus_brackets(self) -> Steps[bool]:
        brackets, _ = yield from self._scan.field(_BRACKETS_END, LOOKAHEAD)
        if brackets:
            self._call.report_after_call(Slip.SURPLUS_BRACKETS)
            self._call.settle()
        return bool(brackets)

    def _section(self, first: Mark) -> Steps[None]:
        scan = self._scan
        call = self._call
        opened = first is SECTION
        if not opened:
            call.repairs.note(Slip.MISSING_SECTION)
        # A wrapper of single calls is also a tag that prose mentions, so it gets no benefit of the doubt.
        lenient = opened and not self._compiled.section_holds_one_call and call.tentative is None
        made_before = call.made
        any_broken = False
        pending: Mark | None = None if opened else first  # a marker that has been consumed, and not yet dealt with
        while True:
            any_whole = call.made > made_before
            try:
                meanwhile = self._compiled.up_to_name.in_section if opened and not any_broken else None
                mark = pending or (yield from scan.expect(self._compiled.in_section, meanwhile))
                pending = None
                is_first = opened and not (any_whole or any_broken)
                if mark is OTHER and is_first and (yield from self._holds_json()):
                    return
                if mark is SECTION and is_first:
                    mark = yield from self._after_repeated_opener()
                if mark is OTHER and lenient:
                    mark = yield from self._stray_text(any_whole)
                elif mark is OTHER and any_whole and opened and (yield from self._stray_text_before(SECTION_END)):
                    mark = SECTION_END
                if isinstance(mark, CallOpener):
                    yield from self._opened_call(mark, unwrapped=not opened)
                elif mark is CLOSE:
                    call.settle()
                elif mark is SECTION_END and (any_whole or any_broken or lenient):
                    self._close_section(is_text=any_broken and not any_whole)
                    return
                else:
                    self._leave_section(opened, any_whole, any_broken)
                    return
            except Broken as error:
                if call.tentative is not None:
                    raise
                any_broken = True
                mark = yield from self._broken.turn_into_text(error)
                call.settle()
                if mark is END:
                    return
                if mark is not CLOSE:  # Taken here, since a tight limit could hide it from `expect`.
                    scan.take()
                pending = None if mark is CLOSE else mark

    def _holds_json(self) -> Steps[bool]:
        """Recover a section that holds calls in JSON in place of its own."""
        if self._scan.try_peek() not in ("{", "["):
            return False
        self._call.open(bare=False)
        self._call.spans.call_opens(self._scan.offset)
        return (yield from self._repair(self._compiled.json_style(), self._scan.offset, Broken(Fault.BAD_SYNTAX)))

    def _after_repeated_opener(self) -> Steps[Mark]:
        """Consume the opener of the section's first call, if that is next, and else nothing."""
        scan = self._scan
        scan.back()
        start = scan.offset
        scan.take()
        mark = yield from scan.expect(self._compiled.in_section)
        if isinstance(mark, CallOpener) and self._call.offer.is_known:
            self._call.repairs.note(Slip.REPEATED_OPENER)
            return mark
        scan.rewind(start)
        return (yield from scan.expect(self._compiled.in_section))

    def _stray_text_before(self, closer: Mark) -> Steps[bool]:
        """Consume a little text after a whole call, and then a closer, if that is what stands here."""
        scan = self._scan
        call = self._call
        start = scan.offset
        if call.offer.is_known and call.tentative is None:
            markers = self._compiled.stray_end if closer is CLOSE else self._compiled.in_section
            text, mark = yield from scan.field(markers, _LONGEST_STRAY_TEXT)
            if mark is closer:
                scan.take()
                call.report_after_call(Slip.STRAY_TEXT, text)
                return True
            if closer is CLOSE and mark is not TOO_LONG and _is_closing_tag(text):  # `</tool_response>`
                call.report_after_call(Slip.WRONG_CLOSER, text)
                return True
            scan.rewind(start)
        return False

    def _close_section(self, is_text: bool) -> None:
        if is_text:
            self._broken.write(self._scan.since(self._call.start))
        else:
            self._call.note_markup()
        self._call.spans.closer_came(is_its_own=is_text)
        self.owes_closer = False
        self._call.settle()

    def _leave_section(self, opened: bool, any_whole: bool, any_broken: bool) -> None:
        """Something else has come where the section's closer should be."""
        if not (any_whole or any_broken):
            self._scan.back()
            raise Broken(Fault.NO_CALL)
        self._scan.rewind(self._call.start)
        self.owes_closer = any_whole
        if any_whole and opened:
            self._call.report_after_call(Slip.MISSING_SECTION_CLOSER)

    def _stray_text(self, after_call: bool) -> Steps[Mark]:
        """Skip text between the markers of a section. Returns the mark that it consumes after it, or `OTHER`."""
        scan = self._scan
        call = self._call
        start = scan.offset
        text, mark = yield from scan.field(self._compiled.stray_end, LOOKAHEAD)
        closes = mark is CLOSE or mark is SECTION_END
        if not isinstance(mark, CallOpener) and not (closes and after_call):
            scan.rewind(start)
            if mark is TOO_LONG or closes:
                raise Broken(Fault.NO_CALL)
            return (yield from scan.expect(self._compiled.in_section))
        marker = scan.take()
        if after_call:
            scan.back()
            call.settle()
            call.report(Slip.STRAY_TEXT, text or marker)
            scan.take()
        else:  # It stays in the next call's raw text, with the section's opener.
            call.repairs.note(Slip.STRAY_TEXT)
        return mark
