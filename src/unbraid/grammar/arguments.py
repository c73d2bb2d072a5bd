"""A call's arguments, in each syntax of the declaration."""

from collections.abc import Callable

from unbraid.declaration import Arguments, Json, Nested, PythonCall, Quoted, Tagged
from unbraid.grammar.markers import Markers, Surroundings
from unbraid.grammar.raw_values import raw_values
from unbraid.grammar.rules.expressions import Expression, choice, sequence, text_without
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import Nesting, Quoting, unescaped_string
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
from unbraid.grammar.tagged import TaggedArguments

ArgumentsOf = Callable[[Shape], Expression]
"""From the shape of a tool's arguments, which is an object, to their text."""

_ENDS_A_BARE_KEY = ':,{}[]<"\n'


def arguments_in(
    syntax: Arguments, grammar: Grammar, markers: Markers, around: Surroundings, *, escaped_names: bool
) -> ArgumentsOf:
    match syntax:
        case Json():
            return json_values(grammar).shaped
        case Tagged():
            return TaggedArguments(syntax, grammar, markers, around, escaped_names).object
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

    def arguments(shape: Shape) -> Expression:
        return sequence("(", object_members(grammar, shape, member, str, names, comma(grammar)).whole(), ")")

    return arguments


class _QuotedValues(BracketedValues):
    def __init__(self, syntax: Quoted, grammar: Grammar, markers: Markers, around: Surroundings) -> None:
        # A string may show a whole call, with its quote tokens.
        openers = text_without(around.openers).excludes
        nesting = None if around.is_strict else Nesting(openers, tuple(around.closers))
        text = Quoting(syntax.quote, syntax.quote, nesting=nesting).without([syntax.quote, *openers])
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
        # xgrammar would copy a rule of mere literals into each element.
        self._opener = grammar.named("tag", sequence(grammar.named("prefix", syntax.prefix), "<"))

    def value(self, schema: Conjunction) -> Expression:
        def build() -> Expression:
            return choice(*raw_values(schema, self.strings[0], self, flagged=False).values())

        return self.grammar.lazy("value", (self, schema.key), build)

    def object(self, shape: Shape) -> Expression:
        return object_members(self.grammar, shape, self._element, str, self._names, "").whole()

    def array(self, shape: Shape) -> Expression:
        return array_items(self.grammar, shape, lambda schema: self._element(self._syntax.item, schema), "")

    def _element(self, name: Expression, schema: Conjunction) -> Expression:
        return sequence(self._opener, name, ">", self.value(schema), name, ">")
