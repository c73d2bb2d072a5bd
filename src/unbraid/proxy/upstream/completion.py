"""An upstream's answer to one request, read piece by piece."""

import asyncio
import json
from typing import Any, Protocol

import aiohttp
import msgspec
from msgspec import UNSET, Struct, UnsetType

from unbraid.proxy.errors import broken_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.reports import reported_error
from unbraid.proxy.upstream.sse import MAX_EVENT_BYTES
from unbraid.proxy.upstream.usage import added_up, checked_usage

_LONGEST_INTEGER = 64


class Decoder(Protocol):
    def feed(self, received: bytes) -> list[bytes]:
        """The JSON of each chunk of a text completion that is now whole."""


class Piece(Struct, gc=False):
    """The next text of one choice."""

    index: int | None = 0
    text: str | None = ""
    finish_reason: str | None = None
    stop_reason: int | str | UnsetType | None = UNSET
    """vLLM's account of a stop: the string or token id that matched, or `None` for the end of the sequence."""
    matched_stop: int | str | UnsetType | None = UNSET
    """SGLang's."""


class _Chunk(Struct, gc=False):
    choices: list[Piece] | None = None
    usage: Any = None
    error: Any = None
    message: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class Completion:
    """Nothing is read before it is asked for, so a slow client slows the upstream."""

    def __init__(self, response: aiohttp.ClientResponse, decoder: Decoder, timeout: float, secret: str | None) -> None:
        self._response = response
        self._decoder = decoder
        self._timeout = timeout
        self._secret = secret
        self._streamed = response.content_type != "application/json"
        self._clock = asyncio.get_running_loop().time
        self._ahead: list[Piece] = []
        self._ended = False
        self._failure: Exception | None = None
        self._usage: dict[int | None, JsonObject] = {}  # by choice, or under `None` for the whole request

    async def read_ahead(self) -> None:
        """Wait for the first pieces, and leave them for `read`."""
        self._ahead = await self.read()

    async def read(self) -> list[Piece]:
        """The pieces that have arrived: at least one, until the stream has ended."""
        pieces = self._ahead
        self._ahead = []
        deadline = self._clock() + self._timeout
        while not pieces and not self._ended:
            try:
                if self._streamed:
                    received = await self._response.content.readany()
                    events, self._ended = self._decoder.feed(received), not received
                else:
                    events, self._ended = [await read_at_most(self._response, MAX_EVENT_BYTES)], True
                if not events and not self._ended and self._clock() > deadline:
                    raise asyncio.TimeoutError  # Comments keep a connection open, but they are not progress.
            except asyncio.TimeoutError:
                raise stalled(self._timeout) from None
            except (aiohttp.ClientError, OSError):
                raise broken_upstream("disconnected", "closed the connection in the middle of its answer") from None
            self._add_events(events, pieces)
        if not pieces and self._failure is not None:
            raise self._failure
        return pieces

    @property
    def usage(self) -> JsonObject | None:
        """Most servers count for the whole request. llama-server counts for each choice."""
        if None in self._usage or len(self._usage) < 2:
            return self._usage.get(None) or next(iter(self._usage.values()), None)
        return added_up(list(self._usage.values()))

    def close(self) -> None:
        """An answer that was not read to its end loses its connection, which is what makes the upstream stop."""
        self._response.release()

    def _add_events(self, events: list[bytes], pieces: list[Piece]) -> None:
        for data in events:
            try:
                chunk = _decode_chunk(data)
            except (ValueError, RecursionError):
                if data.strip() == b"[DONE]":
                    self._ended = True
                    return
                chunk = _decode_leniently(data)
            if chunk.error or (chunk.message and chunk.choices is None):
                # The pieces before it are sound, and are delivered first.
                self._ended, self._failure = True, self._failure_in(chunk, data)
                return
            for piece in chunk.choices or ():
                # Text that has arrived together is parsed and sent together, so a busy proxy catches up.
                if pieces and pieces[-1].index == piece.index and not pieces[-1].finish_reason:
                    piece.text = (pieces.pop().text or "") + (piece.text or "")
                pieces.append(piece)
            if chunk.usage and isinstance(chunk.usage, dict):
                self._usage[chunk.choices[0].index or 0 if chunk.choices else None] = checked_usage(chunk.usage)

    def _failure_in(self, chunk: _Chunk, data: bytes) -> Exception:
        if chunk is _UNREADABLE:
            return broken_upstream("unreadable", "sent something that is not a text completion")
        return reported_error(None, data, self._secret)


_UNREADABLE = _Chunk(error=True)


def _decode_leniently(data: bytes) -> _Chunk:
    """msgspec refuses broken UTF-8 and half surrogate pairs, which servers do send when a token ends mid-character."""
    try:
        text = data.decode(errors="replace").strip() or "{}"
        return msgspec.convert(json.loads(text, parse_int=lambda digits: int(digits[:_LONGEST_INTEGER])), _Chunk)
    except (ValueError, RecursionError):
        return _UNREADABLE


def stalled(timeout: float) -> Exception:
    return broken_upstream("stalled", f"sent nothing for {timeout:g} seconds", 504)


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (received := await response.content.read(limit - len(body))):
        body += received
    return bytes(body)
