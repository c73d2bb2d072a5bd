"""Strings that a schema constrains.

Counting escapes, or following a pattern through what may be markup, would cost xgrammar a pass over the vocabulary for
every state of the product. So a length holds up to the first character that is not plain, and a pattern up to the first
that may begin markup. From there on the string is free, which refuses no valid one.
"""

import functools
from collections import defaultdict
from collections.abc import Collection
from string import ascii_lowercase

from unbraid.grammar.rules.expressions import (
    ANY,
    ASCII,
    MOST_COUNTED,
    NEVER,
    Characters,
    Choice,
    Expression,
    Repeat,
    Sequence,
    automaton,
    by_first_character,
    choice,
    counted,
    first_character,
    one_of,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.patterns import repeated, strings_with
from unbraid.grammar.schema.quoting import Quoting
from unbraid.grammar.schema.shapes import Shape

_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}[Tt]{_TIME}$",
    "email": r"^[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*$",
    "ipv4": rf"^{_OCTET}(\.{_OCTET}){{3}}$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
}

_STEPS_FOR_A_CHARACTER = 8
_PASSES_FOR_A_COUNTED_CLASS = 4

_MOST_UNROLLED = 128
"""xgrammar's regexes keep a longer count in a way that is slow for every mask."""
_MOST_MARKUP_STARTS = 8
_MOST_PASSES_FOR_COUNTS = 8
_MOST_PASSES_FOR_A_PATTERN = 24

_PASSES_FOR_A_CHARACTER = 0.015
"""Of the names that are taken."""


def string(grammar: Grammar, quoting: Quoting, shape: Shape, default_pattern: str | None = None) -> Expression:
    """`default_pattern` holds if the schema has none."""
    if shape.constants is not None:
        grammar.budget.spend(sum(map(len, shape.constants)))
        return quoting.constants(shape.constants)
    pattern = _pattern_of(shape) or default_pattern
    least, most = shape.count("Length")
    if most is not None and most < least:
        return NEVER

    def build() -> Expression:
        return _after_opener(grammar, quoting, pattern, least, most)

    return sequence(quoting.open, grammar.lazy("string", (quoting, pattern, least, most), build))


def is_free_or_listed(shape: Shape) -> bool:
    """Whether this is a string that neither a pattern nor a length governs."""
    if shape.type != "string":
        return False
    return shape.constants is not None or (not _pattern_of(shape) and shape.count("Length") == (0, None))


def _pattern_of(shape: Shape) -> str | None:
    formats = [_FORMATS[name] for name in shape.all("format") if name in _FORMATS]
    return next(iter(shape.all("pattern") + formats), None)


def _after_opener(grammar: Grammar, quoting: Quoting, pattern: str | None, least: int, most: int | None) -> Expression:
    allowed = strings_with(pattern) if pattern else None
    if allowed is None:
        return _limited(grammar, quoting, ANY, least, most)
    grammar.budget.spend(_STEPS_FOR_A_CHARACTER * len(pattern or ""))
    if isinstance(allowed, Repeat) and isinstance(allowed.body, Characters):
        members = allowed.body
        fewest = min(max(least, allowed.least), MOST_COUNTED)
        longest = min(
            (limit for limit in (most, allowed.most) if limit is not None and limit <= MOST_COUNTED), default=None
        )
        is_counted = (fewest > 1 or longest is not None) and _can_count(quoting)
        if members == ANY or (is_counted and grammar.budget.affords((quoting, members), _PASSES_FOR_A_COUNTED_CLASS)):
            return _limited(grammar, quoting, members, fewest, longest)
        allowed = repeat(members, fewest, longest)
    found = matching(grammar, quoting, allowed)
    return _limited(grammar, quoting, ANY, least, most) if found is None else found


def _can_count(quoting: Quoting) -> bool:
    """See `Counted`."""
    ends = first_character(quoting.close)
    return bool(ends) and (ends + quoting.markup_starts()).isascii()


