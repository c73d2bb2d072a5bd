"""An upstream's answer to one request, read piece by piece, with any log probabilities and token ids."""

import asyncio
import json
import re
from typing import Any, Protocol

import aiohttp
import msgspec
from msgspec import UNSET, Struct, UnsetType

from unbraid.proxy.errors import broken_upstream, reported_error
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.proxy.upstream.sse import MAX_EVENT_BYTES
from unbraid.proxy.upstream.usage import added_up, checked_usage, finite_numbers

_LONGEST_INTEGER = 64
_PROGRESS = re.compile(rb"\d+/\d+")
"""While mlx-lm reads a prompt, it sends comments such as `: keepalive 512/3000`."""
_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


class Decoder(Protocol):
    def feed(self, received: bytes) -> list[bytes]:
        """The JSON of each chunk of a text completion that is now whole."""


class Piece(Struct, gc=False):
    """The next text of one choice, which is one token on most servers."""

    index: int | None = 0
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: int | str | UnsetType | None = UNSET
    """vLLM's account of a stop: the string or token id that matched, or `None` for the end of the sequence."""
    matched_stop: int | str | UnsetType | None = UNSET
    """SGLang's."""
    logprobs: Any = None
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    usage: Any = None
    """The chunk's, if the server counts as it goes."""


class _Chunk(Struct, gc=False):
    choices: list[Piece] | None = None
    usage: Any = None
    timings: Any = None
    prompt_progress: Any = None
    prompt_token_ids: list[int] | None = None
    error: Any = None
    message: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class Completion:
    """Nothing is read before it is asked for, so a slow client slows the upstream.

    It has stalled after `patience` seconds without progress or, once text has come, after `timeout`.
    """

    def __init__(
        self, response: aiohttp.ClientResponse, decoder: Decoder, patience: float, timeout: float, secret: str | None
    ) -> None:
        self.timings: JsonObject | None = None
        """llama-server's."""
        self._response = response
        self._decoder = decoder
        self._patience = patience
        self._timeout = timeout
        self._secret = secret
        self._streamed = response.content_type != "application/json"
        self._ahead: list[list[Piece]] = []
        self._ended = False
        self._has_text = False
        self._failure: Exception | None = None
        self._usage: dict[int | None, JsonObject] = {}  # by choice, or under `None` for the whole request
        self._prompt_progress: JsonObject = {}
        self._progress: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._watchdog = self._loop.call_later(timeout, self._watch)

    async def read_ahead(self) -> None:
        """Wait for the first pieces, and leave them for `read`."""
        self._ahead = await self.read()

    async def read(self) -> list[list[Piece]]:
        """The pieces that have arrived, in runs that are of one choice each. Empty once the stream has ended."""
        runs = self._ahead
        self._ahead = []
        self._waiting_since = self._loop.time()
        while not runs and not self._ended:
            try:
                if self._streamed:
                    received = await self._response.content.readany()
                    events, self._ended = self._decoder.feed(received), not received
                    if not self._has_text:
                        self._note_progress(received, events)
                else:
                    events, self._ended = [await read_at_most(self._response, MAX_EVENT_BYTES)], True
            except (aiohttp.ClientError, OSError):
                raise broken_upstream("disconnected", "closed the connection in the middle of its answer") from None
            self._add_events(events, runs)
        self._waiting_since = None
        if not runs and self._failure is not None:
            raise self._failure
        if not self._has_text:
            self._has_text = any(piece.text for run in runs for piece in run)
        return runs

    @property
    def usage(self) -> JsonObject | None:
        """Most servers count for the whole request in the end. llama-server counts for each choice."""
        if None in self._usage:
            return checked_usage(self._usage[None])
        return added_up([checked_usage(usage) for usage in self._usage.values()]) if self._usage else None

    @property
    def prompt_usage(self) -> JsonObject | None:
        """As much as is known of an answer that is not read to its end."""
        progress = self._prompt_progress
        read = {
            "prompt_tokens": progress.get("total"),
            "prompt_tokens_details": {"cached_tokens": progress.get("cache")},
        }
        return self.usage or (checked_usage(read) if progress else None)

    def close(self) -> None:
        """An answer that was not read to its end loses its connection, which is what makes the upstream stop."""
        self._watchdog.cancel()
        self._response.release()

    def _watch(self) -> None:
        """One timer that looks now and then, since one for each read would cost more than the parsing."""
        allowed = self._timeout if self._has_text else self._patience
        left = allowed if self._waiting_since is None else self._waiting_since + allowed - self._loop.time()
        if left > 0:
            self._watchdog = self._loop.call_later(min(left, self._timeout), self._watch)
        else:
            self._response.content.set_exception(stalled(allowed))

    def _note_progress(self, received: bytes, events: list[bytes]) -> None:
        """Comments keep a connection open, but they are progress only if they count something."""
        progress = _PROGRESS.findall(received[-64:]) or self._progress
        if events or progress != self._progress:
            self._progress = progress
            self._waiting_since = self._loop.time()

    def _add_events(self, events: list[bytes], runs: list[list[Piece]]) -> None:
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
                if runs and (last := runs[-1][-1]).index == piece.index and not last.finish_reason:
                    runs[-1].append(piece)
                else:
                    runs.append([piece])
            if chunk.usage or chunk.timings or chunk.prompt_progress or chunk.prompt_token_ids:
                self._add_figures(chunk)

    def _add_figures(self, chunk: _Chunk) -> None:
        piece = chunk.choices[0] if chunk.choices else None
        if isinstance(chunk.usage, dict) and chunk.usage:
            index = None if piece is None else piece.index or 0
            if piece is not None and (not piece.finish_reason or index in self._usage):
                piece.usage = chunk.usage
            self._usage[index] = chunk.usage
        if isinstance(chunk.timings, dict):
            self.timings = finite_numbers(chunk.timings)
        if isinstance(chunk.prompt_progress, dict):
            self._prompt_progress = chunk.prompt_progress
        if piece is not None and chunk.prompt_token_ids:
            piece.prompt_token_ids = chunk.prompt_token_ids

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


