"""Processes for work whose length a request decides. A thread would not do: it shares one lock with every stream."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from anyio import to_process

_MOST_WORKERS = 4
_READY_WORKERS = 2
"""So that one slow request does not leave the next waiting for a process to start."""
_GRACE_SECONDS = 3
"""For work whose client has left. To stop it is to kill its worker, and a new one costs more than most work does."""

_T = TypeVar("_T")


class Workers:
    """They start when they are needed, and end with this process."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_MOST_WORKERS)
        self._limiter = anyio.CapacityLimiter(_MOST_WORKERS)  # anyio's own would follow the number of cores.

    async def run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        await self._free.acquire()
        running = to_process.run_sync(_in_worker, function, arguments, cancellable=True, limiter=self._limiter)
        work = asyncio.create_task(running)
        work.add_done_callback(lambda _: self._free.release())
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, _give_up, work)
            raise

    async def make_ready(self, function: Callable[[], None]) -> None:
        await asyncio.gather(*(self.run(function) for _ in range(_READY_WORKERS)))


def _give_up(work: "asyncio.Task[Any]") -> None:
    if not work.cancel() and not work.cancelled():
        work.exception()  # Or asyncio would log it, and it may quote the request.


def _in_worker(function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
    # A terminal or a service manager signals the whole group, and the requests under way still need their workers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    return function(*arguments)
