"""A whole output: reasoning, text and calls in the arrangement that a policy allows, from where the prompt left off."""

from unbraid.declaration import Format, JsonCall, Messages, PythonCall, Tags, spellings, written
from unbraid.grammar.calls import Calls, call_triggers, is_bare
from unbraid.grammar.choice import Policy
from unbraid.grammar.ebnf import (
    NEVER,
    Characters,
    Expression,
    Grammar,
    Regex,
    choice,
    class_of,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.remainder import remainder
from unbraid.grammar.start import Start

ASIDE_LENGTH = 1024
"""Characters of text before a required call. A model that wants to answer cannot stop, and would go on for ever."""

_QUOTING = ("`", "~~~")
_INLINE_CODE = Regex(r"`[0-9A-Za-z_./:=-]+`[ ,.:;)]")


def output(grammar: Grammar, format: Format, policy: Policy, start: Start) -> Expression:
    markers = Markers(grammar, format, start.prompt)
    calls = Calls(grammar, markers, format, policy)
    if format.messages is None:
        whole = _Marked(grammar, markers, format, policy, calls).output(start)
    else:
        whole = _Routed(grammar, markers, format, policy, calls).output(format.messages, start)
    calls.check_possible()
    return whole


class _Output:
    def __init__(self, grammar: Grammar, markers: Markers, format: Format, policy: Policy, calls: Calls) -> None:
        self.grammar, self.markers, self.format, self.policy, self.calls = grammar, markers, format, policy, calls
        # An engine stops at tokens that xgrammar may not know as stop tokens, and takes for text.
        self.stops = triggers(format.stop)
        self.ending = sequence(markers.blank, repeat(markers.any(format.stop), 0, 2))

    def text(self, excludes: list[str]) -> Expression:
        """The answer. Around a required call it is short, and cannot open a fence, which would make the call text."""
        if not self.policy.required:
            return text_without(excludes)
        run = text_without([*excludes, *self.stops, *_QUOTING])
        return self.grammar.named("aside", sequence(run, repeat(sequence(_INLINE_CODE, run))), max_chars=ASIDE_LENGTH)


class _Marked(_Output):
    """Reasoning between a pair of markers, then text with calls in it."""

    def output(self, start: Start) -> Expression:
        format, names = self.format, list(self.policy.schemas)
        self.triggers = call_triggers(format, self.policy.offered)
        marked = self.calls.block((syntax for syntax in format.calls if not is_bare(format, syntax)), names)
        bare = self.calls.block((syntax for syntax in format.calls if is_bare(format, syntax)), names)
        text = self.text([*self.triggers, *triggers(*(pair.open for pair in format.reasoning)), *self._bare_starts()])
        has_bare = any(is_bare(format, syntax) for syntax in format.calls)
        calls = choice(sequence(marked, self._after(marked, text, has_bare)), sequence(bare, self.ending))
        if start.unfinished:
            return remainder(self.grammar, calls, start.unfinished)
        answer = sequence(text, calls if self.policy.required else optional(calls))
        if start.reasoning is not None:
            return sequence(self._reasoning(start.reasoning, marked), answer)
        if start.answering:
            return answer
        pairs = (sequence(self.markers.any(pair.open), self._reasoning(pair, marked)) for pair in format.reasoning)
        return sequence(optional(self.markers.blank, choice(*pairs)), answer)

    def _after(self, marked: Expression, text: Expression, has_bare: bool) -> Expression:
        wrapper = self.format.answer
        unwrapped = (
            optional(self.markers.gap, self.markers.any(wrapper.close)) if wrapper and wrapper.holds_calls else ""
        )
        ending = sequence(unwrapped, self.ending)
        if has_bare:
            return sequence(repeat(sequence(self.markers.gap, marked)) if self.policy.parallel else "", ending)
        if self.policy.parallel:
            return sequence(repeat(sequence(text, marked)), text, self.ending)
        # A model that is refused a second call should stop, and not write something that looks like one.
        starts = {" ", "\n", "\t", "\r", "`", "~", *(trigger[0] for trigger in self.triggers)}
        return choice(ending, sequence(Characters(f"[^{class_of(starts)}]"), text, self.ending))

    def _bare_starts(self) -> list[str]:
        """Text that began like a bare call could run on into a required call, and spoil it."""
        starts = []
        for syntax in self.format.calls if self.policy.required else ():
            if isinstance(syntax, (JsonCall, PythonCall)) and is_bare(self.format, syntax):
                starts += triggers(syntax.brackets.open) if syntax.brackets else []
                starts += ["{", "["] if isinstance(syntax, JsonCall) else ["("]
        return starts

    def _reasoning(self, pair: Tags, marked: Expression) -> Expression:
        """It has to be closed: until then, a call would be text."""
        excludes = [*triggers(pair.close), *self.stops]
        if not self.format.calls_in_reasoning:
            return sequence(text_without(excludes), self.markers.any(pair.close))
        text = text_without([*excludes, *self.triggers])
        calls = repeat(sequence(marked, text)) if self.policy.parallel else ""
        return sequence(text, calls, self.markers.any(pair.close))


class _Routed(_Output):
    """Messages, each with a header that says what it is."""

    def output(self, layout: Messages, start: Start) -> Expression:
        markers, policy, named = self.markers, self.policy, self.grammar.named
        markup = triggers(layout.start, layout.end, layout.body, layout.channel)
        opener, end = markers.first(layout.start), markers.first(layout.end)
        headers = spellings(layout.content)
        if policy.required and layout.preamble and not start.answering:
            headers = (layout.preamble,)
        reasoning = sequence(self._header(spellings(layout.reasoning)), text_without([*markup, *self.stops]))
        content = named("content", sequence(self._header(headers), self.text(markup)))
        call = named("message", choice(*(self._call(layout, name) for name in policy.schemas)))
        call_end = choice(end, markers.exactly(layout.call_end or written(layout.end)))

        thoughts = repeat(sequence(named("reasoning", reasoning), end, opener))
        said = sequence(thoughts, content, end, opener)
        before = sequence(optional(said) if policy.required else repeat(said), thoughts)
        more = repeat(sequence(call_end, opener, before, call)) if policy.parallel else ""
        last_words = optional(call_end, opener, thoughts, content)
        closing = sequence(optional(markers.any(layout.end)), self.ending)
        ends = choice(sequence(call, more, last_words), NEVER if policy.required else content)
        whole = sequence(before, ends, closing)
        if start.unfinished:
            return remainder(self.grammar, whole, start.unfinished)
        return whole if start.in_header else sequence(optional(opener), whole)

    def _call(self, layout: Messages, name: str) -> Expression:
        headers = tuple(header.replace("{name}", name) for header in spellings(layout.call))
        return sequence(self._header(headers), self.calls.block(self.format.calls, [name]))

    def _header(self, headers: tuple[str, ...]) -> Expression:
        return choice(*map(self.markers.exactly, headers))
