"""The members of an object: in any order, each at most once, and none that is required left out.

xgrammar's schema styles offer either the schema's order or no check for required keys. A fixed order loses arguments,
because a model that writes a later one first cannot go back. Remembering which members were written takes a rule for
each subset, so a large object remembers less.
"""

from collections.abc import Collection, Mapping

from unbraid.grammar.schema.ebnf import (
    NEVER,
    Characters,
    Expression,
    Grammar,
    choice,
    class_of,
    optional,
    repeat,
    sequence,
)

_MAX_REMEMBERED = 6
_MAX_DETOUR = 3
_NAME_TOKENS = 48


def members(
    grammar: Grammar,
    named: Mapping[str, Expression],
    required: Collection[str],
    other: Expression,
    separator: Expression,
    count: tuple[int, int | None] = (0, None),
) -> Expression:
    """`named` has an expression for each named member, and `other` is one for any member besides."""
    least, most = count
    if not named:
        more = repeat(sequence(separator, other), max(least - 1, 0), None if most is None else most - 1)
        return choice(NEVER if least else "", sequence(other, more))
    remembered = list(named) if len(named) <= _MAX_REMEMBERED else [name for name in named if name in required]
    forgotten = choice(*(member for name, member in named.items() if name not in remembered))
    forgotten, other = (part if part == NEVER else grammar.named("member", part) for part in (forgotten, other))
    # A model that has left out a required member must not be able to make up others for ever.
    detour = repeat(sequence(other, separator), 0, _MAX_DETOUR)
    # With too many to remember, the required members come in the schema's order or sorted, as some templates have it.
    orders = [remembered, sorted(remembered), sorted(remembered, key=str.lower)]
    identity = object()

    def next_names(written: frozenset[str]) -> list[str]:
        if most is not None and len(written) >= most:
            return []
        if len(remembered) <= _MAX_REMEMBERED:
            return [name for name in remembered if name not in written]
        done = len(written)
        return [order[done] for order in orders if done < len(order) and written == set(order[:done])]

    def options(written: frozenset[str], before: Expression, *, empty: bool) -> Expression:
        complete = written.issuperset(required)
        free = choice(forgotten, other) if complete else forgotten
        steps = choice(*(sequence(named[name], rest(written | {name})) for name in next_names(written)))
        step = choice(steps if complete else sequence(detour, steps), sequence(free, rest(written)))
        enough = len(written) >= least or (free != NEVER and not empty)
        return choice("" if complete and enough else NEVER, sequence(before, step))

    def rest(written: frozenset[str]) -> Expression:
        return grammar.lazy("rest", (identity, written), lambda: options(written, separator, empty=False))

    return options(frozenset(), "", empty=True)


def other_name(grammar: Grammar, taken: Collection[str], barred: Collection[str]) -> Expression:
    """A name that is none of `taken`, and has none of the characters in `barred`."""
    identity = frozenset(taken), frozenset(barred)
    anything = repeat(Characters(f"[^{class_of(barred)}]"))

    def after(prefix: str) -> Expression:
        nexts = {name[len(prefix)] for name in taken if name.startswith(prefix) and name != prefix}.difference(barred)
        onward = choice(
            sequence(Characters(f"[^{class_of([*barred, *nexts])}]"), anything),
            *(sequence(character, rule(prefix + character)) for character in sorted(nexts)),
        )
        return onward if not prefix or prefix in taken else optional(onward)

    def rule(prefix: str) -> Expression:
        return grammar.lazy("name", (identity, prefix), lambda: after(prefix))

    return grammar.named("made_up", rule(""), max_tokens=_NAME_TOKENS)
