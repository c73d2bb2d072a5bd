"""A union of objects as one object, whose members rule out its kinds one by one.

llama.cpp follows each alternative on its own, down into every value. If 60 kinds began with the same recursive member,
it would follow 3,600 inside that, and never come back from the next.
"""

from collections import Counter, defaultdict

from unbraid.grammar.rules.expressions import NEVER, Expression, choice, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.members import Members

_MOST_STEPS = 20_000

_Kinds = tuple[tuple[Members, int], ...]
"""The kinds that are still possible, each with the members that it remembers as written."""


def members_of_any(grammar: Grammar, objects: list[Members]) -> Expression:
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
