"""The protocols that clients speak. Each is a reader of requests and a writer of replies, around the one pipeline."""

from collections.abc import Mapping
from typing import Protocol

from unbraid.events import Event
from unbraid.proxy.errors import ApiError
from unbraid.proxy.request import JsonObject, Request
from unbraid.serving.endings import Ending


class Writer(Protocol):
    """Gathers the bytes of one reply. For a reply that is not streamed, there are none before `end`."""

    pending: list[bytes]
    """Not empty while `take` has something to give."""
    keep_alive: bytes

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        """Add a choice's events, and its end if there is an `ending`."""

    def end(self, usage: JsonObject | None) -> None:
        """All choices have ended."""

    def fail(self, error: ApiError) -> None:
        """End a stream with an error that came too late for a status."""

    def take(self) -> bytes: ...


class ClientProtocol(Protocol):
    path: str

    def key_of(self, headers: Mapping[str, str]) -> str: ...

    def read(self, body: bytes) -> Request: ...

    def writer(self, request: Request, model: str) -> Writer: ...

    def error_body(self, error: ApiError) -> bytes: ...
