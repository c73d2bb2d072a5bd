"""Lanes: what a reader may yield so that it is not woken for chunks that hold nothing new to it.

Resuming a reader costs twenty times what passing a chunk on does, so the parser does that on the reader's terms, until
a chunk comes that the lane does not take.
"""

import functools
import string
from collections.abc import Callable
from typing import Protocol, final

from unbraid.events import Event

_LONGEST_TOKEN = 16
_MOST_REMEMBERED = 8192
_DIGITS = frozenset(string.digits)
_PUNCTUATION = frozenset(string.punctuation + string.whitespace)
_remembering: list["Cursor"] = []  # once for each move that it remembers

Move = tuple[str, str, "Cursor"]
"""What a lane makes of a chunk: some JSON, the text that this takes, and where to go on, with the rest held."""


class TextLane(Protocol):
    """A chunk of prose that has no character of `wake` goes to `pass_on`, and what that returns is one `event`."""

    wake: frozenset[str]
    event: Callable[[str], Event]
    in_line: bool
    """The text so far ends in a line that has begun, and none is held. A chunk that ends so too needs no `pass_on`."""
    word_event: Callable[[str], Event] | None
    """`event`, while `in_line` is true and no word or punctuation mark has a character of `wake`."""

    def pass_on(self, chunk: str, /) -> str: ...


class Lane:
    """A lane through markup or arguments. Its JSON goes to the scanner's `out`."""

    __slots__ = ("entry",)

    def __init__(self, marker: str = "") -> None:
        self.entry = Cursor(self, "", marker)

    def follow(self, text: str) -> Move | None:
        """The move for a text. `None` if the reader has to see it."""
        raise NotImplementedError

    def holding(self, text: str) -> "Cursor":
        if not text:
            return self.entry
        return _shared_cursor(self, text) if _DIGITS.isdisjoint(text) else Cursor(self, text)


@final  # `Parser.feed` is fastest when it meets only one class.
class Cursor:
    """A lane, and the text that has come but that it has not yet taken.

    A move depends on nothing but the cursor and the chunk, and a model writes its markup in the same few tokens every
    time. So cursors are shared between parsers, and remember their moves.
    """

    __slots__ = ("held", "known", "lane", "marker")

    def __init__(self, lane: Lane, held: str, marker: str = "") -> None:
        self.lane = lane
        self.held = held
        self.marker = marker
        """Inside a string, a chunk without this that needs no escaping in JSON is passed on as it is."""
        self.known: dict[str, Move | None] = {}

    def learn(self, chunk: str) -> Move | None:
        """The move for a chunk, remembered if it is likely to be asked for again."""
        if chunk in self.known:
            return self.known.get(chunk)
        text = self.held + chunk
        move = self.lane.follow(text)
        # Numbers and long chunks seldom come again, and a refused word may be part of the answer, which is not kept.
        if len(chunk) <= _LONGEST_TOKEN and _DIGITS.isdisjoint(text) and (move or _PUNCTUATION.issuperset(chunk)):
            if len(_remembering) >= _MOST_REMEMBERED:
                forget_moves()
            _remembering.append(self)
            self.known[chunk] = move
        return move


_shared_cursor = functools.lru_cache(maxsize=2048)(Cursor)


def forget_moves() -> None:
    cursors = _remembering[:]
    _remembering.clear()
    for cursor in cursors:
        cursor.known.clear()
