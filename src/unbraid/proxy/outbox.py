"""Events as the bytes of an event stream, gathered so that each read from the upstream costs one write."""

import msgspec

from unbraid.events import Event
from unbraid.proxy.request import Json
from unbraid.wire import Chunk, OpenAIStream

_encode = msgspec.json.Encoder().encode


class Outbox:
    """`identity` is the `id`, `created` and `model` that every chunk has."""

    def __init__(self, identity: Json, choices: int) -> None:
        self.pending: list[bytes] = []
        self._wires = [OpenAIStream(**identity, choice=index) for index in range(choices)]
        self._silent = set(range(choices)) if choices > 1 else set()

    def add(self, index: int, events: list[Event], reason: str | None) -> None:
        """Add a choice's events, and its end if there is a `reason`."""
        chunks = self._wires[index].feed(events)
        if reason is not None:
            chunks += self._wires[index].finish(reason)
        if chunks and index in self._silent:
            self._announce(index, chunks[0])
        for chunk in chunks:
            self.pending.append(_encode(chunk))

    def take(self) -> bytes:
        data = b"data: %b\n\n" % b"\n\ndata: ".join(self.pending)
        self.pending.clear()
        return data

    def _announce(self, index: int, first: Chunk) -> None:
        """The official client fails unless choices first appear in order, so the first to speak opens them all."""
        if len(self._silent) == len(self._wires):
            for each in range(len(self._wires)):
                opening = {"index": each, "delta": {"role": "assistant"}, "finish_reason": None}
                self.pending.append(_encode({**first, "choices": [opening]}))
        self._silent.remove(index)
        del first["choices"][0]["delta"]["role"]
