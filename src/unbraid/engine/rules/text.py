"""The reading rules for an output that is text with markers in it.

`read` streams prose up to the next marker, and asks what that marker is *here*. The same `</think>` ends the reasoning
on a line of its own, and is text between quotes.
"""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.compiled import (
    ANSWER,
    ANSWER_END,
    MISSING_OPENER,
    REASONING_END,
    TICK,
    CallOpener,
    CompiledFormat,
    ReasoningOpener,
    begins_block,
)
from unbraid.engine.headers import STOP
from unbraid.engine.markers import END, OTHER, Mark, MarkerSet
from unbraid.engine.rules.markdown import Fence, Place, count_quotes
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanner import NEVER, Search, Steps
from unbraid.engine.slips import Slip
from unbraid.engine.syntax.delimiters import BOUNDARY
from unbraid.tools.offered import Tools

_BEGINS_AN_ANSWER: Final = (OTHER, TICK, STOP, MISSING_OPENER)
_TICKS: Final = re.compile("`+")
_LINE_END: Final = MarkerSet((BOUNDARY, "\n"))
_LONGEST_LINE: Final = 1024
_LONGEST_PROMPT_END: Final = 256


class TextTurn(Turn):
    def __init__(self, compiled: CompiledFormat, tools: Tools, options: Options) -> None:
        super().__init__(compiled, tools, options)
        self._open_pair: ReasoningOpener | None = None
        self._has_reasoned = False
        self._answer_is_open = False
        self._has_answered = False
        self._fence_end = 0  # in reasoning, closers before this offset are known to stand in a closed fence

    def in_reasoning(self) -> bool:
        return self._open_pair is not None

    def resume_after_marker(self, prompt: str) -> bool:
        tail = prompt[-_LONGEST_PROMPT_END:].rstrip(WHITESPACE)
        for marker, pair in self._compiled.left_open_by.items():
            if tail.endswith(marker):
                self._open_pair = pair
                self._has_reasoned = pair is None
                if pair is not None:
                    self._prose.enter(self._reasoning)
                    if self._reasoning is not self._content:
                        self._reasoning.markup(trims=True)
                return True
        return False

    def read(self) -> Steps[None]:
        scan = self.scan
        names = self._name_beginnings()
        while not scan.ended or scan.unread(1):
            markers, first = self._markers(names)
            if self._constrained_answer and self._open_pair is None and (yield from self._answer_begins(markers)):
                yield from self._answer_as_data()
                return
            mark = yield from self._prose.read(markers, first)
            if mark is END:
                break
            if begins_block(mark):
                yield from self._calls(mark)
            elif isinstance(mark, ReasoningOpener):
                self._open_reasoning(mark)
            elif mark is REASONING_END:
                yield from self._close_reasoning()
            elif mark is STOP:
                yield from self._stop_tokens()
            elif mark is ANSWER:
                self._open_answer()
            elif mark is ANSWER_END:
                yield from self._close_answer()
            elif mark is TICK:
                yield from self._fence()
            elif mark is MISSING_OPENER:
                yield from self._json_in_text()
            else:
                self._late_closer(mark)
        self._prose.channel.finish()

    def _name_beginnings(self) -> str | None:
        """The last part of a `TextState`."""
        tools = self.call.tools
        limits = self.call.limits
        if limits.call_length < 512 or limits.name_length < 64:  # Even `[link]` might pass such a limit.
            return None
        if not self._compiled.has_markerless_python:
            return ""
        if not tools.is_known:
            return r"\w"
        return "|".join(sorted({rf"{re.escape(name[0])}(?:{re.escape(name[1:2])}|\Z)" for name in tools.by_name()}))

    def _markers(self, names: str | None) -> tuple[MarkerSet, MarkerSet | None]:
        """What can end the text here, and what can before any text: an answer that is one fence may hold calls."""
        compiled = self._compiled
        tools = self.call.tools
        pair = self._open_pair
        lacks_opener = compiled.opener_may_be_missing and tools.allows_calls and tools.is_known
        needs_no_marker = pair is None and (lacks_opener or (compiled.has_markerless_calls and tools.allows_calls))
        after_call = self.call.made > 0
        in_any_fence = needs_no_marker and compiled.format.fenced_calls
        if self._blocks.closer_pending:  # Then even a bracket that is no call has an effect: the closer is not awaited.
            names = None
        markers = compiled.in_text((pair, tools.allows_calls, lacks_opener, after_call, in_any_fence, names))
        if not needs_no_marker or after_call or in_any_fence:
            return markers, None
        return markers, compiled.in_text((None, tools.allows_calls, lacks_opener, False, True, names))

    def _answer_begins(self, markers: MarkerSet) -> Steps[bool]:
        """Whether text comes next, and not markup."""
        with self.scan.lookahead():
            mark = yield from self.scan.peek_marker(markers)
            if isinstance(mark, CallOpener):
                # `{"a": 1}` in Llama's format: it was tried as a call and was none, so it is the answer.
                return not self.scan.may_try(Search.CALL)
            return mark in _BEGINS_AN_ANSWER

    # Calls

    def _calls(self, mark: Mark) -> Steps[None]:
        scan = self.scan
        prose = self._prose
        speculator = self._speculator
        in_reasoning = self._open_pair is not None and not self._compiled.format.calls_in_reasoning
        if in_reasoning or prose.in_code():
            return self._draft(is_fenced=False) if speculator.may_be_draft() else self._as_text()
        place = prose.place()
        markerless = mark if isinstance(mark, CallOpener) and mark.is_markerless else None
        # `Use [f(a=1)]`, or `x = ([f(a=1)`: with no marker, it is text even if nothing follows.
        if (
            markerless
            and place is not Place.FREE
            and (place is Place.SENTENCE or prose.markdown().after_opening_sign())
        ):
            scan.rule_out(Search.CALL, scan.offset + 1)
        if not scan.may_try(Search.CALL):
            return prose.pass_json() if markerless else self._as_text()
        lacks_section = isinstance(mark, CallOpener) and self._compiled.format.section is not None
        if lacks_section and not speculator.may_be_draft():  # Its section was quoted, and has become text.
            return self._as_text()
        if (place is not Place.FREE or self._blocks.broke_around_opener) and scan.may_try(Search.EXAMPLE):
            return speculator.example(place)
        if markerless:
            return speculator.markerless(markerless)
        if lacks_section and prose.is_in_line():
            return self._calls_in_text(speculator.closed_by_section(mark), is_fenced=False)
        self.call.begin()
        return self._blocks.read(self._blocks.attempt(mark))

    def _as_text(self) -> Steps[None]:
        self._prose.write(self.scan.take())
        yield from ()

    def _draft(self, *, is_fenced: bool) -> Steps[None]:
        prose = self._prose
        markdown = prose.markdown()
        in_code = prose.in_code()
        in_sentence = prose.is_in_line() and (in_code or markdown.last_char() == " ")
        in_reasoning = self._open_pair is not None
        is_whole_answer = markdown.begins_fenced_answer() and not self.call.made
        are_real = self._speculator.calls_to_the_end(
            is_fenced=is_fenced, in_sentence=in_sentence, in_reasoning=in_reasoning and not in_code
        )
        in_open_code = in_code and not (in_reasoning or is_whole_answer)
        if (yield from self._speculator.draft(are_real, is_fenced=is_fenced, in_open_code=in_open_code)):
            prose.channel.markup(trims=True)
            self._open_pair = None

    def _json_in_text(self) -> Steps[None]:
        """`{"name": …`, in a format whose models sometimes leave out `<tool_call>`."""
        prose = self._prose
        if prose.in_code() or not self._speculator.may_be_draft() or prose.place() in (Place.SENTENCE, Place.SET_OFF):
            return self._as_text()
        return self._calls_without_opener(is_fenced=False)

    def _calls_without_opener(self, *, is_fenced: bool) -> Steps[None]:
        is_whole_answer = not (self._prose.has_text or self.call.made)
        are_real = self._speculator.calls_without_opener(is_whole_answer=is_whole_answer, is_fenced=is_fenced)
        return self._calls_in_text(are_real, is_fenced=is_fenced)

    def _calls_in_text(self, are_real: Steps[bool], *, is_fenced: bool) -> Steps[None]:
        if (yield from self._speculator.draft(are_real, is_fenced=is_fenced)):
            self.call.note_markup()

    def _fence(self) -> Steps[None]:
        """Models that need no marker put their calls in a fence, which is then all of the answer."""
        is_too_late = self._prose.has_text and not self._compiled.format.fenced_calls
        if is_too_late or not (self.scan.may_try(Search.CALL) and self.scan.may_try(Search.FENCED_CALLS)):
            self._prose.pass_ticks()
        elif self._compiled.has_markerless_calls:
            yield from self._draft(is_fenced=True)
        else:
            yield from self._calls_without_opener(is_fenced=True)

    def _late_closer(self, mark: Mark) -> None:
        """A call's closer, after text that came too early or after another closer."""
        marker = self.scan.take()
        is_pending = self._blocks.closer_pending
        if self._prose.in_code() or not (is_pending or self._prose.channel.is_blank):  # `The tag </tool_call> ends it`
            self._prose.write(marker)
            return
        if not is_pending:
            self.call.report(Slip.SURPLUS_CLOSER, marker)
        self.call.note_markup()
        self._blocks.late_closer_came(mark)

    def _stop_tokens(self) -> Steps[None]:
        """Stop tokens that do not end the output. After a call they end the turn, unless another call follows."""
        prose = self._prose
        follows_call = self.call.made > 0 and self._open_pair is None
        if follows_call and prose.place() is Place.FREE and not prose.in_code():
            with self.scan.lookahead():
                yield from prose.only_stop_tokens_remain()
                following = yield from self.scan.peek_marker(self._compiled.block)
            if not begins_block(following) or (isinstance(following, CallOpener) and following.is_markerless):
                yield from self._invented_turn()
                return
        prose.pass_stop_tokens()

    # Reasoning

    def _names_marker(self) -> bool:
        """`The regex removes <think> blocks.` In the answer, an indented line may show a whole turn."""
        prose = self._prose
        if not prose.has_text:
            return False
        return prose.is_in_line() or (self._open_pair is None and prose.markdown().is_indented())

    def _open_reasoning(self, pair: ReasoningOpener) -> None:
        prose = self._prose
        marker = self.scan.take()
        was_closed = self._open_pair is None
        reopens = was_closed and self._has_reasoned
        if self._names_marker() or prose.in_code() or (reopens and self._compiled.format.reasons_once):
            prose.write(marker)
            return
        if reopens or not was_closed:
            self.spans.marker_repeats()
        self._reasoning_marker(marker, encloses_reasoning=True)
        if was_closed:
            self._open_pair = pair
            prose.enter(self._reasoning)

    def _close_reasoning(self) -> Steps[None]:
        prose = self._prose
        marker = self.scan.take()
        was_open = self._open_pair is not None
        if was_open and (yield from self._closer_is_quoted()):
            prose.write(marker)
            return
        if not was_open and (self._names_marker() or prose.in_code()):
            # `Easy.</think>Four.` most likely ends reasoning that the prompt opened.
            may_need_prompt = prose.place() is Place.FREE and not (self._has_reasoned or prose.in_code())
            prose.write(marker)
            if may_need_prompt and self._content.has_sent:
                self.call.report(Slip.UNOPENED_REASONING, marker)
            return
        if not was_open and prose.has_text and self._content.has_sent:
            self.call.report(Slip.UNOPENED_REASONING, marker)
        elif was_open and marker in self._compiled.answer_closers:
            self.call.report(Slip.ANSWER_IN_REASONING, marker)
        if self._has_reasoned and not was_open:
            self.spans.marker_repeats()
        self._reasoning_marker(marker, encloses_reasoning=was_open)
        self._open_pair = None
        self._has_reasoned = True
        prose.enter(self._content)

    def _closer_is_quoted(self) -> Steps[bool]:
        """`split("</think>")`. A quote that is never closed must not swallow the answer, so its end has to be seen."""
        scan = self.scan
        markdown = self._prose.markdown()
        fence = markdown.fence()
        if fence is not None:
            return (yield from self._is_in_closed_fence(fence))
        ticks = markdown.ticks()
        if markdown.after_opening_sign() and markdown.last_char() in "'‘" and (yield from scan.peek()) in ("'", "’"):
            return True
        if not (ticks or markdown.line_has_open_quote()):
            return False
        with scan.lookahead():
            line, _ = yield from scan.until(_LINE_END, _LONGEST_LINE)
        # In ``a lone ` here</think>Use `x`.``, the rest of the line has pairs of its own.
        if ticks:
            return line.startswith("`") or [len(run) for run in _TICKS.findall(line)].count(ticks) % 2 == 1
        return count_quotes(line) % 2 == 1

    def _is_in_closed_fence(self, fence: Fence) -> Steps[bool]:
        """Whether the fence closes, and the reasoning after it."""
        scan = self.scan
        if not scan.may_try(Search.FENCE_END):
            return scan.offset < self._fence_end
        with scan.lookahead():
            fence_end, mark = yield from self._find_end_of(fence)
            if fence_end:
                _, mark = yield from scan.until(self._compiled.own_reasoning_end)
            is_quoted = bool(fence_end) and (mark is not END or scan.cut)
            if scan.cut and mark is END and not is_quoted:  # The fence might have closed, around any call that follows.
                scan.rule_out(Search.CALL, NEVER)
            self._fence_end = fence_end if is_quoted else 0
            scan.rule_out(Search.FENCE_END, fence_end if is_quoted else scan.offset)
            return is_quoted

    def _find_end_of(self, fence: Fence) -> Steps[tuple[int, Mark]]:
        """The offset of its closing line, or 0; and the mark that ends the last line that was read."""
        scan = self.scan
        _, mark = yield from scan.until(_LINE_END)
        while mark is not END:
            scan.take()
            line, mark = yield from scan.until(_LINE_END)
            if fence.is_closed_by(line):
                return scan.offset, mark
            if line.lstrip().startswith(fence.run):
                if not fence.is_closed_by(line.partition("<")[0]):
                    break  # ```python opens a fence of the answer, so this one was never closed.
                scan.seek(scan.offset - len(line))  # ```</think>
                return scan.offset, mark
        return 0, mark

    def _reasoning_marker(self, marker: str, *, encloses_reasoning: bool) -> None:
        if self._reasoning is self._content:
            self._prose.write(marker)
            return
        self._content.markup(trims=True)
        self._reasoning.markup(trims=True)
        if encloses_reasoning:
            self.spans.markup_of(self._reasoning, len(marker))

    # A wrapper around the answer

    def _open_answer(self) -> None:
        marker = self.scan.take()
        if self._prose.has_text and not self._content.is_blank:  # In the answer, `<response>` is somebody's XML.
            self._prose.write(marker)
            return
        self._content.markup(trims=self._compiled.answer_is_padded)
        if self._answer_is_open or self._has_answered:
            self.spans.marker_repeats()
        self._answer_is_open = True

    def _close_answer(self) -> Steps[None]:
        scan = self.scan
        prose = self._prose
        marker = scan.take()
        with scan.lookahead():
            if prose.in_code():
                is_markup = yield from prose.only_stop_tokens_remain()
            else:
                is_markup = self._answer_is_open or (yield from scan.expect(self._compiled.after_answer)) is not OTHER
        if not is_markup:
            prose.write(marker)
            return
        self._content.markup(trims=self._compiled.answer_is_padded)
        if self._has_answered:
            self.spans.marker_repeats()
        self._answer_is_open = False
        self._has_answered = True
        prose.enter(self._content)
