"""The view for people: a coloured block for each part of an output, written as it arrives.

It only ever appends, so it costs the same for every token and works in scrollback and in `less -R`. Text is written
as segments, which Rich never reads for markup, and always behind a bar, so that it cannot pass for a heading.
"""

import functools
import re
import sys
from itertools import zip_longest
from typing import TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from unbraid.cli.parsing.views import Fields, Origin, excerpt
from unbraid.cli.terminal import one_line, printable
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning

_PLAIN, _FAINT, _BOLD = Style(), Style(dim=True), Style(bold=True)
_REASONING, _ANSWER, _CALL = Style(color="magenta"), Style(color="cyan"), Style(color="green")
_WARNING, _FAILURE = Style(color="yellow"), Style(color="red")
_WARNING_KINDS = ("repaired", "unknown_tool")

_WORDS = re.compile(r"\t| [^ \t]*|[^ \t]+")
_TAB_WIDTH = 4
_ROOM_FOR_A_WORD = 12  # The rest of a word may not have arrived yet, so none starts closer than this to the edge.


class LiveView:
    def __init__(self, origin: Origin) -> None:
        self._blocks = _Panels()
        self._heading = ""  # of the open block
        self._open_call: int | None = None
        self._held_space: list[str] = []
        self._held_for = ""
        self._in_log = bool(origin)
        if origin:
            label = f"line {origin['line']}" + (f": {origin['id']}" if "id" in origin else "")
            label += f", choice {origin['choice']}" if "choice" in origin else ""
            self._blocks.line(Segment(one_line(label), Style(bold=True, underline=True)))

    def show(self, events: list[Event]) -> None:
        for event, following in zip_longest(events, events[1:]):
            match event:
                case Reasoning(text):
                    self._prose("reasoning", _REASONING, text, _FAINT)
                case Content(text):
                    self._prose("answer", _ANSWER, text, _PLAIN)
                case CallStart(index, id, name):
                    self._open_call = index
                    self._begin("call", _CALL, Segment(one_line(name), _BOLD), Segment(one_line(id), _FAINT))
                case CallArguments(_, text):
                    self._blocks.write(text, _PLAIN)
                case CallEnd():
                    self._open_call = None
                    self._blocks.close("complete", _CALL)
                case Problem():
                    self._problem(event, text_follows=isinstance(following, Content) and event.text in following.text)
        if events and not self._in_log:  # Only whole lines can be written above a log's progress bar.
            self._blocks.flush()

    def finish(self, reason: str, more: Fields, others: Fields) -> None:
        if reason != "stop":
            self._blocks.line(Segment(f"cut short: {one_line(reason)}", _WARNING))
        elif not self._heading:
            self._blocks.line(Segment("no reasoning, answer or call", _FAINT))
        self._blocks.end_line()
        if self._in_log:
            self._blocks.line()
        self._blocks.flush()

    def _prose(self, heading: str, colour: Style, text: str, style: Style) -> None:
        """Trailing whitespace waits for the next word, so that no block begins or ends with empty lines."""
        if self._held_for != heading:
            self._held_for, self._held_space = heading, []
        if words := text.rstrip(" \t\n"):
            shown = "".join(self._held_space) + words
            self._held_space.clear()
            if self._heading != heading:
                self._begin(heading, colour)
                shown = shown.lstrip("\n")
            self._blocks.write(shown, style)
        self._held_space.append(text[len(words) :])

    def _problem(self, problem: Problem, text_follows: bool) -> None:
        if self._open_call is not None and problem.index == self._open_call:
            self._open_call = None
            self._blocks.close("withdrawn", _FAILURE)
        colour = _WARNING if problem.kind in _WARNING_KINDS else _FAILURE
        self._begin(f"problem ({problem.kind})", colour, Segment(one_line(problem.message), colour))
        if not text_follows:
            self._blocks.write(excerpt(problem.text).strip("\n"), _FAINT)
            self._blocks.end_line()

    def _begin(self, heading: str, colour: Style, *details: Segment) -> None:
        self._heading = heading
        self._blocks.begin(colour, Segment(heading, colour + _BOLD), *details)


@functools.lru_cache(maxsize=1)  # A log makes a view for every record.
def _console(file: TextIO) -> Console:
    return Console(file=file)


class _Panels:
    """Headings with text under them behind a coloured bar, written a piece at a time."""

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
