"""Arguments between tags, whose values are raw text."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from unbraid.declaration import Tagged, TypeFlag, spellings
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.raw_values import raw_values
from unbraid.grammar.rules.characters import ALPHANUMERIC, between, one_of
from unbraid.grammar.rules.expressions import Expression, after_any, choice, counted, optional, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import ENTITIES, Quoting
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.values import (
    json_values,
    object_members,
    python_values,
)
from unbraid.tools.keywords import TYPES

_CDATA_OPEN = "<![CDATA["
_CDATA_CLOSE = "]]>"
_LONGEST_EXAMPLE_KEY = 64


class TaggedArguments:
    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, message_ends: list[str], escaped_names: bool
    ) -> None:
        self._syntax = syntax
        self._grammar = grammar
        self._markers = markers
        self._spell_name: Callable[[str], str] = attribute if escaped_names else str
        self._names = (markers.bare_name("&" if escaped_names else ""),)
        self._key_open = grammar.named("key", markers.first(syntax.key_open, exact_end=True))
        # xgrammar would copy a rule of mere literals into each member.
        self._lead = grammar.named("lead", after_any(markers.gap, self._key_open))
        closer = markers.first(syntax.value_close, exact_start=True)
        opener = _value_element(syntax) or syntax.key_open
        excludes = markers.shortened([*triggers(opener, syntax.value_close), *message_ends])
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
        return object_members(self._grammar, shape, self._member, self._spell_name, self._names, "").whole()

    def _member(self, name: Expression, schema: Conjunction) -> Expression:
        value = self._grammar.lazy("argument", (self, schema.key), lambda: self._value(schema))
        return sequence(self._lead, name, value)

    def _value(self, schema: Conjunction) -> Expression:
        flagged = self._syntax.flag is not None and self._syntax.flag.rendered
        values = [
            sequence(self._grammar.named("value-open", self._value_open(shape.type)), value)
            for text, others in self._notations
            for shape, value in raw_values(schema, text, others, flagged=flagged).items()
        ]
        return choice(*values)

    def _value_open(self, type: str) -> Expression:
        markers = self._markers
        flag = self._syntax.flag
        plain = markers.first(self._syntax.value_open, exact_start=True, exact_end=True)
        if flag is None:
            return plain
        opener = markers.first(flag.open, exact_start=True, exact_end=True)
        closer = markers.first(flag.close, exact_start=True, exact_end=True)
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _value_element(syntax: Tagged) -> str:
    """Where key and value each have an element of their own, the opening tag of the value's."""
    found = re.fullmatch(r"</[^<>]+>\s*(<[^<>/]+>)", spellings(syntax.value_open)[0].strip())
    return found[1] if found else ""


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
