"""A call's arguments, in each syntax of the declaration."""

from collections.abc import Callable

from msgspec import Struct

from unbraid.declaration import Arguments, Json, Nested, PythonCall, Quoted, Tagged, TypeFlag, written
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.schema.ebnf import Characters, Expression, Grammar, choice, optional, repeat, sequence
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import ENTITIES, Quoting, raw, unescaped_string
from unbraid.grammar.schema.values import (
    SPACE,
    BracketedValues,
    Values,
    array_items,
    json_values,
    object_members,
    python_values,
)

ArgumentsOf = Callable[[Shape], Expression]
"""From the shape of a tool's arguments, which is an object, to their text."""

_FIRST_CHARACTERS = {"array": "[(", "object": "{", "integer": "-0123456789", "number": "-0123456789"}
_CDATA_OPEN, _CDATA_CLOSE = "<![CDATA[", "]]>"


class Surroundings(Struct, frozen=True):
    """The markup outside a call's arguments, which the parser can take for the end of a raw value."""

    openers: list[str]
    closers: list[str]
    message_ends: list[str]
    stops: list[str]


def arguments_in(
    syntax: Arguments, grammar: Grammar, markers: Markers, around: Surroundings, spell_name: Callable[[str], str]
) -> ArgumentsOf:
    match syntax:
        case Json():
            return json_values(grammar).object
        case Tagged():
            return _TaggedArguments(syntax, grammar, markers, around, spell_name).object
        case Nested():
            return _NestedValues(syntax, grammar, markers, around).object
        case Quoted():
            return _QuotedValues(syntax, grammar, markers).object


def keyword_arguments(syntax: PythonCall, grammar: Grammar, markers: Markers, around: Surroundings) -> ArgumentsOf:
    values = python_values(grammar)
    unescaped = [unescaped_string(quote, around.openers + around.closers) for quote in "\"'" if syntax.loose_quotes]
    comma = grammar.named("comma", sequence(",", SPACE))

    def member(name: Expression, schema: Conjunction) -> Expression:
        strings = [shape for shape in schema.shapes() if shape.type == "string"] if unescaped else []
        loose = (quoting.string(grammar, shape) for shape in strings for quoting in unescaped)
        return sequence(name, "=", choice(values.value(schema), *loose))

    return lambda shape: sequence("(", object_members(grammar, shape, member, str, (markers.made_up_name,), comma), ")")


class _QuotedValues(BracketedValues):
    def __init__(self, syntax: Quoted, grammar: Grammar, markers: Markers) -> None:
        super().__init__(grammar, (raw([syntax.quote], syntax.quote),), python_words=True)
        self._markers = markers

    def _name(self, name: str) -> Expression:
        can_be_bare = name and name == name.strip() and not any(special in name for special in ':,{}[]<"\n')
        return name if can_be_bare else super()._name(name)

    def _made_up_names(self) -> tuple[Quoting, ...]:
        return (self._markers.made_up_name,)


class _NestedValues(Values):
    def __init__(self, syntax: Nested, grammar: Grammar, markers: Markers, around: Surroundings) -> None:
        super().__init__(grammar, (raw([syntax.prefix or "<", *around.message_ends]),), python_words=False)
        self._syntax, self._markers = syntax, markers

    def value(self, schema: Conjunction) -> Expression:
        return self.grammar.lazy(
            "value", (self, schema), lambda: choice(*_raw_values(schema, self.strings[0], self, flagged=False).values())
        )

    def object(self, shape: Shape) -> Expression:
        return object_members(self.grammar, shape, self._element, str, (self._markers.made_up_name,), "")

    def array(self, shape: Shape) -> Expression:
        return array_items(self.grammar, shape, lambda schema: self._element(self._syntax.item, schema), "")

    def _element(self, name: Expression, schema: Conjunction) -> Expression:
        tag = self._syntax.prefix + "<"
        return sequence(tag, name, ">", self.value(schema), tag + "/", name, ">")


class _TaggedArguments:
    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, around: Surroundings, spell_name: Callable[[str], str]
    ) -> None:
        self._syntax, self._grammar, self._markers, self._spell_name = syntax, grammar, markers, spell_name
        excludes = [*triggers(syntax.value_close), *around.message_ends]
        followers = [*around.openers, *around.stops]
        on_own_lines = written(syntax.value_close).startswith("\n")
        line_openers = [*triggers(syntax.key_open), *around.openers] if on_own_lines else []
        # Without a flag, templates print what is not a string with `str`, and the parser reads that too.
        literals = python_values if syntax.flag is None else json_values

        def guarded(quoting: Quoting) -> Quoting:
            return quoting.without(excludes).mentioning((), around.closers, followers)

        if syntax.xml_escapes:
            excludes += ["&", _CDATA_OPEN]
        text = (ENTITIES if syntax.xml_escapes else raw(())).without(excludes)
        text = text.mentioning(line_openers, around.closers, followers)
        self._notations = [("", text, literals(grammar, guarded), "")]
        if syntax.xml_escapes:
            inside = literals(grammar, lambda quoting: quoting.without([_CDATA_CLOSE]))
            self._notations.append((_CDATA_OPEN, raw([_CDATA_CLOSE]), inside, _CDATA_CLOSE))

    def object(self, shape: Shape) -> Expression:
        return object_members(
            self._grammar, shape, self._member, self._spell_name, (self._markers.made_up_name,), self._markers.gap
        )

    def _member(self, name: Expression, schema: Conjunction) -> Expression:
        value = self._grammar.lazy("argument", (self, schema), lambda: self._value(schema))
        return sequence(self._markers.first(self._syntax.key_open, exact_end=True), name, value)

    def _value(self, schema: Conjunction) -> Expression:
        flagged = self._syntax.flag is not None and self._syntax.flag.rendered
        values = [
            sequence(self._value_open(shape.type), opener, value, closer)
            for opener, text, others, closer in self._notations
            for shape, value in _raw_values(schema, text, others, flagged=flagged).items()
        ]
        closer = self._markers.first(self._syntax.value_close, exact_start=True)
        return self._grammar.named("tagged", sequence(choice(*values), closer))

    def _value_open(self, type: str) -> Expression:
        markers, flag = self._markers, self._syntax.flag
        plain = markers.first(self._syntax.value_open, exact_start=True, exact_end=True)
        if flag is None:
            return plain
        opener, closer = (markers.first(tag, exact_start=True, exact_end=True) for tag in (flag.open, flag.close))
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _raw_values(schema: Conjunction, text: Quoting, others: Values, *, flagged: bool) -> dict[Shape, Expression]:
    """Unless a flag gives the type, the parser reads text as another of the schema's types if it can.

    So where that type has rules, a string must not look like it: any list would pass for a string, and come out a list.
    """
    shapes = schema.shapes()
    barred = (
        "" if flagged else "".join(_FIRST_CHARACTERS.get(shape.type, "") for shape in shapes if shape.is_narrowed())
    )
    return {
        shape: text.string(others.grammar, shape, barred) if shape.type == "string" else others.shaped(shape)
        for shape in shapes
    }


def _type_word(flag: TypeFlag, type: str) -> Expression:
    if type == "string":
        return flag.string
    if flag.other is not None:
        return flag.other
    if type == "array" and not flag.rendered:
        return sequence(type, optional("[", repeat(Characters("[a-z]"), 1, 16), "]"))
    return choice("integer", "number") if type == "integer" else type
