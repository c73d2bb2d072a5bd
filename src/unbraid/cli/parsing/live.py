"""The view for people: a coloured block for each part of an output, written as it arrives."""

from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style

from unbraid.cli.parsing.panels import Panels
from unbraid.cli.parsing.views import Fields, Origin, excerpt
from unbraid.cli.terminal import one_line
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning

_PLAIN, _FAINT, _BOLD = Style(), Style(dim=True), Style(bold=True)
_REASONING, _ANSWER, _CALL = Style(color="magenta"), Style(color="cyan"), Style(color="green")
_WARNING, _FAILURE = Style(color="yellow"), Style(color="red")
_WARNING_KINDS = ("repaired", "unknown_tool")


class LiveView:
    def __init__(self, origin: Origin) -> None:
        self._blocks = Panels()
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