class _Token(Struct):
    token: str
    logprob: float | None = None
    bytes: list[int] | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(Struct):
    """llama-server and Ollama give `content`, and the engines the other three."""

    content: list[_Token] | None = None
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] | None = None


def sampled_in(piece: Piece, request: Request) -> Sampled | None:
    """In the chat protocol's shapes."""
    tokens = _tokens_in(piece.logprobs) if piece.logprobs else []
    if not (tokens or piece.token_ids or piece.prompt_token_ids):
        return None
    logprobs = [{**_entry(token), "top_logprobs": _alternatives(token)[: request.logprobs]} for token in tokens]
    return Sampled(logprobs=logprobs, ids=piece.token_ids or [], prompt_ids=piece.prompt_token_ids or [])


def _tokens_in(reported: Any) -> list[_Token]:
    try:
        logprobs = msgspec.convert(reported, _Logprobs)
        tops = logprobs.top_logprobs or [None] * len(logprobs.tokens)
        return logprobs.content or [
            _Token(token, logprob, top_logprobs=[_Token(*pair) for pair in (top or {}).items()])
            for token, logprob, top in zip(logprobs.tokens, logprobs.token_logprobs, tops, strict=True)
        ]
    except ValueError:
        raise broken_upstream("unreadable", "sent log probabilities in a shape that is not known") from None


def _alternatives(token: _Token) -> list[JsonObject]:
    """Likeliest first. vLLM adds the sampled token to those that were asked for."""
    return sorted(map(_entry, token.top_logprobs or ()), key=lambda entry: -entry["logprob"])


def _entry(token: _Token) -> JsonObject:
    logprob = token.logprob if token.logprob is not None and token.logprob > _IMPOSSIBLE else _IMPOSSIBLE
    return {
        "token": token.token,
        "logprob": logprob,
        "bytes": token.bytes or list(token.token.encode(errors="replace")),
    }
