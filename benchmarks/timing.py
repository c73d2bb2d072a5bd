"""CPU time, measured so that the figures of one run can be compared with each other."""

import contextlib
import math
import signal
from collections.abc import Callable, Iterator, Mapping
from time import thread_time
from typing import TypeVar

Key = TypeVar("Key")


class OverCap(BaseException):
    """The CPU cap was reached. Not an `Exception`, because parsers catch those and carry on."""


@contextlib.contextmanager
def cpu_cap(seconds: float) -> Iterator[None]:
    """Raise `OverCap` in the block once it has used this much CPU time."""

    def interrupt(*_: object) -> None:
        raise OverCap

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def cpu_seconds(task: Callable[[], object], repeats: int = 1) -> float:
    """The mean CPU time of one run."""
    start = thread_time()
    for _ in range(repeats):
        task()
    return (thread_time() - start) / repeats


def interleaved(
    tasks: Mapping[Key, Callable[[], object]], rounds: int, sample_seconds: float = 0.005
) -> dict[Key, float]:
    """Each task's best CPU time.

    The tasks take turns, so that a slow spell of the machine falls on all of them. A quick task is repeated to fill a
    sample.
    """
    best = {key: cpu_seconds(task) for key, task in tasks.items()}
    for _ in range(rounds - 1):
        for key, task in tasks.items():
            repeats = math.ceil(sample_seconds / max(best[key], 1e-6))
            best[key] = min(best[key], cpu_seconds(task, repeats))
    return best
