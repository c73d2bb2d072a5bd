"""Whether a place in Markdown is quoted as code. It depends on the text before that place alone."""

import re
import string
from typing import Final

from unbraid.declaration.markers import WHITESPACE

_SHORTEST_FENCE: Final = 3
_LONG_TEXT: Final = 256
_LINE_ENDS: Final = ("\n", "\r")
_LANGUAGE: Final = string.ascii_lowercase + string.digits
_RUN: Final = re.compile("`+|~+")

Run = tuple[str, int]
"""A backtick or a tilde, and how many of it."""
NO_RUN: Final[Run] = "", 0

QuotingState = tuple[bool, int, Run, Run, Run, Run, bool]
_AT_START: Final[QuotingState] = True, 0, NO_RUN, NO_RUN, NO_RUN, NO_RUN, False


class Quoting:
    def __init__(self, state: QuotingState = _AT_START) -> None:
        self.line_is_blank: bool = state[0]
        self.ticks: int = state[1]
        """The length of the run that opened inline code on this line."""
        self._opening: Run = state[2]  # that run, if it opens a fence when the line ends
        self._may_open: Run = state[3]  # or if only a language stands between it and the line's end
        self._fence: Run = state[4]
        self._run: Run = state[5]  # in which the text ends, and which may go on
        self._run_starts_line: bool = state[6]

    def state(self) -> QuotingState:
        return (
            self.line_is_blank,
            self.ticks,
            self._opening,
            self._may_open,
            self._fence,
            self._run,
            self._run_starts_line,
        )

    def is_quoted(self) -> bool:
        """`settle` must have seen the end of any run."""
        return self.ticks > 0 or self._fence[1] > 0

    def may_begin_fence(self) -> bool:
        return self.line_is_blank and not self.is_quoted()

    def minds_next_letters(self) -> bool:
        """Whether it matters which word comes next."""
        return self._may_open[1] > 0 or self._run[1] >= _SHORTEST_FENCE

    def begins_fence_line(self) -> bool:
        return self._run_starts_line and self._run[1] >= _SHORTEST_FENCE

    def read(self, text: str) -> None:
        """Of whole lines, only those with a run as long as a fence's leave a trace."""
        start = 0
        if len(text) > _LONG_TEXT:
            last_line = text.rfind("\n") + 1
            for line in _lines_with_fences(text, last_line):
                self._read(line)
            start = last_line
        self._read(text[start:])

    def _read(self, text: str) -> None:
        position = 0
        if "`" in text or "~" in text:
            for run in _RUN.finditer(text):
                start = run.start()
                if start > position:
                    self.skip(text[position:start])
                position = run.end()
                self._extend(text[start], position - start)
        if position < len(text):
            self.skip(text[position:])

    def skip(self, text: str) -> None:
        """Pass text in which no run counts."""
        if self._run[1]:
            self._end_run(text[0])
        if self._may_open[1] and (rest := text.lstrip(_LANGUAGE)):
            self.settle(rest[0])
        if "\n" in text:
            if self.ticks:
                self._fence = self._opening
                self._opening = NO_RUN
                self.ticks = 0
            self.line_is_blank = text.rstrip(" \t\r")[-1] == "\n"
        elif self.line_is_blank:
            self.line_is_blank = not text.strip(WHITESPACE)

    def leave_line_start(self) -> None:
        self.line_is_blank = False

    def settle(self, following: str) -> None:
        """The character that comes next is no part of a run, or of a fence's language."""
        if self._run[1]:
            self._end_run(following)
        if self._may_open[1]:
            if following in _LINE_ENDS:
                self._opening = self._may_open
            self._may_open = NO_RUN

    def _extend(self, char: str, length: int) -> None:
        if char != self._run[0]:
            self.settle(char)
            self._run_starts_line = self.line_is_blank
            self.line_is_blank = False
        self._run = char, self._run[1] + length

    def _end_run(self, following: str) -> None:
        run = self._run
        char, length = run
        starts_line = self._run_starts_line
        self._run = NO_RUN
        self._run_starts_line = False
        if self._fence[1]:
            stands_alone = not following.isalnum() if starts_line else following in _LINE_ENDS
            if stands_alone and char == self._fence[0] and length >= self._fence[1]:
                self._fence = NO_RUN
        elif self.ticks:
            if char == "`":
                self._opening = NO_RUN
                if length == self.ticks:
                    self.ticks = 0
        elif starts_line and length >= _SHORTEST_FENCE:
            self.ticks = length
            self._opening = run
        elif char == "`":
            self.ticks = length
            if length >= _SHORTEST_FENCE:  # After a list's bullet or a few words, it may be a fence all the same.
                self._may_open = run


def _lines_with_fences(text: str, end: int) -> list[str]:
    """Those before `end`, which is a line's start, and in any case the first, which may go on from earlier text."""
    starts = {0}
    for tick in "`~":
        found = text.find(tick, 0, end)  # One character is found, or missed, many times faster.
        while found >= 0 and (found := text.find(tick * _SHORTEST_FENCE, found, end)) >= 0:
            starts.add(text.rfind("\n", 0, found) + 1)
            found = text.find("\n", found)
    return [text[start : text.find("\n", start) + 1] for start in sorted(starts)]
