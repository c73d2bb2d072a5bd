"""Sets of markers, compiled so that `re` finds the next one, or the beginning of one, in a single search.

A *marker* is literal markup, such as `</think>`. A *mark* is what it stands for, and is what the scanner answers with.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from unbraid.declaration.markers import GAP_PATTERN, longest_match, pattern_steps

NO_MATCH: Final = "(?!)"


class Mark:
    """Marks are compared by identity. The name is only for reading a trace."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


END: Final = Mark("the end of the output")
OTHER: Final = Mark("text that is none of the markers")
TOO_LONG: Final = Mark("no marker within the bound")
_CHARACTER: Final = Mark("a character outside the run")

Entry = tuple[Mark, Iterable[str]]


class Unless(NamedTuple):
    """A spelling is no marker where this pattern follows it, as `[` is no call in `[x]`. That only saves work."""

    spelling: str
    pattern: str
    waits: bool
    """The spelling counts as a marker's beginning until more than whitespace follows it."""


class Patterns:
    """In a match, `lastindex` numbers the mark, and is `None` for a marker's beginning at the end of the text."""

    def __init__(self, open_ended: str, whole: str, beginning: str, marks: list[Mark], longest: int) -> None:
        self.open_ended = re.compile(open_ended)
        self.marks = [OTHER, *marks]
        self.longest = longest
        """The most characters that one marker can take."""
        self.whole = whole
        self.beginning = beginning


class MarkerSet:
    """Markers to look for, each standing for a mark. Of equal spellings the first counts; of others, the longest.

    Patterns are compiled on first use, since most outputs meet few of a format's sets.
    """

    def __init__(self, *entries: Entry, unless: Iterable[Unless] = ()) -> None:
        self._unless = {each.spelling: each for each in unless}
        self._marks: dict[str, Mark] = {}
        for mark, options in entries:
            for spelling in options:
                self._marks.setdefault(spelling, mark)
        self.first_chars = frozenset(spelling[0] for spelling in self._marks)
        signs = sorted(self.first_chars) * 3 if 0 < len(self.first_chars) <= 3 else ["", "", ""]
        self.signs = signs[0], signs[1], signs[2]
        """Text that holds none of the three holds no first character, which is quicker to test. All text holds `""`."""
        self.compiled: Patterns | None = None
        self._whole: re.Pattern[str] | None = None
        self._decided: re.Pattern[str] | None = None

    def patterns(self) -> Patterns:
        if self.compiled is None:
            self.compiled = self._compile()
        return self.compiled

    def whole(self) -> re.Pattern[str]:
        """Whole markers only, as when no more text will come."""
        if self._whole is None:
            self._whole = re.compile(self.patterns().whole)
        return self._whole

    def decided(self) -> re.Pattern[str]:
        """It is found in any text but whitespace and then the beginning of a marker."""
        if self._decided is None:
            self._decided = re.compile(rf"\A(?!{GAP_PATTERN}(?:{self.patterns().beginning})?\Z)")
        return self._decided

    def pattern_of(self, mark: Mark) -> str:
        """A mark's first spelling, for a pattern that takes several markers at once.

        It never matches if a longer marker begins so, since only the whole set can tell the two apart.
        """
        steps = {spelling: pattern_steps(spelling) for spelling in self._marks}
        spelling = next((spelling for spelling, meaning in self._marks.items() if meaning is mark), "")
        return "".join(steps[spelling]) if spelling and not _begins_another(spelling, steps) else NO_MATCH

    def _compile(self) -> Patterns:
        steps = {spelling: pattern_steps(spelling) for spelling in sorted(self._marks, key=len, reverse=True)}
        # `<|channel>` must not match until the text shows that it is not `<|channel>thought`.
        doubtful = [spelling for spelling in steps if spelling in self._unless or _begins_another(spelling, steps)]
        certain = [spelling for spelling in steps if spelling not in doubtful]
        exceptions = {spelling: f"(?!{each.pattern})" for spelling, each in self._unless.items()}
        first = ["".join(steps[spelling]) + "()" for spelling in certain]
        last = ["".join(steps[spelling]) + exceptions.get(spelling, "") + "()" for spelling in doubtful]
        begun = [beginnings(each) for each in steps.values() if len(each) > 1]
        begun += [rf"{re.escape(each.spelling)}{GAP_PATTERN}\Z" for each in self._unless.values() if each.waits]
        return Patterns(
            open_ended="|".join(first + begun + last) or NO_MATCH,
            whole="|".join(first + last) or NO_MATCH,
            beginning="|".join(begun) or NO_MATCH,
            marks=[self._marks[spelling] for spelling in certain + doubtful],
            longest=max(map(longest_match, steps), default=1),
        )


class RunEnd(MarkerSet):
    """Its one marker is the first character outside a class of `re`, which is given without its brackets."""

    def __init__(self, inside: str) -> None:
        super().__init__()
        self._inside = inside

    def _compile(self) -> Patterns:
        inside = self._inside
        outside = f"[{inside[1:]}]()" if inside.startswith("^") else f"[^{inside}]()"
        return Patterns(outside, outside, NO_MATCH, [_CHARACTER], longest=1)


NO_MARKERS: Final = MarkerSet()


def _begins_another(spelling: str, steps: dict[str, list[str]]) -> bool:
    own = steps[spelling]
    return any(other != spelling and theirs[: len(own)] == own for other, theirs in steps.items())


def beginnings(steps: Sequence[str]) -> str:
    """A pattern for some of these steps, but not all, and then the end of the text."""
    return "".join(rf"{step}(?:\Z|" for step in steps[:-1]) + NO_MATCH + ")" * (len(steps) - 1)
