"""The members of an object: in any order, each at most once, and none that is required left out.

xgrammar's schema styles offer either the schema's order or no check for required keys. A fixed order loses arguments,
because a model that writes a later one first cannot go back. Remembering which members were written takes a rule for
each subset, so a large object remembers less.
"""

from collections import defaultdict
from collections.abc import Mapping

from unbraid.grammar.rules.expressions import NEVER, Expression, after_any, choice, options_of, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar

_MOST_REMEMBERED = 6
_LONGEST_DETOUR = 3


class Members:
    """`named` has an expression for each named member, and `other` is one for any member besides.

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
