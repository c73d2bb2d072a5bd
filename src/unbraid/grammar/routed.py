"""An output made of messages, each with a header that says what it is."""

import re

from unbraid.declaration import Messages, spellings, written
from unbraid.grammar.markers import triggers
from unbraid.grammar.schema.ebnf import NEVER, Expression, choice, optional, repeat, sequence, text_without
from unbraid.grammar.turn import TurnGrammar


class RoutedGrammar(TurnGrammar):
    def output(self) -> Expression:
        layout, start = self.format.messages, self.start
        assert layout is not None
        markers, policy, named = self.markers, self.policy, self.grammar.named
        markup = triggers(layout.start, layout.end, layout.body, layout.channel)
        opener, end = markers.first(layout.start), markers.first(layout.end)
        headers = spellings(layout.content)
        if policy.required and layout.preamble and not start.answering:
            headers = (layout.preamble,)
        reasoning = sequence(self._header(spellings(layout.reasoning)), text_without([*markup, *self.stops]))
        content = named("content", sequence(self._header(headers), self.text(markup)))
        call = named("message", self._call(layout))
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

    def _call(self, layout: Messages) -> Expression:
        """Headers share what stands on each side of the name, or xgrammar would compile it for every tool."""
        named, exactly = self.grammar.named, self.markers.exactly
        sides: dict[tuple[str, bool], list[Expression]] = {}
        for header in _call_headers(layout):
            before, name, after = header.partition("{name}")
            sides.setdefault((before, bool(name)), []).append(exactly(after))
        frames = [
            (named("header", exactly(before)), has_name, named("header", choice(*afters)))
            for (before, has_name), afters in sides.items()
        ]

        def message(name: str) -> Expression:
            header = choice(*(sequence(before, name if has_name else "", after) for before, has_name, after in frames))
            return sequence(header, self.calls.block(self.format.calls, [name]))

        return choice(*map(message, self.policy.names))

    def _header(self, headers: tuple[str, ...]) -> Expression:
        return choice(*map(self.markers.exactly, headers))


def _call_headers(layout: Messages) -> list[str]:
    """The declared headers, and what models make of them: no space before a token, no body type, another channel."""
    headers = list(spellings(layout.call))
    headers += [header.replace(" <", "<") for header in headers]
    if layout.channel and layout.recipient:
        channel = re.compile(rf"(?<={re.escape(layout.channel)})\w+")
        body_type = re.compile(rf" (?!{re.escape(layout.recipient)})\S+(?={re.escape(written(layout.body))})")
        headers += [body_type.sub("", header) for header in spellings(layout.call)]
        for thinking in channel.findall(written(layout.reasoning)):
            headers += [channel.sub(thinking, header) for header in headers]
    return headers
