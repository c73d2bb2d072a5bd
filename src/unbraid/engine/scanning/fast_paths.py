"""Fast paths: what a waiting reader may yield, so that it is not woken for chunks that hold nothing new to it.

Resuming a reader costs twenty times what passing a chunk on does. So the feeder passes chunks on, on the reader's
terms, until one comes that the path does not take. A fast path only skips work: with `SPEED.enabled` off, every result
is the same.
"""

import functools
import string
from typing import Final, final

BEFORE_WORDS: Final = " \n._-/=("
"""To speed code, a *word* is letters and digits, after any of these."""

_LONGEST_TOKEN: Final = 16
_DIGITS: Final = frozenset(string.digits)
_PUNCTUATION: Final = frozenset(string.punctuation + string.whitespace + "，。、：；！？（）“”’—")

Transition = tuple[str, str, "FastState"]
"""What a path makes of a chunk: some JSON, the text that this takes, and where to go on, with the rest held."""


class Speed:
    """The settings of all speed code, and what it remembers. Only tests and benchmarks change the settings."""

    def __init__(self) -> None:
        self.enabled = True
        """Scanners that are made while this is off take no fast path and no shortcut."""
        self.most_remembered = 8192
        self.remembering: list[FastState] = []
        """Each state, once for every transition that it remembers."""

    def note_transition(self, state: "FastState") -> None:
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
