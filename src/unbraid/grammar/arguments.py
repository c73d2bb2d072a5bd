"""A call's arguments, in each syntax of the declaration."""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Arguments, Json, Nested, PythonCall, Quoted, Tagged, TypeFlag, spellings
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.rules.characters import ALPHANUMERIC, between, one_of
from unbraid.grammar.rules.expressions import Expression, choice, counted, optional, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import ENTITIES, Quoting, unescaped_string
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import is_free_or_listed, string
from unbraid.grammar.schema.values import (
    BracketedValues,
    Values,
    array_items,
    comma,
    json_values,
    object_members,
    python_values,
)
from unbraid.tools.keywords import TYPES

ArgumentsOf = Callable[[Shape], Expression]
"""From the shape of a tool's arguments, which is an object, to their text."""

_CDATA_OPEN = "<![CDATA["
_CDATA_CLOSE = "]]>"
_LONGEST_EXAMPLE_KEY = 64
_ENDS_A_BARE_KEY = ':,{}[]<"\n'

# For each type: the characters that its values begin with, and the beginnings that show such a text to be none.
_NO_LITERAL = r"""[^-+.\s\d"'(){}\[\]tfnTFN]"""
_NUMBERS = (r"\-\d", r"[-\d][-+.eE\d\s]*[^-+.eE\d\s]|\d+-|\d+\.\d+\.")
_LOOKS = {
    "array": (r"\[(", rf"[\[(]{_NO_LITERAL}"),
    "object": ("{", rf"\{{{_NO_LITERAL}"),
    "integer": _NUMBERS,
    "number": _NUMBERS,
}


class Surroundings(Struct, frozen=True):
    """The markup outside a call's arguments, which the parser can take for the end of a raw value."""

    openers: list[str]
    closers: list[str]
    message_ends: list[str]


def arguments_in(
    syntax: Arguments, grammar: Grammar, markers: Markers, around: Surroundings, *, escaped_names: bool
) -> ArgumentsOf:
    match syntax:
        case Json():
            return json_values(grammar).shaped
        case Tagged():
            return _TaggedArguments(syntax, grammar, markers, around, escaped_names).object
        case Nested():
            return _NestedValues(syntax, grammar, markers, around).object
        case Quoted():
            return _QuotedValues(syntax, grammar, markers, around).shaped


def keyword_arguments(syntax: PythonCall, grammar: Grammar, markers: Markers, around: Surroundings) -> ArgumentsOf:
    values = python_values(grammar)
    unescaped = [unescaped_string(quote, around.openers + around.closers) for quote in "\"'" if syntax.loose_quotes]
    names = (markers.bare_name("=,()[]{}'"),)

    def member(name: Expression, schema: Conjunction) -> Expression:
        # To follow a pattern or a count through every loose quote would take xgrammar seconds.
        strings = [shape for shape in schema.shapes() if is_free_or_listed(shape)] if unescaped else []
        loose = (string(grammar, quoting, shape) for shape in strings for quoting in unescaped)
        return sequence(name, grammar.named("keyword", sequence("=", choice(values.value(schema), *loose))))

    return lambda shape: sequence("(", object_members(grammar, shape, member, str, names, comma(grammar)), ")")


