"""Sets of markers, compiled so that `re` finds the next one, or the beginning of one, in a single search."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from unbraid.declaration.markers import GAP_PATTERN, longest_match, pattern_steps
from unbraid.engine.scanning.fast_paths import BEFORE_WORDS, MarkupPath
from unbraid.engine.scanning.marks import OTHER, Mark
from unbraid.engine.scanning.usual_markup import IMPOSSIBLE, LONGEST_WORD, Step, beginnings, sequence, unfinished

_NEEDS_JSON_ESCAPE: Final = frozenset('"\\' + "".join(map(chr, range(32))))
_NOTHING: Final = "(?!)"
_WINDOW: Final = 4096  # so that a character that never comes is not searched for to the end, again and again
_FIRST_REACH: Final = 128  # so that a near marker does not wait for a long search with another one's pattern
_CHARACTER: Final = Mark("a character outside the run")

Entry = tuple[Mark, Iterable[str]]


class Unless(NamedTuple):
    """A spelling is no marker where this pattern follows it. That only saves work, so it may depend on the chunking."""

    spelling: str
    pattern: str
    waits: bool
    """The spelling counts as a marker's beginning until more than whitespace follows it."""


class Patterns:
    """In a match, `lastindex` numbers the mark, and is `None` for a marker's beginning at the end of the text."""

    def __init__(self, open_ended: str, final: str, marks: list[Mark], longest: int) -> None:
        self.open_ended = re.compile(open_ended)
        self._final_source = final
        self._final: re.Pattern[str] | None = None
        self.marks = [OTHER, *marks]
        self.longest = longest
        """The most characters that one marker can take."""

    def final(self) -> re.Pattern[str]:
        """For when no more text will come."""
        if self._final is None:
            self._final = re.compile(self._final_source)
        return self._final


