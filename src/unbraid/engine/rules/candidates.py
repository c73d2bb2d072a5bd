"""Text that looks like calls but may not be: calls with no marker, and calls that are quoted.

A candidate that fails is read again as text. No candidate may begin inside a failed one, which keeps the time linear.
"""

from typing import Final

from unbraid.engine.output.calls import CallBuilder, Tentative
from unbraid.engine.rules.blocks import Blocks, begins_block
from unbraid.engine.rules.broken import BrokenCalls
from unbraid.engine.rules.compiled import ANSWER_END, CallOpener, CompiledFormat
from unbraid.engine.rules.prose import Prose
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.scanner import NEVER, Broken, Cut, Steps
from unbraid.events import Problem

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
        self._first_end = 0  # of the first tentative block, once that has been read

    def allows_call_at(self, offset: int) -> bool:
        return offset >= self._no_call_before

    def allows_tentative_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_tentative_before

    def allows_fence_at(self, offset: int) -> bool:
        return offset >= self._no_call_before and offset >= self._no_fence_before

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

    def tentative(self, calls_end_output: Steps[bool], fenced: bool = False) -> Steps[bool]:
        """Run steps that read quoted calls, which are real only if they end the output. Returns whether they were."""
        start = self._scan.offset
        attempt = self._call.begin_tentative(
            _QUOTE_ENDS if self._prose.is_quoted() else self._compiled.reasoning_closers
        )
        self._first_end = 0
        try:
            is_real = (yield from calls_end_output) and self._is_sound(attempt)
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
        if self._scan.cut or self._call.made == attempt.made_before:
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
        scan.rewind(self._first_end if self._first_end and self._prose.ticks else self._call.start)
        self._prose.write(scan.since(start))

    def calls_to_the_end(self, fenced: bool) -> Steps[bool]:
        scan = self._scan
        if fenced:
            fence, _ = yield from scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
            if len(fence) < 3:
                return False
            yield from scan.field(_LANGUAGE_END, _LONGEST_FENCE_LINE)
        while True:
            mark = yield from scan.expect(self._compiled.block)
            if not begins_block(mark):
                break
            yield from self._blocks.attempt(mark)
            self._first_end = self._first_end or self._call.start
        if fenced:
            yield from scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
        if (yield from scan.expect(self._compiled.answer_end)) is not ANSWER_END:
            scan.back()
        return (yield from self._prose.only_stop_tokens_remain())
