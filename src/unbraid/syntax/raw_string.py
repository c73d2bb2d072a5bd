"""Text between markers that has no escapes of its own, streamed as a JSON string."""

from json.encoder import encode_basestring

from unbraid.engine.lanes import Lane
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.stops import Stops, Token


class RawString:
    """It is its own `StringLane`."""

    __slots__ = ("_declined", "_newline", "_newlines", "_stops", "marker", "out", "starts_line")

    def __init__(self, out: list[str]) -> None:
        self._newlines: tuple[str, ...] = ()
        self._newline = ""  # kept back, since it is markup if the closing tag comes next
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
        self._stops = stops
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
        for char in self._declined:
            if char in chunk:
                return None
        if not chunk:
            return None
        quoted = encode_basestring(self._newline + chunk)
        if self._newlines and chunk[-1] == "\n":
            self._newline, self.starts_line, self.marker = "\n", True, ""
            return quoted[1:-3]
        self._newline, self.starts_line, self.marker = "", False, self._stops.sole_wake
        return quoted[1:-1]

    def _add(self, text: str) -> None:
        self.out.append(encode_basestring(text)[1:-1])

    def _lane(self, scan: Scanner) -> Lane | None:
        self._declined = (*self._stops.wake, *self._newlines[2:])  # Carriage returns are left to `write`.
        self.marker = "" if self.starts_line else self._stops.sole_wake
        return None if "\r" in self._newline else self

    def _without_final_newline(self, text: str) -> str:
        text = self._newline + text
        for newline in self._newlines:
            if text.endswith(newline):
                self._newline, self.starts_line = newline, newline != "\r"
                return text.removesuffix(newline)
        self._newline, self.starts_line = "", False
        return text
