"""The loop that every chunk goes through: along the reader's fast path if that takes it, and else to the reader."""

from collections.abc import Callable
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.scanning.fast_paths import FastState, MarkupPath, ProsePath
from unbraid.engine.scanning.markers import PUNCTUATION_MARKS
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.events import CallArguments, Event

_lstrip: Final = str.lstrip  # Called so, it refuses bytes.


class CallStream:
    """What the feeder needs of the call that is being read."""

    def __init__(self) -> None:
        self.index: int | None = None
        """Set once the call has started to stream."""
        self.out: list[str] = []
        """JSON that has not yet been sent. Readers append to it."""
        self.sent: list[str] = []
        """JSON that has been sent, kept until the call ends."""
        self.is_held = False
        """Nothing more is sent for now, because what is being read may prove to mean something else."""

    def flush(self) -> int:
        """Send what may be sent. Returns the offset past which a call that is still held is to start streaming."""
        raise NotImplementedError


class Feeder:
    def __init__(self, scan: Scanner, reader: Steps[None], events: list[Event], call: CallStream) -> None:
        self._scan = scan
        self._reader: Steps[None] | None = reader
        self._events = events
        self._call = call
        # While the reader waits in prose:
        self._prose: ProsePath | None = None
        self._word_event: Callable[[str], Event] | None = None
        self._prose_length = 0
        # While it waits in markup or arguments:
        self._state: FastState | None = None
        self._passed: list[str] = []
        self._sink = call.sent  # where the path's JSON is kept
        self._room = 0  # how many more characters the path may take
        self._index: int | None = None  # of the call that the path streams to

    def feed(self, delta: str) -> list[Event]:
        """Read the next piece of the output, and return the events that it settles."""
        # This runs for every token, so the paths are followed here and not in methods of their own.
        event = self._word_event
        if event is not None and (_lstrip(delta).isalpha() or delta in PUNCTUATION_MARKS):
            self._prose_length += len(delta)
            return [event(delta)]
        state = self._state
        if state is not None and (room := self._room - len(delta)) >= 0:
            if state.marker in delta or not delta.isprintable() or '"' in delta or "\\" in delta:
                transition = state.known.get(delta) or state.learn(delta)
                if transition is None:
                    return self._wake(delta)
                delta, taken, self._state = transition
                self._passed.append(taken)
            else:  # In a string, and JSON as it stands.
                self._passed.append(delta)
            self._room = room
            if not delta:
                return []
            self._sink.append(delta)
            if self._index is not None:
                return [CallArguments(self._index, delta)]
            return []
        prose = self._prose
        if prose is not None and prose.wake.isdisjoint(delta):
            self._prose_length += len(delta)
            if prose.in_line and delta[-1:] not in WHITESPACE:
                return [prose.event(delta)]
            delta = prose.pass_on(delta)
            self._word_event = prose.word_event
            return [prose.event(delta)] if delta else []
        return self._wake(delta)

    def _feed_last(self, delta: str, cut: bool) -> list[Event]:
        self._scan.close(cut)
        events = self._wake(delta)
        self._reader = None
        return events

    def _wake(self, delta: str) -> list[Event]:
        if self._reader is None:
            raise RuntimeError("this parser has finished; use a new one for each output")
        if not isinstance(delta, str):
            raise TypeError(f"the output must be text, not {type(delta).__name__}")
        scan = self._scan
        if self._state is not None:
            scan.leave_fast_path(self._state, "".join(self._passed))
            self._passed.clear()
            self._state = None
        elif self._prose is not None:
            scan.pass_over_prose(self._prose_length)
            self._prose_length = 0
            self._prose = self._word_event = None
        path = scan.run(self._reader, delta)
        call = self._call
        held_until = call.flush()
        if isinstance(path, MarkupPath):
            self._state, self._room = scan.enter_fast_path(path, held_until)
            self._index = call.index if scan.json_sink is call.out and not call.is_held else None
            self._sink = scan.json_sink if self._index is None else call.sent
        elif isinstance(path, ProsePath):
            self._prose = path
            self._word_event = path.word_event
        events = self._events[:]
        self._events.clear()
        return events
