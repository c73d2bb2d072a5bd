"""From a schema to the values that satisfy it. The walk is the same for every syntax; a subclass says how to spell."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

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
from unbraid.grammar.rules.grammar import Grammar, TooCostlyError
from unbraid.grammar.schema.document import Document
from unbraid.grammar.schema.numbers import number
from unbraid.grammar.schema.quoting import JSON_STRING, Quoting, python_string
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import other_name, string

_MOST_REMEMBERED = 6
_LONGEST_DETOUR = 3

_MOST_STEPS = 20_000

_Kinds = tuple[tuple["Members", int], ...]
"""The kinds that are still possible, each with the members that it remembers as written."""

Guard = Callable[[Quoting], Quoting]
"""Keeps the markup around a value out of its strings."""

COLON = choice(":", ": ")

_WORDS = {"boolean": (True, False), "null": (None,)}
_DEEPEST_INDENT = 32


class Members:
    """The members of an object: in any order, each at most once, and none that is required left out.

    xgrammar's schema styles offer either the schema's order or no check for required keys. A fixed order loses
    arguments, because a model that writes a later one first cannot go back. Remembering which members were written
    takes a rule for each subset, so a large object remembers less.

    `named` has an expression for each named member, and `other` is one for any member besides.

    What has been `written` is a number with one bit for each member that is remembered.
    """

    def __init__(
        self,
        grammar: Grammar,
        named: Mapping[str, Expression],
        required: frozenset[str],
        other: Expression,
        separator: Expression,
        count: tuple[int, int | None],
    ) -> None:
        self._grammar = grammar
        self._separator = separator
        self._least, self._most = count
        remembered = [name for name in named if name in required or len(named) <= _MOST_REMEMBERED]
        bits = {name: 1 << position for position, name in enumerate(remembered)}
        self.named = list(named.values())
        self.remembered = [named[name] for name in remembered]
        self.is_closed = other is NEVER
        self._required = sum(bits[name] for name in required)
        self._first = {bit: named[name] for name, bit in bits.items()}
        self._later = {bit: self.separated(member) for bit, member in self._first.items()}
        self._forgotten = choice(*(named[name] for name in named if name not in bits))
        self._any_forgotten = grammar.named("member", self._forgotten)
        self._other = grammar.named("member", other)
        self._in_order = _orders(bits) if len(bits) > _MOST_REMEMBERED else None
        self._rests: dict[int, Expression] = {}

    def whole(self) -> Expression:
        if self.named:
            return self._after(0, is_first=True)
        most = None if self._most is None else self._most - 1
        more = repeat(self.separated(self._other), max(self._least - 1, 0), most)
        return choice(NEVER if self._least else "", sequence(self._other, more))

    def rest(self, written: int) -> Expression:
        if written not in self._rests:
            rule = self._grammar.lazy("rest", (self, written), lambda: self._after(written, is_first=False))
            self._rests[written] = rule
        return self._rests[written]

    def moves(self, written: int) -> list[tuple[Expression, int]]:
        """Each named member that may come next, and what has been written then."""
        remembered = [(self._first[bit], written | bit) for bit in self._next(written)]
        return remembered + [(member, written) for member in options_of(self._forgotten)]

    def may_end(self, written: int, *, is_first: bool) -> bool:
        has_uncounted = not is_first and not (self._forgotten is NEVER and self.is_closed)
        return self._is_complete(written) and (written.bit_count() >= self._least or has_uncounted)

    def separated(self, member: Expression) -> Expression:
        return self._grammar.named("later", after_any(self._separator, member))

    def _is_complete(self, written: int) -> bool:
        return written & self._required == self._required

    def _after(self, written: int, *, is_first: bool) -> Expression:
        is_complete = self._is_complete(written)
        if is_complete or self.is_closed:
            spelled = self._first if is_first else self._later
            steps = [sequence(spelled[bit], self.rest(written | bit)) for bit in self._next(written)]
        else:
            steps = [self._after_detour(written, is_first)]
        self._grammar.budget.spend(len(steps))
        free = choice(self._any_forgotten, self._other) if is_complete else self._any_forgotten
        if free is not NEVER:
            free = self._grammar.named("member", free)
            steps.append(sequence(free if is_first else self.separated(free), self.rest(written)))
        return choice("" if self.may_end(written, is_first=is_first) else NEVER, *steps)

    def _after_detour(self, written: int, is_first: bool) -> Expression:
        """A model that has left out a required member must not be able to make up others for ever."""
        detour = self._grammar.named("detour", repeat(sequence(self._other, self._separator), 0, _LONGEST_DETOUR))
        steps = (sequence(self._first[bit], self.rest(written | bit)) for bit in self._next(written))
        return sequence("" if is_first else self._separator, detour, choice(*steps))

    def _next(self, written: int) -> list[int]:
        if self._most is not None and written.bit_count() >= self._most:
            return []
        if self._in_order is not None:
            return self._in_order[written]
        return [bit for bit in self._first if not written & bit]


def _orders(bits: dict[str, int]) -> dict[int, list[int]]:
    """What may follow each set, when members come in the schema's order or sorted, as some templates have it."""
    following: dict[int, list[int]] = defaultdict(list)
    for order in (bits, sorted(bits), sorted(bits, key=str.lower)):
        written = 0
        for name in order:
            if bits[name] not in following[written]:
                following[written].append(bits[name])
            written |= bits[name]
    return following


