"""Text between markers that has no escapes of its own, streamed as a JSON string."""

import functools
from collections.abc import Callable

from unbraid.engine.lanes import Lane, Move
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.stops import Stops, Token
from unbraid.syntax.literals import escape

_NEWLINES = {None: (), "": ("\n",), "\n": ("\n",), "\r\n": ("\r\n", "\n", "\r")}


def _final_newline(text: str, newlines: tuple[str, ...]) -> str:
    for newline in newlines:
        if text.endswith(newline):
            return newline
    return ""


class RawLane(Lane):
    """Up to the next marker. From there on, `ending` takes over."""

    __slots__ = ("ending", "newlines", "stops", "to_json")

    def __init__(
        self, stops: Stops, newlines: tuple[str, ...], to_json: Callable[[str], str], ending: Lane | None
    ) -> None:
        super().__init__(stops.sole_wake)
        self.stops = stops
        self.newlines = newlines
        self.to_json = to_json
        self.ending = ending

    def follow(self, text: str) -> Move | None:
        marker = self.stops.pattern.search(text)
        if marker and marker.lastindex:
            return None if self.ending is None else self.ending.follow(text)
        taken = text[: marker.start()] if marker else text
        taken = taken.removesuffix(_final_newline(taken, self.newlines))
        return self.to_json(taken), taken, self.holding(text[len(taken) :])


raw_lane = functools.lru_cache(maxsize=256)(RawLane)


class RawString:
    """`first_newline` is given where tags stand on lines of their own: the newline before the text, if there was one.

    A final newline is then markup. So is its carriage return, if the first had one.
    """

    __slots__ = ("_newline", "_newlines", "out")

    def __init__(self, out: list[str], first_newline: str | None = None) -> None:
        self._newlines = _NEWLINES[first_newline]
        self._newline = ""  # kept back, since it is markup if the closing tag comes next
        self.out = out
        out.append('"')

    @property
    def ends_in_newline(self) -> bool:
        return self._newline.endswith("\n")

    def read(self, scan: Scanner, stops: Stops, ending: Lane | None = None) -> Steps[Token]:
        """Take text up to the next marker, which stays."""
        while (token := self.advance(scan, stops)) is None:
            yield self.lane(scan, stops, ending)
        return token

    def advance(self, scan: Scanner, stops: Stops) -> Token | None:
        """Take text as `Scanner.until` does."""
        pieces: list[str] = []
        try:
            token = scan.until(stops, pieces)
        finally:  # A call that is withdrawn here has sent the same, however its text was cut.
            if pieces:
                self.write(pieces[0])
        if token is None and pieces and pieces[0].endswith(self._newline):  # Given back, so that a lane sees it.
            scan.pos -= len(self._newline)
            self._newline = ""
        return token

    def lane(self, scan: Scanner, stops: Stops, ending: Lane | None) -> Lane | None:
        """The lane for when `advance` has to wait."""
        scan.out = self.out
        return None if self._newline else raw_lane(stops, self._newlines, escape, ending)

    def write(self, text: str) -> None:
        if self._newlines:
            text = self._newline + text
            self._newline = newline = _final_newline(text, self._newlines)
            text = text.removesuffix(newline)
        if text:
            self._add(text)

    def finish(self) -> None:
        if self._newline == "\r":
            self._add("\r")
        self.out.append('"')

    def _add(self, text: str) -> None:
        self.out.append(escape(text))
