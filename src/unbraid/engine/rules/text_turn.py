"""The reading rules for an output that is text with markers in it."""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.rules.blocks import begins_block
from unbraid.engine.rules.compiled import (
    ANSWER,
    ANSWER_END,
    REASONING_END,
    UNMARKED,
    CompiledFormat,
    ReasoningOpener,
)
from unbraid.engine.rules.fast_candidates import (
    FARTHEST_LOOK,
    leave_room_for_shortcuts,
    may_begin_calls,
    name_beginnings,
)
from unbraid.engine.rules.json_answer import pass_json
from unbraid.engine.rules.markdown import Place, count_quotes
from unbraid.engine.rules.prose import STOP, TICK
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import NEVER, Steps
from unbraid.engine.slips import Slip
from unbraid.engine.syntax.delimiters import BOUNDARY
from unbraid.engine.syntax.styles import CallOpener
from unbraid.tools.offer import Offer

_TICKS: Final = re.compile("`+")
_LINE_END: Final = MarkerSet((BOUNDARY, "\n"))
_LONGEST_LINE: Final = 1024
_LONGEST_PROMPT_END: Final = 256


class TextTurn(Turn):
    def __init__(self, compiled: CompiledFormat, offer: Offer, options: Options) -> None:
        super().__init__(compiled, offer, options)
        self._open_pair: ReasoningOpener | None = None
        self._has_reasoned = False
        self._answer_is_open = False
        self._has_answered = False
        self._fenced_closers_before = 0
        self._no_fenced_closer_before = 0
        self._takes_shortcuts = self.scan.is_fast and leave_room_for_shortcuts(options.limits)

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

    def first_path(self) -> MarkupPath | None:
        is_plain_start = self._open_pair is None and not (self.scan.origin or self._constrained_answer)
        if is_plain_start and self._takes_shortcuts and self.call.offer.allows_calls:
            return self._compiled.up_to_name.from_start(self.call.offer)
        return None

    def read(self) -> Steps[None]:
        compiled = self._compiled
        allows_calls = self.call.offer.allows_calls
        unmarked = compiled.has_unmarked_calls and allows_calls and self.call.offer.is_known
        needs_no_marker = unmarked or (compiled.has_bare_calls and allows_calls)
        names = name_beginnings(self.call.offer) if self._takes_shortcuts and compiled.has_bare_names else ""
        while self.scan.available() or not self.scan.ended:
            shortcuts = names if self._may_skip_candidates() else None
            after_call = self.call.made > 0
            in_answer = needs_no_marker and self._open_pair is None
            fences = in_answer and compiled.format.fenced_calls
            markers = compiled.in_text(self._open_pair, allows_calls, unmarked, after_call, fences, shortcuts)
            first = None
            if in_answer and not (
                after_call or fences
            ):  # A fence that is the whole answer may hold calls in any such format.
                first = compiled.in_text(None, allows_calls, unmarked, False, True, shortcuts)
            if self._constrained_answer and self._open_pair is None and (yield from self._answer_begins(markers)):
                yield from self._answer_as_data()
                return
            mark = yield from self._prose.read(markers, True, first)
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
            elif mark is UNMARKED:
                yield from self._unmarked_calls(fenced=False)
            else:
                self._late_closer(mark)
        self._prose.channel.finish()

    def _answer_begins(self, markers: MarkerSet) -> Steps[bool]:
        """Whether text comes next, and not markup."""
        start = self.scan.keep()
        mark = yield from self.scan.expect(markers)
        self.scan.back()
        was_tried = isinstance(mark, CallOpener) and not self._candidates.allows_call_at(self.scan.offset)
        self.scan.rewind(start)
        self.scan.release()
        return mark is OTHER or mark is TICK or mark is STOP or mark is UNMARKED or was_tried

    def _calls(self, mark: Mark) -> Steps[None]:
        candidates = self._candidates
        offset = self.scan.offset
        is_draft = self._open_pair is not None and not self._compiled.format.calls_in_reasoning
        if is_draft or self._prose.is_quoted():
            is_text = not candidates.allows_tentative_at(offset) or self._is_plainly_text(mark)
            return self._as_text() if is_text else self._tentative_calls(fenced=False)
        is_bare = isinstance(mark, CallOpener) and mark.bare
        place = self._prose.place()
        if is_bare and (
            place is Place.SENTENCE or (place is Place.SET_OFF and self._prose.markdown.after_opening_sign())
        ):
            candidates.refuse_bare()
        if not candidates.allows_call_at(offset):
            return pass_json(self.scan, self._prose, self._compiled.json_string_end) if is_bare else self._as_text()
        is_unwrapped = isinstance(mark, CallOpener) and self._compiled.format.section is not None
        if is_unwrapped and not candidates.allows_tentative_at(offset):  # Its wrapper was quoted, and has become text.
            return self._as_text()
        may_be_example = place is not Place.FREE or self._broken.any_begun
        if may_be_example and candidates.allows_example_at(offset):
            return candidates.example(place)
        if isinstance(mark, CallOpener) and is_bare:
            return candidates.bare(mark)
        if is_unwrapped and self._prose.is_in_line():
            return self._calls_in_text(candidates.closed_by_wrapper(mark))
        self.call.settle()
        self.scan.take()
        return self._blocks.read(self._blocks.attempt(mark))

    def _may_skip_candidates(self) -> bool:
        """While a closer is owed, even a failed candidate has an effect: it ends the debt."""
        return self._takes_shortcuts and not self._blocks.owes_closer

    def _is_plainly_text(self, mark: Mark) -> bool:
        if not (isinstance(mark, CallOpener) and mark.bare and self._may_skip_candidates()):
            return False
        return may_begin_calls(mark, self.scan.rest(FARTHEST_LOOK), 0) is False

    def _as_text(self) -> Steps[None]:
        self._prose.write(self.scan.take())
        yield from ()

    def _tentative_calls(self, fenced: bool) -> Steps[None]:
        prose = self._prose
        in_sentence = prose.is_in_line() and (prose.is_quoted() or prose.markdown.last_char() == " ")
        in_reasoning = self._open_pair is not None and not prose.is_quoted()
        is_whole_answer = prose.markdown.begins_fenced_answer() and not self.call.made
        in_open_code = prose.is_quoted() and self._open_pair is None and not is_whole_answer
        are_real = self._candidates.calls_to_the_end(fenced, in_sentence, in_reasoning)
        if (yield from self._candidates.tentative(are_real, fenced, in_open_code)):
            prose.channel.markup(trims=True)
            self._open_pair = None

    def _unmarked_calls(self, fenced: bool) -> Steps[None]:
        if not fenced and (self._prose.is_quoted() or not self._candidates.allows_tentative_at(self.scan.offset)):
            return self._as_text()
        if not fenced and self._prose.place() in (Place.SENTENCE, Place.SET_OFF):
            return self._as_text()
        is_whole_answer = not (self._prose.has_text or self.call.made)
        return self._calls_in_text(self._candidates.unmarked_calls(is_whole_answer, fenced), fenced)

    def _calls_in_text(self, are_real: Steps[bool], fenced: bool = False) -> Steps[None]:
        if (yield from self._candidates.tentative(are_real, fenced)):
            self.call.note_markup()

    def _fence(self) -> Steps[None]:
        is_too_late = self._prose.has_text and not self._compiled.format.fenced_calls
        if is_too_late or not self._candidates.allows_fence_at(self.scan.offset):
            self._prose.pass_ticks()
        elif self._compiled.has_bare_calls:
            yield from self._tentative_calls(fenced=True)
        else:
            yield from self._unmarked_calls(fenced=True)

    def _stop_tokens(self) -> Steps[None]:
        """Stop tokens that do not end the output."""
        scan = self.scan
        prose = self._prose
        if self.call.made and self._open_pair is None and prose.place() is Place.FREE and not prose.is_quoted():
            start = scan.keep()
            yield from prose.only_stop_tokens_remain()
            following = yield from scan.expect(self._compiled.block)
            scan.rewind(start)
            scan.release()
            if not begins_block(following) or (isinstance(following, CallOpener) and following.bare):
                yield from self._invented_turn()
                return
        prose.pass_stop_tokens()

    def _open_reasoning(self, pair: ReasoningOpener) -> None:
        prose = self._prose
        marker = self.scan.take()
        was_closed = self._open_pair is None
        reopens = was_closed and self._has_reasoned
        # `The regex removes <think> blocks.`
        is_named = prose.has_text and (prose.is_in_line() or (was_closed and prose.markdown.is_indented()))
        if is_named or prose.is_quoted() or (reopens and self._compiled.format.reasons_once):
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
        was_closed = not was_open
        is_named = prose.has_text and (prose.is_in_line() or (was_closed and prose.markdown.is_indented()))
        # `Easy.</think>Four.` most likely ends reasoning that the prompt opened.
        may_need_prompt = prose.place() is Place.FREE and not (self._has_reasoned or prose.is_quoted())
        if (yield from self._closer_is_quoted()) if was_open else is_named or prose.is_quoted():
            prose.write(marker)
            if may_need_prompt and not was_open and self._content.started:
                self.call.report(Slip.UNOPENED_REASONING, marker)
            return
        if not was_open and prose.has_text and self._content.started:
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
        """A quote that is never closed must not swallow the answer, so being after its opener is not enough."""
        scan = self.scan
        markdown = self._prose.markdown
        if markdown.fence() is not None:
            return (yield from self._fence_closes_in_reasoning())
        ticks = markdown.ticks()
        if markdown.after_opening_sign() and markdown.last_char() in "'‘" and (yield from scan.peek()) in ("'", "’"):
            return True
        if not (ticks or markdown.line_has_open_quote()):
            return False
        start = scan.keep()
        line, _ = yield from scan.field(_LINE_END, _LONGEST_LINE)
        scan.rewind(start)
        scan.release()
        if ticks:
            return line.startswith("`") or [len(run) for run in _TICKS.findall(line)].count(ticks) % 2 == 1
        return count_quotes(line) % 2 == 1

    def _fence_closes_in_reasoning(self) -> Steps[bool]:
        """Whether the fence closes, and the reasoning after it."""
        scan = self.scan
        fence = self._prose.markdown.fence()
        if fence is None or scan.offset < self._no_fenced_closer_before:
            return scan.offset < self._fenced_closers_before
        start = scan.keep()
        fence_end = 0
        line, mark = yield from scan.field(_LINE_END, NEVER)
        while mark is not END and not fence_end:
            scan.take()
            line, mark = yield from scan.field(_LINE_END, NEVER)
            if fence.is_closed_by(line):
                fence_end = scan.offset
            elif line.lstrip().startswith(fence.run) and not fence.is_closed_by(line.partition("<")[0]):
                break  # ```python opens a fence of the answer, so this one was never closed.
            elif line.lstrip().startswith(fence.run):
                scan.rewind(scan.offset - len(line))
                fence_end = scan.offset
        if fence_end:
            _, mark = yield from scan.field(self._compiled.only_reasoning_end, NEVER)
        is_quoted = bool(fence_end) and (mark is not END or scan.cut)
        if scan.cut and mark is END and not is_quoted:  # The fence might have closed, around any call that follows.
            self._candidates.refuse_all()
        self._fenced_closers_before = fence_end if is_quoted else 0
        self._no_fenced_closer_before = fence_end if is_quoted else scan.offset
        scan.rewind(start)
        scan.release()
        return is_quoted

    def _reasoning_marker(self, marker: str, encloses_reasoning: bool) -> None:
        if self._reasoning is self._content:
            self._prose.write(marker)
            return
        self._content.markup(trims=True)
        self._reasoning.markup(trims=True)
        if encloses_reasoning:
            self.spans.markup_of(self._reasoning, len(marker))

    def _open_answer(self) -> None:
        marker = self.scan.take()
        if self._content.blank or not self._prose.has_text:
            self._content.markup(trims=self._compiled.answer_is_padded)
            if self._answer_is_open or self._has_answered:
                self.spans.marker_repeats()
            self._answer_is_open = True
        else:  # In the middle of an answer, `<response>` is somebody's XML.
            self._prose.write(marker)

    def _close_answer(self) -> Steps[None]:
        scan = self.scan
        marker = scan.take()
        is_markup = self._answer_is_open and not self._prose.is_quoted()
        if not is_markup:
            after = scan.keep()
            if self._prose.is_quoted():
                is_markup = yield from self._prose.only_stop_tokens_remain()
            else:
                is_markup = (yield from scan.expect(self._compiled.after_answer)) is not OTHER
            scan.rewind(after)
            scan.release()
        if is_markup:
            self._content.markup(trims=self._compiled.answer_is_padded)
            if self._has_answered:
                self.spans.marker_repeats()
            self._answer_is_open = False
            self._has_answered = True
            self._prose.enter(self._content)
        else:
            self._prose.write(marker)

    def _late_closer(self, mark: Mark) -> None:
        """A call's closer, after text that came too early or after another closer."""
        marker = self.scan.take()
        is_owed = self._blocks.owes_closer
        if self._prose.is_quoted() or not (is_owed or self._prose.channel.blank):
            self._prose.write(marker)
            return
        if not is_owed:
            self.call.report(Slip.SURPLUS_CLOSER, marker)
        self.call.note_markup()
        self._blocks.late_closer_came(mark)
