"""An output made of messages, each with a header that says what it is."""

import re

from msgspec.structs import replace

from unbraid.declaration import Messages, spellings, written
from unbraid.grammar.markers import triggers
from unbraid.grammar.prose import ANY_TEXT, FENCE_LINE, Places, Prose
from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    after_any,
    choice,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.remainder import remainder
from unbraid.grammar.turn import TurnGrammar


class RoutedGrammar(TurnGrammar):
    def output(self) -> Expression:
        layout = self.format.messages
        assert layout is not None
        start = self.start
        opener = self.markers.first(layout.start)
        prose = sequence(self._header(spellings(layout.content)), text_without(_markup(layout)))
        if self.allows_prose:
            return self._free_output(layout)
        whole = self._messages(layout)
        if not start.unfinished:
            return whole if start.in_header else sequence(optional(opener), whole)
        if start.answering and remainder(self.grammar, whole, start.unfinished) is NEVER:
            # The prompt has begun prose where none may stand. Its message ends at once.
            self.continuation(prose, start.unfinished)
            return sequence(self.markers.blank, self.markers.first(layout.end), opener, whole)
        return self.continuation(whole, start.unfinished)

    def _messages(self, layout: Messages) -> Expression:
        """Reasoning, and then the calls or the JSON answer."""
        markers = self.markers
        opener = markers.first(layout.start)
        reasoning = sequence(self._header(spellings(layout.reasoning)), text_without([*_markup(layout), *self.stops]))
        call = self.grammar.named("message", self._call(layout))
        final = next((header for header in spellings(layout.content) if header != layout.preamble), layout.preamble)
        json = sequence(markers.exactly(final), self.json_answer(triggers(layout.start, layout.end)))
        thoughts = self.grammar.named("thoughts", repeat(sequence(reasoning, markers.first(layout.end), opener)))
        call_end = choice(markers.first(layout.end), markers.exactly(layout.call_end or written(layout.end)))
        more = repeat(sequence(call_end, opener, thoughts, call)) if self.policy.parallel else ""
        return sequence(thoughts, choice(sequence(call, more), json), optional(markers.any(layout.end)), self.ending)

    def _free_output(self, layout: Messages) -> Expression:
        """Messages of any kind, in any order."""
        grammar = self.grammar
        markers = self.markers
        start = self.start
        markup = _markup(layout)
        run = text_without([*markup, FENCE_LINE])
        # A header in a body is a call only if it ends the output.
        places = Places(triggers(layout.start, layout.end), unsure_markers=triggers(layout.body, layout.channel))
        prose = Prose(grammar, run, places)
        thought = Prose(grammar, run, replace(places, minds_stray_fences=False)).whole
        opener = markers.first(layout.start)
        end = markers.any(layout.end)
        joint = grammar.named("joint", sequence(end, after_any(markers.gap, opener)))
        closing = sequence(optional(end), self.ending)
        texts = choice(
            sequence(self._header(spellings(layout.reasoning)), thought),
            sequence(self._header(spellings(layout.content)), prose.whole),
        )
        text = grammar.named("text", texts)
        call = grammar.named("message", self._call(layout))
        if self.policy.parallel:
            later = repeat(sequence(joint, choice(text, call)))
            whole = sequence(choice(text, call), later, closing)
        else:
            later = repeat(sequence(joint, text))
            whole = sequence(optional(text, later, joint), choice(text, call), later, closing)
            later = sequence(later, optional(joint, call, later))
        if start.in_fence:
            return ANY_TEXT
        if start.in_quote:
            return sequence(prose.after_quote, later, closing)
        if start.unfinished:
            return self.continuation(whole, start.unfinished)
        # An answer with no header. Where a header begins with the tool's name, it would let any name through.
        headless = text_without([*markup, *triggers(layout.recipient)])
        if not start.in_header:
            return choice(sequence(optional(opener), whole), sequence(headless, closing))
        return choice(whole, sequence(headless, closing) if layout.recipient else NEVER)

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
