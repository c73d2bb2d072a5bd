"""Send a reply to the client, whole or as a stream. Each read from the upstream costs at most one write."""

import asyncio
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

import anyio
from aiohttp import web

from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols import ClientProtocol, Outlet

_QUIET_SECONDS = 15
# A transport takes this much without pausing, so the write needs no timer, which would cost more than the parsing.
_NEVER_BLOCKS_BYTES = 16 * 1024
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Source(Protocol):
    """Adds a reply to its writer."""

    async def advance(self) -> bool:
        """Add what one read from the upstream gives. False when there is nothing more."""

    def end(self) -> None: ...


Reply = AbstractAsyncContextManager[Source]
"""Entering it starts the upstream, and leaving it stops it."""


async def send_whole(reply: Reply, writer: Outlet) -> web.Response:
    async with reply as source:
        while await source.advance():
            pass
        source.end()
    return web.Response(body=writer.take(), content_type="application/json")


class Stream:
    def __init__(self, client: web.Request, protocol: ClientProtocol, writer: Outlet, timeout: float) -> None:
        self.response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._client = client
        self._protocol = protocol
        self._writer = writer
        self._timeout = timeout
        self._has_written = False

    async def send(self, reply: Reply) -> ApiError | None:
        """Gives an error that went into the stream. Before the first text, a failure can still have a status."""
        failure = None
        last = b""
        keeping_alive = asyncio.create_task(self._keep_alive())
        try:
            async with reply as source:
                await self._relay(source)
                source.end()
        except ApiError as error:
            last = self._writer.take()
            if not (last or self.response.prepared or self._protocol.belongs_in_stream(error)):
                raise
            self._writer.fail(error)
            failure = error
        finally:
            keeping_alive.cancel()
        await self.response.prepare(self._client)
        await self._within_timeout(self.response.write_eof(last + self._writer.take()))
        return failure

    async def _relay(self, source: Source) -> None:
        writer = self._writer
        more = await source.advance()
        await self.response.prepare(self._client)
        transport = self._client.transport
        while more:
            if data := writer.take():
                self._has_written = True
                if transport is None or transport.get_write_buffer_size() + len(data) < _NEVER_BLOCKS_BYTES:
                    await self.response.write(data)
                else:
                    await self._within_timeout(self.response.write(data))
            more = await source.advance()

    async def _keep_alive(self) -> None:
        """While a prompt is read or a call is held back, clients and balancers must not take the stream for dead."""
        await asyncio.sleep(_QUIET_SECONDS / 2)
        with suppress(ConnectionError):
            while True:
                self._has_written = False
                await asyncio.sleep(_QUIET_SECONDS / 2)
                transport = self._client.transport
                if not self._has_written and transport is not None and not transport.get_write_buffer_size():
                    await self.response.prepare(self._client)
                    self._writer.keep_alive()
                    await self.response.write(self._writer.take())

    async def _within_timeout(self, writing: Awaitable[None]) -> None:
        """A client that has stopped reading would otherwise keep its place at the upstream for ever."""
        try:
            with anyio.fail_after(self._timeout):
                await writing
        except TimeoutError:
            if self._client.transport is not None:
                self._client.transport.abort()
            raise ConnectionResetError("the client stopped reading") from None
