"""A block of calls, from its first marker to its last."""

from typing import Final

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.rules.broken import LOOKAHEAD, BrokenCalls
from unbraid.engine.rules.compiled import SECTION, SECTION_END, CallOpener, CallStyle, CompiledFormat
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Cut, Steps
from unbraid.engine.syntax.delimiters import CLOSE, MISSING_CLOSER

_NO_CALL: Final = "there is no call where the tags around calls promise one"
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
        if mark is SECTION_END or self._compiled.format.section is None:
            self.owes_closer = False

    def forget_closer(self) -> None:
        self.owes_closer = False

    def _opened_call(self, opener: CallOpener) -> Steps[None]:
        self._call.open(opener.bare)
        if not opener.is_marker:
            self._scan.back()
        if opener.json_too is not None:
            return self._either(opener.json_too, opener.style)
        return self.calls_in(opener.style)

    def _either(self, json: CallStyle, other: CallStyle) -> Steps[None]:
        mark = yield from self._scan.expect(_JSON_BEGINS)
        self._scan.back()
        yield from self.calls_in(json if mark is _JSON else other)

    def calls_in(self, style: CallStyle) -> Steps[None]:
        """Read what follows an opener, and its closer."""
        scan = self._scan
        call = self._call
        closer_is_due = yield from style.reader.read(call)
        if not closer_is_due or call.bare:
            return
        if style.closer is None:
            yield from self._surplus_brackets()
            return
        mark = yield from scan.expect(style.closer)
        if mark is OTHER and (yield from self._surplus_brackets()):
            mark = yield from scan.expect(style.closer)
        if mark is CLOSE:
            call.settle()
        else:
            scan.rewind(call.start)
            call.report_after_call(MISSING_CLOSER)
            self.owes_closer = True

    def _surplus_brackets(self) -> Steps[bool]:
        brackets, _ = yield from self._scan.field(_BRACKETS_END, LOOKAHEAD)
        if brackets:
            self._call.report_after_call("there were more closing brackets than opening ones")
            self._call.settle()
        return bool(brackets)

    def _section(self, first: Mark) -> Steps[None]:
        scan = self._scan
        call = self._call
        opened = first is SECTION
        if not opened:
            call.lacks_wrapper()
        # A wrapper of single calls is also a tag that prose mentions, so it gets no benefit of the doubt.
        lenient = opened and not self._compiled.section_holds_one_call and call.tentative is None
        made_before = call.made
        any_broken = False
        pending: Mark | None = None if opened else first  # a marker that has been consumed, and not yet dealt with
        while True:
            any_whole = call.made > made_before
            try:
                mark = pending or (yield from scan.expect(self._compiled.in_section))
                pending = None
                if mark is OTHER and lenient:
                    mark = yield from self._stray_text(any_whole)
                if isinstance(mark, CallOpener):
                    yield from self._opened_call(mark)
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

    def _close_section(self, is_text: bool) -> None:
        if is_text:
            self._broken.write(self._scan.since(self._call.start))
        else:
            self._call.note_markup()
        self.owes_closer = False
        self._call.settle()

    def _leave_section(self, opened: bool, any_whole: bool, any_broken: bool) -> None:
        """Something else has come where the section's closer should be."""
        self._scan.back()
        if not (any_whole or any_broken):
            raise Broken(_NO_CALL)
        self._scan.rewind(self._call.start)
        self.owes_closer = any_whole
        if any_whole and opened:
            self._call.report_after_call("the closing tag around the calls was missing")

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
                raise Broken(_NO_CALL)
            return (yield from scan.expect(self._compiled.in_section))
        if after_call:
            call.settle()
        marker = scan.take()
        if after_call:
            call.report("repaired", "there was stray text between calls", text or marker)
        else:  # It stays in the next call's raw text, with the section's opener.
            call.repairs.note("there was stray text before the call")
        return mark
