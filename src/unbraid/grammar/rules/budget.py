"""How much one schema may cost. Work is counted, not timed, so a request has the same grammar on every machine."""

from collections.abc import Hashable

MOST_STEPS = 150_000
"""A step is a few microseconds of building, and about as much of xgrammar's compiling."""

MOST_PASSES = 64
"""Passes that xgrammar makes over the whole vocabulary, of about ten milliseconds each."""


class TooCostlyError(Exception):
    """The message says which limit a schema is past."""


class Budget:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._steps = 0
        self._passes = 0.0
        self._paid_for: set[Hashable] = set()

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise TooCostlyError(f"its grammar takes more than {MOST_STEPS:,} steps to build")

    def affords(self, what: Hashable, passes: float) -> bool:
        """Pay for a constraint that can be left out, if enough is left. The same one is paid for once."""
        if what not in self._paid_for:
            if self._passes + passes > MOST_PASSES:
                return False
            self._passes += passes
            self._paid_for.add(what)
        return True
