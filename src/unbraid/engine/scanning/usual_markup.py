"""A stretch of markup as it is usually written, compiled into one pattern.

The pattern matches the whole stretch, and also any beginning of it that reaches the end of the text. Only in the first
case is the match's `lastgroup` set. So one pattern tells the feeder that chunks can wait, and lets a reader take in one
step what it would otherwise take piece by piece. Every such stretch has a bounded length.
"""

import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from unbraid.declaration.markers import GAP_PATTERN
from unbraid.engine.scanning.fast_paths import MarkupPath, Transition

LONGEST_WORD: Final = 64

_WORD_CHARACTERS: Final = frozenset(string.ascii_letters + string.digits + "_-.:")
_GAP: Final = re.compile(GAP_PATTERN)

Match = Callable[[str, int, int], re.Match[str] | None]


class UsualMarkup(MarkupPath):
    """As a fast path, it holds chunks for as long as they are a beginning of the markup."""

    def __init__(self, pattern: str) -> None:
        super().__init__()
        self._pattern = pattern
        self.match: Match = self._compile_and_match

    def _compile_and_match(self, text: str, start: int, end: int) -> re.Match[str] | None:
        """Most outputs meet little of a format's markup, so a pattern is compiled on first use."""
        self.match = re.compile(self._pattern).match
        return self.match(text, start, end)

    def follow(self, text: str) -> Transition | None:
        found = self.match(text, 0, len(text))
        if found is None or found.lastgroup is not None:
            return None
        return "", "", self.holding(text)


class Step(NamedTuple):
    """A part of the markup. `begun` matches it cut short by the end of the text; one that may be empty needs none."""

    whole: str
    begun: str = ""


IMPOSSIBLE: Final = Step("(?!)")
SPACE: Final = Step(GAP_PATTERN)
"""Optional whitespace."""


def after_gap(text: str, start: int) -> int:
    """Where `SPACE` ends."""
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def beginnings(patterns: Sequence[str]) -> str:
    """A pattern for some of these, but not all, and then the end of the text."""
    return "".join(rf"{pattern}(?:\Z|" for pattern in patterns[:-1]) + "(?!)" + ")" * (len(patterns) - 1)


def sequence(patterns: Sequence[str]) -> Step:
    """These patterns, one after another. The text may end between any two."""
    return Step("".join(patterns), rf"\Z|{beginnings(patterns)}")


def literal(text: str) -> Step:
    return sequence([re.escape(char) for char in text])


def ahead(step: Step) -> Step:
    """The step must come next, but is not taken."""
    return Step(f"(?={step.whole})", step.begun)


def word(without: Iterable[str] = ()) -> Step:
    """An ordinary name or key, as a numbered group."""
    characters = re.escape("".join(sorted(_WORD_CHARACTERS.difference(without))))
    return Step(f"([{characters}]{{1,{LONGEST_WORD}}})", r"\Z")


def usual_markup(*steps: Step, endings: Sequence[Sequence[Step]] = ((),)) -> UsualMarkup:
    """These steps, and then those of any one ending."""
    last = "|".join(_chain(ending, f"(?P<ending{number}>)") for number, ending in enumerate(endings))
    return UsualMarkup(_chain(steps, f"(?:{last})"))


def unfinished(pattern: str) -> MarkupPath:
    """A path that holds chunks for as long as this pattern, of bounded length, matches them all."""
    return UsualMarkup(rf"(?:{pattern})\Z")


def _chain(steps: Sequence[Step], pattern: str) -> str:
    for whole, begun in reversed(steps):
        pattern = f"(?:{whole}{pattern}|{begun})" if begun else whole + pattern
    return pattern
