"""The protocols that clients speak. Each is a reader of requests and a writer of replies, around the one pipeline.

chat, responses, messages    a protocol: its routes, and how its requests are read
toolbox                      the many kinds of tool in a Responses request
fields, history              what the readers share
writers                      the replies
"""

from typing import Protocol

from unbraid.events import Event
from unbraid.proxy.errors import ApiError
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.serving.endings import Ending


class Outlet(Protocol):
    """Gathers the bytes of one reply."""

    def keep_alive(self) -> None:
        """Add something that shows a silent stream to be alive."""

    def fail(self, error: ApiError) -> None:
        """End a stream with an error."""

    def take(self) -> bytes:
        """What has been added since the last time, which may be nothing."""


class Writer(Outlet, Protocol):
    """Makes those bytes from events. Only a stream is taken before `end`."""

    id: str

    def add(self, choice: int, events: list[Event], ending: Ending | None) -> None:
        """Add a choice's events, and its end if there is an `ending`."""

    def add_sampled(self, choice: int, sampled: Sampled) -> None:
        """Add a choice's next tokens, before the events that they give."""

    def end(self, usage: JsonObject | None, timings: JsonObject | None = None) -> None:
        """All choices have ended. `usage` is as in a chat completion, and `timings` are llama-server's."""


class ClientProtocol(Protocol):
    path: str

    def read(self, body: bytes) -> Request: ...

    def default_hold(self, request: Request) -> int | None:
        """`None`, for whole calls only, where one of the protocol's clients cannot go on after a withdrawn call."""

    def writer(self, request: Request, model: str) -> Writer: ...

    def error_body(self, error: ApiError) -> bytes: ...

    def belongs_in_stream(self, error: ApiError) -> bool:
        """Whether clients look for this error among a stream's events, even when it comes before all of them."""


class CountingProtocol(ClientProtocol, Protocol):
    """A route that takes a request and only counts its prompt."""

    def counted(self, tokens: int) -> JsonObject: ...
