"""An upstream's answer to one request, read piece by piece."""

import asyncio
import json
from typing import Any

import aiohttp
import msgspec
from msgspec import UNSET, Struct, UnsetType

from unbraid.proxy.errors import UpstreamError, broken_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.sse import MAX_EVENT_BYTES, EventDecoder

_MAX_MESSAGE_CHARACTERS = 16_384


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
    usage: JsonObject | None = None
    error: Any = None
    message: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class Completion:
    """Nothing is read before it is asked for, so a slow client slows the upstream."""

    def __init__(self, response: aiohttp.ClientResponse, timeout: float, secret: str | None) -> None:
        self._response, self._timeout, self._secret = response, timeout, secret
        self._decoder = EventDecoder()
        self._streamed = response.content_type != "application/json"
        self._clock = asyncio.get_running_loop().time
        self._ended = False
        self._failure: Exception | None = None
        self._usage: dict[int | None, JsonObject] = {}  # by choice, or under `None` for the whole request

    async def read(self) -> list[Piece]:
        """The pieces that have arrived: at least one, until the stream has ended."""
        pieces: list[Piece] = []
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
        first, *_ = counts = list(self._usage.values())
        completion_tokens = sum(token_count(each, "completion_tokens") for each in counts)
        total_tokens = token_count(first, "prompt_tokens") + completion_tokens
        return {**first, "completion_tokens": completion_tokens, "total_tokens": total_tokens}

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
            if chunk.choices:
                pieces += chunk.choices
            if chunk.usage:
                self._usage[chunk.choices[0].index or 0 if chunk.choices else None] = chunk.usage

    def _failure_in(self, chunk: _Chunk, data: bytes) -> Exception:
        if chunk is _UNREADABLE:
            return broken_upstream("unreadable", "sent something that is not a text completion")
        return reported_error(None, data, self._secret)


_UNREADABLE = _Chunk(error=True)


def _decode_leniently(data: bytes) -> _Chunk:
    """msgspec refuses broken UTF-8 and half surrogate pairs, which servers do send when a token ends mid-character."""
    try:
        return msgspec.convert(json.loads(data.decode(errors="replace").strip() or "{}"), _Chunk)
    except (ValueError, RecursionError):
        return _UNREADABLE


def token_count(usage: JsonObject, name: str) -> int:
    count = usage.get(name)
    return count if isinstance(count, int) and count > 0 else 0


def stalled(timeout: float) -> Exception:
    return broken_upstream("stalled", f"sent nothing for {timeout:g} seconds", 504)


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (received := await response.content.read(limit - len(body))):
        body += received
    return bytes(body)


def reported_error(status: int | None, body: bytes, secret: str | None) -> UpstreamError:
    """An upstream's error, from any of the shapes that servers give it. One inside a stream has no `status`."""
    text = body.decode(errors="replace").strip()
    if secret:
        text = text.replace(secret, "[key]")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    error = document.get("error") or document if isinstance(document, dict) else text
    fields = error if isinstance(error, dict) else {"message": error}
    message = fields.get("message") or fields.get("detail") or text or f"the upstream answered {status}"
    if status is None:
        code = fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    words = {name: value for name in ("param", "code", "type") if isinstance(value := fields.get(name), str)}
    return UpstreamError(
        status,
        (message if isinstance(message, str) else json.dumps(message))[:_MAX_MESSAGE_CHARACTERS],
        param=words.get("param"),
        code=words.get("code"),
        type=words.get("type"),
    )
