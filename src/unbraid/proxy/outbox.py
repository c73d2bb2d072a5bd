"""Events as the bytes of an event stream, gathered so that each read from the upstream costs one write."""

import msgspec

from unbraid.events import Event
from unbraid.proxy.request import Json
from unbraid.wire import OpenAIStream

_encode = msgspec.json.Encoder().encode


class Outbox:
    """`identity` is the `id`, `created` and `model` that every chunk has."""

    def __init__(self, identity: Json, choices: int) -> None:
        self.pending: list[bytes] = []
        self._wires = [OpenAIStream(**identity, choice=index) for index in range(choices)]
        self._unannounced = choices > 1

    def add(self, index: int, events: list[Event], reason: str | None) -> None:
        """Add a choice's events, and its end if there is a `reason`."""
        if self._unannounced and (events or reason is not None):
            # The official client fails unless choices first appear in order, so the first to speak opens them all.
            self._unannounced = False
            self.pending += [_encode(chunk) for wire in self._wires for chunk in wire.start()]
        for chunk in self._wires[index].feed(events):
            self.pending.append(_encode(chunk))
        if reason is not None:
            self.pending += map(_encode, self._wires[index].finish(reason))

    def take(self) -> bytes:
        data = b"data: %b\n\n" % b"\n\ndata: ".join(self.pending)
        self.pending.clear()
        return data
