"""Run the proxy as a process: its event loop, its socket, its log and its signals."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from unbraid.declaration import Format
from unbraid.proxy.access import is_loopback
from unbraid.proxy.app import Proxy
from unbraid.proxy.model import Model
from unbraid.proxy.settings import ProxySettings

# Longer than balancers keep an idle connection, so that they never send into one as it closes.
_KEEP_ALIVE_SECONDS = 3630
# While a thread is busy with a slow schema, the event loop waits this long for each stream that it turns to.
_SWITCH_SECONDS = 0.0005
_logger = logging.getLogger("unbraid.proxy")


def run(settings: ProxySettings, model: Model | None, format: Format | None, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then until the requests under way have ended or the signal comes again."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _logger.setLevel(logging.INFO)
    # aiohttp logs the bytes of a request that it cannot parse, and those may hold a key or a prompt.
    logging.getLogger("aiohttp.server").disabled = True
    sys.setswitchinterval(_SWITCH_SECONDS)
    serving = _serve(settings, model, format, port)
    if sys.platform == "win32":
        asyncio.run(serving)
    else:
        import uvloop

        _allow_many_sockets()
        uvloop.run(serving)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[tuple[web.TCPSite, int]]:
    """Serve an application. Gives the site and its port, which the system picks if `port` is 0."""
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, keepalive_timeout=_KEEP_ALIVE_SECONDS, shutdown_timeout=0.5
    )
    await runner.setup()
    try:
        site = web.TCPSite(runner, host, port, backlog=2048)
        try:
            await site.start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise OSError(f"cannot listen on {host}:{port}: {cause}") from None
        yield site, runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def _serve(settings: ProxySettings, model: Model | None, format: Format | None, port: int) -> None:
    host = settings.host
    loop = asyncio.get_running_loop()
    signals = asyncio.Semaphore(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        try:
            loop.add_signal_handler(number, signals.release)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(signals.release))
    proxy = Proxy(settings, model, format)
    async with listening(proxy.app, host, port) as (site, port):
        address = f"[{host}]" if ":" in host else host
        served = "the upstream's model" if model is None else f"{model.name} as {model.format.name}"
        served += ", mended," if settings.mend else ""
        _logger.info("serving %s at http://%s:%d/v1", served, address, port)
        if not settings.api_key and not is_loopback(host):
            _logger.warning("anyone who can reach this address can use the upstream; set UNBRAID_API_KEY")
        await _until_signalled(proxy, signals)
        await site.stop()
        waits = [asyncio.ensure_future(proxy.drain()), asyncio.ensure_future(signals.acquire())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)


async def _until_signalled(proxy: Proxy, signals: asyncio.Semaphore) -> None:
    """Raises as soon as it turns out that the proxy cannot get ready."""
    getting_ready = asyncio.create_task(proxy.get_ready())
    signalled = asyncio.create_task(signals.acquire())
    await asyncio.wait([getting_ready, signalled], return_when=asyncio.FIRST_COMPLETED)
    if not signalled.done():
        getting_ready.result()
    getting_ready.cancel()
    await signalled


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual soft limit is 256 or 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 10_240) if hard == resource.RLIM_INFINITY else hard, hard)
        )
