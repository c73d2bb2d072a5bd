"""Server-sent events, read as the HTML standard says. Time is linear in the bytes, however they are cut."""

from codecs import BOM_UTF8

from unbraid.proxy.errors import broken_upstream

MAX_EVENT_BYTES = 64 * 1024 * 1024


class EventDecoder:
    """Gives the data of each whole `message` or `error` event. It stays bytes, so split characters join up."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._type = b""
        self._at_start = True
        self._after_cr = False
        self._between_events = False

    def feed(self, received: bytes) -> list[bytes]:
        if self._between_events and received[:6] == b"data: " and received[-2:] == b"\n\n" and b"\r" not in received:
            # What nearly every read is: whole events of one line each.
            events = received[6:-2].split(b"\n\ndata: ")
            if received.count(b"\n") == 2 * len(events):
                return events
        return self._feed_lines(received) if received else []

    def _feed_lines(self, received: bytes) -> list[bytes]:
        events: list[bytes] = []
        lines = (received.removeprefix(b"\n") if self._after_cr else received).splitlines(keepends=True)
        self._after_cr = received.endswith(b"\r")
        for line in lines:
            self._line += line.rstrip(b"\r\n")
            if line.endswith((b"\r", b"\n")):
                self._end_line(events)
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise broken_upstream("unreadable", f"sent an event of more than {MAX_EVENT_BYTES >> 20} MiB")
        self._between_events = not (self._at_start or self._after_cr or self._line or self._data or self._type)
        return events

    def _end_line(self, events: list[bytes]) -> None:
        line = bytes(self._line)
        self._line.clear()
        if self._at_start:
            self._at_start, line = False, line.removeprefix(BOM_UTF8)
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif field == b"event":
            self._type = value.removeprefix(b" ")
        elif not line:
            if self._data and self._type in (b"", b"message", b"error"):
                events.append(bytes(self._data[:-1]))
            self._data.clear()
            self._type = b""