def _limited(grammar: Grammar, quoting: Quoting, members: Characters, least: int, most: int | None) -> Expression:
    """Between `least` and `most` of `members`."""
    if most is not None and most < max(least, 1):
        return NEVER if least else quoting.close
    if not _can_count(quoting):
        least = min(least, 1)
        most = None
    plain = members & quoting.plain()
    others = beginning_otherwise(grammar, quoting, members)
    if least <= 1 and most is None:
        rest = quoting.rest(grammar)
        return choice(sequence(plain, rest), *others) if least else rest
    end = first_character(quoting.close)
    if end in plain:
        plain -= one_of(end)
        others.append(sequence(end, quoting.rest(grammar)))
    fewer = counted(plain, 0, None if most is None else most - 1)
    uncounted = (sequence(fewer, start, onward) for start, onward in by_first_character(others).items())
    return choice(sequence(counted(plain, least, most), quoting.close), *uncounted)


def beginning_otherwise(grammar: Grammar, quoting: Quoting, members: Characters) -> list[Expression]:
    """The rest of a string whose next character is one of `members`, but not a plain one."""
    escaped = [sequence(escape, quoting.rest(grammar)) for escape in quoting.escapes_for(members)]
    starts = [start for start in quoting.markup_starts() if start in members]
    return escaped + [sequence(start, quoting.rest_after_markup_start(grammar)) for start in starts]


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


def other_name(grammar: Grammar, quoting: Quoting, taken: Collection[str]) -> Expression:
    """The name of a member that the schema does not name. It is none of `taken`, which have their own types.

    A name without quotes is not blank, and has no space at either end: the parser would take that off.
    """
    if not grammar.budget.affords((quoting, frozenset(taken)), sum(map(len, taken)) * _PASSES_FOR_A_CHARACTER):
        taken = ()
    if quoting.open and not taken:
        return sequence(quoting.open, quoting.rest(grammar))
    return sequence(quoting.open, _Names(grammar, quoting, taken).after(""))


class _Names:
    """A tree of the taken names, which any other leaves somewhere.

    A class such as "not `a`" in each node would cost xgrammar a pass over the vocabulary. The nodes share one rule for
    each character instead, and all of these together cost one pass.
    """

    def __init__(self, grammar: Grammar, quoting: Quoting, taken: Collection[str]) -> None:
        self._grammar = grammar
        self._quoting = quoting
        self._taken = frozenset(taken)
        self._is_bare = not quoting.open
        self._nexts: dict[str, set[str]] = defaultdict(set)
        for name in taken:
            for length, character in enumerate(name):
                self._nexts[name[:length]].add(character)
        self._plain = quoting.plain()
        self._alphabet = sorted(character for character in set("".join(taken) + " ") if character in self._plain)

    def after(self, written: str) -> Expression:
        return self._grammar.lazy("name", (self._quoting, self._taken, written), lambda: self._node(written))

    def _node(self, written: str) -> Expression:
        nexts = set(self._nexts.get(written, ()))
        onward = [character for character in sorted(nexts) if character in self._plain]
        may_end = written not in self._taken
        if self._is_bare:
            may_end = may_end and bool(written) and not written.endswith(" ")
            if not written:
                nexts.add(" ")
                onward = [character for character in onward if character != " "]
        return choice(
            self._departure(frozenset(nexts)),
            *(sequence(character, self.after(written + character)) for character in onward),
            self._grammar.named("close", self._quoting.close) if may_end else NEVER,
        )

    def _departure(self, nexts: frozenset[str]) -> Expression:
        """The rest of a name whose next character is none of `nexts`."""
        grammar = self._grammar

        def build() -> Expression:
            grammar.budget.spend(len(self._alphabet))
            letters = [self._beginning_with(character) for character in self._alphabet if character not in nexts]
            foreign = sequence(self._plain - one_of(self._alphabet), self._rest())
            # Not `\\u` escapes, with which a taken name could be written in disguise.
            unusual = one_of(self._quoting.markup_starts() + "".join(dict(self._quoting.escapes))) - one_of(nexts)
            otherwise = choice(*beginning_otherwise(grammar, self._quoting, unusual))
            return choice(*letters, grammar.named("foreign", foreign), grammar.named("foreign", otherwise))

        return grammar.lazy("departure", (self._quoting, "".join(self._alphabet), nexts), build)

    def _beginning_with(self, character: str) -> Expression:
        if self._is_bare and character == " ":
            return self._grammar.named("letter", sequence(repeat(" ", 1), self._plain - one_of(" "), self._rest()))
        return self._grammar.named("letter", sequence(character, self._rest()))

    def _rest(self) -> Expression:
        if not self._is_bare:
            return self._quoting.rest(self._grammar)
        return automaton(repeat(sequence(repeat(" "), self._plain - one_of(" "))))
