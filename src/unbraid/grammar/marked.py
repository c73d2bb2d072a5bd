"""An output with reasoning between a pair of markers, and then text with calls in it."""

from functools import cached_property

from unbraid.declaration import JsonCall, Tags, spellings
from unbraid.declaration.properties import has_bare_calls, is_bare
from unbraid.grammar.calls import bare_heads, call_beginnings, call_triggers
from unbraid.grammar.markers import triggers
from unbraid.grammar.prose import ANY_TEXT, FENCE_LINE, Places, Prose, reasoning_text
from unbraid.grammar.rules.characters import none_of
from unbraid.grammar.rules.exclusion import text_without_many
from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    after_any,
    choice,
    one_of_texts,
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
    def _prose(self) -> Prose:
        format = self.format
        reasoning_openers = triggers(*(pair.open for pair in format.reasoning))
        excludes = self.markers.shortened([*self._triggers, *reasoning_openers, FENCE_LINE])
        run = text_without_many(self.grammar, excludes, bare_heads(format))
        places = Places(
            call_beginnings(format, self.policy.offered),
            line_markers=reasoning_openers,
            line_starts=triggers(format.answer.open) if format.answer else [],
            separators=";" if has_bare_calls(format) else "",
        )
        return Prose(self.grammar, run, places)

    def output(self) -> Expression:
        format = self.format
        start = self.start
        if self.allows_prose:
            return self._free_output()
        marked = self._block(bare=False)
        bare = self._block(bare=True)
        calls = choice(sequence(marked, self._after(marked)), sequence(bare, self.ending))
        answer = self._answer(calls)
        if start.unfinished and start.in_call:
            return self.continuation(calls, start.unfinished)
        if start.unfinished and (rest := remainder(self.grammar, answer, start.unfinished)) is not NEVER:
            return rest
        if start.reasoning is not None:
            return sequence(self._reasoning(start.reasoning, marked), answer)
        if start.answering or not format.reasoning:
            return answer
        pair = format.reasoning[0]
        thought = self.grammar.named("thought", sequence(self.markers.first(pair.open), self._reasoning(pair, marked)))
        return sequence(optional(after_any(self.markers.blank, thought)), answer)

    def _block(self, *, bare: bool, then: Expression = "") -> Expression:
        syntaxes = (syntax for syntax in self.format.calls if is_bare(self.format, syntax) == bare)
        return self.calls.block(syntaxes, self.policy.names, then)

    def _free_output(self) -> Expression:
        """Text, with reasoning and calls anywhere in it."""
        grammar = self.grammar
        start = self.start
        prose = self._prose

        def reasoning(pair: Tags) -> Expression:
            """The output may end in it: the parser reads the calls that end open reasoning."""
            closers = triggers(pair.close)
            if self.format.calls_in_reasoning:
                markers = [*closers, *self._triggers]
                run = text_without(self.markers.shortened([*markers, FENCE_LINE]))
                text: Expression = Prose(grammar, run, Places(markers, minds_stray_fences=False)).whole
                text = sequence(text, repeat(self._block(bare=False, then=text)) if self.policy.parallel else "")
            else:
                text = reasoning_text(grammar, text_without(self.markers.shortened([*closers, FENCE_LINE])), closers)
            return grammar.named("thought", sequence(text, optional(self.markers.any(pair.close), answer)))

        def markup() -> Expression:
            thoughts = (sequence(self.markers.any(pair.open), reasoning(pair)) for pair in self.format.reasoning)
            return choice("", calls, *thoughts, self._lookalike())

        onward = grammar.lazy("markup", self, markup)
        answer = grammar.named("answer", sequence(prose.whole, onward))
        after = answer if self.policy.parallel else grammar.named("after-call", self._after_only_call())
        calls = choice(self._block(bare=False, then=after), self._block(bare=True, then=after))
        if start.unfinished and start.in_call:
            return self.continuation(calls, start.unfinished)
        if start.reasoning is not None:
            return reasoning(start.reasoning)
        if start.in_fence:
            return ANY_TEXT
        begun = remainder(grammar, calls, start.unfinished) if start.unfinished else NEVER
        return choice(begun, sequence(prose.after_quote, onward) if start.in_quote else answer)

    def _lookalike(self) -> Expression:
        """`{"name": "book", "price": 3}` names a tool, and is no call: it has no arguments."""
        bare = [call for call in self.format.calls if isinstance(call, JsonCall) and is_bare(self.format, call)]
        keys = [f'"{key}"' for call in bare if call.name_key for key in spellings(call.arguments_key)]
        if not keys:
            return NEVER
        names = [trigger for trigger in self._triggers if trigger.startswith('"')]
        return sequence(self.grammar.named("named", one_of_texts(names)), text_without(keys), optional("}", ANY_TEXT))

    def _after_only_call(self) -> Expression:
        """A model that is refused a second call should stop, and not write something that looks like one."""
        starts = {*" \t\r\n`~,;{[", *(text[0] for text in (*self._triggers, *self.stops))}
        words = sequence(self.markers.gap, none_of(starts), self._prose.whole)
        return sequence(optional(choice(words, self._unwrapping())), self.ending)

    def _unwrapping(self) -> Expression:
        wrapper = self.format.answer
        holds_calls = wrapper is not None and wrapper.holds_calls
        return sequence(self.markers.gap, self.markers.first(wrapper.close)) if wrapper and holds_calls else NEVER

    def _answer(self, calls: Expression) -> Expression:
        """All that follows the reasoning."""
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
        more = repeat(after_any(self.markers.gap, marked)) if self.policy.parallel else ""
        return sequence(more, optional(self._unwrapping()), self.ending)

    def _reasoning(self, pair: Tags, marked: Expression) -> Expression:
        """It has to be closed: until then, a call would be text. A thinking budget may force the closer anywhere."""
        excludes = [*triggers(pair.close), *self.stops]
        calls: Expression = NEVER
        if self.format.calls_in_reasoning:
            excludes += self._triggers
            calls = marked if self.policy.parallel else NEVER
        text = text_without(self.markers.shortened(excludes))
        return sequence(text, repeat(sequence(calls, text)), self.markers.first(pair.close))
