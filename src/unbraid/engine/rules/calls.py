"""A block of calls from its first marker to its last, and what becomes of a call that is broken or cut.

A block is one opener with its calls, or a section with all the calls in it. A call that breaks goes to `repairing`. If
that fails too, its text is content, and the calls around it are kept.
"""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.compiled import SECTION, SECTION_END, CallOpener, CompiledFormat
from unbraid.engine.markers import END, OTHER, TOO_LONG, Mark, MarkerSet, RunEnd
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.output.text import Channel
from unbraid.engine.rules.prose import Prose
from unbraid.engine.rules.repairing import Repairer
from unbraid.engine.scanner import NEVER, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip, Truncated
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.style import CallStyle

_LOOKAHEAD: Final = 1024
"""How much text is held while looking for the end of stray text or of a broken call. Past this it streams."""
_LONGEST_STRAY_TEXT: Final = 64
_JSON: Final = Mark("the start of JSON")
_JSON_BEGINS: Final = MarkerSet((_JSON, ("{", "[ {")))
_BRACKETS_END: Final = RunEnd(r"}\])")
_is_closing_tag: Final = re.compile(r"</[\w:.|-]+>\s*").fullmatch


class Blocks:
    def __init__(self, compiled: CompiledFormat, call: CallBuilder, prose: Prose, content: Channel) -> None:
        self._compiled = compiled
        self._call = call
        self._scan = call.scan
        self._prose = prose
        self._content = content
        self._repairer: Repairer | None = None
        self.closer_pending = False
        """Text followed a call before its closer did, so the closer may still come."""
        self.broke_around_opener = False
        """A broken call holds the opener of another, so later calls may be examples in one of its strings."""

    def read(self, attempt: Steps[None]) -> Steps[None]:
        """Run an attempt at real calls, whose raw text has begun, and deal with its faults."""
        try:
            try:
                yield from attempt
            except MalformedCall as error:
                yield from self._turn_into_text(error)
        except Truncated:
            self.report_cut()
        self._scan.set_limit(NEVER)

    def attempt(self, first: Mark) -> Steps[None]:
        """Read the block whose first marker has been found. Only a section gets over a broken call by itself."""
        self.closer_pending = False
        if self._compiled.format.section is None and isinstance(first, CallOpener):
            return self._opened_call(first, lacks_section=False)
        return self._section(first)

    def late_closer_came(self, mark: Mark) -> None:
        self._call.spans.closer_came(is_its_own=False)
        if mark is SECTION_END or self._compiled.format.section is None:
            self.closer_pending = False

    def forget_closer(self) -> None:
        self.closer_pending = False

    # One opener

    def _opened_call(self, opener: CallOpener, *, lacks_section: bool) -> Steps[None]:
        call = self._call
        call.open(is_markerless=opener.is_markerless, lacks_section=lacks_section)
        call.spans.call_opens(self._scan.offset)
        if opener.is_damaged:
            call.notes.add(Slip.MISSING_OPENER)
        if opener.is_marker:
            self._scan.take()
        if opener.json_too is not None:
            return self._either(opener.json_too, opener.style)
        return self.calls_in(opener.style)

    def _either(self, json: CallStyle, other: CallStyle) -> Steps[None]:
        mark = yield from self._scan.peek_marker(_JSON_BEGINS)
        yield from self.calls_in(json if mark is _JSON else other)

    def calls_in(self, style: CallStyle, header_name: str = "") -> Steps[None]:
        """Read what follows an opener or a message's header, and the closer."""
        scan = self._scan
        call = self._call
        start = scan.offset
        try:
            if header_name:
                call.set_name(header_name)
            closer = yield from style.reader.read(call)
        except MalformedCall as error:
            if not (yield from self._repair(style, start, error, header_name)):
                raise
            return
        if closer is not None or call.is_markerless:
            return
        if not style.delimiters.closers:
            yield from self._surplus_brackets()
            return
        call.spans.closer_is_due()
        mark = yield from scan.expect(style.delimiters.closer)
        if mark is OTHER and (yield from self._surplus_brackets()):
            mark = yield from scan.expect(style.delimiters.closer)
        if mark is CLOSE or (mark is OTHER and (yield from self._stray_text_before(CLOSE))):
            call.spans.closer_came(is_its_own=True)
            call.begin()
        else:
            scan.seek(call.start)
            call.report_after_call(Slip.MISSING_CLOSER)
            self.closer_pending = True

    def _repair(self, style: CallStyle, start: int, error: MalformedCall, header_name: str = "") -> Steps[bool]:
        if self._repairer is None:
            self._repairer = Repairer(self._call)
        return self._repairer.attempt(style, max(start, self._call.start), error, header_name)

    def _surplus_brackets(self) -> Steps[bool]:
        """`{"name": "f", "arguments": {}}}`"""
        brackets, _ = yield from self._scan.until(_BRACKETS_END, _LOOKAHEAD)
        if brackets:
            self._call.report_after_call(Slip.SURPLUS_BRACKETS)
            self._call.begin()
        return bool(brackets)

    def _stray_text_before(self, closer: Mark) -> Steps[bool]:
        """Consume a little text after a whole call and then a closer, as in `} Done.</tool_call>`, if that is here."""
        scan = self._scan
        call = self._call
        if not call.tools.is_known or call.speculation is not None:
            return False
        with scan.lookahead() as stray:
            markers = self._compiled.stray_end if closer is CLOSE else self._compiled.in_section
            text, mark = yield from scan.until(markers, _LONGEST_STRAY_TEXT)
            if mark is closer:
                scan.take()
                call.report_after_call(Slip.STRAY_TEXT, text)
            elif closer is CLOSE and mark is not TOO_LONG and _is_closing_tag(text):  # `</tool_response>`
                call.report_after_call(Slip.WRONG_CLOSER, text)
            else:
                return False
            stray.keep()
            return True

    # A section

    def _section(self, first: Mark) -> Steps[None]:
        scan = self._scan
        call = self._call
        is_opened = first is SECTION
        found: Mark | None = None  # a marker that is known to come next
        if is_opened:
            scan.take()
        else:
            call.notes.add(Slip.MISSING_SECTION)
            found = first
        # A wrapper of single calls is also a tag that prose mentions, so it gets no benefit of the doubt.
        is_lenient = is_opened and not self._compiled.section_holds_one_call and call.speculation is None
        made_before = call.made
        any_broken = False
        while True:
            any_whole = call.made > made_before
            is_first = is_opened and not (any_whole or any_broken)
            try:
                mark = found or (yield from scan.peek_marker(self._compiled.in_section))
                found = None
                if mark is OTHER and is_first and (yield from self._holds_json()):
                    return
                if mark is SECTION and is_first:
                    mark = yield from self._after_repeated_opener()
                if mark is OTHER and is_lenient:
                    mark = yield from self._stray_text(after_call=any_whole)
                elif mark is OTHER and is_opened and any_whole and (yield from self._stray_text_before(SECTION_END)):
                    self._close_section(is_text=False)
                    return
                if isinstance(mark, CallOpener):
                    yield from self._opened_call(mark, lacks_section=not is_opened)
                elif mark is CLOSE:
                    scan.take()
                    call.begin()
                elif mark is SECTION_END and (any_whole or any_broken or is_lenient):
                    scan.take()
                    self._close_section(is_text=any_broken and not any_whole)
                    return
                elif any_whole or any_broken:
                    self._leave_section(is_opened=is_opened, any_whole=any_whole)
                    return
                else:
                    raise MalformedCall(Fault.NO_CALL)
            except MalformedCall as error:
                if call.speculation is not None:
                    raise
                any_broken = True
                mark = yield from self._turn_into_text(error)
                call.begin()
                if mark is END:
                    return
                found = None if mark is CLOSE else mark  # A tight limit could hide it from a second look.

    def _holds_json(self) -> Steps[bool]:
        """Repair a section that holds calls in JSON in place of its own: `<tool_call>{"name": …` from Qwen3-Coder."""
        scan = self._scan
        if scan.try_peek() not in ("{", "["):
            return False
        self._call.open(is_markerless=False)
        self._call.spans.call_opens(scan.offset)
        return (yield from self._repair(self._compiled.json_style(), scan.offset, MalformedCall(Fault.BAD_SYNTAX)))

    def _after_repeated_opener(self) -> Steps[Mark]:
        """Consume the section's second opener if a call follows it, and see what comes next."""
        scan = self._scan
        with scan.lookahead() as repeated:
            scan.take()
            mark = yield from scan.peek_marker(self._compiled.in_section)
            if isinstance(mark, CallOpener) and self._call.tools.is_known:
                self._call.notes.add(Slip.REPEATED_OPENER)
                repeated.keep()
                return mark
        return (yield from scan.peek_marker(self._compiled.in_section))

    def _stray_text(self, *, after_call: bool) -> Steps[Mark]:
        """Consume text between the markers of a section if a call or a closer follows it, and see what comes next."""
        scan = self._scan
        call = self._call
        with scan.lookahead() as stray:
            text, mark = yield from scan.until(self._compiled.stray_end, _LOOKAHEAD)
            closes = mark is CLOSE or mark is SECTION_END
            is_stray = isinstance(mark, CallOpener) or (closes and after_call)
            if is_stray:
                stray.keep()
        if not is_stray:
            if mark is TOO_LONG or closes:
                raise MalformedCall(Fault.NO_CALL)
            return (yield from scan.peek_marker(self._compiled.in_section))
        if after_call:
            call.begin()
            with scan.lookahead():
                marker = scan.take()
            call.report(Slip.STRAY_TEXT, text or marker)
        else:  # It stays in the next call's raw text, with the section's opener.
            call.notes.add(Slip.STRAY_TEXT)
        return mark

    def _close_section(self, *, is_text: bool) -> None:
        if is_text:  # All its calls were broken, so its closer is content with them.
            self._write(self._scan.since(self._call.start))
        else:
            self._call.note_markup()
        self._call.spans.closer_came(is_its_own=is_text)
        self.closer_pending = False
        self._call.begin()

    def _leave_section(self, *, is_opened: bool, any_whole: bool) -> None:
        """Something else has come where the section's closer should be."""
        self._scan.seek(self._call.start)
        self.closer_pending = any_whole
        if any_whole and is_opened:
            self._call.report_after_call(Slip.MISSING_SECTION_CLOSER)

    # Broken calls

    def _turn_into_text(self, error: MalformedCall) -> Steps[Mark]:
        """Send a broken call as content. It runs to the next closer or opener, whatever quotes it has.

        Returns the mark at which it ends. Only the call's own closer is consumed.
        """
        scan = self._scan
        call = self._call
        may_have_started = call.give_up()
        start = call.start
        text = scan.since(start)
        scan.set_limit(NEVER)
        if scan.origin == NEVER:  # The prompt only mentions a marker.
            call.clear()
            return END
        if scan.ended and not scan.unread(1):
            text = self._before_final_stop_token(text, start)
        # The problem waits a little for the call's end, so that it can give the whole text. A call that may have
        # started is withdrawn before that text is sent, but a mere mention of a marker does not hold up the answer.
        pieces = [text]
        sent = 0
        last = scan.offset + _LOOKAHEAD
        mark = TOO_LONG if error.is_limit else self._try_to_end(pieces, last)
        while mark is None:
            if not may_have_started:
                self._write("".join(pieces[sent:]))
                sent = len(pieces)
            yield None
            mark = self._try_to_end(pieces, last)
        call.withdraw(error.fault, "".join(pieces), error.detail)
        self._write("".join(pieces[sent:]))
        if mark is TOO_LONG:
            mark = yield from self._stream_to_end()
        if may_have_started and (mark is SECTION or isinstance(mark, CallOpener) or self._holds_opener(text)):
            self.broke_around_opener = True
        call.spans.broken_call(start, is_closed=mark is not END and mark is not BOUNDARY)
        return mark

    def _holds_opener(self, text: str) -> bool:
        return len(self._compiled.call_opener.findall(text)) > 1

    def _stream_to_end(self) -> Steps[Mark]:
        while True:
            pieces: list[str] = []
            mark = self._try_to_end(pieces, NEVER)
            self._write("".join(pieces))
            if mark is not None:
                return mark
            yield None

    def _try_to_end(self, pieces: list[str], last: int) -> Mark | None:
        mark = self._scan.try_until(self._compiled.broken_end, pieces.append, last)
        if mark is CLOSE:
            pieces.append(self._scan.take())
        return mark

    def _before_final_stop_token(self, text: str, start: int) -> str:
        """A string that never ends has taken the stop token too, which is markup."""
        stop_token = self._compiled.final_stop_token.search(text, max(len(text) - _LOOKAHEAD, 0))
        if stop_token is None:
            return text
        self._scan.seek(start + stop_token.start())
        return text[: stop_token.start()]

    def report_cut(self) -> None:
        call = self._call
        call.flush()
        self._scan.advance(len(self._scan.unread()))
        text = self._scan.since(call.start)
        call.note_markup()
        if call.has_started() or text.strip(WHITESPACE):
            call.spans.broken_call(call.start, is_closed=False)
            call.withdraw(Fault.CUT_CALL, text)

    def _write(self, text: str) -> None:
        self._prose.write_to(self._content, text)
