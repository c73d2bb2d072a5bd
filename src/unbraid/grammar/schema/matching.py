"""A pattern's expression as one syntax spells it. It holds up to the first character that may begin markup."""

import functools
from string import ascii_lowercase

from unbraid.grammar.rules.characters import ASCII, Characters, one_of
from unbraid.grammar.rules.expressions import (
    NEVER,
    Choice,
    Expression,
    Repeat,
    Sequence,
    automaton,
    choice,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.patterns import repeated
from unbraid.grammar.schema.quoting import Quoting

_MOST_UNROLLED = 128
"""xgrammar's regexes keep a longer count in a way that is slow for every mask."""
_MOST_MARKUP_STARTS = 8
_MOST_PASSES_FOR_COUNTS = 8
_MOST_PASSES_FOR_A_PATTERN = 24


def matching(grammar: Grammar, quoting: Quoting, allowed: Expression) -> Expression | None:
    """A string that `allowed` matches, after its opener. `None` if that would cost xgrammar too much."""
    if _passes(allowed) > _MOST_PASSES_FOR_COUNTS:
        allowed = _without_counts(allowed)
    if _passes(allowed) > _MOST_PASSES_FOR_A_PATTERN or _markup_starts_in(quoting, allowed) > _MOST_MARKUP_STARTS:
        return None
    whole = _spelled(quoting, allowed)
    begun = _up_to_markup_start(quoting, allowed) if quoting.markup else NEVER
    if not grammar.budget.affords((quoting, allowed), _passes(whole) + _passes(begun)):
        return None
    uncertain = NEVER if begun is NEVER else sequence(automaton(begun), quoting.rest_after_markup_start(grammar))
    return choice(quoting.closed(grammar, whole), uncertain)


def _spelled(quoting: Quoting, allowed: Expression) -> Expression:
    match allowed:
        case Characters():
            return _one_of(quoting, allowed)
        case Sequence(parts):
            return sequence(*(_spelled(quoting, part) for part in parts))
        case Choice(options):
            return choice(*(_spelled(quoting, option) for option in options))
        case Repeat(body, least, most):
            return repeat(_spelled(quoting, body), least, most)
    return allowed


@functools.lru_cache(maxsize=1024)
def _one_of(quoting: Quoting, members: Characters) -> Expression:
    return choice((members & quoting.plain()) or NEVER, *quoting.escapes_for(members))


def _markup_starts_in(quoting: Quoting, allowed: Expression) -> int:
    """At how many places a pattern allows a character that may begin markup."""
    match allowed:
        case Characters():
            return any(start in allowed for start in quoting.markup_starts())
        case Sequence(children) | Choice(children):
            return sum(_markup_starts_in(quoting, child) for child in children)
        case Repeat(body):
            return _markup_starts_in(quoting, body)
    return 0


def _up_to_markup_start(quoting: Quoting, allowed: Expression) -> Expression:
    """The beginnings of `allowed` whose last character, and no other, may begin markup."""
    match allowed:
        case Characters():
            return one_of(start for start in quoting.markup_starts() if start in allowed) or NEVER
        case Sequence(parts):
            spelled = [_spelled(quoting, part) for part in parts]
            ends = enumerate(_up_to_markup_start(quoting, part) for part in parts)
            return choice(*(sequence(*spelled[:position], end) for position, end in ends if end is not NEVER))
        case Choice(options):
            return choice(*(_up_to_markup_start(quoting, option) for option in options))
        case Repeat(body, _, most):
            earlier = repeat(_spelled(quoting, body), 0, None if most is None else most - 1)
            return sequence(earlier, _up_to_markup_start(quoting, body))
    return NEVER


def _passes(expression: Expression) -> float:
    """About how much of the vocabulary xgrammar goes through for an automaton. Most tokens are words."""
    match expression:
        case Characters():
            return _passes_for(expression)
        case Sequence(children) | Choice(children):
            return sum(map(_passes, children))
        case Repeat(body, least, most):
            copies = least + 1 if most is None else most
            return _passes(body) * copies if copies <= _MOST_UNROLLED else float("inf")
    return 0.005


@functools.lru_cache(maxsize=1024)
def _passes_for(members: Characters) -> float:
    if sum(letter in members for letter in ascii_lowercase) < len(ascii_lowercase) / 2:
        return 0.1 if members - ASCII else 0.02
    return 1 if " " in members else 0.3


def _without_counts(allowed: Expression) -> Expression:
    match allowed:
        case Sequence(parts):
            return sequence(*map(_without_counts, parts))
        case Choice(options):
            return choice(*map(_without_counts, options))
        case Repeat(body, least, most):
            body = _without_counts(body)
            is_cheap = most == 1 or _passes(repeat(body, least, most)) < 1
            return repeat(body, least, most) if is_cheap else repeated(body, min(least, 1), None)
    return allowed
