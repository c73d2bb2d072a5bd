"""Text that looks like calls but may not be: calls with no marker, and calls that are quoted.

A candidate that fails is read again as text. No candidate may begin inside a failed one, which keeps the time linear.
"""

from typing import Final

from unbraid.engine.output.calls import CallBuilder, Tentative
from unbraid.engine.rules.blocks import Blocks, begins_block
from unbraid.engine.rules.broken import BrokenCalls
from unbraid.engine.rules.compiled import ANSWER_END, REASONING_END, SECTION_END, CompiledFormat
from unbraid.engine.rules.markdown import Place
from unbraid.engine.rules.prose import Prose
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import NEVER, Broken, Cut, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.engine.syntax.styles import CallOpener
from unbraid.message import collect

_TICKS_END: Final = RunEnd("`~")
_LANGUAGE_END: Final = RunEnd(r"\w")
_CLOSERS: Final = (CLOSE, SECTION_END)
_LONGEST_FENCE_LINE: Final = 32
_WORD_END: Final = RunEnd(r"\w")


class Candidates:
    def __init__(
        self, compiled: CompiledFormat, call: CallBuilder, prose: Prose, blocks: Blocks, broken: BrokenCalls
    ) -> None:
        self._compiled = compiled
        self._call = call
        self._scan = call.scan
        self._prose = prose
        self._blocks = blocks
        self._broken = broken
        self._no_call_before = 0
        self._no_tentative_before = 0
        self._no_fence_before = 0
        self._no_example_before = 0
        self._first_end = 0  # of the first tentative block, once that has been read

    def allows_call_at(self, offset: int) -> bool:
        return offset >= self._no_call_before

    def allows_tentative_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_tentative_before

    def allows_fence_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_fence_before

    def allows_example_at(self, offset: int) -> bool:
        return offset >= self._no_example_before

    def refuse_all(self) -> None:
        self._no_call_before = NEVER

    def refuse_bare(self) -> None:
        self._no_call_before = max(self._no_call_before, self._scan.offset + 1)

    def bare(self, opener: CallOpener) -> Steps[None]:
        """Read calls that have no marker, or find that this is an ordinary answer."""
        scan = self._scan
        call = self._call
        start = scan.offset
        made_before = call.made
        call.settle()
        scan.take()
        try:
            yield from self._blocks.attempt(opener)
        except Broken as error:
            if call.ready or error.kind == "limit":
                call.flush()
                call.spans.broken_call(call.start, is_closed=False)
                call.withdraw(error.fault, scan.since(call.start), error.detail)
            self._no_call_before = max(scan.offset, start + 1)
            scan.rewind(call.start)
        except Cut:
            if call.ready or call.offer.has(call.name) or call.made > made_before:
                self._broken.report_cut()
            else:
                self._no_call_before = NEVER
                scan.rewind(call.start)
        call.clear()
        scan.release()

    def tentative(self, are_real: Steps[bool], fenced: bool = False, in_open_code: bool = False) -> Steps[bool]:
        """Run steps that read calls and say whether they are real. If they are not, they are text."""
        start = self._scan.offset
        attempt = self._call.begin_tentative()
        self._first_end = 0
        try:
            is_real = (yield from are_real) and self._is_sound(attempt)
        except Broken:
            is_real = False
        except Cut:
            # Had the output gone on, what looks like a call in the rest might have proved to be inside a string.
            is_real = False
            self._no_call_before = NEVER
        lost = self._scan.since(start) if is_real and in_open_code else ""
        is_real = is_real and not lost
        self._first_end = 0 if lost else self._first_end
        if is_real:
            self._call.keep(attempt)
        else:
            self._call.discard(attempt)
            self._blocks.forget_closer()
            self._read_again(start, fenced)
        if lost:
            self._call.report(Fault.CALL_IN_OPEN_CODE, lost)
        self._scan.release()
        return is_real

    def _is_sound(self, attempt: Tentative) -> bool:
        """No grammar has held these calls, so each must fit its whole schema."""
        calls = collect(attempt.events).tool_calls
        return bool(calls) and all(self._call.offer.validates(each.name, each.arguments) for each in calls)

    def _read_again(self, start: int, fenced: bool) -> None:
        scan = self._scan
        reached = max(scan.offset, start + 1)
        if fenced:
            self._no_fence_before = reached
            scan.rewind(start)
            return
        self._no_tentative_before = reached
        # Markers inside whole calls are data. Inline code, though, ends with the line of its first call.
        scan.rewind(self._first_end if self._first_end and self._prose.markdown.ticks() else self._call.start)
        self._prose.write(scan.since(start))

    def example(self, place: Place) -> Steps[None]:
        """Send calls as text if prose follows them, and a marker that no call follows. Otherwise consume nothing."""
        scan = self._scan
        call = self._call
        start = scan.offset
        attempt = call.begin_tentative()
        end = yield from self._end_of_example(place, attempt)
        reached = max(scan.offset, start + 1)
        call.discard(attempt)
        self._blocks.forget_closer()
        scan.rewind(end)
        if end > start:
            self._no_call_before = max(self._no_call_before, end)
            self._prose.write(scan.since(start))
        else:
            self._no_example_before = reached
            call.note_unconstrained(reached)
        scan.release()

    def _end_of_example(self, place: Place, attempt: Tentative) -> Steps[int]:
        scan = self._scan
        call = self._call
        start = end = scan.offset
        try:
            while begins_block(mark := (yield from scan.expect(self._compiled.after_calls))) or mark in _CLOSERS:
                after_marker = scan.offset
                try:
                    if begins_block(mark):
                        yield from self._blocks.attempt(mark)
                    else:
                        call.settle()
                except Broken as error:
                    if error.kind == "limit" and error.fault is not Fault.KEY_TOO_LONG:
                        return start
                    if call.bare:  # Such a call is never repaired.
                        return max(scan.offset, start + 1) if place is not Place.FREE else end
                    if not self._began_call(error, after_marker):
                        # `The tag <tool_call> opens a call`: the marker is only named.
                        return scan.offset if end == start and place is not Place.FREE else end
                    call.clear()
                    yield from self._skip_broken_call()
                end = scan.offset
            has_prose = not (yield from self._output_ends(fenced=False))
            if place is Place.SET_OFF and not has_prose and not self._is_sound(attempt):
                return end
            return end if has_prose and not (yield from self._is_last_word(place)) else start
        except Broken:
            return start
        except Cut:
            if call.made == attempt.made_before and place is not Place.SET_OFF:
                return start
            self._no_call_before = NEVER  # Had the output gone on, prose might have followed.
            return max(end, start + 1)

    def _began_call(self, error: Broken, after_marker: int) -> bool:
        if error.subject or self._call.offer.has(self._call.name) or self._scan.try_peek() in ("{", "["):
            return True
        return any(sign in self._scan.since(after_marker) for sign in '{("=')

    def _skip_broken_call(self) -> Steps[None]:
        """It may yet be repaired, so it counts like a whole one."""
        self._call.settle()
        _, mark = yield from self._scan.field(self._compiled.stray_end, NEVER)
        if mark in _CLOSERS:
            self._scan.take()

    def _is_last_word(self, place: Place) -> Steps[bool]:
        """`Some text before CALL after`. Where models call in running text, one more word does not make a sentence."""
        if place is not Place.SENTENCE or not self._compiled.format.keeps_space:
            return False
        word, _ = yield from self._scan.field(_WORD_END, _LONGEST_FENCE_LINE)
        return bool(word) and (yield from self._prose.only_stop_tokens_remain())

    # What makes tentative calls real

    def calls_to_the_end(self, fenced: bool, in_sentence: bool, in_reasoning: bool) -> Steps[bool]:
        """Quoted calls, and those in reasoning, are real if they end the output."""
        scan = self._scan
        start = scan.offset
        if fenced and not (yield from self._fence_opens()):
            return False
        while begins_block(mark := (yield from scan.expect(self._compiled.block))):
            is_unwrapped = isinstance(mark, CallOpener) and self._compiled.format.section is not None
            yield from self._blocks.attempt(mark)
            if is_unwrapped and in_sentence and self._blocks.owes_closer:
                return False
            self._first_end = self._first_end or self._call.start
        if not (in_reasoning and (yield from scan.expect(self._compiled.reasoning_end)) is REASONING_END):
            ends = yield from self._output_ends(fenced)
            if ends and in_reasoning:
                self._call.spans.reasoning_is_left()
            return ends
        return (yield from self._output_ends(fenced)) and self._report(Slip.CALLS_IN_REASONING, start)

    def closed_by_wrapper(self, opener: Mark) -> Steps[bool]:
        """Calls without their wrapper, in the middle of a line, are real if its closer follows."""
        self._scan.take()
        yield from self._blocks.attempt(opener)
        return not self._blocks.owes_closer

    def unmarked_calls(self, is_whole_answer: bool, fenced: bool) -> Steps[bool]:
        """Calls in JSON with no opener are real if a closer follows, or if they are all of the answer."""
        scan = self._scan
        start = scan.offset
        if fenced and not (yield from self._fence_opens()):
            return False
        style = self._compiled.json_style()
        self._call.open(bare=True)
        self._call.spans.call_opens(scan.offset)
        yield from style.reader.read(self._call)
        while is_whole_answer and (yield from scan.skip_whitespace()) == "{":  # one on each line
            self._call.spans.call_opens(scan.offset)
            yield from style.reader.read(self._call)
        mark = yield from scan.expect(self._compiled.closers)
        if mark is OTHER or mark is END or fenced:
            scan.back()
            is_real = is_whole_answer and (yield from self._output_ends(fenced))
        else:
            self._call.spans.closer_came(is_its_own=mark is CLOSE)
            yield from style.delimiters.wait_past_closers(scan)
            is_real = True
        return is_real and self._report(Slip.MISSING_OPENER, start)

    def _fence_opens(self) -> Steps[bool]:
        fence, _ = yield from self._scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
        if len(fence) < 3:
            return False
        yield from self._scan.field(_LANGUAGE_END, _LONGEST_FENCE_LINE)
        return True

    def _output_ends(self, fenced: bool) -> Steps[bool]:
        scan = self._scan
        if fenced:
            yield from scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
        if (yield from scan.expect(self._compiled.answer_end)) is not ANSWER_END:
            scan.back()
        return (yield from self._prose.only_stop_tokens_remain())

    def _report(self, slip: Slip, start: int) -> bool:
        self._call.report_after_call(slip, self._scan.since(start))
        return True
