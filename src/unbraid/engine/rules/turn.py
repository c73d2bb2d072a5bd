"""One output of the model: the objects that read it, and the state in which its prompt leaves them."""

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import NO_SPANS, SpanLog
from unbraid.engine.rules.blocks import Blocks
from unbraid.engine.rules.broken import BrokenCalls
from unbraid.engine.rules.candidates import Candidates
from unbraid.engine.rules.compiled import CompiledFormat
from unbraid.engine.rules.prose import STOP, Prose
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END
from unbraid.engine.scanning.scanner import NEVER, Scanner, Steps
from unbraid.engine.slips import Slip
from unbraid.events import Content, Event, Reasoning
from unbraid.limits import Limits
from unbraid.tools.offer import Offer


class Options:
    """Those of `Parser`."""

    def __init__(
        self, hold: int | None, split_reasoning: bool, constrained_answer: bool, limits: Limits, logs_spans: bool
    ) -> None:
        self.hold = hold
        self.split_reasoning = split_reasoning
        self.constrained_answer = constrained_answer
        self.limits = limits
        self.logs_spans = logs_spans


class Turn:
    def __init__(self, compiled: CompiledFormat, offer: Offer, options: Options) -> None:
        format = compiled.format
        self._compiled = compiled
        self._constrained_answer = options.constrained_answer
        self.events: list[Event] = []
        self.scan = Scanner(longest_name=options.limits.name_length)
        markup_takes_space = compiled.answer_is_padded or (offer.allows_calls and not format.keeps_space)
        self._content = Channel(Content, self.events, markup_takes_space)
        self._reasoning = (
            Channel(Reasoning, self.events, format.messages is None) if options.split_reasoning else self._content
        )
        self.spans = spans = SpanLog(self.scan, self._content) if options.logs_spans else NO_SPANS
        self.call = CallBuilder(
            format, self.scan, self.events, self._content, offer, options.hold, options.limits, spans
        )
        self._prose = Prose(self.scan, self._content, compiled.stop_tokens, spans)
        self._broken = broken = BrokenCalls(compiled, self.call, self._prose, self._content)
        self._blocks = Blocks(compiled, self.call, broken)
        self._candidates = Candidates(compiled, self.call, self._prose, self._blocks, broken)

    def start(self, prompt: str) -> Steps[None]:
        """The reader of the output, where the prompt leaves it."""
        reader = self.read()
        if not prompt or self.resume_after_marker(prompt):
            return reader
        begun = self._compiled.current_turn(prompt)
        if begun:
            self.scan.run_on_prompt(reader, begun)
            self.events.clear()
            self.call.forget_prompt()
            self._content.forget_prompt(self._prose.has_text)
            self._reasoning.forget_prompt(self._prose.has_text)
        return reader

    def _answer_as_data(self) -> Steps[None]:
        """Send the rest of the output as the answer. Only the markup that ends the output is markup."""
        scan = self.scan
        while (mark := (yield from self._prose.read(self._compiled.output_end, quotes=False))) is not END:
            if mark is STOP:
                self._prose.pass_stop_tokens()
                continue
            start = scan.keep()
            marker = scan.take()
            if (yield from self._prose.only_stop_tokens_remain()):
                self._content.markup(trims=self._compiled.answer_is_padded)
            else:
                scan.rewind(start + len(marker))
                self._prose.write(marker)
            scan.release()
        self._content.finish()

    def _invented_turn(self) -> Steps[None]:
        """`…</tool_call><|im_end|><|im_start|>user`: the turn was over, so a result or a later call is made up."""
        rest, _ = yield from self.scan.field(MarkerSet(), NEVER)
        self.call.note_markup()
        self.call.report(Slip.INVENTED_TURN, rest)

    def first_path(self) -> MarkupPath | None:
        """For the chunks that come before the reader has run."""
        return None

    def read(self) -> Steps[None]:
        raise NotImplementedError

    def resume_after_marker(self, prompt: str) -> bool:
        """Take the starting state from the marker that ends a prompt, if that settles it."""
        raise NotImplementedError

    def in_reasoning(self) -> bool:
        raise NotImplementedError
