"""An output made of messages, each with a header that says what it is."""

import re

from unbraid.declaration import Messages, spellings, written
from unbraid.grammar.markers import triggers
from unbraid.grammar.rules.expressions import NEVER, Expression, choice, optional, repeat, sequence, text_without
from unbraid.grammar.rules.remainder import remainder
from unbraid.grammar.turn import TurnGrammar


class RoutedGrammar(TurnGrammar):
    def output(self) -> Expression:
        layout = self.format.messages
        assert layout is not None
        start = self.start
        opener = self.markers.first(layout.start)
        prose = sequence(self._header(spellings(layout.content)), text_without(_markup(layout)))
        whole = self._messages(layout, self.grammar.named("content", prose) if self.allows_prose else NEVER)
        if not start.unfinished:
            return whole if start.in_header else sequence(optional(opener), whole)
        if start.answering and remainder(self.grammar, whole, start.unfinished) is NEVER:
            # The prompt has begun prose where none may stand. Its message ends at once.
            self.continuation(prose, start.unfinished)
            return sequence(self.markers.blank, self.markers.first(layout.end), opener, whole)
        return self.continuation(whole, start.unfinished)

    def _messages(self, layout: Messages, content: Expression) -> Expression:
        markers = self.markers
        named = self.grammar.named
        opener = markers.first(layout.start)
        end = markers.first(layout.end)
        reasoning = sequence(self._header(spellings(layout.reasoning)), text_without([*_markup(layout), *self.stops]))
        call = named("message", self._call(layout))
        call_end = choice(end, markers.exactly(layout.call_end or written(layout.end)))
        final = next((header for header in spellings(layout.content) if header != layout.preamble), layout.preamble)
        json = sequence(markers.exactly(final), self.json_answer(triggers(layout.start, layout.end)))

        thoughts = named("thoughts", repeat(sequence(reasoning, end, opener)))
        before = named("before", sequence(repeat(sequence(thoughts, content, end, opener)), thoughts))
        more = repeat(sequence(call_end, opener, before, call)) if self.policy.parallel else ""
        last_words = optional(call_end, opener, thoughts, content)
        closing = sequence(optional(markers.any(layout.end)), self.ending)
        return sequence(before, choice(sequence(call, more, last_words), content, json), closing)

    def _call(self, layout: Messages) -> Expression:
        """Headers share what stands on each side of the name, or xgrammar would compile it for every tool."""
        named = self.grammar.named
        exactly = self.markers.exactly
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
            return sequence(header, self.calls.block(self.format.calls, (name,)))

        return choice(*map(message, self.policy.names))

    def _header(self, headers: tuple[str, ...]) -> Expression:
        return choice(*map(self.markers.exactly, headers))


def _markup(layout: Messages) -> list[str]:
    return triggers(layout.start, layout.end, layout.body, layout.channel)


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
