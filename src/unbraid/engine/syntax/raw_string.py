"""Text between markers that has no escapes of its own, streamed as a JSON string."""

import re
from typing import Final

from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.syntax.fast_strings import final_tail, shared_raw_path
from unbraid.engine.syntax.literals import escape

_WINDOWS_NEWLINES: Final = ("\r\n", "\n", "\r")


class Layout:
    """The whitespace that a syntax writes on each side of a value. That much is markup, and any more is the value's."""

    def __init__(self, lead: str = "", tail: str = "") -> None:
        self.is_padded = tail.startswith("\n")
        """Each tag has its own line."""
        self.lead = lead or "\n" * self.is_padded
        self._tails = tuple(tail[:length] for length in range(len(tail), 0, -1))
        steps = [r"\r?\n" if char == "\n" else re.escape(char) for char in self.lead]
        self._lead = re.compile(_any_beginning(steps))
        self._unfinished_lead = re.compile(_any_beginning(steps[:-1]) + r"\r?" * ("\n" in self.lead))

    def read_lead(self, scan: Scanner) -> Steps[str]:
        while scan.waits_for(self._unfinished_lead):
            yield None
        return scan.consume(self._lead)

    def lead_length(self, text: str) -> int:
        found = self._lead.match(text)
        return found.end() if found else 0

    def tails(self, lead: str) -> tuple[str, ...]:
        """What may be markup at a value's end. A carriage return is, if the newline before the value had one."""
        return _WINDOWS_NEWLINES if lead == "\r\n" and self.is_padded else self._tails


def _any_beginning(steps: list[str]) -> str:
    return "".join(f"(?:{step}" for step in steps) + ")?" * len(steps)


class RawString:
    """Of `tails`, the first in which the text ends is markup."""

    def __init__(self, out: list[str], tails: tuple[str, ...] = ()) -> None:
        self._tails = tails
        self._tail = ""  # kept back, since it is markup if the closing tag comes next
        self._out = out
        out.append('"')

    def read(self, scan: Scanner, markers: MarkerSet, ending: MarkupPath | None = None) -> Steps[Mark]:
        """Take text up to the next marker, which stays."""
        while (mark := self.advance(scan, markers)) is None:
            yield self.fast_path(scan, markers, ending)
        return mark

    def advance(self, scan: Scanner, markers: MarkerSet) -> Mark | None:
        """Take text as `Scanner.try_until` does."""
        pieces: list[str] = []
        try:
            mark = scan.try_until(markers, pieces)
        finally:  # A call that is withdrawn here has sent the same, however its text was cut.
            if pieces:
                self.write(pieces[0])
        if mark is None and self._tail and pieces and pieces[0].endswith(self._tail):
            scan.move(-len(self._tail))  # Given back, so that a fast path sees it.
            self._tail = ""
        return mark

    def fast_path(self, scan: Scanner, markers: MarkerSet, ending: MarkupPath | None) -> MarkupPath | None:
        """For when `advance` has to wait."""
        if self._tail:
            return None
        scan.send_json_to(self._out)
        return shared_raw_path(markers, self._tails, escape, ending)

    def write(self, text: str) -> None:
        if self._tails:
            text = self._tail + text
            self._tail = final_tail(text, self._tails)
            text = text.removesuffix(self._tail)
        if text:
            self._add(text)

    def finish(self) -> None:
        if self._tail == "\r":
            self._add("\r")
        self._out.append('"')

    def _add(self, text: str) -> None:
        self._out.append(escape(text))
