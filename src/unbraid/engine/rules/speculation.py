"""Text that looks like calls but may not be. It is read as calls with nothing sent, and read again as text if need be.

There are three questions:

- A call with no marker, such as `[f(a=1)]`, is real once it has a call's shape and an offered name.
- A *draft*, in reasoning or in code, is real only if it ends the output.
- An *example*, in a quotation or a sentence, is text if prose follows it.

No attempt may begin inside a failed one of its kind, which keeps the time linear.
"""

from typing import Final

from unbraid.engine.compiled import REASONING_END, SECTION_END, CallOpener, CompiledFormat, begins_block
from unbraid.engine.markers import END, OTHER, Mark, RunEnd
from unbraid.engine.output.call import CallBuilder, Speculation
from unbraid.engine.rules.calls import Blocks
from unbraid.engine.rules.markdown import Place
from unbraid.engine.rules.prose import Prose
from unbraid.engine.scanner import NEVER, Search, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip, Truncated
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.message import collect

_TICKS_END: Final = RunEnd("`~")
_WORD_END: Final = RunEnd(r"\w")
_LONGEST_WORD: Final = 32


class Speculator:
    def __init__(self, compiled: CompiledFormat, call: CallBuilder, prose: Prose, blocks: Blocks) -> None:
        self._compiled = compiled
        self._call = call
        self._scan = call.scan
        self._prose = prose
        self._blocks = blocks
        self._first_end = 0  # of a draft's first block, once that has been read

    def may_be_draft(self) -> bool:
        return self._scan.may_try(Search.CALL) and self._scan.may_try(Search.DRAFT)

    # No marker

    def markerless(self, opener: CallOpener) -> Steps[None]:
        """Read calls that have no marker, or consume nothing if this is an ordinary answer."""
        scan = self._scan
        call = self._call
        start = scan.offset
        made_before = call.made
        call.begin()
        try:
            yield from self._blocks.attempt(opener)
        except MalformedCall as error:
            if call.is_committed or error.is_limit:
                call.flush()
                call.spans.broken_call(call.start, is_closed=False)
                call.withdraw(error.fault, scan.since(call.start), error.detail)
            scan.rule_out(Search.CALL, max(scan.offset, start + 1))
            scan.seek(call.start)
        except Truncated:
            if call.is_committed or call.tools.has(call.name) or call.made > made_before:
                self._blocks.report_cut()
            else:  # `{"na` may as well begin an answer.
                scan.rule_out(Search.CALL, NEVER)
                scan.seek(call.start)
        call.clear()
        scan.set_limit(NEVER)

    # Drafts

    def draft(self, are_real: Steps[bool], *, is_fenced: bool = False, in_open_code: bool = False) -> Steps[bool]:
        """Run steps that read calls and say whether they are real. If they are not, they are text."""
        scan = self._scan
        call = self._call
        self._first_end = 0
        with scan.lookahead() as attempt:
            attempt.keep()
            speculation = call.speculate()
            try:
                would_be_real = (yield from are_real) and self._fit_their_schemas(speculation)
            except MalformedCall:
                would_be_real = False
            except Truncated:
                # Had the output gone on, what looks like a call in the rest might have proved to be inside a string.
                would_be_real = False
                scan.rule_out(Search.CALL, NEVER)
            call.end_speculation(speculation, is_real=would_be_real and not in_open_code)
            if would_be_real and not in_open_code:
                return True
            lost = scan.since(attempt.start) if would_be_real else ""
            self._blocks.forget_closer()
            scan.rule_out(Search.FENCED_CALLS if is_fenced else Search.DRAFT, max(scan.offset, attempt.start + 1))
            # Markers inside whole calls are data. Inline code, though, ends with the line of its first call.
            ends_early = self._first_end and not lost and self._prose.markdown().ticks()
            scan.seek(attempt.start if is_fenced else self._first_end if ends_early else call.start)
            self._prose.write(scan.since(attempt.start))
            if lost:
                call.report(Fault.CALL_IN_OPEN_CODE, lost)
            return False

    def _fit_their_schemas(self, speculation: Speculation) -> bool:
        """No grammar has held these calls, so each must fit its whole schema."""
        calls = collect(speculation.events).tool_calls
        return bool(calls) and all(self._call.tools.validates(each.name, each.arguments) for each in calls)

    def calls_to_the_end(self, *, is_fenced: bool, in_sentence: bool, in_reasoning: bool) -> Steps[bool]:
        """`<think>I will look. <tool_call>…</tool_call>`, and then the output's end, or only `</think>`."""
        scan = self._scan
        start = scan.offset
        if is_fenced and not (yield from self._fence_opens()):
            return False
        while begins_block(mark := (yield from scan.peek_marker(self._compiled.block))):
            lacks_section = isinstance(mark, CallOpener) and self._compiled.format.section is not None
            yield from self._blocks.attempt(mark)
            if lacks_section and in_sentence and self._blocks.closer_pending:
                return False
            self._first_end = self._first_end or self._call.start
        is_closed = in_reasoning and (yield from scan.expect(self._compiled.reasoning_end)) is REASONING_END
        if not (yield from self._output_ends(is_fenced=is_fenced)):
            return False
        if is_closed:
            self._call.report_after_call(Slip.CALLS_IN_REASONING, scan.since(start))
        elif in_reasoning:
            self._call.spans.reasoning_is_left()
        return True

    def closed_by_section(self, opener: Mark) -> Steps[bool]:
        """`Checking.<function=f>…</function></tool_call>`: in a line, only the section's closer makes that a call."""
        yield from self._blocks.attempt(opener)
        return not self._blocks.closer_pending

    def calls_without_opener(self, *, is_whole_answer: bool, is_fenced: bool) -> Steps[bool]:
        """`{"name": "f", "arguments": {}}` is real if a closer follows it, or if it is all of the answer."""
        scan = self._scan
        call = self._call
        start = scan.offset
        if is_fenced and not (yield from self._fence_opens()):
            return False
        style = self._compiled.json_style()
        call.open(is_markerless=True)
        while True:
            call.spans.call_opens(scan.offset)
            yield from style.reader.read(call)
            if not (is_whole_answer and (yield from scan.peek_char()) == "{"):  # Some write one on each line.
                break
        mark = yield from scan.peek_marker(self._compiled.closers)
        if mark is OTHER or mark is END or is_fenced:
            if not (is_whole_answer and (yield from self._output_ends(is_fenced=is_fenced))):
                return False
        else:
            scan.take()
            call.spans.closer_came(is_its_own=mark is CLOSE)
            yield from style.delimiters.after_closers(scan)
        call.report_after_call(Slip.MISSING_OPENER, scan.since(start))
        return True

    def _fence_opens(self) -> Steps[bool]:
        fence, _ = yield from self._scan.until(_TICKS_END, _LONGEST_WORD)
        if len(fence) < 3:
            return False
        yield from self._scan.until(_WORD_END, _LONGEST_WORD)  # its language
        return True

    def _output_ends(self, *, is_fenced: bool) -> Steps[bool]:
        if is_fenced:
            yield from self._scan.until(_TICKS_END, _LONGEST_WORD)
        yield from self._scan.expect(self._compiled.answer_end)
        return (yield from self._prose.only_stop_tokens_remain())

    # Examples

    def example(self, place: Place) -> Steps[None]:
        """Send calls as text if prose follows them, and a marker that no call follows. Otherwise consume nothing."""
        scan = self._scan
        with scan.lookahead() as attempt:
            speculation = self._call.speculate()
            end = yield from self._end_of_example(place, speculation)
            self._call.end_speculation(speculation, is_real=False)
            self._blocks.forget_closer()
            if end == attempt.start:
                scan.rule_out(Search.EXAMPLE, max(scan.offset, end + 1))
                return
            attempt.keep()
            scan.seek(end)
            scan.rule_out(Search.CALL, end)
            self._prose.write(scan.since(attempt.start))

    def _end_of_example(self, place: Place, speculation: Speculation) -> Steps[int]:
        """Where the text ends that is only an example: where it begins, if it is none."""
        scan = self._scan
        call = self._call
        start = end = scan.offset
        try:
            while (mark := (yield from scan.peek_marker(self._compiled.block_or_closer))) not in (OTHER, END):
                with scan.lookahead():
                    scan.take()
                    after_marker = scan.offset
                try:
                    yield from self._block_or_closer(mark)
                except MalformedCall as error:
                    if error.is_limit and error.fault is not Fault.KEY_TOO_LONG:
                        return start
                    if call.is_markerless:  # Such a call is never repaired.
                        return end if place is Place.FREE else max(scan.offset, start + 1)
                    if not self._began_call(error, after_marker):  # `The tag <tool_call> opens a call`
                        return scan.offset if end == start and place is not Place.FREE else end
                    yield from self._skip_broken_call()
                end = scan.offset
            if (yield from self._output_ends(is_fenced=False)):
                if place is Place.SET_OFF:
                    return start if self._fit_their_schemas(speculation) else end
                return end if place is Place.SENTENCE and self._is_only_a_name(speculation, start) else start
            return start if (yield from self._is_last_word(place)) else end
        except MalformedCall:
            return start
        except Truncated:
            if call.made == speculation.made and place is not Place.SET_OFF:
                return start
            scan.rule_out(Search.CALL, NEVER)  # Had the output gone on, prose might have followed.
            return max(end, start + 1)

    def _block_or_closer(self, mark: Mark) -> Steps[None]:
        if begins_block(mark):
            yield from self._blocks.attempt(mark)
        else:
            self._scan.take()
            self._call.begin()

    def _is_only_a_name(self, speculation: Speculation, start: int) -> bool:
        """`The tag that lists them is <function=list_rooms>`, with neither arguments nor a closer."""
        message = collect(speculation.events)
        lacks_closer = any(problem.code == "missing_closer" for problem in message.problems)
        has_no_arguments = [call.arguments for call in message.tool_calls] == ["{}"]
        return lacks_closer and has_no_arguments and not any(sign in self._scan.since(start) for sign in "{(")

    def _began_call(self, error: MalformedCall, after_marker: int) -> bool:
        if error.subject or self._call.tools.has(self._call.name) or self._scan.try_peek() in ("{", "["):
            return True
        return any(sign in self._scan.since(after_marker) for sign in '{("=')

    def _skip_broken_call(self) -> Steps[None]:
        """It may yet be repaired, so it counts like a whole one."""
        self._call.clear()
        self._call.begin()
        _, mark = yield from self._scan.until(self._compiled.stray_end)
        if mark is CLOSE or mark is SECTION_END:
            self._scan.take()

    def _is_last_word(self, place: Place) -> Steps[bool]:
        """`Some text before CALL after`. Where models call in running text, one more word does not make a sentence."""
        if place is not Place.SENTENCE or not self._compiled.format.keeps_space:
            return False
        word, _ = yield from self._scan.until(_WORD_END, _LONGEST_WORD)
        return bool(word) and (yield from self._prose.only_stop_tokens_remain())
