"""Arguments between tags, whose values are raw text."""

from collections.abc import Callable

from msgspec.structs import replace

from unbraid.declaration import Tagged, TypeFlag, spellings, written
from unbraid.grammar.markers import Markers, Surroundings, triggers
from unbraid.grammar.raw_values import raw_values
from unbraid.grammar.rules.characters import ALPHANUMERIC, between, one_of
from unbraid.grammar.rules.expressions import NEVER, Expression, after_any, choice, counted, optional, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import ENTITIES, Nesting, Quoting
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import is_free_or_listed
from unbraid.grammar.schema.values import (
    json_values,
    object_members,
    python_values,
)
from unbraid.tools.keywords import TYPES

_LONGEST_EXAMPLE_KEY = 64
_CDATA_OPEN = "<![CDATA["
_CDATA_CLOSE = "]]>"
_SHORTEST_HALF = 6


class TaggedArguments:
    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, around: Surroundings, escaped_names: bool
    ) -> None:
        self._syntax = syntax
        self._grammar = grammar
        self._is_strict = around.is_strict
        self._markers = markers
        self._spell_name: Callable[[str], str] = attribute if escaped_names else str
        self._names = (markers.bare_name("&" if escaped_names else ""),)
        key_open = grammar.named("key", markers.first(syntax.key_open, exact_end=True))
        # xgrammar would copy a rule of mere literals into each member.
        self._lead = grammar.named("lead", after_any(markers.gap, key_open))
        closer = markers.first(syntax.value_close, exact_start=True)
        nesting = _balanced_tags(syntax, markers) if around.is_strict else _free_tags(syntax, markers, around)
        # Without a flag, templates print what is not a string with `str`, and the parser reads that too.
        literals = python_values if syntax.flag is None else json_values
        excludes = [*nesting.openers, *nesting.closers, *(["&", _CDATA_OPEN] if syntax.xml_escapes else [])]
        excludes += around.message_ends if around.is_strict else []
        text = replace(ENTITIES if syntax.xml_escapes else Quoting(), close=closer, nesting=nesting).without(excludes)
        inner = (
            literals(grammar, lambda quoting: quoting.between_tags(excludes)) if around.is_strict else literals(grammar)
        )
        self._notations = [(text, inner)]
        if syntax.xml_escapes:
            inside = literals(grammar, lambda quoting: quoting.between_tags([_CDATA_CLOSE]))
            section = Quoting(_CDATA_OPEN, sequence(_CDATA_CLOSE, closer)).without([_CDATA_CLOSE])
            self._notations.append((section, inside))
        loose = choice(closer, closer if syntax.whole_lines else markers.first(syntax.value_close))
        self._loose_notations = [(replace(text, close=loose), self._notations[0][1]), *self._notations[1:]]

    def object(self, shape: Shape) -> Expression:
        return object_members(self._grammar, shape, self._member, self._spell_name, self._names, "").whole()

    def _member(self, name: Expression, schema: Conjunction) -> Expression:
        value = self._grammar.lazy("argument", (self, schema.key), lambda: self._value(schema))
        return sequence(self._lead, name, value)

    def _value(self, schema: Conjunction) -> Expression:
        flagged = self._syntax.flag is not None and self._syntax.flag.rendered
        # The newlines around a value may be left out, unless they would then count towards its length or its pattern.
        is_loose = not self._is_strict and all(
            shape.type != "string" or is_free_or_listed(shape) for shape in schema.shapes()
        )
        values = [
            sequence(self._grammar.named("value-open", self._value_open(shape.type, is_loose=is_loose)), value)
            for text, others in (self._loose_notations if is_loose else self._notations)
            for shape, value in raw_values(schema, text, others, flagged=flagged).items()
        ]
        return choice(*values)

    def _value_open(self, type: str, *, is_loose: bool) -> Expression:
        markers = self._markers
        flag = self._syntax.flag
        ends = (True, False) if is_loose else (True,)
        plain = choice(*(markers.first(self._syntax.value_open, exact_start=True, exact_end=end) for end in ends))
        if flag is None:
            return plain
        opener = markers.first(flag.open, exact_start=True, exact_end=True)
        closer = markers.first(flag.close, exact_start=True, exact_end=True)
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _balanced_tags(syntax: Tagged, markers: Markers) -> Nesting:
    """Where the model has to be led to a whole call, a value ends at the first closer that balances nothing."""
    closer = markers.literal(syntax.value_close)
    closers = tuple(triggers(syntax.value_close))
    element = closer.replace("/", "", 1)
    # Whatever is not counted here would cost xgrammar a pass over the vocabulary for each character.
    name = counted(ALPHANUMERIC | one_of("_.-"), 1, _LONGEST_EXAMPLE_KEY)
    rest = markers.first(syntax.value_open, exact_start=True)
    if (flag := syntax.flag) is not None and flag.rendered:
        word = choice(*(_type_word(flag, type) for type in TYPES))
        rest = sequence(markers.first(flag.open, exact_start=True, exact_end=True), word, markers.first(flag.close))
    example = sequence(markers.first(syntax.key_open, exact_end=True), name, rest)
    if element == closer:
        return Nesting(tuple(triggers(syntax.key_open)), closers, strict=(example, closer))
    openers = triggers(*(spelling.replace("/", "", 1) for spelling in spellings(syntax.value_close)))
    if not markers.literal(syntax.key_open).startswith(element[:-1]):  # GLM gives the key an element of its own.
        return Nesting(tuple(openers), closers, strict=(element, closer))
    opener = choice(example, element, sequence(element[:-1], ' name="', name, '">') if flag is None else NEVER)
    return Nesting(
        (*openers, *(text.rstrip("\"'") for text in triggers(syntax.key_open)), element[:-1] + " "),
        closers,
        strict=(opener, closer),
    )


def _free_tags(syntax: Tagged, markers: Markers, around: Surroundings) -> Nesting:
    """A value ends for certain only where its closer balances nothing, and the call's markup follows as it is written.

    Any other closer may be the value's own, as in `Set <parameter>width</parameter> first`.
    """
    closer = markers.literal(syntax.value_close)
    key_open = markers.literal(syntax.key_open)
    padding = written(syntax.value_close).removeprefix(written(syntax.value_close).rstrip())
    following = [(syntax.separator, key_open), *around.after_arguments]
    ends = tuple((closer + gap, _half(markup)) for layout, markup in following for gap in (padding + layout, "\n"))
    # However it is spelled, an opener of the element balances its closer.
    opener = _half(closer).replace("/", "", 1) if closer.startswith("</") else _half(key_open)
    return Nesting((opener,), (closer[:-1],), ends)


def _half(tag: str) -> str:
    """It tells a tag well enough, and xgrammar pays for each character."""
    return tag[: max(len(tag) // 2, _SHORTEST_HALF)]


def attribute(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&quot;")


def _type_word(flag: TypeFlag, type: str) -> Expression:
    if type == "string":
        return flag.string
    if flag.other is not None:
        return flag.other
    if type == "array" and not flag.rendered:
        return sequence(type, optional("[", repeat(between("a", "z"), 1), "]"))
    return choice("integer", "number") if type == "integer" else type
