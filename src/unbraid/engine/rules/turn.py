"""One output of the model: the objects that read it, and the state in which its prompt leaves them."""

from typing import NamedTuple

from unbraid.engine.compiled import CompiledFormat
from unbraid.engine.headers import STOP
from unbraid.engine.markers import END, NO_MARKERS
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.output.spans import NO_SPANS, SpanLog
from unbraid.engine.output.text import Channel
from unbraid.engine.rules.calls import Blocks
from unbraid.engine.rules.prose import Prose
from unbraid.engine.rules.speculation import Speculator
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.slips import Slip
from unbraid.events import Content, Event, Reasoning
from unbraid.limits import Limits
from unbraid.tools.offered import Tools


class Options(NamedTuple):
    """Those of `Parser`."""

    hold: int | None
    split_reasoning: bool
    constrained_answer: bool
    limits: Limits
    logs_spans: bool


class Turn:
    def __init__(self, compiled: CompiledFormat, tools: Tools, options: Options) -> None:
        format = compiled.format
        self._compiled = compiled
        self._constrained_answer = options.constrained_answer
        self.events: list[Event] = []
        self.scan = scan = Scanner()
        markup_takes_space = compiled.answer_is_padded or (tools.allows_calls and not format.keeps_space)
        self._content = self._reasoning = content = Channel(Content, self.events, holds_trailing=markup_takes_space)
        if options.split_reasoning:
            self._reasoning = Channel(Reasoning, self.events, holds_trailing=format.messages is None)
        self.spans = SpanLog(scan, content) if options.logs_spans else NO_SPANS
        self.call = CallBuilder(format, scan, self.events, content, tools, options.hold, options.limits, self.spans)
        self._prose = Prose(compiled, scan, content, self.spans)
        self._blocks = Blocks(compiled, self.call, self._prose, content)
        self._speculator = Speculator(compiled, self.call, self._prose, self._blocks)

    def start(self, prompt: str) -> Steps[None]:
        """The reader of the output. It has read what the prompt has written of the turn, and none of that is sent."""
        reader = self.read()
        if not prompt or self.resume_after_marker(prompt):
            return reader
        begun = self._compiled.current_turn(prompt)
        if begun:
            self.scan.run_on_prompt(reader, begun)
            self.events.clear()
            self.call.forget_prompt()
            self._content.forget_prompt(in_text=self._prose.has_text)
            self._reasoning.forget_prompt(in_text=self._prose.has_text)
        return reader

    def read(self) -> Steps[None]:
        raise NotImplementedError

    def resume_after_marker(self, prompt: str) -> bool:
        """Take the starting state from the marker that ends a prompt, if that settles it."""
        raise NotImplementedError

    def in_reasoning(self) -> bool:
        raise NotImplementedError

    def _answer_as_data(self) -> Steps[None]:
        """Send the rest of the output as an answer that a schema holds. Only what ends the output is markup."""
        scan = self.scan
        prose = self._prose
        while (mark := (yield from prose.read(self._compiled.output_end, is_markdown=False))) is not END:
            if mark is STOP:
                prose.pass_stop_tokens()
                continue
            marker = scan.take()
            with scan.lookahead() as rest:
                ends_output = yield from prose.only_stop_tokens_remain()
                if ends_output:
                    rest.keep()
            if ends_output:
                self._content.markup(trims=self._compiled.answer_is_padded)
            else:
                prose.write(marker)
        self._content.finish()

    def _invented_turn(self) -> Steps[None]:
        """`…</tool_call><|im_end|><|im_start|>user`: the turn was over, so a result or a later call is made up."""
        rest, _ = yield from self.scan.until(NO_MARKERS)
        self.call.note_markup()
        self.call.report(Slip.INVENTED_TURN, rest)
