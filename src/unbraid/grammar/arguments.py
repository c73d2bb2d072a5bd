"""A call's arguments, in each syntax of the declaration: JSON, Python, quote tokens, nested elements and tags.

Each syntax gives an `ArgumentsOf`. The walk over the schema is `schema.values`'s; a syntax says only how to spell.
"""

from collections.abc import Callable

from msgspec.structs import replace

from unbraid.declaration import Arguments, Json, Nested, PythonCall, Quoted, Tagged, TypeFlag, spellings, written
from unbraid.declaration.markers import TOKEN_MARK
from unbraid.grammar.markers import Markers, Surroundings, triggers
from unbraid.grammar.rules.expressions import (
    ALPHANUMERIC,
    NEVER,
    Expression,
    after_any,
    between,
    choice,
    counted,
    one_of,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import ENTITIES, Nesting, Quoting, unescaped_string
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

_ENDS_A_BARE_KEY = ':,{}[]<"\n'

_LONGEST_EXAMPLE_KEY = 64
_CDATA_OPEN = "<![CDATA["
_CDATA_CLOSE = "]]>"
_SHORTEST_HALF = 6

# For each type: the characters that its values begin with, and the beginnings that show such a text to be none.
_NO_LITERAL = r"""[^-+.\s\d"'(){}\[\]tfnTFN]"""
_NUMBERS = (r"\-\d", r"[-\d][-+.eE\d\s]*[^-+.eE\d\s]|\d+-|\d+\.\d+\.")
_LOOKS = {
    "array": (r"\[(", rf"[\[(]{_NO_LITERAL}"),
    "object": ("{", rf"\{{{_NO_LITERAL}"),
    "integer": _NUMBERS,
    "number": _NUMBERS,
}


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
    """Bare keys, and strings between quote tokens: `{path:<|"|>a.txt<|"|>}`."""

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
        self._is_strict = around.is_strict
        self._names = (markers.bare_name("/="),)
        # xgrammar would copy a rule of mere literals into each element.
        self._opener = grammar.named("tag", sequence(grammar.named("prefix", syntax.prefix), "<"))

    def value(self, schema: Conjunction) -> Expression:
        def build() -> Expression:
            return choice(*raw_values(schema, self.strings[0], self, any_string=not self._is_strict).values())

        return self.grammar.lazy("value", (self, schema.key), build)

    def object(self, shape: Shape) -> Expression:
        return object_members(self.grammar, shape, self._element, str, self._names, "").whole()

    def array(self, shape: Shape) -> Expression:
        return array_items(self.grammar, shape, lambda schema: self._element(self._syntax.item, schema), "")

    def _element(self, name: Expression, schema: Conjunction) -> Expression:
        return sequence(self._opener, name, ">", self.value(schema), name, ">")


class TaggedArguments:
    """Arguments between tags, whose values are raw text: `<parameter=path>\\na.txt\\n</parameter>`."""

    def __init__(
        self, syntax: Tagged, grammar: Grammar, markers: Markers, around: Surroundings, escaped_names: bool
    ) -> None:
        self._syntax = syntax
        self._grammar = grammar
        self._is_strict = around.is_strict
        self._json = json_values(grammar)
        self._markers = markers
        self._spell_name: Callable[[str], str] = attribute if escaped_names else str
        self._names = (markers.bare_name("&" if escaped_names else ""),)
        self._marker = markers.first if around.is_strict else markers.any
        key_open = grammar.named("key", self._marker(syntax.key_open, exact_end=True))
        # xgrammar would copy a rule of mere literals into each member.
        self._lead = grammar.named("lead", after_any(markers.gap, key_open))
        closer = markers.first(syntax.value_close, exact_start=True)
        text = replace(ENTITIES if syntax.xml_escapes else Quoting(), close=closer)
        excludes = ["&", _CDATA_OPEN] if syntax.xml_escapes else []
        # Without a flag, templates print what is not a string with `str`, and the parser reads that too.
        literals = python_values if syntax.flag is None else json_values
        if around.is_strict:
            text = replace(text, pair=_balanced_pair(syntax, markers))
            excludes += [*_all_openers(syntax, markers), *triggers(syntax.value_close), *around.message_ends]
            others = literals(grammar, lambda quoting: quoting.between_tags(excludes))
        else:
            nesting = _free_tags(syntax, markers, around)
            text = replace(text, nesting=nesting)
            excludes += [*nesting.openers, *nesting.closers]
            others = literals(grammar)
        text = text.without(excludes)
        sections = []
        if syntax.xml_escapes:
            section = Quoting(_CDATA_OPEN, sequence(_CDATA_CLOSE, closer)).without([_CDATA_CLOSE])
            sections.append((section, literals(grammar, lambda quoting: quoting.between_tags([_CDATA_CLOSE]))))
        unpadded = self._marker(syntax.value_close)
        self._notations = [(text, others), *sections]
        self._loose_notations = [(replace(text, close=choice(closer, unpadded)), others), *sections]

    def object(self, shape: Shape) -> Expression:
        tags = object_members(self._grammar, shape, self._member, self._spell_name, self._names, "").whole()
        if not self._syntax.or_json or self._is_strict:
            return tags
        return choice(tags, after_any(self._markers.gap, self._json.shaped(shape)))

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
            for shape, value in raw_values(schema, text, others, any_string=flagged or not self._is_strict).items()
        ]
        return choice(*values)

    def _value_open(self, type: str, *, is_loose: bool) -> Expression:
        markers = self._markers
        flag = self._syntax.flag
        ends = (True, False) if is_loose else (True,)
        plain = choice(*(self._marker(self._syntax.value_open, exact_start=True, exact_end=end) for end in ends))
        if flag is None:
            return plain
        opener = markers.first(flag.open, exact_start=True, exact_end=True)
        closer = markers.first(flag.close, exact_start=True, exact_end=True)
        flagged = sequence(opener, _type_word(flag, type), closer)
        return flagged if flag.rendered else choice(plain, flagged)


