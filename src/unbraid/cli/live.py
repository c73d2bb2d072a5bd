"""The view for people: a coloured block for each part of an output, written as it arrives.

It only ever appends, so it costs the same for every token and works in scrollback and in `less -R`. Model text is
written as segments, which Rich never reads for markup, and behind a bar, so that it cannot pass for a heading.
"""

import functools
import sys
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from unbraid.cli.terminal import one_line, printable
from unbraid.cli.views import Origin, excerpt
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning

_PLAIN, _FAINT, _BOLD = Style(), Style(dim=True), Style(bold=True)
_REASONING, _ANSWER, _CALL = Style(color="magenta"), Style(color="blue"), Style(color="green")
_WARNING, _FAILURE = Style(color="yellow"), Style(color="red")
_WARNING_KINDS = ("repaired", "unknown_tool")


@functools.lru_cache(maxsize=1)  # A log makes a view for every record.
def _console(file: TextIO) -> Console:
    return Console(file=file)


class LiveView:
    def __init__(self, origin: Origin) -> None:
        self._console = _console(sys.stdout)
        self._bar, self._corner = ("| ", "`- ") if self._console.options.ascii_only else ("│ ", "└ ")
        self._segments: list[Segment] = []
        self._block = ""  # the heading of the open block
        self._colour = _PLAIN
        self._at_line_start = True
        self._open_call: int | None = None
        self._held_space: list[str] = []
        self._held_for = ""
        self._in_log = bool(origin)
        if origin:
            label = f"line {origin['line']}" + (f": {origin['id']}" if "id" in origin else "")
            self._line(Segment(one_line(label), Style(bold=True, underline=True)))

    def show(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Reasoning(text):
                    self._prose("reasoning", _REASONING, text, _FAINT)
                case Content(text):
                    self._prose("answer", _ANSWER, text, _PLAIN)
                case CallStart(index, id, name):
                    self._open_call = index
                    self._begin("call", _CALL, Segment(one_line(name), _BOLD), Segment(one_line(id), _FAINT))
                case CallArguments(_, text):
                    self._body(text, _PLAIN)
                case CallEnd():
                    self._close_call("complete", _CALL)
                case Problem():
                    self._problem(event)
        self._flush()

    def finish(self, reason: str) -> None:
        if reason != "stop":
            self._line(Segment(f"cut short: {one_line(reason)}", _WARNING))
        elif not self._block:
            self._line(Segment("no reasoning, answer or call", _FAINT))
        self._end_line()
        if self._in_log:
            self._segments.append(Segment.line())
        self._flush()

    def _prose(self, heading: str, colour: Style, text: str, style: Style) -> None:
        """Trailing whitespace waits for the next word, so that no block begins or ends with empty lines."""
        if self._held_for != heading:
            self._held_for, self._held_space = heading, []
        if words := text.rstrip(" \t\n"):
            shown = "".join(self._held_space) + words
            self._held_space.clear()
            if self._block != heading:
                self._begin(heading, colour)
                shown = shown.lstrip("\n")
            self._body(shown, style)
        self._held_space.append(text[len(words) :])

    def _problem(self, problem: Problem) -> None:
        if self._open_call is not None and problem.index == self._open_call:
            self._close_call("withdrawn", _FAILURE)
        colour = _WARNING if problem.kind in _WARNING_KINDS else _FAILURE
        self._begin(f"problem ({problem.kind})", colour, Segment(one_line(problem.message), colour))
        self._body(excerpt(problem.text).strip("\n"), _FAINT)
        self._end_line()

    def _close_call(self, outcome: str, colour: Style) -> None:
        self._open_call = None
        self._line(Segment(self._corner + outcome, colour))

    def _begin(self, heading: str, colour: Style, *details: Segment) -> None:
        self._block, self._colour = heading, colour
        self._line(Segment(heading, colour + _BOLD), *details)

    def _body(self, text: str, style: Style) -> None:
        *ended, last = printable(text).split("\n")
        for line in ended:
            self._after_bar(line, style)
            self._end_line()
        if last:
            self._after_bar(last, style)

    def _after_bar(self, text: str, style: Style) -> None:
        if self._at_line_start:
            self._segments.append(Segment(self._bar, self._colour))
        self._segments.append(Segment(text, style))
        self._at_line_start = False

    def _line(self, first: Segment, *others: Segment) -> None:
        self._end_line()
        self._segments.append(first)
        for segment in others:
            self._segments += Segment(" "), segment
        self._segments.append(Segment.line())

    def _end_line(self) -> None:
        if not self._at_line_start:
            self._segments.append(Segment.line())
        self._at_line_start = True

    def _flush(self) -> None:
        if self._segments:
            self._console.print(Segments(self._segments), crop=False)
            self._segments = []
