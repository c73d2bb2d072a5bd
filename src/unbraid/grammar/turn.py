"""A whole output: reasoning, text and calls in the arrangement that a policy allows, from where the prompt left off.

Where prose is allowed the output is free, and only a call that is certain to be one is held to its tool. Otherwise
nothing but layout may stand around the calls, so that a model that would rather talk calls at once.
"""

import re
from abc import ABC, abstractmethod
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format, JsonCall, Messages, NamedCall, Tags, spellings, written
from unbraid.declaration.markers import TOKEN_MARK
from unbraid.declaration.properties import has_bare_calls, is_bare
from unbraid.grammar.calls import QUOTES, Calls, bare_heads, call_beginnings, call_triggers, quoted
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.prose import ANY_TEXT, FENCE_LINE, Places, Prose, reasoning_text, stems_of
from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    after_any,
    choice,
    none_of,
    one_of_texts,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar, remainder
from unbraid.grammar.rules.printers import text_without_many
from unbraid.grammar.schema.values import json_values, rules_for
from unbraid.grammar.start import Start
from unbraid.grammar.tools import Tool
from unbraid.tools.policy import ToolPolicy


class Demands(Struct, frozen=True):
    """All that a grammar depends on."""

    format: Format
    policy: ToolPolicy
    tools: tuple[Tool, ...]
    start: Start
    answer_schema: str | None
    """As JSON."""


class TurnGrammar(ABC):
    """What both kinds of output have in common."""

    def __init__(self, demands: Demands) -> None:
        self.format = demands.format
        self.policy = demands.policy
        self.start = demands.start
        self._answer_schema = demands.answer_schema
        self.allows_prose = not self.policy.required and demands.answer_schema is None
        self.grammar = Grammar()
        self.markers = Markers(self.grammar, self.format, self.start.suffix)
        self.calls = Calls(self.grammar, self.markers, self.format, demands.tools, self.policy)
        # An engine stops at tokens that xgrammar may not know as stop tokens, and takes for text.
        self.stops = triggers(self.format.stop)
        # Of a stop such as `<|im_end|><|stop|>`, the grammar sees the first token only.
        firsts = [self.markers.literal(stop) for stop in self.format.stop if "><" in stop]
        stops = choice(repeat(self.markers.any(self.format.stop), 0, 2), *firsts)
        self.ending = sequence(self.markers.blank, stops)

    @abstractmethod
    def output(self) -> Expression: ...

    def json_answer(self, closers: list[str]) -> Expression:
        """The answer that a schema asks for, if it is allowed. Its strings cannot hold what would end it early."""
        if self._answer_schema is None or self.policy.required:
            return NEVER
        ends = [*self.stops, *closers]
        values = json_values(self.grammar, lambda quoting: replace(quoting, followers=None).without(ends))
        try:
            (answer,) = rules_for(self.grammar, self._answer_schema, lambda schema: [values.value(schema)])
        except ValueError as error:
            raise ValueError(f"the answer's schema {error}") from None
        if answer is NEVER:
            raise ValueError("the answer's schema allows no value")
        return answer

    def continuation(self, expression: Expression, begun: str) -> Expression:
        rest = remainder(self.grammar, expression, begun)
        if rest is NEVER:
            raise ValueError("the prompt ends inside a call or a message that the tools and tool_choice do not allow")
        return rest


