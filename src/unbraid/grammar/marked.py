"""An output with reasoning between a pair of markers, and then text with calls in it."""

from functools import cached_property

from unbraid.declaration import JsonCall, PythonCall, Tags, written
from unbraid.declaration.properties import is_bare
from unbraid.grammar.calls import call_triggers, raw_value_openers
from unbraid.grammar.markers import triggers
from unbraid.grammar.schema.ebnf import (
    NEVER,
    Characters,
    Expression,
    choice,
    class_of,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.schema.remainder import remainder
from unbraid.grammar.turn import TurnGrammar


class MarkedGrammar(TurnGrammar):
    @cached_property
    def _triggers(self) -> list[str]:
        return call_triggers(self.format, self.policy.offered)

    def output(self) -> Expression:
        format, start, names = self.format, self.start, list(self.policy.names)
        marked = self.calls.block((syntax for syntax in format.calls if not is_bare(format, syntax)), names)
        bare = self.calls.block((syntax for syntax in format.calls if is_bare(format, syntax)), names)
        excludes = [*self._triggers, *triggers(*(pair.open for pair in format.reasoning)), *self._bare_starts()]
        text = self.text(excludes)
        unfenced = "" if self.policy.required else optional(self.markers.gap, "```")
        calls = choice(sequence(marked, self._after(marked, excludes)), sequence(bare, unfenced, self.ending))
        answer = sequence(text, calls if self.policy.required else optional(calls))
        if start.unfinished and start.in_call:
            return self.continuation(calls, start.unfinished)
        if start.unfinished and (rest := remainder(self.grammar, calls, start.unfinished)) != NEVER:
            return rest if self.policy.required else choice(rest, answer)
        if start.reasoning is not None:
            return sequence(self._reasoning(start.reasoning, marked), answer)
        if start.answering:
            return answer
        pairs = (sequence(self.markers.any(pair.open), self._reasoning(pair, marked)) for pair in format.reasoning)
        return sequence(optional(self.markers.blank, choice(*pairs)), answer)

    def _after(self, marked: Expression, excludes: list[str]) -> Expression:
        """What may follow a marked block of calls."""
        format, markers, text = self.format, self.markers, self.text(excludes)
        # After a call with no closer, a comma would go on with a list.
        starts = {*" \t\r\n`~,;{[", *(exclude[0] for exclude in (*excludes, *self.stops))}
        words = sequence(Characters(f"[^{class_of(starts)}]"), text)
        if not self.policy.parallel:
            # A model that is refused a second call should stop, and not write something that looks like one.
            wrapper = format.answer
            unwrapped = sequence(markers.gap, markers.any(wrapper.close)) if wrapper and wrapper.holds_calls else NEVER
            return sequence(optional(choice(words, unwrapped)), self.ending)
        if any(isinstance(call, (JsonCall, PythonCall)) and not written(call.close) for call in format.calls):
            text = sequence(markers.gap, optional(words))
        return sequence(repeat(sequence(text, marked)), text, self.ending)

    def _bare_starts(self) -> list[str]:
        """Text that began like a bare call could run on into a required call, and spoil it."""
        bare = [syntax for syntax in self.format.calls if self.policy.required and is_bare(self.format, syntax)]
        return [bracket for syntax in bare for bracket in ("{[" if isinstance(syntax, JsonCall) else "[")]

    def _reasoning(self, pair: Tags, marked: Expression) -> Expression:
        """It has to be closed: until then, a call would be text."""
        excludes = [*triggers(pair.close), *self.stops]
        calls: Expression = NEVER
        if self.format.calls_in_reasoning:
            excludes += self._triggers
            calls = marked if self.policy.parallel else NEVER
        elif self.policy.required and (openers := raw_value_openers(self.format)):
            # A raw value that a draft left open would run on over the closer, and swallow the required call.
            excludes += openers
            calls = marked
        text = text_without(excludes)
        return sequence(text, repeat(sequence(calls, text)), self.markers.any(pair.close))
