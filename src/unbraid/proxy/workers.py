"""Processes for work whose length a request decides. A thread would not do: it shares one lock with every stream.

Work goes into a lane by its size, and each lane has its own share of the processes, so small work never waits for
large. A lane's queue is bounded, and what does not fit gets a 503 at once.
"""

import asyncio
import bisect
import signal
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import anyio
from anyio import to_process

from unbraid.proxy.errors import ApiError

# For each lane: the largest work in bytes, the number of processes, and the seconds after which it is jammed if no work
# has ended. An agent begins in the second, and a history that takes seconds to render is beyond that. Small work is
# seldom slow, unless the whole machine is.
_LANES = ((16 << 10, 2, 30.0), (128 << 10, 2, 3.0), (1 << 20, 2, 3.0), (float("inf"), 2, 3.0))
_READY_WORKERS = 2
"""So that one slow request does not leave the next waiting for a process to start."""
_GRACE_SECONDS = 3
"""For work whose client has left. To stop it is to kill its worker, and a new one costs more than most work does."""

_MOST_WAITING = 1024
_MOST_WAITING_BYTES = 128 << 20
# Usual work takes milliseconds, so a burst of hundreds is soon served. If nothing ends, a long queue is hopeless.
_MOST_WAITING_IN_A_JAM = 8
_BYTES_A_SECOND = 100_000
"""Smaller work goes first, but only ahead of what has waited for less than the difference at this rate."""
_FIRST = float("-inf")

_T = TypeVar("_T")


class Workers:
    """They start when they are needed, and end with this process."""

    def __init__(self) -> None:
        self._lanes = [(largest, _Lane(processes, jam_seconds)) for largest, processes, jam_seconds in _LANES]
        # anyio's own limit would follow the number of cores.
        self._limiter = anyio.CapacityLimiter(sum(processes for _, processes, _ in _LANES))
        self._ready = asyncio.Event()
        self._ready.set()

    async def run(self, function: Callable[..., _T], *arguments: Any, size: int = 0) -> _T:
        """`size` is that of the arguments, in bytes."""
        lane = next(lane for largest, lane in self._lanes if size <= largest)
        await self._ready.wait()
        await lane.enter(size)
        return await self._run_in(lane, function, arguments)

    async def run_under_way(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """For a reply that has begun: it goes first, and is not refused."""
        lane = self._lanes[0][1]
        await lane.enter(None)
        return await self._run_in(lane, function, arguments)

    async def _run_in(self, lane: "_Lane", function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        running = to_process.run_sync(_in_worker, function, arguments, cancellable=True, limiter=self._limiter)
        work = asyncio.create_task(running)
        work.add_done_callback(lambda _: lane.leave())
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, _give_up, work)
            raise

    async def make_ready(self, function: Callable[[], None]) -> None:
        """Work waits for this outside its lane, where a slow start would look like a jam."""
        self._ready.clear()
        starts = [
            to_process.run_sync(_in_worker, function, (), cancellable=True, limiter=self._limiter)
            for _ in range(_READY_WORKERS)
        ]
        try:
            await asyncio.gather(*starts)
        finally:
            self._ready.set()


class _Waiter(NamedTuple):
    rank: float
    size: int
    turn: "asyncio.Future[bool]"
    """True when it may run, and false when it is refused."""


class _Lane:
    def __init__(self, processes: int, jam_seconds: float) -> None:
        self._jam_seconds = jam_seconds
        self._free = processes
        self._waiting: list[_Waiter] = []
        self._jam_timer: asyncio.TimerHandle | None = None
        self._is_jammed = False

    async def enter(self, size: int | None) -> None:
        if self._free:
            self._free -= 1
            self._watch()
            return
        loop = asyncio.get_running_loop()
        rank = _FIRST if size is None else loop.time() + size / _BYTES_A_SECOND
        waiter = _Waiter(rank, size or 0, loop.create_future())
        bisect.insort(self._waiting, waiter, key=lambda each: each.rank)
        self._shed()
        try:
            may_run = await asyncio.shield(waiter.turn)
        except asyncio.CancelledError:
            if not waiter.turn.done():
                self._waiting.remove(waiter)
            elif waiter.turn.result():
                self.leave()
            raise
        if not may_run:
            message = "too many requests are waiting to be prepared; try again shortly"
            raise ApiError(503, message, code="overloaded", headers={"Retry-After": "2"})

    def leave(self) -> None:
        if self._waiting:
            self._waiting.pop(0).turn.set_result(True)
        else:
            self._free += 1
        self._watch()

    def _watch(self) -> None:
        """The lane has moved."""
        self._is_jammed = False
        if self._jam_timer is not None:
            self._jam_timer.cancel()
        self._jam_timer = None if self._free else asyncio.get_running_loop().call_later(self._jam_seconds, self._jam)

    def _jam(self) -> None:
        self._is_jammed = True
        self._shed()

    def _shed(self) -> None:
        most = _MOST_WAITING_IN_A_JAM if self._is_jammed else _MOST_WAITING
        size = sum(waiter.size for waiter in self._waiting)
        while (len(self._waiting) > most or size > _MOST_WAITING_BYTES) and self._waiting[-1].rank != _FIRST:
            last = self._waiting.pop()
            size -= last.size
            last.turn.set_result(False)


def _give_up(work: "asyncio.Task[Any]") -> None:
    if not work.cancel() and not work.cancelled():
        work.exception()  # Or asyncio would log it, and it may quote the request.


def _in_worker(function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
    # A terminal or a service manager signals the whole group, and the requests under way still need their workers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    return function(*arguments)
