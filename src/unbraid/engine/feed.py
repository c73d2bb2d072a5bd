"""Takes deltas, and resumes the reader only when it has to. This is the one module that knows how the text was cut.

Resuming the reader costs ten times what passing a delta on does. So there are three rules:

1. Text with no marker in it is sent at once, less its trailing whitespace.
2. So is a delta inside a string, escaped if need be.
3. Any other delta waits until what the reader waits for has come, or `STRIDE` characters that are no markup.

What is sent ahead joins a bounded backlog. Before the reader next runs it reads the backlog in one piece, and its
events for that are dropped. So the reader sees every character and owns all state, and nothing here can change a
result.
"""

import re
from collections.abc import Callable
from typing import Any, Final, final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.output.text import Channel
from unbraid.engine.scanner import STRIDE, Scanner, Steps
from unbraid.events import CallArguments, Event

NEED_ESCAPES: Final = frozenset('"\\' + "".join(map(chr, range(32))))

_MOST_DELTAS: Final = 1024
_MOST_CHARACTERS: Final = 16_384
_LONGEST_WAIT: Final = 4 * STRIDE


@final
class InText:
    """A reader yields this where it would write to a channel all that comes before one of the markers."""

    def __init__(self, markers: MarkerSet, channel: Channel) -> None:
        self.markers = markers
        self.channel = channel


class Escapes:
    """How one kind of string becomes JSON."""

    def __init__(self, special_chars: frozenset[str]) -> None:
        self.special_chars = special_chars | NEED_ESCAPES
        others = {char for char in special_chars if char.isprintable()} - set('"\\')
        self.special_char = "" if len(others) > 1 else others.pop() if others else '"'
        """Printable text with no quote, no backslash and none of this is JSON as it stands. All text holds `""`."""

    def split(self, text: str) -> tuple[str, str] | None:
        """The JSON for a text inside the string, and its end that has to wait. `None`: the reader has to see it."""
        raise NotImplementedError


@final
class InString:
    """A reader yields this where it waits in a string that it writes to `write`, having kept back `held`."""

    def __init__(self, escapes: Escapes, write: Callable[[str], None], held: str = "") -> None:
        self.escapes = escapes
        self.write = write
        self.held = held


