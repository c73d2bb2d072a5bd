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

_T = TypeVar("_T")


class Workers:
    """They start when they are needed, and end with this process. One whose client has left is killed."""

    def __init__(self) -> None:
        self._limiter = anyio.CapacityLimiter(_MOST_WORKERS)

    async def run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await to_process.run_sync(_in_worker, function, arguments, cancellable=True, limiter=self._limiter)

    async def make_ready(self, function: Callable[[], None]) -> None:
        await asyncio.gather(*(self.run(function) for _ in range(_READY_WORKERS)))


def _in_worker(function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
    # A terminal or a service manager signals the whole group, and the requests under way still need their workers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    return function(*arguments)