def members_of_any(grammar: Grammar, objects: list[Members]) -> Expression:
    """A union of objects as one object, whose members rule out its kinds one by one.

    llama.cpp follows each alternative on its own, down into every value. If 60 kinds began with the same recursive
    member, it would follow 3,600 inside that, and never come back from the next.
    """
    closed = [members for members in objects if members.is_closed]
    if len(closed) < 2 or _steps_to_merge(closed) > _MOST_STEPS:
        return choice(*(members.whole() for members in objects))
    merged = _after(grammar, tuple((members, 0) for members in closed), is_first=True)
    return choice(merged, *(members.whole() for members in objects if not members.is_closed))


def _steps_to_merge(objects: list[Members]) -> int:
    """There is a rule for each set of the shared members that any kind remembers."""
    uses = Counter(member for members in objects for member in members.named)
    shared = {member for members in objects for member in members.remembered if uses[member] > 1}
    return sum(len(members.named) << len(shared.intersection(members.named)) for members in objects)


def _after(grammar: Grammar, kinds: _Kinds, *, is_first: bool) -> Expression:
    onward = defaultdict(list)
    for members, written in kinds:
        grammar.budget.spend(len(members.named))
        for member, then in members.moves(written):
            onward[member].append((members, then))
    separated = kinds[0][0].separated
    steps = (
        sequence(member if is_first else separated(member), _rest(grammar, tuple(left)))
        for member, left in onward.items()
    )
    may_end = any(members.may_end(written, is_first=is_first) for members, written in kinds)
    return choice("" if may_end else NEVER, *steps)


def _rest(grammar: Grammar, kinds: _Kinds) -> Expression:
    if len(kinds) == 1:
        members, written = kinds[0]
        return members.rest(written)
    return grammar.lazy("rest", kinds, lambda: _after(grammar, kinds, is_first=False))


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


def rules_for(grammar: Grammar, schema: str, build: Callable[[Conjunction], list[Expression]]) -> list[Expression]:
    """What `build` makes of a schema, with `NEVER` for whatever no text matches.

    A `ValueError` leaves the grammar as it was. It says what is wrong, as a sentence that lacks its subject.
    """
    try:
        with grammar.attempt():
            document = Document(json.loads(schema), grammar.budget)
            built = build(Conjunction(document, document.root))
    except TooCostlyError as error:
        raise ValueError(f"is too complex: {error}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    return [grammar.settled(expression) for expression in built]
