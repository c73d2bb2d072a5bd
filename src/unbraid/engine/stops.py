"""Sets of markers, compiled so that `re` finds the next one, or the beginning of one, in a single search."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from unbraid.declaration import Marker, spellings
from unbraid.engine import phrases
from unbraid.engine.lanes import Lane
from unbraid.engine.phrases import LONGEST_WORD, Step

WHITESPACE = " \t\r\n"
PUNCTUATION_MARKS = frozenset(".,:;?!，。、")
"""The commonest tokens of prose that are not words."""
NEEDS_JSON_ESCAPE = frozenset('"\\' + "".join(map(chr, range(32))))

# Both are bounded so that a marker's beginning, which the scanner has to hold and look at again, is bounded too.
_LONGEST_GAP = 32
_GAP = f"[{WHITESPACE}]{{0,{_LONGEST_GAP}}}"
_SUFFIX = rf"(?::[\w.-]{{0,{_LONGEST_GAP - 1}}})?"
_PIECE = re.compile(r"(\{suffix\})|((?<=\S)\s+(?=\S)|(?<=[>`])(?=<))|(.)", re.DOTALL)

SPACE = Step(_GAP)
"""Optional whitespace in a phrase."""

_WINDOW = 4096  # so that a character that never comes is not searched for to the end, again and again

Token = Any
"""What a marker stands for. Tokens are compared by identity."""
CHARACTER = "character"


def cores(*markers: Marker) -> tuple[str, ...]:
    """The spellings of these markers without the whitespace around them, leaving out blank ones."""
    found = (spelling.strip(WHITESPACE) for marker in markers for spelling in spellings(marker))
    return tuple(dict.fromkeys(filter(None, found)))


def atoms(spelling: str) -> list[str]:
    """A pattern for each step of a spelling. Whitespace inside it, and the gap between two tags, may vary."""
    return [
        _SUFFIX if piece.lastindex == 1 else _GAP if piece.lastindex == 2 else re.escape(piece[0])
        for piece in _PIECE.finditer(spelling)
    ]


def any_of(options: Iterable[str]) -> str:
    """A pattern for the longest of these spellings."""
    return "|".join("".join(atoms(spelling)) for spelling in sorted(options, key=len, reverse=True)) or "(?!)"


class Stops:
    """Markers to look for, each standing for a token. Of equal spellings the first counts; of others, the longest.

    In a match, `lastindex` numbers the token, and is `None` for a marker's beginning at the end of the text. Patterns
    are compiled on first use, since most outputs meet few of a format's sets.
    """

    def __init__(self, *entries: tuple[Token, Iterable[str]]) -> None:
        self._meanings: dict[str, Token] = {}
        for token, options in entries:
            for spelling in options:
                self._meanings.setdefault(spelling, token)
        self.wake = frozenset(spelling[0] for spelling in self._meanings)
        """The characters that can begin a marker. Empty where nearly any can."""
        self.ignores_words = not any(
            char.isalpha() or char.isspace() or char in PUNCTUATION_MARKS for char in self.wake
        )
        unescaped = self.wake - NEEDS_JSON_ESCAPE
        self.sole_wake = min(unescaped) if len(unescaped) == 1 else ""
        """The marker of a lane through a string."""

    def skip(self, text: str, start: int, end: int) -> int:
        """The first place where a marker may begin. On long text `str.find` is many times faster than `re`."""
        while self.wake and start < end:
            nearest = window_end = min(start + _WINDOW, end)
            for char in self.wake:
                if (found := text.find(char, start, nearest)) >= 0:
                    nearest = found
            if nearest < window_end:
                return nearest
            start = window_end
        return start

    def step(self, token: Token) -> Step:
        """A token's first spelling, for a phrase. It never matches if a longer marker could stand in its place."""
        spelling = next((spelling for spelling, meaning in self._meanings.items() if meaning is token), "")
        found = self.pattern.match(spelling.replace("{suffix}", ""))
        is_decisive = found and found.lastindex and self.tokens[found.lastindex] is token
        return phrases.sequence(atoms(spelling)) if is_decisive else phrases.IMPOSSIBLE

    @cached_property
    def undecided(self) -> Lane:
        """The lane for a reader that `expect` has left waiting."""
        return phrases.unfinished(f"{_GAP}(?:{self._beginnings})?")

    def undecided_or_naming(self, openers: Iterable[str]) -> Lane:
        """Like `undecided`, but going on past these markers for as long as a name follows."""
        name = f"(?:{any_of(openers)}){phrases.word(self.wake).whole}?"
        return phrases.unfinished(f"{_GAP}(?:{self._beginnings}|{name})?")

    @cached_property
    def unmarked(self) -> Lane:
        """The lane for a reader that `until` has left waiting, and that sends nothing before it finds a marker."""
        outside = f"[^{re.escape(''.join(sorted(self.wake)))}]" if self.wake else "."
        return phrases.unfinished(f"{outside}{{0,{LONGEST_WORD}}}(?:{self._beginnings})?")

    @cached_property
    def _beginnings(self) -> str:
        every = (atoms(spelling) for spelling in self._meanings)
        return "|".join(phrases.beginnings(each) for each in every if len(each) > 1) or "(?!)"

    @cached_property
    def _alternatives(self) -> tuple[str, str, list[Token]]:
        steps = {spelling: atoms(spelling) for spelling in sorted(self._meanings, key=len, reverse=True)}
        # A marker that also begins a longer one must not match until the text shows which of them it is.
        doubtful = [s for s in steps if any(o != s and steps[o][: len(steps[s])] == steps[s] for o in steps)]
        certain = [s for s in steps if s not in doubtful]
        first, last = (["".join(steps[s]) + "()" for s in group] for group in (certain, doubtful))
        more_to_come = [*first, *([self._beginnings] if self._beginnings != "(?!)" else []), *last]
        tokens = [None, *(self._meanings[s] for s in (*certain, *doubtful))]
        return "|".join(more_to_come) or "(?!)", "|".join(first + last) or "(?!)", tokens

    @cached_property
    def longest(self) -> int:
        """The most characters that one marker can take."""
        lengths = (sum(_LONGEST_GAP if step in (_GAP, _SUFFIX) else 1 for step in atoms(s)) for s in self._meanings)
        return max(lengths, default=1)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self._alternatives[0])

    @cached_property
    def final_pattern(self) -> re.Pattern[str]:
        """For when no more text will come."""
        return re.compile(self._alternatives[1])

    @cached_property
    def tokens(self) -> list[Token]:
        return self._alternatives[2]


class RunEnd(Stops):
    """Stops at the first character outside a class of `re`. That character is the marker, and `CHARACTER` its token."""

    def __init__(self, inside: str) -> None:
        super().__init__()
        outside = f"[{inside[1:]}]" if inside.startswith("^") else f"[^{inside}]"
        self._alternatives = (outside + "()", outside + "()", [None, CHARACTER])
        self._inside = inside

    @cached_property
    def unmarked(self) -> Lane:
        return phrases.unfinished(f"[{self._inside}]{{0,{LONGEST_WORD}}}")
