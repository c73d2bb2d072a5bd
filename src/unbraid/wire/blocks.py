"""Events grouped into blocks that open, grow and close, as the Responses and Messages protocols send them."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Reasoning
from unbraid.surrogates import encodable_text
from unbraid.wire.pieces import Pieces

WireEvent = dict[str, Any]
Kind = Literal["reasoning", "text", "call"]

_SEAL = "unbraid:"


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def sealed(text: str) -> str:
    """Text for a field that a client only carries, such as a signature. A server that stores nothing keeps state so.

    It is encoded and not encrypted: a client could as well send the same text in the open.
    """
    return _SEAL + base64.b64encode(text.encode()).decode()


def unsealed(field: str) -> str | None:
    """`None` for what another server has written."""
    if not field.startswith(_SEAL):
        return None
    try:
        return base64.b64decode(field.removeprefix(_SEAL), validate=True).decode()
    except ValueError:
        return None


class Block(Struct):
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = []
    """What it has grown by: text, or a call's arguments."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Usage(Struct, frozen=True):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of the prompt that did not have to be read again."""
    completion_tokens: int = 0
    reasoning_tokens: int = 0


class BlockStream(ABC):
    """One block is open at a time. A protocol says what is sent when it opens, grows and closes.

    The events are those of a server's `Output`, which has already spoiled the arguments of a withdrawn call.
    """

    def __init__(self, id_prefix: str) -> None:
        self.id = new_id(id_prefix)
        self.pending: list[WireEvent] = []
        """What has not been sent yet. Whoever sends it clears it."""
        self._open: Block | None = None
        self._pieces = Pieces()

    def feed(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is Content:
                self._add_text("text", event.text)
            elif type(event) is Reasoning:
                self._add_text("reasoning", event.text)
            elif type(event) is CallArguments:
                self._grow(self._pieces.arguments(event.index, event.text))
            elif type(event) is CallStart:
                self._begin(Block("call", encodable_text(event.id), encodable_text(event.name)))
            elif type(event) is CallEnd:
                self._close(is_whole=True)

    def _add_text(self, kind: Kind, text: str) -> None:
        if self._open is None or self._open.kind != kind:
            self._begin(Block(kind))
        self._grow(self._pieces.text(kind, text))

    def _begin(self, block: Block) -> None:
        self._close_last(is_cut=False)
        self._open = block
        self._opened(block)

    def _grow(self, text: str) -> None:
        if text and self._open is not None:
            self._open.pieces.append(text)
            self._grew(self._open, text)

    def _close_last(self, is_cut: bool) -> None:
        """A call that is still open here has been withdrawn."""
        if self._open is None:
            return
        if self._pieces.unfinished_fields():
            self._grow("\ufffd")
            self._pieces = Pieces()
        self._close(is_whole=self._open.kind != "call" and not is_cut)

    def _close(self, is_whole: bool) -> None:
        block = self._open
        self._open = None
        if block is not None:
            self._closed(block, is_whole)

    @abstractmethod
    def _opened(self, block: Block) -> None: ...

    @abstractmethod
    def _grew(self, block: Block, text: str) -> None: ...

    @abstractmethod
    def _closed(self, block: Block, is_whole: bool) -> None: ...
