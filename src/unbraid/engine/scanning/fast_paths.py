"""Fast paths: what a waiting reader may yield, so that it is not woken for chunks that hold nothing new to it.

Resuming a reader costs twenty times what passing a chunk on does. So the feeder passes chunks on, on the reader's
terms, until one comes that the path does not take. A fast path only skips work: with `SPEED.enabled` off, every result
is the same.
"""

import functools
import string
from collections.abc import Callable
from typing import Final, final

from unbraid.events import Event

BEFORE_WORDS: Final = " \n._-/=("
"""To speed code, a *word* is letters and digits, after any of these."""

_LONGEST_TOKEN: Final = 16
_DIGITS: Final = frozenset(string.digits)
_PUNCTUATION: Final = frozenset(string.punctuation + string.whitespace + "，。、：；！？（）“”’—")

Transition = tuple[str, str, "FastState"]
"""What a path makes of a chunk: some JSON, the text that this takes, and where to go on, with the rest held."""
ProseStep = tuple[str, "ProsePath"]
"""The text to send, and where to go on."""


class Speed:
    """The settings of all speed code, and what it remembers. Only tests and benchmarks change the settings."""

    def __init__(self) -> None:
        self.enabled = True
        """Scanners that are made while this is off take no fast path and no shortcut."""
        self.most_remembered = 8192
        self.remembering: list[FastState | ProsePath] = []
        """Each state, once for every transition that it remembers."""

    def note_transition(self, state: "FastState | ProsePath") -> None:
        if len(self.remembering) >= self.most_remembered:
            self.forget()
        self.remembering.append(state)

    def forget(self) -> None:
        states = self.remembering
        self.remembering = []
        for state in states:
            state.forget()


SPEED: Final = Speed()


class FastPath:
    """A way for chunks to go past a waiting reader."""


class ProsePath(FastPath):
    """A place in text. Like a `FastState` it is shared, and it remembers its steps for chunks that hold no word.

    `gap` is trailing whitespace that waits, and `held` the beginning of a marker. A *plain* chunk has no character of
    `significant`, and does not end in whitespace.
    """

    def __init__(self, event: Callable[[str], Event], significant: frozenset[str], gap: str, held: str) -> None:
        self.event = event
        self.significant = significant
        self.gap = gap
        self.held = held
        self.after_plain: ProsePath | None = None
        """Where any plain chunk leads, which is sent after the gap. `None` if that depends on the chunk."""
        self.word_event: Callable[[str], Event] | None = None
        """`event`, if every word is plain, and leads back here."""
        self.like_words: set[str] = set()
        """Other plain chunks that have been met, and that hold no word or number."""
        self.known: dict[str, ProseStep] = {}

    def stay_after_words(self, words_are_plain: bool) -> None:
        self.after_plain = self
        self.word_event = self.event if words_are_plain else None

    def go_after_words_to(self, path: "ProsePath") -> None:
        self.after_plain = path

    def follow(self, chunk: str) -> ProseStep | None:
        """`None` if the reader has to see it."""
        raise NotImplementedError

    def may_come_again(self, chunk: str) -> bool:
        return _PUNCTUATION.issuperset(chunk)

    def learn(self, chunk: str) -> ProseStep | None:
        step = self.follow(chunk)
        if step is not None and len(chunk) <= _LONGEST_TOKEN and self.may_come_again(chunk):
            SPEED.note_transition(self)
            self.known[chunk] = step
        return step

    def learn_plain(self, chunk: str) -> None:
        if self.word_event is not None and len(chunk) <= _LONGEST_TOKEN and _PUNCTUATION.issuperset(chunk):
            SPEED.note_transition(self)
            self.like_words.add(chunk)

    def forget(self) -> None:
        self.known.clear()
        self.like_words.clear()


class MarkupPath(FastPath):
    """A path through markup or arguments. Its JSON goes where the reader has told the scanner to send it."""

    def __init__(self, marker: str = "") -> None:
        self.entry = FastState(self, "", marker)

    def follow(self, text: str) -> Transition | None:
        """The transition for a text. `None` if the reader has to see it."""
        raise NotImplementedError

    def holding(self, text: str) -> "FastState":
        if not text:
            return self.entry
        if _DIGITS.isdisjoint(text):
            return _shared_state(self, text)
        return FastState(self, text)


@final  # `Feeder.feed` is fastest when it meets only one class.
class FastState:
    """A path, and the text that has come but that it has not yet taken.

    A transition depends on nothing but the state and the chunk, and a model writes its markup in the same few tokens
    every time. So states are shared between parsers and remember their transitions: a lazily built state machine.
    """

    def __init__(self, path: MarkupPath, held: str, marker: str = "") -> None:
        self.path = path
        self.held = held
        self.marker = marker
        """Inside a string, a chunk without this that needs no escaping in JSON is passed on as it is."""
        self.known: dict[str, Transition | None] = {}

    def learn(self, chunk: str) -> Transition | None:
        """The transition for a chunk, remembered if it is likely to be asked for again."""
        text = self.held + chunk
        transition = self.path.follow(text)
        may_come_again = len(chunk) <= _LONGEST_TOKEN and _DIGITS.isdisjoint(text)
        # A refused word may be part of the answer, which is not kept.
        if may_come_again and (transition or _PUNCTUATION.issuperset(chunk)):
            SPEED.note_transition(self)
            self.known[chunk] = transition
        return transition

    def forget(self) -> None:
        self.known.clear()


_shared_state: Final = functools.lru_cache(maxsize=2048)(FastState)
