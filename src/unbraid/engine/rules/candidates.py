"""Text that looks like calls but may not be: calls with no marker, and calls that are quoted.

A candidate that fails is read again as text. No candidate may begin inside a failed one, which keeps the time linear.
"""

from typing import Final

from unbraid.engine.output.calls import CallBuilder, Tentative
from unbraid.engine.rules.blocks import Blocks, begins_block
from unbraid.engine.rules.broken import BrokenCalls
from unbraid.engine.rules.compiled import ANSWER_END, REASONING_END, CompiledFormat
from unbraid.engine.rules.prose import Prose
from unbraid.engine.rules.styles import CallOpener
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import NEVER, NO_CHAR, Broken, Cut, Steps
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.events import Problem
from unbraid.message import collect
from unbraid.tools.guessing import keys_fit

_TICKS_END: Final = RunEnd("`~")
_LANGUAGE_END: Final = RunEnd(r"\w")
_LONGEST_FENCE_LINE: Final = 32
_QUOTE_ENDS: Final = ("`", "~~~")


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
        self._no_mention_before = 0
        self._first_end = 0  # of the first tentative block, once that has been read

    def allows_call_at(self, offset: int) -> bool:
        return offset >= self._no_call_before

    def allows_tentative_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_tentative_before

    def allows_fence_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_fence_before

    def allows_mention_at(self, offset: int) -> bool:
        return offset >= self._no_mention_before and self._call.offer.is_known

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
                call.withdraw(error.kind, error.message, scan.since(call.start))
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

    def tentative(self, are_real: Steps[bool], fenced: bool = False) -> Steps[bool]:
        """Run steps that read calls and say whether they are real. If they are not, they are text."""
        start = self._scan.offset
        region_ends = _QUOTE_ENDS if self._prose.is_quoted() else self._compiled.reasoning_closers
        attempt = self._call.begin_tentative(region_ends)
        self._first_end = 0
        try:
            is_real = (yield from are_real) and self._is_sound(attempt)
        except Broken:
            is_real = False
        except Cut:
            # Had the output gone on, what looks like a call in the rest might have proved to be inside a string.
            is_real = False
            self._no_call_before = NEVER
        if is_real:
            self._call.keep(attempt)
        else:
            self._call.discard(attempt)
            self._blocks.forget_closer()
            self._read_again(start, fenced)
        self._scan.release()
        return is_real

    def _is_sound(self, attempt: Tentative) -> bool:
        if self._call.made == attempt.made_before:
            return False
        return not any(isinstance(event, Problem) and event.kind == "unknown_tool" for event in attempt.events)

    def _read_again(self, start: int, fenced: bool) -> None:
        scan = self._scan
        reached = max(scan.offset, start + 1)
        if fenced:
            self._no_fence_before = reached
            scan.rewind(start)
            return
        self._no_tentative_before = reached
        # Markers inside whole calls are data. Inline code, though, ends with the line of its first call.
        scan.rewind(self._first_end if self._first_end and self._prose.quoting.ticks else self._call.start)
        self._prose.write(scan.since(start))

    def mention(self, mark: Mark) -> Steps[None]:
        """Send the markers as text, if they stand around an unoffered word in a sentence. Otherwise consume nothing."""
        scan = self._scan
        start = scan.offset
        attempt = self._call.begin_tentative((), is_mention=True)
        try:
            scan.take()
            yield from self._blocks.attempt(mark)
            is_mention = _has_no_arguments(attempt) and (yield from scan.peek()) not in (NO_CHAR, "\n", "\r", "<")
        except Broken:
            is_mention = False
        except Cut:
            is_mention = _has_no_arguments(attempt)
            if is_mention:
                self._no_call_before = NEVER
        self._call.discard(attempt)
        self._blocks.forget_closer()
        if is_mention:
            self._prose.write(scan.since(start))
        else:
            self._no_mention_before = start + 1
            scan.rewind(start)
        scan.release()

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
        return (yield from self._output_ends(fenced)) and self._fit(
            "the calls were written inside the reasoning", start
        )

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
        mark = yield from scan.expect(self._compiled.closers)
        if mark is OTHER or mark is END or fenced:
            scan.back()
            is_real = is_whole_answer and (yield from self._output_ends(fenced))
        else:
            self._call.spans.closer_came(is_its_own=mark is CLOSE)
            yield from style.delimiters.wait_past_closers(scan)
            is_real = True
        return is_real and self._fit("the call's opening tag was missing", start)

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

    def _fit(self, mistake: str, start: int) -> bool:
        """Whether the tentative calls fit their tools, as those of a slip must. If so, the slip is reported."""
        call = self._call
        made = collect(call.tentative.events if call.tentative else ()).tool_calls
        if not all(keys_fit(each.name, each.arguments, call.offer) for each in made):
            return False
        call.report_after_call(mistake, self._scan.since(start))
        return True


def _has_no_arguments(attempt: Tentative) -> bool:
    return [call.arguments for call in collect(attempt.events).tool_calls] == ["{}"]
