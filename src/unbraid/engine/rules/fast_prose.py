"""Speed code for `prose`: a fast path through any text, with its code, its whitespace and the beginnings of markers."""

import functools
import re
from collections.abc import Callable
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.rules.fast_candidates import UNDECIDED_FENCE, may_begin_calls
from unbraid.engine.rules.quoting import Quoting, QuotingState
from unbraid.engine.rules.styles import CallOpener
from unbraid.engine.scanning.fast_paths import ProsePath, ProseStep
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.events import Event

TICK: Final = Mark("a backtick or a tilde, where a fence may hold calls")
LONGEST_GAP: Final = 40

_TICKS: Final = frozenset("`~")
_CHANGES_QUOTING: Final = _TICKS | {"\n"}


class Stretch:
    """What stays the same through a stretch of text."""

    def __init__(self, markers: MarkerSet, event: Callable[[str], Event], holds_trailing: bool, quotes: bool) -> None:
        self.markers = markers
        self.event = event
        self.holds_trailing = holds_trailing
        self.quotes = quotes
        """Whether backticks and tildes count."""
        self.significant = markers.wake | _CHANGES_QUOTING


shared_stretch: Final = functools.lru_cache(maxsize=512)(Stretch)


class ProseState(ProsePath):
    """All that the waiting reader and its channel know. `last_space` is the whitespace in which the text ends."""

    def __init__(self, stretch: Stretch, quoting: QuotingState, gap: str, last_space: str, held: str) -> None:
        super().__init__(stretch.event, stretch.significant, gap, held)
        self._stretch = stretch
        self.quoting = quoting
        self.last_space = last_space
        self._after_released_word: ProseState | None = None
        after_word = Quoting(quoting)
        self._minds_letters = after_word.minds_next_letters() or not _TICKS.isdisjoint(held)
        self._awaits_language = self._after(held).begins_fence_line()
        self._quotes_bracket = self._after("[").is_quoted()
        if held or self._minds_letters:
            return
        after_word.skip("a")
        if after_word.state() == quoting and not (gap or last_space):
            self.stay_after_words(stretch.markers.passes_words and not after_word.ticks)  # A word may follow a newline.
        else:
            self.go_after_words_to(shared_prose_state(stretch, after_word.state(), "", "", ""))

    def may_come_again(self, chunk: str) -> bool:
        return super().may_come_again(chunk) or (self._awaits_language and chunk.isalpha())

    def follow(self, chunk: str) -> ProseStep | None:
        text = self.held + chunk
        end = self._end_of_prose(text)
        if end is None:
            return None
        if end < len(text) or self._minds_letters or not chunk.isalnum():
            return self._step(text, end)
        if self._after_released_word is None:  # It is the same for every word.
            self._after_released_word = shared_prose_state(self._stretch, self._after(text).state(), "", "", "")
        return self.gap + text, self._after_released_word

    def _end_of_prose(self, text: str) -> int | None:
        """Where the text that has to be held begins. `None` if there is a marker, which the reader has to see."""
        patterns = self._stretch.markers.patterns()
        start = 0
        while found := patterns.open_ended.search(text, start):
            is_marker = self._is_marker(patterns.marks[found.lastindex], text, found) if found.lastindex else None
            if is_marker is not False:
                return None if is_marker else found.start()
            start = found.end()
        return len(text)

    def _is_marker(self, mark: Mark, text: str, found: re.Match[str]) -> bool | None:
        """`None` if the text cannot yet tell."""
        if mark is not TICK and found[0] not in self._stretch.markers.unless:
            return True
        start = found.start()
        if isinstance(mark, CallOpener):
            is_quoted = self._after(text[: start + 1]).is_quoted() if start else self._quotes_bracket
            return not is_quoted or may_begin_calls(mark, text, start)
        if mark is TICK and not self._after(text[:start]).may_begin_fence():
            return False
        return None if mark is TICK and UNDECIDED_FENCE.fullmatch(text, start) else True

    def _step(self, text: str, end: int) -> ProseStep | None:
        stretch = self._stretch
        taken = text[:end]
        if not taken:
            return "", shared_prose_state(stretch, self.quoting, self.gap, self.last_space, text)
        sent = taken
        gap = ""
        if stretch.holds_trailing:
            sent = (self.gap + taken).rstrip(WHITESPACE)
            gap = (self.gap + taken)[len(sent) :]
            if len(gap) > LONGEST_GAP:
                return None
        last_space = taken[-1] if taken[-1] in WHITESPACE else ""
        return sent, shared_prose_state(stretch, self._after(taken).state(), gap, last_space, text[end:])

    def _after(self, text: str) -> Quoting:
        quoting = Quoting(self.quoting)
        if self._stretch.quotes:
            quoting.read(text)
        elif text:
            quoting.skip(text)
        return quoting


shared_prose_state: Final = functools.lru_cache(maxsize=4096)(ProseState)
