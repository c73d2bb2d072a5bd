"""The loop that every chunk goes through: along the reader's fast path if that takes it, and else to the reader."""

from collections.abc import Callable
from typing import Any, final

from unbraid.engine.scanning.fast_paths import FastState, MarkupPath
from unbraid.engine.scanning.scanner import NEVER, Scanner, Steps
from unbraid.events import CallArguments, Event

FirstPath = Callable[[], MarkupPath | None]


class CallStream:
    """What the feeder needs of the call that is being read."""

    def __init__(self) -> None:
        self.index: int | None = None
        """Set once the call has started to stream."""
        self.out: list[str] = []
        """JSON that has not yet been sent. Readers append to it."""
        self.sent: list[str] = []
        """JSON that has been sent, kept until the call ends."""
        self.ready = False
        """This is certainly meant as a call."""
        self.is_held = False
        """Nothing more is sent for now, because what is being read may prove to mean something else."""

    def flush(self) -> int:
        """Send what may be sent. Returns the offset past which a call that is still held is to start streaming."""
        raise NotImplementedError


@final
class Feeder:
    def __init__(
        self, scan: Scanner, reader: Steps[None], events: list[Event], call: CallStream, first_path: FirstPath
    ) -> None:
        self._scan = scan
        self._reader: Steps[None] | None = reader
        self._events = events
        self._call = call
        self._first_path: FirstPath | None = first_path
        # While it waits in markup or arguments:
        self._state: FastState | None = None
        self._passed: list[str] = []
        self._sink = call.sent  # where the path's JSON is kept
        self._room = 0  # how many more characters the path may take
        self._index: int | None = None  # of the call that the path streams to

    def feed(self, delta: Any) -> list[Event]:
        """`delta` should be text. Its annotation keeps compiled code from refusing anything else in its own words."""
        # This runs for every token, so the paths are followed here and not in methods of their own.
        try:
            text: str = delta
            state = self._state
            if state is not None:
                self._room = room = self._room - len(text)
                if room < 0:
                    return self._wake(text)
                if state.marker in text or not text.isprintable() or '"' in text or "\\" in text:
                    transition = state.known.get(text)
                    if transition is None and (text in state.known or (transition := state.learn(text)) is None):
                        return self._wake(text)
                    text, taken, self._state = transition
                    if taken:
                        self._passed.append(taken)
                else:  # In a string, and JSON as it stands.
                    self._passed.append(text)
                if not text:
                    return []
                self._sink.append(text)
                return [] if self._index is None else [CallArguments(self._index, text)]
            return self._wake(text) if self._first_path is None else self._begin(self._first_path(), text)
        except (TypeError, AttributeError):
            if isinstance(delta, str):
                raise
            raise self._refusal(delta) from None

    def _begin(self, path: MarkupPath | None, delta: str) -> list[Event]:
        self._first_path = None
        if path is not None:
            self._state, self._room = self._scan.enter_fast_path(path, NEVER)
        return self.feed(delta)

    def feed_last(self, delta: object, cut: bool) -> list[Event]:
        if not isinstance(delta, str):
            raise self._refusal(delta)
        self._first_path = None
        self._scan.close(cut)
        events = self._wake(delta)
        self._reader = None
        return events

    def _refusal(self, delta: object) -> Exception:
        if self._reader is None:
            return RuntimeError("this parser has finished; use a new one for each output")
        return TypeError(f"the output must be text, not {type(delta).__name__}")

    def _wake(self, delta: str) -> list[Event]:
        reader = self._reader
        if reader is None or not isinstance(delta, str):
            raise self._refusal(delta)
        scan = self._scan
        if self._state is not None:
            scan.leave_fast_path(self._state, self._passed)
            self._state = None
        path = scan.run(reader, delta)
        call = self._call
        held_until = call.flush() if call.ready else NEVER
        if isinstance(path, MarkupPath):
            self._state, self._room = scan.enter_fast_path(path, held_until)
            self._index = index = call.index if scan.json_sink is call.out and not call.is_held else None
            self._sink = scan.json_sink if index is None else call.sent
        if not self._events:
            return []
        events = self._events.copy()
        self._events.clear()
        return events
