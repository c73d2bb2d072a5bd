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
_INLINE_CODE = Regex(r"[ (\n]`[0-9A-Za-z_./:=-]+`")


def output(grammar: Grammar, format: Format, policy: Policy, start: Start) -> Expression:
    markers = Markers(grammar, format, start.suffix)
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

    def continuation(self, expression: Expression, begun: str) -> Expression:
        if (rest := remainder(self.grammar, expression, begun)) == NEVER:
            raise ValueError("the prompt ends inside a call or a message that the tools and tool_choice do not allow")
        return rest


class _Marked(_Output):
    """Reasoning between a pair of markers, then text with calls in it."""

    def output(self, start: Start) -> Expression:
        format, names = self.format, self.policy.names
        self.triggers = call_triggers(format, self.policy.offered)
        marked = self.calls.block((syntax for syntax in format.calls if not is_bare(format, syntax)), names)
        bare = self.calls.block((syntax for syntax in format.calls if is_bare(format, syntax)), names)
        excludes = [*self.triggers, *triggers(*(pair.open for pair in format.reasoning)), *self._bare_starts()]
        text = self.text(excludes)
        calls = choice(sequence(marked, self._after(marked, excludes)), sequence(bare, self.ending))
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
        call = named("message", choice(*(self._call(layout, name) for name in policy.names)))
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
            return self.continuation(whole, start.unfinished)
        return whole if start.in_header else sequence(optional(opener), whole)

    def _call(self, layout: Messages, name: str) -> Expression:
        headers = tuple(header.replace("{name}", name) for header in spellings(layout.call))
        return sequence(self._header(headers), self.calls.block(self.format.calls, [name]))

    def _header(self, headers: tuple[str, ...]) -> Expression:
        return choice(*map(self.markers.exactly, headers))
