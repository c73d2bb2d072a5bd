"""A call's arguments, in each syntax of the declaration."""

from collections.abc import Callable

from unbraid.declaration import Arguments, Json, Nested, PythonCall, Quoted, Tagged, TypeFlag, written
from unbraid.grammar.ebnf import Characters, Expression, Grammar, choice, optional, repeat, sequence
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.shapes import Schema, Shape
from unbraid.grammar.strings import Quoting, raw, with_entities
from unbraid.grammar.values import (
    BARE_NAME,
    SPACE,
    Literals,
    Values,
    array_items,
    json_values,
    object_members,
    python_values,
)

ArgumentsOf = Callable[[Shape], Expression]
"""From the shape of a tool's arguments, which is an object, to their text."""

_CDATA_OPEN, _CDATA_CLOSE = "<![CDATA[", "]]>"


def arguments_in(
    syntax: Arguments, grammar: Grammar, markers: Markers, *, enders: list[str], spell_name: Callable[[str], str] = str
) -> ArgumentsOf:
    """`enders`: markup outside the syntax that would end a raw value."""
    match syntax:
        case Json():
            return json_values(grammar).object
        case Tagged():
            return _TaggedArguments(syntax, grammar, markers, enders, spell_name).object
        case Nested():
            return _NestedValues(syntax, grammar, enders).object
        case Quoted():
            return _QuotedValues(syntax, grammar).object


def keyword_arguments(syntax: PythonCall, grammar: Grammar) -> ArgumentsOf:
    values = python_values(grammar, loose=syntax.loose_quotes)
    comma = grammar.named("comma", sequence(",", SPACE))

    def member(name: Expression, schema: Schema) -> Expression:
        return sequence(name, "=", values.value(schema))

    return lambda shape: sequence("(", object_members(grammar, shape, member, str, (BARE_NAME,), comma), ")")


class _QuotedValues(Literals):
    def __init__(self, syntax: Quoted, grammar: Grammar) -> None:
        super().__init__(grammar, (raw([syntax.quote], syntax.quote),), python_words=True)

    def _name(self, name: str) -> Expression:
        can_be_bare = name and name == name.strip() and not any(special in name for special in ':,{}[]<"\n')
        return name if can_be_bare else super()._name(name)

    def _made_up_names(self) -> tuple[Quoting, ...]:
        return (BARE_NAME,)


class _NestedValues(Values):
    def __init__(self, syntax: Nested, grammar: Grammar, enders: list[str]) -> None:
        super().__init__(grammar, (raw([syntax.prefix or "<", *enders]),), python_words=False)
        self._syntax = syntax

    def object(self, shape: Shape) -> Expression:
        return object_members(self.grammar, shape, self._element, str, (BARE_NAME,), "")

    def array(self, shape: Shape) -> Expression:
        return array_items(shape, lambda schema: self._element(self._syntax.item, schema), "")

    def _element(self, name: Expression, schema: Schema) -> Expression:
        tag = self._syntax.prefix + "<"
        return sequence(tag, name, ">", self.value(schema), tag + "/", name, ">")


class _TaggedArguments:
    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, enders: list[str], spell_name: Callable[[str], str]
    ) -> None:
        self._syntax, self._grammar, self._markers, self._spell_name = syntax, grammar, markers, spell_name
        on_own_lines = written(syntax.value_close).startswith("\n")
        excludes = (*triggers(syntax.value_close, syntax.key_open if on_own_lines else ()), *enders)
        # Without a flag, templates print what is not a string with `str`, and the parser reads that too.
        literals = python_values if syntax.flag is None else json_values
        self._notations: list[tuple[str, Quoting, Literals, str]]
        if syntax.xml_escapes:
            excludes = (*excludes, _CDATA_OPEN)
            self._notations = [
                ("", with_entities(excludes), literals(grammar, ("&", *excludes)), ""),
                (_CDATA_OPEN, raw([_CDATA_CLOSE]), literals(grammar, (_CDATA_CLOSE,)), _CDATA_CLOSE),
            ]
        else:
            self._notations = [("", raw(excludes), literals(grammar, excludes), "")]

    def object(self, shape: Shape) -> Expression:
        return object_members(self._grammar, shape, self._member, self._spell_name, (BARE_NAME,), self._markers.gap)

    def _member(self, name: Expression, schema: Schema) -> Expression:
        value = self._grammar.lazy("argument", (self, schema), lambda: choice(*map(self._value, schema.shapes())))
        return sequence(self._markers.first(self._syntax.key_open, exact_end=True), name, value)

    def _value(self, shape: Shape) -> Expression:
        texts = [
            sequence(
                opener, text.string(self._grammar, shape) if shape.type == "string" else rest.shaped(shape), closer
            )
            for opener, text, rest, closer in self._notations
        ]
        closer = self._markers.first(self._syntax.value_close, exact_start=True)
        return self._grammar.named("tagged", sequence(self._value_open(shape.type), choice(*texts), closer))

    def _value_open(self, type: str) -> Expression:
        markers, flag = self._markers, self._syntax.flag
        plain = markers.first(self._syntax.value_open, exact_start=True, exact_end=True)
        if flag is None:
            return plain
        opener, closer = (markers.first(tag, exact_start=True, exact_end=True) for tag in (flag.open, flag.close))
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _type_word(flag: TypeFlag, type: str) -> Expression:
    if type == "string":
        return flag.string
    if flag.other is not None:
        return flag.other
    if type == "array" and not flag.rendered:
        return sequence(type, optional("[", repeat(Characters("[a-z]"), 1, 16), "]"))
    return choice("integer", "number") if type == "integer" else type