def attribute(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&quot;")


class _QuotedValues(BracketedValues):
    def __init__(self, syntax: Quoted, grammar: Grammar, markers: Markers, around: Surroundings) -> None:
        # After a call's opener, the parser would take the string's end for a quote in an example.
        text = Quoting(syntax.quote, syntax.quote).without([syntax.quote, *around.openers])
        super().__init__(grammar, (text,), python_words=True)
        self._bare_name = markers.bare_name(_ENDS_A_BARE_KEY + "'")

    def _name(self, name: str) -> Expression:
        can_be_bare = name and name == name.strip() and not any(special in name for special in _ENDS_A_BARE_KEY)
        return name if can_be_bare else super()._name(name)

    def _made_up_names(self) -> tuple[Quoting, ...]:
        return (self._bare_name, *self.strings)


class _NestedValues(Values):
    """A value comes with the beginning of its closing tag, which xgrammar needs to count a string's characters."""

    def __init__(self, syntax: Nested, grammar: Grammar, markers: Markers, around: Surroundings) -> None:
        text = Quoting(close=syntax.prefix + "</").without([syntax.prefix or "<", *around.message_ends])
        super().__init__(grammar, (text,), python_words=False)
        self._syntax = syntax
        self._names = (markers.bare_name("/="),)

    def value(self, schema: Conjunction) -> Expression:
        def build() -> Expression:
            return choice(*_raw_values(schema, self.strings[0], self, flagged=False).values())

        return self.grammar.lazy("value", (self, schema.key), build)

    def object(self, shape: Shape) -> Expression:
        return object_members(self.grammar, shape, self._element, str, self._names, "")

    def array(self, shape: Shape) -> Expression:
        return array_items(self.grammar, shape, lambda schema: self._element(self._syntax.item, schema), "")

    def _element(self, name: Expression, schema: Conjunction) -> Expression:
        opener = self.grammar.named("tag", self._syntax.prefix + "<")
        return sequence(opener, name, ">", self.value(schema), name, ">")


class _TaggedArguments:
    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, around: Surroundings, escaped_names: bool
    ) -> None:
        self._syntax = syntax
        self._grammar = grammar
        self._markers = markers
        self._spell_name: Callable[[str], str] = attribute if escaped_names else str
        self._names = (markers.bare_name("&" if escaped_names else ""),)
        self._key_open = grammar.named("key", markers.first(syntax.key_open, exact_end=True))
        closer = markers.first(syntax.value_close, exact_start=True)
        opener = _value_element(syntax) or syntax.key_open
        excludes = markers.shortened([*triggers(opener, syntax.value_close), *around.message_ends])
        # Without a flag, templates print what is not a string with `str`, and the parser reads that too.
        literals = python_values if syntax.flag is None else json_values
        if syntax.xml_escapes:
            excludes += ["&", _CDATA_OPEN]
        text = replace(ENTITIES if syntax.xml_escapes else Quoting(), close=closer, pair=self._pair()).without(excludes)
        self._notations = [(text, literals(grammar, lambda quoting: quoting.between_tags(excludes)))]
        if syntax.xml_escapes:
            inside = literals(grammar, lambda quoting: quoting.between_tags([_CDATA_CLOSE]))
            section = Quoting(_CDATA_OPEN, sequence(_CDATA_CLOSE, closer)).without([_CDATA_CLOSE])
            self._notations.append((section, inside))

    def _pair(self) -> tuple[Expression, Expression]:
        """The tags of an argument that a value shows as an example. The parser counts how deep they nest."""
        markers = self._markers
        closer = markers.first(self._syntax.value_close)
        element = _value_element(self._syntax)
        if element:
            return markers.first(element), closer
        # Whatever is not counted here would cost xgrammar a pass over the vocabulary for each character.
        name = counted(ALPHANUMERIC | one_of("_.-"), 1, _LONGEST_EXAMPLE_KEY)
        flag = self._syntax.flag
        rest = markers.first(self._syntax.value_open, exact_start=True)
        if flag is not None and flag.rendered:
            word = choice(*(_type_word(flag, type) for type in TYPES))
            rest = sequence(markers.first(flag.open, exact_start=True, exact_end=True), word, markers.first(flag.close))
        return self._grammar.named("example", sequence(self._key_open, name, rest)), closer

    def object(self, shape: Shape) -> Expression:
        return object_members(self._grammar, shape, self._member, self._spell_name, self._names, self._markers.gap)

    def _member(self, name: Expression, schema: Conjunction) -> Expression:
        value = self._grammar.lazy("argument", (self, schema.key), lambda: self._value(schema))
        return sequence(self._key_open, name, value)

    def _value(self, schema: Conjunction) -> Expression:
        flagged = self._syntax.flag is not None and self._syntax.flag.rendered
        values = [
            sequence(self._grammar.named("value-open", self._value_open(shape.type)), value)
            for text, others in self._notations
            for shape, value in _raw_values(schema, text, others, flagged=flagged).items()
        ]
        return choice(*values)

    def _value_open(self, type: str) -> Expression:
        markers = self._markers
        flag = self._syntax.flag
        plain = markers.first(self._syntax.value_open, exact_start=True, exact_end=True)
        if flag is None:
            return plain
        opener, closer = (markers.first(tag, exact_start=True, exact_end=True) for tag in (flag.open, flag.close))
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _value_element(syntax: Tagged) -> str:
    """Where key and value each have an element of their own, the opening tag of the value's."""
    found = re.fullmatch(r"</[^<>]+>\s*(<[^<>/]+>)", spellings(syntax.value_open)[0].strip())
    return found[1] if found else ""


def _raw_values(schema: Conjunction, text: Quoting, others: Values, *, flagged: bool) -> dict[Shape, Expression]:
    """Each of a schema's types, between the delimiters of `text`."""
    grammar = others.grammar
    shapes = schema.shapes()
    unlike_others = None if flagged else _unlike([shape.type for shape in shapes if shape.is_narrowed()])
    return {
        shape: string(grammar, text, shape, unlike_others)
        if shape.type == "string"
        else sequence(text.open, others.shaped(shape), grammar.named("value-close", text.close))
        for shape in shapes
    }


def _unlike(types: list[str]) -> str | None:
    """A pattern for text that reads as none of these types.

    Unless a flag gives the type, the parser reads text as another of the schema's types if it can. So where that type
    has rules, a string must not look like it: any list would pass for a string, and come out a list.
    """
    looks = dict(_LOOKS[name] for name in types if name in _LOOKS)
    return rf"^\s*($|[^\s{''.join(looks)}]|{'|'.join(looks.values())})" if looks else None


def _type_word(flag: TypeFlag, type: str) -> Expression:
    if type == "string":
        return flag.string
    if flag.other is not None:
        return flag.other
    if type == "array" and not flag.rendered:
        return sequence(type, optional("[", repeat(between("a", "z"), 1), "]"))
    return choice("integer", "number") if type == "integer" else type
