"""Sets of characters."""

from collections.abc import Iterable

from msgspec import Struct

_LAST = 0x10FFFF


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
