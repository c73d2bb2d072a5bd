"""Speed code for `prose`: a fast path through any text, with its code, its whitespace and the beginnings of markers."""

import functools
from collections.abc import Callable
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.rules.fast_candidates import UNDECIDED_FENCE
from unbraid.engine.rules.quoting import Quoting, QuotingState
from unbraid.engine.scanning.fast_paths import ProsePath, ProseStep
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.events import Event

TICK: Final = Mark("a backtick or a tilde, where a fence may hold calls")
LONGEST_GAP: Final = 40

_CHANGES_QUOTING: Final = frozenset("`~\n")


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
        after_word = Quoting(quoting)
        if held or after_word.minds_next_letters():
            return
        after_word.skip("a")
        if after_word.state() == quoting and not (gap or last_space):
            self.stay_after_words(stretch.markers.passes_words and not after_word.ticks)  # A word may follow a newline.
        else:
            self.go_after_words_to(shared_prose_state(stretch, after_word.state(), "", "", ""))

    def follow(self, chunk: str) -> ProseStep | None:
        stretch = self._stretch
        text = self.held + chunk
        patterns = stretch.markers.patterns()
        end = len(text)
        for found in patterns.open_ended.finditer(text):
            if not found.lastindex:
                end = found.start()
            elif patterns.marks[found.lastindex] is not TICK:
                return None
            elif self._after(text[: found.start()]).may_begin_fence():
                if not UNDECIDED_FENCE.fullmatch(text, found.start()):
                    return None
                end = found.start()
                break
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
