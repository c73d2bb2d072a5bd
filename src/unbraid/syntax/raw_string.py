"""Text between markers that has no escapes of its own, streamed as a JSON string."""

from json.encoder import encode_basestring

from unbraid.engine.lanes import MOST_REMEMBERED, Lane
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.stops import Stops, Token

_NO_STOPS = Stops()


class RawString:
    """It is its own `StringLane`."""

    __slots__ = ("_known", "_newline", "_newlines", "_stops", "marker", "out", "starts_line")
    _known: dict[str, tuple[str, str, bool, str]]

    def __init__(self, out: list[str]) -> None:
        self._newlines: tuple[str, ...] = ()
        self._newline = ""  # kept back, since it is markup if the closing tag comes next
        self._stops = _NO_STOPS
        self.starts_line = False
        """A tag that came now would begin a line."""
        self.out = out
        out.append('"')

    def pad(self, first_newline: str) -> None:
        """A final newline is markup. So is its carriage return, if the newline before the text had one."""
        self._newlines = ("\r\n", "\n", "\r") if first_newline == "\r\n" else ("\n",)
        self.starts_line = bool(first_newline)

    def read(self, scan: Scanner, stops: Stops) -> Steps[Token]:
        """Take text up to the next marker, which stays."""
        pieces: list[str] = []
        if stops is not self._stops:
            self._stops, self._known = stops, {}
        while True:
            try:
                token = scan.until(stops, pieces)
            finally:  # A call that is withdrawn here has sent the same, however its text was cut.
                if pieces:
                    self.write(pieces.pop())
            if token is not None:
                return token
            yield self._lane(scan)

    def write(self, text: str) -> None:
        self._add(self._without_final_newline(text) if self._newlines else text)

    def finish(self) -> None:
        if self._newline == "\r":
            self._add("\r")
        self.out.append('"')

    def translate(self, chunk: str) -> str | None:
        if not self._newlines:
            return encode_basestring(chunk)[1:-1] if self._stops.wake.isdisjoint(chunk) else None
        if (step := self._known.get(text := self._newline + chunk)) is None:
            if not chunk or not self._stops.wake.isdisjoint(chunk):
                return None
            piece = encode_basestring(self._without_final_newline(chunk))[1:-1]
            step = piece, self._newline, self.starts_line, "" if self._newline else self._stops.sole_wake
            if len(self._known) < MOST_REMEMBERED:
                self._known[text] = step
        piece, self._newline, self.starts_line, self.marker = step
        return piece

    def _add(self, text: str) -> None:
        self.out.append(encode_basestring(text)[1:-1])

    def _lane(self, scan: Scanner) -> Lane | None:
        self.marker = "" if self.starts_line or self._newline else self._stops.sole_wake
        return self

    def _without_final_newline(self, text: str) -> str:
        text = self._newline + text
        for newline in self._newlines:
            if text.endswith(newline):
                self._newline, self.starts_line = newline, newline != "\r"
                return text.removesuffix(newline)
        self._newline, self.starts_line = "", False
        return text
