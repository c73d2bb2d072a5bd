"""Lanes: what a reader may yield so that it is not woken for chunks that hold nothing new to it.

Resuming a reader costs twenty times what passing a chunk on does, so the parser does that on the reader's terms, until
a chunk comes that the lane does not take.
"""

import functools
import string
from collections.abc import Callable
from typing import Protocol

from unbraid.events import Event

_LONGEST_TOKEN = 16
_MOST_REMEMBERED = 8192
_DIGITS = frozenset(string.digits)
_PUNCTUATION = frozenset(string.punctuation + string.whitespace)
_remembering: list["Lane"] = []  # once for each move that it remembers

Move = tuple[str, str, "Lane"]
"""What a lane makes of a chunk: some JSON, the text that this takes, and the lane to go on in, which holds the rest."""


class TextLane(Protocol):
    """A chunk of prose that has no character of `wake` goes to `pass_on`, and what that returns is one `event`."""

    wake: frozenset[str]
    event: Callable[[str], Event]
    in_line: bool
    """The text so far ends in a line that has begun, and none is held. A chunk that ends so too needs no `pass_on`."""
    word_event: Callable[[str], Event] | None
    """`event`, while that holds for every word: `in_line` is true, and `wake` has no letter and no whitespace."""

    def pass_on(self, chunk: str, /) -> str: ...


class Lane:
    """A lane through markup or arguments. Its JSON goes to the scanner's `out`.

    A move depends on nothing but the lane and the text, and a model writes its punctuation in the same few tokens every
    time. So lanes are shared between parsers, and remember their moves.
    """

    __slots__ = ("held", "known", "marker")

    def __init__(self, marker: str = "") -> None:
        self.marker = marker
        """Inside a string, a chunk without this that needs no escaping in JSON is passed on as it is."""
        self.held = ""
        """Text that has come, but is not yet taken."""
        self.known: dict[str, Move | None] = {}

    def follow(self, text: str) -> Move | None:
        """The move for a text. `None` if the reader has to see it."""
        raise NotImplementedError

    def learn(self, chunk: str) -> Move | None:
        """The move for a chunk, remembered if it is likely to be asked for again."""
        if chunk in self.known:
            return self.known.get(chunk)
        move = self.follow(chunk)
        # Numbers and long chunks seldom come again, and a refused word may be part of the answer, which is not kept.
        may_come_again = len(chunk) <= _LONGEST_TOKEN and _DIGITS.isdisjoint(self.held + chunk)
        if may_come_again and (move or _PUNCTUATION.issuperset(chunk)):
            if len(_remembering) >= _MOST_REMEMBERED:
                forget_moves()
            _remembering.append(self)
            self.known[chunk] = move
        return move

    def holding(self, text: str) -> "Lane":
        """This lane, with some text that it has not yet taken."""
        if not text:
            return self
        return _shared_holding(self, text) if _DIGITS.isdisjoint(text) else Holding(self, text)


class Holding(Lane):
    """Has moves of its own, so that each is found by the chunk alone."""

    __slots__ = ("lane",)

    def __init__(self, lane: Lane, held: str) -> None:
        self.marker, self.held, self.known, self.lane = "", held, {}, lane

    def follow(self, text: str) -> Move | None:
        return self.lane.follow(self.held + text)


_shared_holding = functools.lru_cache(maxsize=2048)(Holding)


def forget_moves() -> None:
    lanes = _remembering[:]
    _remembering.clear()
    for lane in lanes:
        lane.known.clear()