class MarkerSet:
    """Markers to look for, each standing for a mark. Of equal spellings the first counts; of others, the longest.

    Patterns are compiled on first use, since most outputs meet few of a format's sets.
    """

    def __init__(self, *entries: Entry, unless: Iterable[Unless] = ()) -> None:
        self.unless = {each.spelling: each for each in unless}
        self._marks: dict[str, Mark] = {}
        for mark, options in entries:
            for spelling in options:
                self._marks.setdefault(spelling, mark)
        self.wake = frozenset(spelling[0] for spelling in self._marks)
        """The characters that can begin a marker. Empty where nearly any can."""
        self.passes_words = not any(char.isalnum() or char in BEFORE_WORDS for char in self.wake)
        unescaped = self.wake - _NEEDS_JSON_ESCAPE
        self.sole_wake = min(unescaped) if len(unescaped) == 1 else ""
        """The marker of a fast path through a string."""
        self.compiled: Patterns | None = None
        self._by_first_character: dict[str, MarkerSet] = {}
        self._undecided: MarkupPath | None = None
        self._unmarked: MarkupPath | None = None

    def patterns(self) -> Patterns:
        if self.compiled is None:
            self.compiled = self._compile()
        return self.compiled

    def skip(self, text: str, start: int, end: int) -> int:
        """The first place where a marker may begin.

        On long text `str.find` is many times faster than `re`, and `re` is if it looks for one first character.
        """
        if text[start] in self.wake and self.patterns().open_ended.match(text, start, end):
            return start
        reach = _FIRST_REACH
        while self.wake and start < end:
            nearest = window_end = min(start + _WINDOW, end)
            for char in self.wake:
                first = text.find(char, start, nearest)
                if first >= 0 and len(self.wake) > 1:
                    window_end = min(window_end, first + reach)
                    nearest = min(nearest, window_end)
                    patterns = self._beginning_with(char).patterns()
                    found = patterns.open_ended.search(text, first, min(nearest + patterns.longest, end))
                    first = found.start() if found else nearest
                if 0 <= first < nearest:
                    nearest = first
            if nearest < window_end:
                return nearest
            start = window_end
            reach = min(8 * reach, _WINDOW)
        return start

    def _beginning_with(self, char: str) -> "MarkerSet":
        if char not in self._by_first_character:
            entries = [(mark, [spelling]) for spelling, mark in self._marks.items() if spelling[0] == char]
            unless = [each for each in self.unless.values() if each.spelling[0] == char]
            self._by_first_character[char] = MarkerSet(*entries, unless=unless)
        return self._by_first_character[char]

    def step(self, mark: Mark, spelling: str = "") -> Step:
        """A mark's first spelling, or this one, for usual markup. It never matches if a longer marker could."""
        spelling = spelling or next((spelling for spelling, meaning in self._marks.items() if meaning is mark), "")
        steps = {spelling: pattern_steps(spelling) for spelling in self._marks}
        if self._marks.get(spelling) is not mark or _begins_another(spelling, steps):
            return IMPOSSIBLE
        return sequence(steps[spelling])

    def undecided(self) -> MarkupPath:
        """The fast path for a reader that expects one of the markers next."""
        if self._undecided is None:
            self._undecided = unfinished(f"{GAP_PATTERN}(?:{self._beginnings()})?")
        return self._undecided

    def unmarked(self) -> MarkupPath:
        """The fast path for a reader that sends nothing before it finds one of the markers."""
        if self._unmarked is None:
            self._unmarked = unfinished(f"{self._unmarked_character()}{{0,{LONGEST_WORD}}}(?:{self._beginnings()})?")
        return self._unmarked

    def _unmarked_character(self) -> str:
        return f"[^{re.escape(''.join(sorted(self.wake)))}]" if self.wake else "."

    def _beginnings(self) -> str:
        every = [pattern_steps(spelling) for spelling in self._marks]
        waiting = [rf"{re.escape(each.spelling)}{GAP_PATTERN}\Z" for each in self.unless.values() if each.waits]
        return "|".join([beginnings(steps) for steps in every if len(steps) > 1] + waiting) or _NOTHING

    def _compile(self) -> Patterns:
        steps = {spelling: pattern_steps(spelling) for spelling in sorted(self._marks, key=len, reverse=True)}
        # A marker that also begins a longer one must not match until the text shows which of them it is.
        doubtful = [spelling for spelling in steps if spelling in self.unless or _begins_another(spelling, steps)]
        certain = [spelling for spelling in steps if spelling not in doubtful]
        first = ["".join(steps[spelling]) + "()" for spelling in certain]
        exceptions = {spelling: f"(?!{each.pattern})" for spelling, each in self.unless.items()}
        last = ["".join(steps[spelling]) + exceptions.get(spelling, "") + "()" for spelling in doubtful]
        # An alternative that can never match would keep `re` from skipping to the first characters of the others.
        begun = [pattern for pattern in [self._beginnings()] if pattern != _NOTHING]
        return Patterns(
            open_ended="|".join(first + begun + last) or _NOTHING,
            final="|".join(first + last) or _NOTHING,
            marks=[self._marks[spelling] for spelling in certain + doubtful],
            longest=max(map(longest_match, steps), default=1),
        )


def _begins_another(spelling: str, steps: dict[str, list[str]]) -> bool:
    own = steps[spelling]
    return any(other != spelling and theirs[: len(own)] == own for other, theirs in steps.items())


class RunEnd(MarkerSet):
    """Its one marker is the first character outside a class of `re`, which is given without its brackets."""

    def __init__(self, inside: str) -> None:
        super().__init__()
        self._inside = inside

    def _unmarked_character(self) -> str:
        return f"[{self._inside}]"

    def _compile(self) -> Patterns:
        inside = self._inside
        outside = f"[{inside[1:]}]()" if inside.startswith("^") else f"[^{inside}]()"
        return Patterns(outside, outside, [_CHARACTER], longest=1)
