"""Text between markers that has no escapes of its own, streamed as a JSON string."""

from typing import Final

from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.syntax.fast_strings import final_newline, shared_raw_path
from unbraid.engine.syntax.literals import escape

_NEWLINES: Final[dict[str | None, tuple[str, ...]]] = {
    None: (),
    "": ("\n",),
    "\n": ("\n",),
    "\r\n": ("\r\n", "\n", "\r"),
}


class RawString:
    """`first_newline` is given where tags stand on lines of their own: the newline before the text, if there was one.

    A final newline is then markup. So is its carriage return, if the first had one.
    """

    def __init__(self, out: list[str], first_newline: str | None = None) -> None:
        self._newlines = _NEWLINES[first_newline]
        self._newline = ""  # kept back, since it is markup if the closing tag comes next
        self._out = out
        out.append('"')

    def ends_in_newline(self) -> bool:
        return self._newline.endswith("\n")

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
        if mark is None and self._newline and pieces and pieces[0].endswith(self._newline):
            scan.move(-len(self._newline))  # Given back, so that a fast path sees it.
            self._newline = ""
        return mark

    def fast_path(self, scan: Scanner, markers: MarkerSet, ending: MarkupPath | None) -> MarkupPath | None:
        """For when `advance` has to wait."""
        if self._newline:
            return None
        scan.send_json_to(self._out)
        return shared_raw_path(markers, self._newlines, escape, ending)

    def write(self, text: str) -> None:
        if self._newlines:
            text = self._newline + text
            self._newline = final_newline(text, self._newlines)
            text = text.removesuffix(self._newline)
        if text:
            self._add(text)

    def finish(self) -> None:
        if self._newline == "\r":
            self._add("\r")
        self._out.append('"')

    def _add(self, text: str) -> None:
        self._out.append(escape(text))
