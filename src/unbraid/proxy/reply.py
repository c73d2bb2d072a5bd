"""The reply to a chat request, whole or as a stream. Both are made from the same events."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from unbraid.events import CallEnd, Event
from unbraid.message import collect
from unbraid.proxy.choice import Choice
from unbraid.proxy.completion import Completion
from unbraid.proxy.errors import ApiError, broken_upstream
from unbraid.proxy.outbox import Outbox
from unbraid.proxy.request import Json
from unbraid.surrogates import encodable_json, encodable_text
from unbraid.wire import finish_reason

_QUIET_SECONDS = 15
# A transport takes this much without pausing, so the write needs no timer, which would cost more than the parsing.
_NEVER_BLOCKS_BYTES = 16 * 1024
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Reply:
    def __init__(self, completion: Completion, choices: list[Choice], model: str) -> None:
        self._completion, self._choices = completion, dict(enumerate(choices))
        self._unfinished = dict(self._choices)
        self._identity: Json = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": encodable_text(model),
        }
        self.failure: ApiError | None = None
        """An error that came too late for a status, and went into the stream."""

    async def whole(self) -> web.Response:
        outputs: list[list[Event]] = [[] for _ in self._choices]
        while await self._advance(lambda index, events, _: outputs[index].extend(events)):
            pass
        choices = [
            {
                "index": index,
                "message": collect(events).to_openai(),
                "logprobs": None,
                "finish_reason": finish_reason(self._choices[index].reason or "", CallEnd in map(type, events)),
            }
            for index, events in enumerate(outputs)
        ]
        return web.Response(body=self._with_usage("chat.completion", choices), content_type="application/json")

    async def stream(self, client: web.Request, include_usage: bool, timeout: float) -> web.StreamResponse:
        outbox = Outbox(self._identity, len(self._choices))
        response, pending, add = web.StreamResponse(headers=_STREAM_HEADERS), outbox.pending, outbox.add
        try:
            more = await self._advance(add)
            await response.prepare(client)
            transport, last_write = client.transport, time.monotonic()
            while more:
                if pending or time.monotonic() - last_write > _QUIET_SECONDS:
                    # While a call is held back, a comment keeps balancers from taking the stream for dead.
                    data = outbox.take() if pending else b": waiting\n\n"
                    if transport is None or transport.get_write_buffer_size() + len(data) < _NEVER_BLOCKS_BYTES:
                        await response.write(data)
                    else:
                        await _within(timeout, response.write(data), client)
                    last_write = time.monotonic()
                more = await self._advance(add)
            if include_usage and self._completion.usage:
                pending.append(self._with_usage("chat.completion.chunk", []))
            pending.append(b"[DONE]")
        except ApiError as error:
            if not response.prepared and not pending:
                raise  # Before the first text, a failure can still have a status of its own.
            await response.prepare(client)
            # No finish reason and no [DONE] follow, so a client that ignores errors cannot take this for an end.
            self.failure = error
            pending.append(error.body())
        await _within(timeout, response.write_eof(outbox.take()), client)
        return response

    async def _advance(self, add: Callable[[int, list[Event], str | None], None]) -> bool:
        """Read once from the upstream, and hand on each choice's events. False when there is nothing more."""
        try:
            pieces = await self._completion.read()
            for piece in pieces:
                index = piece.index or 0
                if (choice := self._unfinished.get(index)) is None:
                    if index in self._choices and not piece.text:
                        continue
                    raise broken_upstream("unreadable", f"sent text for choice {index}, which is not under way")
                if events := choice.feed(piece):
                    add(index, events, None)
                if piece.finish_reason:
                    add(index, choice.finish(piece), choice.reason)
                    del self._unfinished[index]
            if not pieces and self._unfinished:
                raise broken_upstream(
                    "disconnected", f"ended its answer before choice {min(self._unfinished)} finished"
                )
        except ApiError:
            if not self._unfinished:
                return False  # Only the usage can be missing.
            for index, choice in self._unfinished.items():
                add(index, choice.abort(), None)
            raise
        return bool(pieces)

    def _with_usage(self, kind: str, choices: list[Json]) -> bytes:
        body = {**self._identity, "object": kind, "choices": choices, "usage": self._completion.usage}
        return encodable_json(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()


async def _within(seconds: float, writing: Awaitable[None], client: web.Request) -> None:
    """A client that has stopped reading would otherwise keep its place at the upstream for ever."""
    try:
        await asyncio.wait_for(writing, seconds)
    except asyncio.TimeoutError:
        if client.transport is not None:
            client.transport.abort()
        raise ConnectionResetError("the client stopped reading") from None
