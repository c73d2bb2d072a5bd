"""From a schema to the values that satisfy it. The walk is the same for every syntax; a subclass says how to spell."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable

from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    after_any,
    choice,
    optional,
    options_of,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.members import Members
from unbraid.grammar.schema.names import other_name
from unbraid.grammar.schema.numbers import number
from unbraid.grammar.schema.quoting import JSON_STRING, Quoting, python_string
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import string
from unbraid.grammar.schema.unions import members_of_any

Guard = Callable[[Quoting], Quoting]
"""Keeps the markup around a value out of its strings."""

COLON = choice(":", ": ")

_WORDS = {"boolean": (True, False), "null": (None,)}
_DEEPEST_INDENT = 32


def space(grammar: Grammar) -> Expression:
    """Whitespace inside a value. It is bounded, because a small model that is refused a token often escapes into it."""
    indent = grammar.named("indent", repeat(grammar.named("blank", choice(" ", "\t")), 0, _DEEPEST_INDENT))
    return choice("", " ", sequence("\n", indent))


def comma(grammar: Grammar) -> Expression:
    return choice(*(sequence(",", layout) for layout in options_of(space(grammar))))


class Values(ABC):
    """The values of one syntax, as rules of one grammar."""

    def __init__(self, grammar: Grammar, strings: tuple[Quoting, ...], *, python_words: bool) -> None:
        self.grammar = grammar
        self.strings = strings
        self._spellers: tuple[Callable[[object], str], ...] = (json.dumps, repr) if python_words else (json.dumps,)

    def value(self, schema: Conjunction) -> Expression:
        return self.grammar.lazy("value", (self, schema.key), lambda: self._any_of(schema.shapes()))

    def _any_of(self, shapes: list[Shape]) -> Expression:
        return choice(*map(self.shaped, shapes))

    def shaped(self, shape: Shape) -> Expression:
        match shape.type:
            case "object":
                return self.grammar.lazy("object", (self, shape.key), lambda: self.object(shape))
            case "array":
                return self.grammar.lazy("array", (self, shape.key), lambda: self.array(shape))
            case "string":
                return choice(*(string(self.grammar, quoting, shape) for quoting in self.strings))
        constants = shape.constants or _WORDS.get(shape.type)
        if constants is None:
            return number(self.grammar, shape)
        return choice(*(spell(constant) for constant in constants for spell in self._spellers))

    @abstractmethod
    def object(self, shape: Shape) -> Expression: ...

    @abstractmethod
    def array(self, shape: Shape) -> Expression: ...


def object_members(
    grammar: Grammar,
    shape: Shape,
    member: Callable[[Expression, Conjunction], Expression],
    spell_name: Callable[[str], Expression],
    made_up_names: tuple[Quoting, ...],
    separator: Expression,
) -> Members:
    """An object without its brackets. `member` joins a name, already spelled, to a value."""
    schemas = shape.members()
    grammar.budget.spend(sum(map(len, schemas)))
    named = {name: grammar.named("member", member(spell_name(name), schema)) for name, schema in schemas.items()}
    others = [
        member(choice(*(string(grammar, quoting, name) for quoting in made_up_names)), schema)
        for name, schema in shape.patterned_members()
    ]
    if (schema := shape.other_members()) is not None:
        others.append(member(choice(*(other_name(grammar, quoting, schemas) for quoting in made_up_names)), schema))
    return Members(grammar, named, frozenset(shape.required()), choice(*others), separator, shape.count("Properties"))


def array_items(
    grammar: Grammar, shape: Shape, item: Callable[[Conjunction], Expression], separator: Expression
) -> Expression:
    """An array without its brackets."""
    first, rest = shape.items()
    least, most = shape.count("Items")
    if most is not None and most < least:
        return NEVER
    fixed = (first or [rest])[:most]
    later = grammar.named("later", after_any(separator, item(rest)))
    following = repeat(later, max(least - len(fixed), 0), most and most - len(fixed))
    for position in reversed(range(len(fixed))):
        following = sequence(separator if position else "", item(fixed[position]), following)
        following = grammar.named("items", following) if position else following
        if position >= least:
            following = optional(following)
    return following


class BracketedValues(Values):
    """Values in braces and brackets: JSON, Python's literals, and objects with quote tokens."""

    def _any_of(self, shapes: list[Shape]) -> Expression:
        objects = [shape for shape in shapes if shape.type == "object"]
        if len(objects) < 2:
            return super()._any_of(shapes)

        def build() -> Expression:
            return self._bracketed("{", members_of_any(self.grammar, list(map(self._members, objects))), "}")

        union = self.grammar.lazy("object", (self, tuple(shape.key for shape in objects)), build)
        return choice(union, *(self.shaped(shape) for shape in shapes if shape.type != "object"))

    def object(self, shape: Shape) -> Expression:
        return self._bracketed("{", self._members(shape).whole(), "}")

    def _members(self, shape: Shape) -> Members:
        separator = comma(self.grammar)
        return object_members(self.grammar, shape, self._member, self._name, self._made_up_names(), separator)

    def array(self, shape: Shape) -> Expression:
        return self._bracketed("[", array_items(self.grammar, shape, self.value, comma(self.grammar)), "]")

    def _bracketed(self, opener: str, inside: Expression, closer: str) -> Expression:
        layouts = space(self.grammar)
        opening = self.grammar.named("opening", sequence(opener, layouts))
        return sequence(opening, inside, self.grammar.named("closing", after_any(layouts, closer)))

    def _member(self, name: Expression, schema: Conjunction) -> Expression:
        return sequence(name, self.grammar.named("colon", after_any(COLON, self.value(schema))))

    def _name(self, name: str) -> Expression:
        return choice(*(quoting.constants([name]) for quoting in self.strings))

    def _made_up_names(self) -> tuple[Quoting, ...]:
        return self.strings


def json_values(grammar: Grammar, guarded: Guard = lambda quoting: quoting) -> BracketedValues:
    return BracketedValues(grammar, (guarded(JSON_STRING),), python_words=False)


def python_values(grammar: Grammar, guarded: Guard = lambda quoting: quoting) -> BracketedValues:
    """Python's literals. Templates mix them with JSON's, so those are allowed too."""
    return BracketedValues(grammar, tuple(guarded(python_string(quote)) for quote in "\"'"), python_words=True)
