"""The reading rules for an output that is text with markers in it."""

from unbraid.engine.blocks import Blocks
from unbraid.engine.builder import CallBuilder
from unbraid.engine.candidates import Candidates
from unbraid.engine.plan import ANSWER, ANSWER_END, SECTION, SECTION_END, THOUGHT_END, Opener, Plan
from unbraid.engine.prose import FENCE, Channel, Prose
from unbraid.engine.scanner import END, OTHER, Steps
from unbraid.engine.stops import WHITESPACE, Token
from unbraid.events import Problem

_QUOTES = frozenset("\"'”’")
_LONGEST_PROMPT_END = 256
_NEEDS_PROMPT = (
    "reasoning was closed when it was not open, so the text before it was read as the answer; "
    "if the prompt opens the reasoning, pass `prompt`"
)


class Turn:
    __slots__ = (
        *("answer_is_open", "blocks", "call", "candidates", "content", "has_reasoned", "plan", "prose", "reasoning"),
        *("scan", "thought"),
    )

    def __init__(self, plan: Plan, call: CallBuilder, reasoning: Channel) -> None:
        self.plan = plan
        self.call = call
        self.scan = call.scan
        self.content = call.content
        self.reasoning = reasoning  # the content itself, if reasoning is not split from it
        self.prose = Prose(self.scan, self.content, plan.stop_tokens)
        self.blocks = Blocks(plan, call, self.prose)
        self.candidates = Candidates(self.blocks)
        self.thought: int | None = None  # which pair of reasoning markers is open
        self.has_reasoned = self.answer_is_open = False

    @property
    def in_reasoning(self) -> bool:
        return self.thought is not None

    def resume_after_marker(self, prompt: str) -> bool:
        """Take the starting state from the reasoning marker that ends a prompt, if one does."""
        tail = prompt[-_LONGEST_PROMPT_END:].rstrip(WHITESPACE)
        for marker, thought in self.plan.reasoning_markers.items():
            if tail.endswith(marker):
                self.thought, self.has_reasoned = thought, thought is None
                if thought is not None:
                    self.prose.enter(self.reasoning)
                    if self.reasoning is not self.content:
                        self.reasoning.markup(trims=True)
                return True
        return False

    def read(self) -> Steps[None]:
        plan, call, prose = self.plan, self.call, self.prose
        wants_fence = self._fence_may_hold_calls if plan.has_bare_calls and call.possible else None
        while True:
            stops = plan.text_stops(self.thought, call.possible, call.made > 0)
            token = yield from prose.read(stops, wants_fence)
            if token is END:
                prose.channel.finish()
                return
            if type(token) is Opener or token is SECTION:
                yield from self._calls(token)
            elif type(token) is int:
                yield from self._open_thought(token)
            elif token is THOUGHT_END:
                yield from self._close_thought()
            elif token is ANSWER:
                self._open_answer()
            elif token is ANSWER_END:
                yield from self._close_answer()
            elif token is FENCE:
                yield from self._trial(fenced=True)
            else:
                self._late_closer(token)

    def _calls(self, token: Token) -> Steps[None]:
        candidates, offset = self.candidates, self.scan.offset
        bare = token is not SECTION and token.bare
        quoted = self.prose.quoted or (self.thought is not None and not self.plan.format.calls_in_reasoning)
        if offset < candidates.no_call_before or (quoted and offset < candidates.no_trial_before):
            return candidates.pass_json() if bare and not quoted else self._as_text()
        if quoted:
            return self._trial()
        if bare:
            return candidates.bare(token)
        self.call.mark()
        self.scan.take()
        return self.blocks.read(self.blocks.attempt(token))

    def _as_text(self) -> Steps[None]:
        self.prose.write(self.scan.take())
        yield from ()

    def _trial(self, fenced: bool = False) -> Steps[None]:
        if (yield from self.candidates.trial(self.candidates.calls_to_the_end(fenced), fenced)):
            self.prose.channel.markup(trims=True)
            self.thought = None

    def _fence_may_hold_calls(self) -> bool:
        allowed_from = max(self.candidates.no_fence_before, self.candidates.no_call_before)
        if self.thought is not None or self.scan.offset < allowed_from:
            return False
        return self.plan.format.fenced_calls or not (self.prose.has_text or self.call.made)

    def _open_thought(self, number: int) -> Steps[None]:
        marker, prose = self.scan.take(), self.prose
        reopens = self.has_reasoned and self.thought is None
        is_text = prose.quoted or (reopens and self.plan.format.reasons_once)
        if not is_text and self.thought is None and not prose.line_is_blank:
            # A sentence about the marker must not turn the rest of the answer into reasoning.
            while (following := self.scan.peek()) is None:
                yield None
            is_text = following in _QUOTES or (reopens and following == " ")
        if is_text:
            prose.write(marker)
            return
        self._reasoning_marker(marker)
        if self.thought is None:
            self.thought = number
            prose.enter(self.reasoning)

    def _close_thought(self) -> Steps[None]:
        scan, prose = self.scan, self.prose
        marker = scan.take()
        if self.thought is None:
            quoted = prose.quoted
        else:
            # Backticks that are never closed must not swallow the answer, so being after them is not enough.
            following = None
            while prose.ticks and (following := scan.peek()) is None:
                yield None
            quoted = following == "`"
        if quoted:
            prose.write(marker)
            return
        if self.thought is None and prose.has_text and self.content.started:
            self.call.events.append(Problem("repaired", _NEEDS_PROMPT, marker))
        elif self.thought is not None and marker in self.plan.answer_closers:
            self.call.events.append(Problem("repaired", "the answer was written inside the reasoning", marker))
        self._reasoning_marker(marker)
        self.thought, self.has_reasoned = None, True
        prose.enter(self.content)

    def _reasoning_marker(self, marker: str) -> None:
        if self.reasoning is self.content:
            self.prose.write(marker)
        else:
            self.content.markup(trims=True)
            self.reasoning.markup(trims=True)

    def _open_answer(self) -> None:
        marker = self.scan.take()
        if self.content.blank or not self.prose.has_text:
            self.content.markup(trims=self.plan.answer_is_padded)
            self.answer_is_open = True
        else:  # In the middle of an answer, `<response>` is somebody's XML.
            self.prose.write(marker)

    def _close_answer(self) -> Steps[None]:
        scan, prose = self.scan, self.prose
        marker = scan.take()
        is_markup = self.answer_is_open and not prose.quoted
        if not is_markup:
            after = scan.keep()
            while (follower := scan.expect(self.plan.after_answer)) is None:
                yield None
            is_markup = follower is not OTHER
            scan.rewind(after)
            scan.release()
        if is_markup:
            self.content.markup(trims=self.plan.answer_is_padded)
            self.answer_is_open = False
            prose.enter(self.content)
        else:
            prose.write(marker)

    def _late_closer(self, token: Token) -> None:
        """A call's closer, after text that came too early or after another closer."""
        marker, blocks = self.scan.take(), self.blocks
        if self.prose.quoted or not (blocks.owes_closer or self.prose.channel.blank):
            self.prose.write(marker)
            return
        if not blocks.owes_closer:
            self.call.events.append(Problem("repaired", "a closing tag was repeated", marker))
        self.call.note_markup()
        blocks.owes_closer &= token is not SECTION_END and self.plan.format.section is not None
