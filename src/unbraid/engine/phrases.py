"""Phrases: a stretch of markup as it is usually written, compiled into one pattern.

The pattern matches the whole phrase, and also any beginning of it that reaches the end of the text. Only in the first
case is the match's `lastgroup` set. So one pattern tells the parser that chunks can wait, and lets a reader take in one
step what it would otherwise take piece by piece. Every phrase has a bounded length.
"""

import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from unbraid.engine.lanes import Lane, Move

LONGEST_WORD = 64

_WORD_CHARACTERS = frozenset(string.ascii_letters + string.digits + "_-.:")


class Phrase(Lane):
    """As a lane, it holds chunks for as long as they are a beginning of the phrase."""

    __slots__ = ("match",)

    def __init__(self, match: Callable[..., re.Match[str] | None]) -> None:
        super().__init__()
        self.match = match

    def follow(self, text: str) -> Move | None:
        found = self.match(text)
        return ("", "", self.holding(text)) if found is not None and found.lastgroup is None else None


class Step(NamedTuple):
    """A part of a phrase. `begun` matches it cut short by the end of the text; a part that may be empty needs none."""

    whole: str
    begun: str = ""


IMPOSSIBLE = Step("(?!)")


def beginnings(atoms: Sequence[str]) -> str:
    """A pattern for some of these atoms, but not all, and then the end of the text."""
    return "".join(rf"{atom}(?:\Z|" for atom in atoms[:-1]) + "(?!)" + ")" * (len(atoms) - 1)


def sequence(atoms: Sequence[str]) -> Step:
    """These patterns, one after another. The text may end between any two."""
    return Step("".join(atoms), rf"\Z|{beginnings(atoms)}")


def literal(text: str) -> Step:
    return sequence([re.escape(char) for char in text])


def word(without: Iterable[str] = ()) -> Step:
    """An ordinary name or key, as a numbered group."""
    characters = re.escape("".join(sorted(_WORD_CHARACTERS.difference(without))))
    return Step(f"([{characters}]{{1,{LONGEST_WORD}}})", r"\Z")


def phrase(*steps: Step, endings: Sequence[Sequence[Step]] = ((),)) -> Phrase:
    """These steps, and then those of any one ending."""
    last = "|".join(_chain(ending, f"(?P<ending{number}>)") for number, ending in enumerate(endings))
    return Phrase(re.compile(_chain(steps, f"(?:{last})")).match)


def unfinished(pattern: str) -> Lane:
    """A lane that holds chunks for as long as this pattern, of bounded length, matches them all."""
    return Phrase(re.compile(pattern).fullmatch)


def _chain(steps: Sequence[Step], pattern: str) -> str:
    for whole, begun in reversed(steps):
        pattern = f"(?:{whole}{pattern}|{begun})" if begun else whole + pattern
    return pattern