def _element_of(syntax: Tagged, markers: Markers) -> tuple[str, bool]:
    """The opening tag that a value's closer balances, if it is XML's kind, and whether the key stands in that tag.

    It does in `<parameter=path>`. GLM's `<arg_value>` has the key in an element of its own.
    """
    closer = markers.literal(syntax.value_close)
    element = closer.replace("/", "", 1) if "/" in closer else ""
    return element, markers.literal(syntax.key_open).startswith(element[:-1])


def _all_openers(syntax: Tagged, markers: Markers) -> list[str]:
    """What the parser may count as the opener of a value."""
    element, holds_key = _element_of(syntax, markers)
    if not element:
        return triggers(syntax.key_open)
    elements = triggers(*(spelling.replace("/", "", 1) for spelling in spellings(syntax.value_close)))
    keyed = [element[:-1] + " ", *(text.rstrip("\"'") for text in triggers(syntax.key_open))]
    return elements + keyed if holds_key else elements


def _balanced_pair(syntax: Tagged, markers: Markers) -> tuple[Expression, Expression]:
    """The tags that a value may hold where it has to have one end: whole examples, and XML's elements of that name."""
    closer = markers.literal(syntax.value_close)
    element, holds_key = _element_of(syntax, markers)
    if not holds_key:
        return element, closer
    # Whatever is not counted here would cost xgrammar a pass over the vocabulary for each character.
    name = counted(ALPHANUMERIC | one_of("_.-"), 1, _LONGEST_EXAMPLE_KEY)
    rest = markers.first(syntax.value_open, exact_start=True)
    if (flag := syntax.flag) is not None and flag.rendered:
        word = choice(*(_type_word(flag, type) for type in TYPES))
        rest = sequence(markers.first(flag.open, exact_start=True, exact_end=True), word, markers.first(flag.close))
    example = sequence(markers.first(syntax.key_open, exact_end=True), name, rest)
    if not element:
        return example, closer
    another = sequence(repeat(one_of(" \n"), 1), name, '="', name, '"')
    with_attributes = sequence(element[:-1], ' name="', name, '"', repeat(another), ">") if flag is None else NEVER
    return choice(example, element, with_attributes), closer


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
    opener = closer[:-1].replace("/", "", 1) if closer.lstrip(TOKEN_MARK).startswith("</") else _half(key_open)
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


def raw_values(schema: Conjunction, text: Quoting, others: Values, *, any_string: bool) -> dict[Shape, Expression]:
    """Each of a schema's types, between the delimiters of `text`."""
    grammar = others.grammar
    shapes = schema.shapes()
    unlike_others = None if any_string else _unlike([shape.type for shape in shapes if shape.is_narrowed()])
    return {
        shape: string(grammar, text, shape, unlike_others)
        if shape.type == "string"
        else sequence(text.open, others.shaped(shape), grammar.named("value-close", text.close))
        for shape in shapes
    }


def _unlike(types: list[str]) -> str | None:
    """A pattern for text that reads as none of these types.

    Unless a flag gives the type, a list that breaks its rules would pass for a string, and the model would not be led
    to a valid one.
    """
    looks = dict(_LOOKS[name] for name in types if name in _LOOKS)
    return rf"^\s*$|^\s*([^\s{''.join(looks)}]|{'|'.join(looks.values())})" if looks else None
