"""A reply made of blocks, whole or as server-sent events that carry their type as their name."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import msgspec

from unbraid.events import Event
from unbraid.proxy.errors import ApiError
from unbraid.proxy.request import JsonObject, Sampled
from unbraid.proxy.upstream.usage import counts_of
from unbraid.serving.endings import UNKNOWN, Ending
from unbraid.wire.blocks import Usage
from unbraid.wire.messages import MessagesStream
from unbraid.wire.responses import ResponsesStream

_encode = msgspec.json.Encoder().encode
_Wire = TypeVar("_Wire", MessagesStream, ResponsesStream)


class NamedEvents(ABC, Generic[_Wire]):
    """The stream starts only with its first event, so that an error before that can still have a status."""

    def __init__(self, wire: _Wire, *, streams: bool) -> None:
        self.id = wire.id
        self._wire: _Wire = wire
        self._streams = streams
        self._started = False
        self._ending = Ending(UNKNOWN)
        self._whole: JsonObject = {}

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        if events and not self._started:
            self._start()
        self._wire.feed(events)
        if ending is not None:
            self._ending = ending
        if not self._streams:
            self._wire.pending.clear()

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        """Neither protocol's reader asks for them."""

    def keep_alive(self) -> None:
        self._start()
        self._wire.keep_alive()

    def end(self, usage: JsonObject | None, timings: JsonObject | None = None) -> None:
        self._start()
        self._whole = self._finish(self._ending, counts_of(usage))

    def fail(self, error: ApiError) -> None:
        self._start()
        self._fail(error)

    def take(self) -> bytes:
        if not self._streams:
            return _encode(self._whole)
        frames = [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), _encode(event)) for event in self._wire.pending]
        self._wire.pending.clear()
        return b"".join(frames)

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._wire.start()

    @abstractmethod
    def _finish(self, ending: Ending, usage: Usage) -> JsonObject:
        """Gives the whole reply."""

    @abstractmethod
    def _fail(self, error: ApiError) -> None: ...
