"""The members of an object: in any order, each at most once, and none that is required left out.

xgrammar's schema styles offer either the schema's order or no check for required keys. A fixed order loses arguments,
because a model that writes a later one first cannot go back. Remembering which members were written takes a rule for
each subset, so a large object remembers less.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from unbraid.grammar.rules.expressions import NEVER, Expression, after_any, choice, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar

_MOST_REMEMBERED = 6
_LONGEST_DETOUR = 3


def members(
    grammar: Grammar,
    named: Mapping[str, Expression],
    required: Collection[str],
    other: Expression,
    separator: Expression,
    count: tuple[int, int | None],
) -> Expression:
    """`named` has an expression for each named member, and `other` is one for any member besides."""
    if named:
        return _Members(grammar, named, frozenset(required), other, separator, count).after(0, is_first=True)
    least, most = count
    other = grammar.named("member", other)
    more = repeat(after_any(separator, other), max(least - 1, 0), None if most is None else most - 1)
    return choice(NEVER if least else "", sequence(other, more))


class _Members:
    """A set of remembered members is a number with one bit for each."""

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
        self._required = sum(bits[name] for name in required)
        self._first = {bit: named[name] for name, bit in bits.items()}
        self._later = {bit: self._separated(member) for bit, member in self._first.items()}
        self._forgotten = grammar.named("member", choice(*(named[name] for name in named if name not in bits)))
        self._other = grammar.named("member", other)
        self._in_order = _orders(bits) if len(bits) > _MOST_REMEMBERED else None
        self._rests: dict[int, Expression] = {}

    def after(self, written: int, *, is_first: bool = False) -> Expression:
        is_complete = written & self._required == self._required
        free = choice(self._forgotten, self._other) if is_complete else self._forgotten
        spelled = self._first if is_first else self._later
        steps = [sequence(spelled[bit], self._rest(written | bit)) for bit in self._next(written)]
        self._grammar.budget.spend(len(steps))
        if not is_complete and self._other is not NEVER:
            steps = [self._after_detour(written, is_first)]
        if free is not NEVER:
            steps.append(sequence(free if is_first else self._separated(free), self._rest(written)))
        is_enough = written.bit_count() >= self._least or (free is not NEVER and not is_first)
        return choice("" if is_complete and is_enough else NEVER, *steps)

    def _after_detour(self, written: int, is_first: bool) -> Expression:
        """A model that has left out a required member must not be able to make up others for ever."""
        detour = self._grammar.named("detour", repeat(sequence(self._other, self._separator), 0, _LONGEST_DETOUR))
        steps = (sequence(self._first[bit], self._rest(written | bit)) for bit in self._next(written))
        return sequence("" if is_first else self._separator, detour, choice(*steps))

    def _next(self, written: int) -> list[int]:
        if self._most is not None and written.bit_count() >= self._most:
            return []
        if self._in_order is not None:
            return self._in_order[written]
        return [bit for bit in self._first if not written & bit]

    def _rest(self, written: int) -> Expression:
        if written not in self._rests:
            self._rests[written] = self._grammar.lazy("rest", (self, written), lambda: self.after(written))
        return self._rests[written]

    def _separated(self, member: Expression) -> Expression:
        return self._grammar.named("later", after_any(self._separator, member))


def _orders(bits: dict[str, int]) -> dict[int, list[int]]:
    """What may follow each set, when members come in the schema's order or sorted, as some templates have it."""
    following = defaultdict(list)
    for order in (bits, sorted(bits), sorted(bits, key=str.lower)):
        written = 0
        for name in order:
            following[written].append(bits[name])
            written |= bits[name]
    return following
