"""Lanes: what a reader may yield so that it is not woken for chunks that hold nothing new to it.

Most chunks are a word of prose or of a long string. Resuming a reader costs ten times what passing one on does, so the
parser does it on the reader's terms. A lane lasts until the first chunk that it does not take.
"""

import sys
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from unbraid.events import Event


class TextLane(Protocol):
    """A chunk of prose that has no character of `wake` goes to `pass_on`."""

    wake: frozenset[str]
    event: Callable[[str], Event] | None
    """Set while no whitespace is held. Such a chunk that does not end in whitespace is then simply this event."""

    def pass_on(self, chunk: str, /) -> Callable[[str], Event] | None:
        """Returns `event` if `wake` has no letter and no whitespace, so that a word needs no further test."""


class StringLane(Protocol):
    """A chunk in the middle of a string is appended to `out`, as JSON."""

    out: list[str]
    marker: str
    """A chunk without this, which needs no escaping in JSON, is appended as it is."""

    def translate(self, chunk: str, /) -> str | None:
        """The JSON for any other chunk, or `None` if the reader has to see it."""


class Doze(Struct, gc=False):
    """Chunks that have no character of `wake` can end nothing, so up to `room` characters of them wait for the next."""

    wake: frozenset[str]
    room: int
    quotes: int = sys.maxsize
    """How many double quotes may pass. Those around a key begin no string that has to stream."""


Lane = TextLane | StringLane | Doze
