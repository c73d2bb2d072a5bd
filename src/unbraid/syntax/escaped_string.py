"""The `StringLane` of a string with backslash escapes."""

import re
from collections.abc import Callable

from unbraid.engine.scanner import Scanner

_MOST_REMEMBERED = 512
"""The few tokens that hold escapes come again and again, so a string remembers this many translations."""


class EscapedString:
    """`run` matches text that can be translated without a repair, and `to_json` translates it."""

    __slots__ = ("_known", "_quote", "_run", "_scan", "_to_json", "marker", "out")

    def __init__(
        self, scan: Scanner, out: list[str], quote: str, run: re.Pattern[str], to_json: Callable[[str], str] = str
    ) -> None:
        self._scan = scan
        self._run = run
        self._to_json = to_json
        self._quote = self.marker = quote
        self._known: dict[str, tuple[str, bool, str]] = {}
        self.out = out

    def translate(self, chunk: str) -> str | None:
        # Tokenizers often cut right after a backslash, which then waits for the next chunk.
        text = "\\" + chunk if self._scan.dangling else chunk
        if (step := self._known.get(text)) is None:
            if text[:1] == self._quote:
                return None
            run = self._run.match(text)[0]  # type: ignore[index]
            dangling = run != text
            if (dangling and run + "\\" != text) or "\n" in run:
                return None
            step = self._to_json(run), dangling, "" if dangling else self._quote
            if len(self._known) < _MOST_REMEMBERED:
                self._known[text] = step
        piece, self._scan.dangling, self.marker = step
        return piece
