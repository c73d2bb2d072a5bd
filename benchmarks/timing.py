"""CPU time, measured so that the figures of one run can be compared with each other."""

import contextlib
import operator
import random
import signal
from collections.abc import Callable, Iterator, Mapping
from statistics import median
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
    elapsed = 0.0
    while not elapsed:  # A virtual machine's CPU clock can stand still for a moment.
        start = thread_time()
        for _ in range(repeats):
            task()
        elapsed = thread_time() - start
    return elapsed / repeats


def interleaved(
    tasks: Mapping[Key, Callable[[], object]], rounds: int, sample_seconds: float = 0.005
) -> dict[Key, float]:
    """Each task's typical CPU time.

    A machine's speed can halve from one moment to the next. So the tasks take turns, each is compared with the first
    task in the same round, and the median of those ratios counts. A quick task is repeated to fill a sample.
    The order is shuffled, because a task that follows a heavy one finds the processor's caches cold.
    """
    samples = {key: [cpu_seconds(task)] for key, task in tasks.items()}
    rng = random.Random(0)
    for _ in range(rounds - 1):
        for key, task in rng.sample(list(tasks.items()), len(tasks)):
            repeats = max(1, round(sample_seconds / median(samples[key])))
            samples[key].append(cpu_seconds(task, repeats))
    first = next(iter(samples.values()), [])
    return {key: median(map(operator.truediv, own, first)) * median(first) for key, own in samples.items()}
