"""An output with reasoning between a pair of markers, and then text with calls in it."""

from functools import cached_property

from unbraid.declaration import JsonCall, PythonCall, Tags, written
from unbraid.declaration.properties import is_bare
from unbraid.grammar.calls import bare_heads, call_triggers
from unbraid.grammar.markers import triggers
from unbraid.grammar.rules.characters import none_of
from unbraid.grammar.rules.exclusion import text_without_many
from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    Text,
    after_any,
    choice,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.remainder import remainder
from unbraid.grammar.turn import TurnGrammar


class MarkedGrammar(TurnGrammar):
    @cached_property
    def _triggers(self) -> list[str]:
        return call_triggers(self.format, self.policy.offered)

    @cached_property
    def _prose(self) -> Text:
        reasoning_openers = triggers(*(pair.open for pair in self.format.reasoning))
        excludes = self.markers.shortened([*self._triggers, *reasoning_openers])
        return text_without_many(self.grammar, excludes, bare_heads(self.format))

    def output(self) -> Expression:
        format = self.format
        start = self.start
        marked = self.calls.block((syntax for syntax in format.calls if not is_bare(format, syntax)), self.policy.names)
        bare = self.calls.block((syntax for syntax in format.calls if is_bare(format, syntax)), self.policy.names)
        unfenced = optional(self.markers.gap, "```") if self.allows_prose else ""
        calls = choice(sequence(marked, self._after(marked)), sequence(bare, unfenced, self.ending))
        answer = self._answer(calls)
        if start.unfinished and start.in_call:
            return self.continuation(calls, start.unfinished)
        if start.unfinished:
            rest = remainder(self.grammar, calls if self.allows_prose else answer, start.unfinished)
            if rest is not NEVER:
                return choice(rest, answer) if self.allows_prose else rest
        if start.reasoning is not None:
            return sequence(self._reasoning(start.reasoning, marked), answer)
        if start.answering:
            return answer
        # In free prose, a model that opens another pair would be stopped only at the opener's last character.
        pairs = format.reasoning if self.allows_prose else format.reasoning[:1]
        thought = choice(*(sequence(self.markers.first(pair.open), self._reasoning(pair, marked)) for pair in pairs))
        return sequence(optional(after_any(self.markers.blank, self.grammar.named("thought", thought))), answer)

    def _answer(self, calls: Expression) -> Expression:
        """All that follows the reasoning."""
        if self.allows_prose:
            return sequence(self._prose, optional(calls))
        markers = self.markers
        wrapper = self.format.answer
        if wrapper is None:
            answer = choice(calls, sequence(self.json_answer([]), self.ending))
            return after_any(markers.blank, self.grammar.named("answer", answer))
        opener = "" if self.start.in_wrapper else sequence(markers.first(wrapper.open), markers.gap)
        closer = markers.first(wrapper.close)
        unwrapped = NEVER if self.start.in_wrapper else ""
        before_calls = opener if wrapper.holds_calls else sequence(opener, closer, markers.gap)
        json = sequence(self.json_answer(triggers(wrapper.close)), optional(markers.gap, closer), self.ending)
        return sequence(
            markers.blank,
            choice(sequence(choice(before_calls, unwrapped), calls), sequence(choice(opener, unwrapped), json)),
        )

    def _after(self, marked: Expression) -> Expression:
        """What may follow a marked block of calls."""
        format = self.format
        markers = self.markers
        wrapper = format.answer
        unwrapping = sequence(markers.gap, markers.first(wrapper.close)) if wrapper and wrapper.holds_calls else NEVER
        if not self.allows_prose:
            more = repeat(after_any(markers.gap, marked)) if self.policy.parallel else ""
            return sequence(more, optional(unwrapping), self.ending)
        # After a call with no closer, a comma would go on with a list.
        starts = {*" \t\r\n`~,;{[", *(exclude[0] for exclude in (*self._prose.excludes, *self.stops))}
        words = sequence(none_of(starts), self._prose)
        if not self.policy.parallel:
            # A model that is refused a second call should stop, and not write something that looks like one.
            return sequence(optional(choice(words, unwrapping)), self.ending)
        if any(isinstance(call, (JsonCall, PythonCall)) and not written(call.close) for call in format.calls):
            text = sequence(markers.gap, optional(words))
            return sequence(text, repeat(sequence(marked, text)), self.ending)
        return sequence(self._prose, repeat(sequence(marked, self._prose)))

    def _reasoning(self, pair: Tags, marked: Expression) -> Expression:
        """It has to be closed: until then, a call would be text. A thinking budget may force the closer anywhere."""
        excludes = triggers(pair.close) if self.allows_prose else [*triggers(pair.close), *self.stops]
        calls: Expression = NEVER
        if self.format.calls_in_reasoning:
            excludes += self._triggers
            calls = marked if self.policy.parallel else NEVER
        text = text_without(self.markers.shortened(excludes))
        return sequence(text, repeat(sequence(calls, text)), self.markers.first(pair.close))
