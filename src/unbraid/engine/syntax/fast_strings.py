"""Speed code for strings: the fast paths through those with escapes, and through raw text."""

import functools
import re
from collections.abc import Callable
from typing import Final

from unbraid.engine.scanning.fast_paths import MarkupPath, Transition
from unbraid.engine.scanning.markers import MarkerSet


class EscapedPath(MarkupPath):
    """Up to the quote, a raw newline or an irregular escape. The arguments are those of `EscapedString`."""

    def __init__(
        self, quote: str, run: re.Pattern[str], unfinished: re.Pattern[str], to_json: Callable[[str], str]
    ) -> None:
        super().__init__(quote)
        self._run = run
        self._unfinished = unfinished
        self._to_json = to_json

    def follow(self, text: str) -> Transition | None:
        found = self._run.match(text)
        run = found[0] if found else ""
        rest = text[len(run) :]
        if "\n" in run or (rest and not self._unfinished.fullmatch(rest)):
            return None
        return self._to_json(run), run, self.holding(rest)


class RawPath(MarkupPath):
    """Up to the next marker, holding a final one of `tails`. From the marker on, `ending` takes over."""

    def __init__(
        self, markers: MarkerSet, tails: tuple[str, ...], to_json: Callable[[str], str], ending: MarkupPath | None
    ) -> None:
        # Every chunk has the empty marker, so none is passed on unseen if a plain one could be the tail.
        super().__init__("" if any(tail.isprintable() for tail in tails) else markers.sole_wake)
        self._markers = markers
        self._tails = tails
        self._to_json = to_json
        self._ending = ending

    def follow(self, text: str) -> Transition | None:
        marker = self._markers.patterns().open_ended.search(text)
        if marker and marker.lastindex:
            return None if self._ending is None else self._ending.follow(text)
        taken = text[: marker.start()] if marker else text
        taken = taken.removesuffix(final_tail(taken, self._tails))
        return self._to_json(taken), taken, self.holding(text[len(taken) :])


shared_raw_path: Final = functools.lru_cache(maxsize=256)(RawPath)


def final_tail(text: str, tails: tuple[str, ...]) -> str:
    for tail in tails:
        if text.endswith(tail):
            return tail
    return ""
