"""The reading rules for an output that is text with markers in it."""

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
from unbraid.engine.rules.fast_prose import TICK
from unbraid.engine.rules.json_answer import pass_json
from unbraid.engine.rules.prose import STOP
from unbraid.engine.rules.styles import CallOpener
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import Steps
from unbraid.tools.offer import Offer

_QUOTES: Final = frozenset("\"'”’")
_LONGEST_PROMPT_END: Final = 256
_NEEDS_PROMPT: Final = (
    "reasoning was closed when it was not open, so the text before it was read as the answer; "
    "if the prompt opens the reasoning, pass `prompt`"
)


class TextTurn(Turn):
    def __init__(self, compiled: CompiledFormat, offer: Offer, options: Options) -> None:
        super().__init__(compiled, offer, options)
        self._open_pair: ReasoningOpener | None = None
        self._has_reasoned = False
        self._answer_is_open = False
        self._has_answered = False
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
                yield from self._open_reasoning(mark)
            elif mark is REASONING_END:
                yield from self._close_reasoning()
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
        if isinstance(mark, CallOpener) and mark.bare:
            if candidates.allows_call_at(offset):
                return candidates.bare(mark)
            return pass_json(self.scan, self._prose, self._compiled.json_string_end)
        if not candidates.allows_call_at(offset):
            return self._as_text()
        if isinstance(mark, CallOpener) and self._compiled.format.section is not None:
            if not candidates.allows_tentative_at(offset):  # Its wrapper was quoted, and has become text.
                return self._as_text()
            if self._prose.is_in_line():
                return self._calls_in_text(candidates.closed_by_wrapper(mark))
        if self._prose.is_in_sentence() and candidates.allows_mention_at(offset):
            return candidates.mention(mark)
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
        in_sentence = prose.is_in_sentence() or (prose.is_quoted() and prose.is_in_line())
        in_reasoning = self._open_pair is not None and not prose.is_quoted()
        are_real = self._candidates.calls_to_the_end(fenced, in_sentence, in_reasoning)
        if (yield from self._candidates.tentative(are_real, fenced)):
            prose.channel.markup(trims=True)
            self._open_pair = None

    def _unmarked_calls(self, fenced: bool) -> Steps[None]:
        if not fenced and (self._prose.is_quoted() or not self._candidates.allows_tentative_at(self.scan.offset)):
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

    def _open_reasoning(self, pair: ReasoningOpener) -> Steps[None]:
        prose = self._prose
        marker = self.scan.take()
        was_closed = self._open_pair is None
        reopens = was_closed and self._has_reasoned
        is_text = prose.is_quoted() or (reopens and self._compiled.format.reasons_once)
        if was_closed and not is_text and not prose.quoting.line_is_blank:
            # A sentence about the marker must not turn the rest of the answer into reasoning.
            following = yield from self.scan.peek()
            is_text = following in _QUOTES or (reopens and following == " ")
        if is_text:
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
        is_text = prose.is_quoted()
        if was_open:
            # Backticks that are never closed must not swallow the answer, so being after them is not enough.
            is_text = prose.quoting.ticks > 0 and (yield from self.scan.peek()) == "`"
        elif self._has_reasoned and prose.is_in_sentence() and not is_text:
            is_text = (yield from self.scan.peek()) == " "
        if is_text:
            prose.write(marker)
            return
        if not was_open and prose.has_text and self._content.started:
            self.call.report("repaired", _NEEDS_PROMPT, marker)
        elif was_open and marker in self._compiled.answer_closers:
            self.call.report("repaired", "the answer was written inside the reasoning", marker)
        if self._has_reasoned and not was_open:
            self.spans.marker_repeats()
        self._reasoning_marker(marker, encloses_reasoning=was_open)
        self._open_pair = None
        self._has_reasoned = True
        prose.enter(self._content)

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
            self.call.report("repaired", "a closing tag was repeated", marker)
        self.call.note_markup()
        self._blocks.late_closer_came(mark)