class MarkedGrammar(TurnGrammar):
    """An output with reasoning between a pair of markers, and then text with calls in it."""

    @cached_property
    def _triggers(self) -> list[str]:
        return call_triggers(self.format, self.policy.offered)

    @cached_property
    def _prose(self) -> Prose:
        format = self.format
        reasoning_openers = triggers(*(pair.open for pair in format.reasoning))
        excludes = self.markers.shortened([*self._triggers, *reasoning_openers, FENCE_LINE])
        stems = stems_of(self._triggers, excludes)
        run = text_without_many(self.grammar, [*excludes, *stems], bare_heads(format))
        places = Places(
            call_beginnings(format, self.policy.offered),
            stems=stems,
            line_markers=reasoning_openers,
            line_starts=triggers(format.answer.open) if format.answer else [],
            shows_examples=not any(isinstance(call, NamedCall) and call.name_end == "\n" for call in format.calls),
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
            return self.continuation(answer if self._answer_header() is not NEVER else calls, start.unfinished)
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
            return choice("", calls, *thoughts, addressed, self._lookalike())

        onward = grammar.lazy("markup", self, markup)
        answer = grammar.named("answer", sequence(prose.whole, onward))
        addressed = sequence(self._answer_header(), answer)
        after = answer if self.policy.parallel else grammar.named("after-call", self._after_only_call())
        calls = choice(self._block(bare=False, then=after), self._block(bare=True, then=after))
        if start.unfinished and start.in_call:
            return self.continuation(choice(calls, addressed), start.unfinished)
        if start.reasoning is not None:
            return reasoning(start.reasoning)
        if start.in_fence:
            return ANY_TEXT
        begun = remainder(grammar, calls, start.unfinished) if start.unfinished else NEVER
        return choice(begun, sequence(prose.after_quote, onward) if start.in_quote else answer)

    def _answer_header(self) -> Expression:
        """An answer's opener that begins as a call does, and so is no prose: Functionary's `>>>all`."""
        opener = self.format.answer.open if self.format.answer else ""
        return self.markers.first(opener) if written(opener).startswith(tuple(self._triggers)) else NEVER

    def _lookalike(self) -> Expression:
        """`{"name": "book", "price": 3}` names a tool, and is no call: it has no arguments."""
        bare = [call for call in self.format.calls if isinstance(call, JsonCall) and is_bare(self.format, call)]
        named = [(call, key) for call in bare if call.name_key for key in spellings(call.arguments_key)]
        keys = [text for call, key in named for text in quoted(call, key)]
        if not keys:
            return NEVER
        names = [trigger for trigger in self._triggers if trigger.startswith(QUOTES)]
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


class RoutedGrammar(TurnGrammar):
    """An output made of messages, each with a header that says what it is."""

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
            sequence(choice(self._header(spellings(layout.reasoning)), self._header_to_itself(layout)), thought),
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

        if not layout.names_tools:
            block = self.calls.block(self.format.calls, self.policy.names)
            return sequence(exactly(written(layout.call)), repeat(block, 1, None if self.policy.parallel else 1))
        return choice(*map(message, self.policy.names))

    def _header_to_itself(self, layout: Messages) -> Expression:
        """`commentary to=assistant<|channel|>analysis` begins like a call, and the model must not be led to one."""
        if not (layout.recipient and layout.channel and layout.role):
            return NEVER
        to_itself = layout.recipient + layout.role
        heads = [header.partition(layout.recipient)[0] + to_itself for header in spellings(layout.call)]
        return sequence(self._header(tuple(heads)), self._header(spellings(layout.reasoning)))

    def _header(self, headers: tuple[str, ...]) -> Expression:
        return choice(*map(self.markers.exactly, headers))


def _markup(layout: Messages) -> list[str]:
    return triggers(layout.start, layout.end, layout.body, layout.channel)


def _call_headers(layout: Messages) -> list[str]:
    """The declared headers, and what models make of them: no space before a token, no body type, another channel."""
    headers = list(spellings(layout.call))
    headers += [re.sub(f" (?={TOKEN_MARK}?<)", "", header) for header in headers]
    if layout.channel and layout.recipient:
        channel = re.compile(rf"(?<={re.escape(layout.channel)})\w+")
        body_type = re.compile(rf" (?!{re.escape(layout.recipient)})\S+(?={re.escape(written(layout.body))})")
        headers += [body_type.sub("", header) for header in spellings(layout.call)]
        for thinking in channel.findall(written(layout.reasoning)):
            headers += [channel.sub(thinking, header) for header in headers]
    return headers
