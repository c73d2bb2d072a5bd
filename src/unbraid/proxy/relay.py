"""Send a reply to the client, whole or as a stream. Each read from the upstream costs at most one write."""

import asyncio
import time
from collections.abc import Awaitable

from aiohttp import web

from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols import Writer
from unbraid.proxy.upstream.choices import Choices

_QUIET_SECONDS = 15
# A transport takes this much without pausing, so the write needs no timer, which would cost more than the parsing.
_NEVER_BLOCKS_BYTES = 16 * 1024
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def send_whole(choices: Choices, writer: Writer) -> web.Response:
    while await choices.advance(writer.add):
        pass
    writer.end(choices.completion.usage)
    return web.Response(body=writer.take(), content_type="application/json")


async def send_stream(
    choices: Choices, writer: Writer, client: web.Request, timeout: float
) -> tuple[web.StreamResponse, ApiError | None]:
    """Also returns an error that came too late for a status, and went into the stream."""
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    failure = None
    try:
        more = await choices.advance(writer.add)
        await response.prepare(client)
        transport = client.transport
        last_write = time.monotonic()
        while more:
            if writer.pending or time.monotonic() - last_write > _QUIET_SECONDS:
                # While a call is held back, balancers must not take the stream for dead.
                data = writer.take() if writer.pending else writer.keep_alive
                if transport is None or transport.get_write_buffer_size() + len(data) < _NEVER_BLOCKS_BYTES:
                    await response.write(data)
                else:
                    await _within(timeout, response.write(data), client)
                last_write = time.monotonic()
            more = await choices.advance(writer.add)
        writer.end(choices.completion.usage)
    except ApiError as error:
        if not response.prepared and not writer.pending:
            raise  # Before the first text, a failure can still have a status of its own.
        await response.prepare(client)
        writer.fail(error)
        failure = error
    await _within(timeout, response.write_eof(writer.take()), client)
    return response, failure


async def _within(seconds: float, writing: Awaitable[None], client: web.Request) -> None:
    """A client that has stopped reading would otherwise keep its place at the upstream for ever."""
    try:
        await asyncio.wait_for(writing, seconds)
    except asyncio.TimeoutError:
        if client.transport is not None:
            client.transport.abort()
        raise ConnectionResetError("the client stopped reading") from None
