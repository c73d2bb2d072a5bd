"""Headings with text under them behind a coloured bar, written a piece at a time.

This only ever appends, so it costs the same for every token and works in scrollback and in `less -R`. Text is written
as segments, which Rich never reads for markup, and always behind the bar, so that it cannot pass for a heading.
"""

import functools
import re
import sys
from typing import TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from unbraid.cli.terminal import printable

_WORDS = re.compile(r"\t| [^ \t]*|[^ \t]+")
_TAB_WIDTH = 4
_ROOM_FOR_A_WORD = 12  # The rest of a word may not have arrived yet, so none starts closer than this to the edge.


@functools.lru_cache(maxsize=1)  # A log makes a view for every record.
def _console(file: TextIO) -> Console:
    return Console(file=file)


class Panels:
    def __init__(self) -> None:
        self._console = _console(sys.stdout)
        self._bar, self._corner = ("| ", "`- ") if self._console.options.ascii_only else ("│ ", "└ ")
        self._segments: list[Segment] = []
        self._colour = Style()
        self._width: int | None = None  # Only a terminal has an edge to wrap at.
        self._column: int | None = None  # Cells written behind the bar; `None` before the bar.

    def begin(self, colour: Style, *heading: Segment) -> None:
        self._colour = colour
        self._width = max(self._console.width - len(self._bar), _ROOM_FOR_A_WORD) if sys.stdout.isatty() else None
        self.line(*heading)

    def write(self, text: str, style: Style) -> None:
        """Add to the open block."""
        *ended, last = printable(text).split("\n")
        for line in ended:
            self._put("", style)
            self._wrap(line, style)
            self.end_line()
        self._wrap(last, style)

    def close(self, outcome: str, colour: Style) -> None:
        self.line(Segment(self._corner + outcome, colour))

    def line(self, *words: Segment) -> None:
        """Write a line of our own, with no bar."""
        self.end_line()
        for position, word in enumerate(words):
            self._segments += [Segment(" "), word] if position else [word]
        self._segments.append(Segment.line())

    def end_line(self) -> None:
        if self._column is not None:
            self._segments.append(Segment.line())
        self._column = None

    def flush(self) -> None:
        # Printing directly would go around a progress bar, which stands in for `sys.stdout`.
        with self._console.capture() as captured:
            self._console.print(Segments(Segment.simplify(self._segments)), crop=False)
        self._segments = []
        print(captured.get(), end="", flush=True)

    def _wrap(self, text: str, style: Style) -> None:
        if self._width is None:
            if text:
                self._put(text, style)
            return
        for word in _WORDS.findall(text):
            column = self._column or 0
            if word == "\t":
                word = " " * (_TAB_WIDTH - column % _TAB_WIDTH)
            elif word[0] == " " and column and column + max(cell_len(word), _ROOM_FOR_A_WORD) > self._width:
                self.end_line()
                word, column = word[1:], 0
            first, *others = chop_cells(" " * column + word, self._width) or [""]
            self._put(first[column:], style)
            for part in others:
                self.end_line()
                self._put(part, style)

    def _put(self, text: str, style: Style) -> None:
        if self._column is None:
            self._segments.append(Segment(self._bar, self._colour))
        self._segments.append(Segment(text, style))
        self._column = (self._column or 0) + cell_len(text)
