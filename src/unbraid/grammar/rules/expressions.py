"""What a rule is made of: literals, sets of characters, free text, and their sequences, choices and repetitions.

Expressions are immutable and hashable, so equal ones share a rule. The functions that make one also simplify it.
"""

from collections.abc import Iterable
from itertools import takewhile

from msgspec import Struct

_LAST = 0x10FFFF

MOST_COUNTED = 1999
"""llama.cpp refuses a grammar that counts further."""


class Characters(Struct, frozen=True, cache_hash=True):
    """As an expression: any one of them."""

    ranges: tuple[tuple[int, int], ...]
    """The first and the last code point of each run, in order, with a gap between each two."""

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __contains__(self, character: str) -> bool:
        code = ord(character)
        return any(first <= code <= last for first, last in self.ranges)

    def __or__(self, other: "Characters") -> "Characters":
        return in_ranges(self.ranges + other.ranges)

    def __invert__(self) -> "Characters":
        firsts = [0, *(last + 1 for _, last in self.ranges)]
        lasts = [*(first - 1 for first, _ in self.ranges), _LAST]
        return Characters(tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last))

    def __and__(self, other: "Characters") -> "Characters":
        return self - ~other

    def __sub__(self, other: "Characters") -> "Characters":
        return ~(~self | other)


def in_ranges(ranges: Iterable[tuple[int, int]]) -> Characters:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return Characters(tuple(merged))


def one_of(characters: Iterable[str]) -> Characters:
    return in_ranges((code, code) for code in map(ord, characters))


def none_of(characters: Iterable[str]) -> Characters:
    return ~one_of(characters)


def between(first: str, last: str) -> Characters:
    return Characters(((ord(first), ord(last)),))


ANY = Characters(((0, _LAST),))
ASCII = between("\x00", "\x7f")
CONTROL = between("\x00", "\x1f")
DIGIT = between("0", "9")
HEX_DIGIT = DIGIT | between("a", "f") | between("A", "F")
ALPHANUMERIC = DIGIT | between("a", "z") | between("A", "Z")


class Sequence(Struct, frozen=True, cache_hash=True, gc=False):
    parts: "tuple[Expression, ...]"


class Choice(Struct, frozen=True, cache_hash=True, gc=False):
    options: "tuple[Expression, ...]"


class Repeat(Struct, frozen=True, cache_hash=True, gc=False):
    body: "Expression"
    least: int
    most: int | None


class Counted(Repeat, frozen=True):
    """Repeated characters, in a sequence that goes on with an ASCII literal that is not one of them.

    xgrammar counts such a repetition as it runs. Any other it unrolls, with a pass over the vocabulary for each step.
    """


class Reference(Struct, frozen=True, cache_hash=True, gc=False):
    rule: int
    label: str
    """For people who read the grammar."""


class Automaton(Struct, frozen=True, cache_hash=True, gc=False):
    """An expression that refers to no rule. xgrammar works out the token masks of all of it ahead of time."""

    body: "Expression"


class Text(Struct, frozen=True, cache_hash=True, gc=False):
    """Any text that contains none of `excludes`."""

    excludes: tuple[str, ...]
    escapes: "tuple[tuple[str, Expression], ...]" = ()
    """Those of `excludes` that may stand all the same, each with what must then follow it."""

    def unfolded(self) -> "Expression":
        """The same, as runs that have no escapes."""
        run = Text(self.excludes)
        return sequence(run, repeat(sequence(choice(*(sequence(*escape) for escape in self.escapes)), run)))


Expression = str | Sequence | Choice | Repeat | Reference | Characters | Automaton | Text

NEVER = Choice(())
"""Matches nothing, not even the empty string. It is compared by identity."""


def sequence(*parts: Expression) -> Expression:
    flat: list[Expression] = []
    for part in parts:
        if part is NEVER:
            return NEVER
        for piece in part.parts if isinstance(part, Sequence) else (part,):
            if not isinstance(piece, str):
                flat.append(piece)
            elif flat and isinstance(flat[-1], str):
                flat[-1] += piece
            elif piece:
                flat.append(piece)
    if len(flat) > 1:
        return Sequence(tuple(flat))
    return flat[0] if flat else ""


def choice(*options: Expression) -> Expression:
    flat: dict[Expression, None] = {}
    for option in options:
        if isinstance(option, Choice):
            flat.update(dict.fromkeys(option.options))
        else:
            flat[option] = None
    if len(flat) > 1:
        return Choice(tuple(flat))
    return next(iter(flat), NEVER)


def one_of_texts(texts: Iterable[str]) -> Expression:
    """`choice`, with shared beginnings written once: xgrammar makes a mask for each character that is written."""
    groups: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        groups.setdefault(text[:1], []).append(text)
    options = []
    for group in groups.values():
        shared = "".join(
            column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*group, strict=False))
        )
        options.append(sequence(shared, one_of_texts(text[len(shared) :] for text in group)) if group[1:] else shared)
    return choice(*options)


def not_after(texts: list[str]) -> Expression:
    """The shortest stretches that show a text to end in none of `texts`."""
    if "" in texts:
        return NEVER
    lasts = sorted({text[-1] for text in texts})
    longer = (sequence(not_after([text[:-1] for text in texts if text[-1] == last]), last) for last in lasts)
    return choice(none_of(lasts), *longer)


def after_any(layouts: Expression, *parts: Expression) -> Expression:
    """The same as `sequence`, with the parts written out after each of the layouts.

    Most tokens begin with a space. If a rule can end after one, xgrammar tries them all anew for each mask.
    """
    return choice(*(sequence(layout, *parts) for layout in options_of(layouts)))


def options_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.options if isinstance(expression, Choice) else (expression,)


def repeat(body: Expression, least: int = 0, most: int | None = None) -> Expression:
    if most is not None and most < least:
        return NEVER
    if most == 0 or body == "":
        return ""
    if body is NEVER:
        return NEVER if least else ""
    return body if least == most == 1 else Repeat(body, least, most)


def counted(characters: Characters, least: int, most: int | None) -> Expression:
    repeated = repeat(characters or NEVER, least, most)
    return Counted(characters, least, most) if isinstance(repeated, Repeat) else repeated


def optional(*parts: Expression) -> Expression:
    return repeat(sequence(*parts), 0, 1)


def automaton(*parts: Expression) -> Expression:
    body = sequence(*parts)
    return body if body is NEVER or isinstance(body, str) else Automaton(body)


def text_without(excludes: Iterable[str]) -> Text:
    """Leaves out the exclusions that a shorter one implies: each of their characters would cost a state."""
    kept: dict[str, None] = {}
    lengths: set[int] = set()
    for exclude in sorted(set(excludes), key=lambda exclude: (len(exclude), exclude)):
        pieces = (exclude[start : start + length] for length in lengths for start in range(len(exclude) - length + 1))
        if not any(piece in kept for piece in pieces):
            kept[exclude] = None
            lengths.add(len(exclude))
    return Text(tuple(kept))


def first_character(expression: Expression) -> str:
    """Empty unless the expression begins with a literal."""
    first = expression.parts[0] if isinstance(expression, Sequence) else expression
    return first[:1] if isinstance(first, str) else ""


def by_first_character(options: Iterable[Expression]) -> dict[str, Expression]:
    """What follows each first character, in options that all begin with a literal."""
    found: dict[str, Expression] = {}
    for option in options:
        first, *others = option.parts if isinstance(option, Sequence) else (option,)
        if isinstance(first, str):
            found[first[0]] = choice(found.get(first[0], NEVER), sequence(first[1:], *others))
    return found