@final
class Feeder:
    def __init__(self, scan: Scanner, reader: Steps[None], events: list[Event], call: CallBuilder) -> None:
        self._scan = scan
        self._reader: Steps[None] | None = reader
        self._events = events
        self._call = call
        self._backlog: list[str] = []
        self._held = ""  # what has come and has not been sent
        self._seen = 0  # how much of that the reader has, or will have with the backlog
        self._room = 0  # before the reader runs: how many more characters of a string may come, or else be held
        # Rule 1
        self._sign = self._second_sign = self._third_sign = ""  # with which the markers begin
        self._has_one_sign = False
        self._layout = ""  # the whitespace that markup may take, and that waits at a delta's end
        self._text: InText | None = None
        self._event: Callable[[str], Event] | None = None  # set while nothing but a little whitespace is held
        # Rule 2
        self._escapes: Escapes | None = None
        self._special_char = ""
        self._index = 0
        # Rule 3
        self._has_come: Callable[[str], object] | None = None
        self._most_room = 0  # however much of what is held is markup

    def feed(self, delta: Any) -> list[Event]:
        """`delta` should be text. Its annotation keeps compiled code from refusing anything else in its own words."""
        # This runs for every token, so the commonest case of each rule stands here and not in a method of its own.
        try:
            text: str = delta
            event = self._event
            if (
                event is not None
                and self._sign not in text
                and (self._has_one_sign or (self._second_sign not in text and self._third_sign not in text))
            ):
                words = text.rstrip()
                self._backlog.append(text)
                if len(self._backlog) > _MOST_DELTAS:
                    self._catch_up()
                if words is text and text and not self._held:  # `rstrip` makes no copy if it strips nothing.
                    return [event(text)]
                text = self._held + text
                words = text.rstrip(self._layout)
                self._held = text[len(words) :]
                if len(self._held) > STRIDE:  # The reader holds a longer gap.
                    self._event = None
                return [event(words)] if words else []
            if self._text is not None:
                return self._send_text(self._text, text)
            escapes = self._escapes
            if escapes is not None:
                self._room = room = self._room - len(text)
                if room < 0:
                    return self._resume(text)
                is_special = self._held or '"' in text or "\\" in text or self._special_char in text
                if not is_special and text.isprintable() and text:
                    self._backlog.append(text)
                    return [CallArguments(self._index, text)]
                parts = escapes.split(self._held + text)
                if parts is not None:
                    self._backlog.append(text)
                    json, self._held = parts
                    return [CallArguments(self._index, json)] if json else []
                self._leave_string()
            has_come = self._has_come
            held = self._held + text
            if has_come is not None and (len(held) <= self._room or self._gains_room(held)) and not has_come(held):
                self._held = held
                return []
            return self._resume(text)
        except (TypeError, AttributeError):
            if isinstance(delta, str):
                raise
            raise self._refusal(delta) from None

    def feed_last(self, delta: object, *, cut: bool) -> list[Event]:
        if self._reader is None or not isinstance(delta, str):
            raise self._refusal(delta)
        self._catch_up()
        self._scan.close(cut=cut)
        events = self._resume(delta)
        self._reader = None
        self._text = self._event = self._escapes = self._has_come = None
        return events

    def _send_text(self, place: InText, delta: str) -> list[Event]:
        text = words = self._held + delta
        event: Callable[[str], Event] = place.channel.event
        self._event = event
        if not place.markers.first_chars.isdisjoint(text):
            marker = place.markers.patterns().open_ended.search(text)
            if marker is not None:
                if marker.lastindex:
                    return self._resume(delta)
                words = text[: marker.start()]
                self._event = None
        words = words.rstrip(self._layout)
        self._held = held = text[len(words) :]
        if len(held) > STRIDE or len(self._backlog) > _MOST_DELTAS:
            return self._resume(delta)
        self._backlog.append(delta)
        return [event(words)] if words else []

    def _gains_room(self, held: str) -> bool:
        """Markup is never sent, so `</parameter><parameter=` does not count towards the stride."""
        call = self._call
        if call.part_end and call.part_markup and call.has_started():
            self._room = min(STRIDE + len(held) - len(call.part_markup.sub("", held)), self._most_room)
        return len(held) <= self._room

    def _leave_string(self) -> None:
        """The string ends here, most likely, and what follows it can wait."""
        self._escapes = None
        self._seen = len(self._held)
        self._allow(STRIDE, self._room)

    def _allow(self, stride: int, before_limit: int) -> None:
        self._most_room = self._seen + (before_limit if before_limit < _LONGEST_WAIT else _LONGEST_WAIT)
        self._room = self._seen + stride if self._seen + stride < self._most_room else self._most_room

    def _catch_up(self) -> None:
        if self._backlog and self._reader is not None:
            self._scan.run(self._reader, "".join(self._backlog))
            self._backlog.clear()
            self._call.flush()
            self._events.clear()

    def _resume(self, delta: str) -> list[Event]:
        reader = self._reader
        if reader is None:
            raise self._refusal(delta)
        if self._text is None and self._escapes is None:
            delta = self._held[self._seen :] + delta
        if self._backlog:
            self._catch_up()
        wait = self._scan.run(reader, delta)
        self._call.flush()
        if not self._scan.ended:
            self._await(wait)
        if not self._events:
            return []
        events = self._events.copy()
        self._events.clear()
        return events

    def _await(self, wait: object) -> None:
        """Choose the rule for the deltas to come."""
        scan = self._scan
        call = self._call
        self._text = self._event = self._escapes = None
        self._held = held = scan.unread()
        self._seen = len(held)
        if isinstance(wait, InText):
            self._text = wait
            self._held = wait.channel.gap() + held
            self._event = None if held else wait.channel.event
            self._sign, self._second_sign, self._third_sign = wait.markers.signs
            self._has_one_sign = len(wait.markers.first_chars) == 1
            self._layout = WHITESPACE if wait.channel.holds_trailing else ""
            return
        arrived = scan.arrived()
        self._has_come = call.part_end or (wait.search if isinstance(wait, re.Pattern) else None)
        if isinstance(wait, InString) and wait.write is call.write and (index := call.streaming_index()) is not None:
            self._escapes = wait.escapes
            self._special_char = wait.escapes.special_char
            self._index = index
            self._held = wait.held + held
            self._room = min(scan.limit - arrived, _MOST_CHARACTERS)
            return
        # A call that `hold` keeps back starts with the delta that takes it past that length, and with none before.
        before_start = call.held_until() - arrived if call.hold else -1
        self._allow(STRIDE if before_start < 0 else before_start, scan.limit - arrived)

    def _refusal(self, delta: object) -> Exception:
        if self._reader is None:
            return RuntimeError("this parser has finished; use a new one for each output")
        return TypeError(f"the output must be text, not {type(delta).__name__}")
