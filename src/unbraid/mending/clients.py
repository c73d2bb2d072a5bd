"""`wrap`: mending for the openai SDK, and for whatever takes an HTTP client. This is the only module that does I/O."""

import contextlib
import functools
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar, cast

from unbraid.declaration import Format
from unbraid.events import Problem
from unbraid.mending.markup import known_markup
from unbraid.mending.mender import Habits, Mender
from unbraid.mending.stream import MendedStream

Client = TypeVar("Client")

_EVENTS = "text/event-stream"
_OF_THE_OLD_BODY = ("content-length", "content-encoding", "transfer-encoding", "etag", "content-md5")
_SETTINGS = ("auth", "base_url", "follow_redirects", "headers", "params", "timeout")


def wrap(
    client: Client,
    *,
    format: str | Format | None = None,
    on_problem: Callable[[Problem], object] | None = None,
) -> Client:
    """A client like this one, whose chat completions are mended. They share their connections.

    Args:
        client: An `OpenAI` or `AsyncOpenAI`, or a `Client` or `AsyncClient` of httpx or httpx2. It is not changed.
        format: A hint, which wins ties. A format of your own is known only if it is given here, or registered.
        on_problem: Is called with a `Problem` for each change, and for each fault that is passed on.
    """
    if on_problem is not None and not callable(on_problem):
        raise TypeError(f"on_problem must be a function, not {type(on_problem).__name__}")
    openai = sys.modules.get("openai")
    if openai and isinstance(client, (openai.OpenAI, openai.AsyncOpenAI)):
        return cast(Client, client.copy(http_client=wrap(client._client, format=format, on_problem=on_problem)))
    mender = functools.partial(Mender, format=known_markup(format).hint, on_problem=on_problem, habits=Habits())
    for http in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(client, http.Client):
            return cast(Client, _sync_class(http)(client, mender))
        if isinstance(client, http.AsyncClient):
            return cast(Client, _async_class(http)(client, mender))
    raise TypeError(
        f"wrap takes an OpenAI or AsyncOpenAI client, or an HTTP client of httpx or httpx2, not {type(client).__name__}"
    )


def _chat_request(http: Any, request: Any) -> Any:
    if request.method == "POST" and request.url.path.rstrip("/").endswith("/chat/completions"):
        with contextlib.suppress(ValueError, RecursionError, http.RequestNotRead):
            return json.loads(request.content)
    return None


def _is_stream(response: Any, chat: Any) -> bool:
    """Some servers label their events as plain text, and some answer whole whatever was asked."""
    kind = response.headers.get("content-type", "").lower()
    return response.status_code == 200 and (_EVENTS in kind or ("json" not in kind and bool(chat.get("stream"))))


def _is_plain(response: Any) -> bool:
    """Whether its own stream has the body. Reading that through the response would cost more than mending it."""
    return "content-encoding" not in response.headers and not response.is_stream_consumed


def _like(http: Any, response: Any, **body: Any) -> Any:
    headers = [(name, value) for name, value in response.headers.raw if name.decode().lower() not in _OF_THE_OLD_BODY]
    extensions = {name: value for name, value in response.extensions.items() if name != "reason_phrase"}
    return http.Response(
        200, headers=headers, request=response.request, extensions=extensions, history=response.history, **body
    )


def _mended_whole(http: Any, response: Any, mender: Mender, chat: Any) -> Any:
    body = mender.completion(response.content) if response.status_code == 200 else None
    if response.is_client_error:
        body = mender.error(response.content)
    if body is None or body is response.content:
        return response
    mended = _like(http, response, content=body)
    if response.is_client_error:
        mended.headers["content-type"] = _EVENTS if chat.get("stream") else "application/json"
    _copy_elapsed(response, mended)
    return mended


def _copy_elapsed(response: Any, mended: Any) -> None:
    with contextlib.suppress(RuntimeError):  # A mock's response may have none.
        mended.elapsed = response.elapsed


def _settings_of(client: Any) -> dict[str, Any]:
    """Those with which a client builds its requests. It sends none itself."""
    return {name: getattr(client, name) for name in _SETTINGS} | {"cookies": client.cookies.jar, "trust_env": False}


# The two libraries have the same interface and no common base, and each checks for its own classes.
@functools.cache
def _sync_class(http: Any) -> Any:
    class Events(http.SyncByteStream):  # type: ignore[misc]
        def __init__(self, response: Any, stream: MendedStream) -> None:
            self._response, self._stream = response, stream
            self.mended = _like(http, response, stream=self)

        def __iter__(self) -> Iterator[bytes]:
            try:
                source = self._response.stream if _is_plain(self._response) else self._response.iter_bytes()
                yield from filter(None, map(self._stream.feed, source))
            except http.RequestError:
                yield self._stream.finish()
                raise
            yield self._stream.finish()

        def close(self) -> None:
            self._response.close()
            _copy_elapsed(self._response, self.mended)

    class MendingClient(http.Client):  # type: ignore[misc]
        def __init__(self, client: Any, mender: Callable[[Any], Mender]) -> None:
            super().__init__(transport=http.BaseTransport(), **_settings_of(client))
            self._inner, self._mender = client, mender

        def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
            if not isinstance(chat := _chat_request(http, request), dict):
                return self._inner.send(request, stream=stream, **options)
            mender, response = self._mender(chat), self._inner.send(request, stream=True, **options)
            if is_stream := _is_stream(response, chat):
                response = Events(response, mender.stream()).mended
                if stream:
                    return response
            with contextlib.closing(response):
                response.read()
            return response if is_stream else _mended_whole(http, response, mender, chat)

        def close(self) -> None:
            super().close()
            self._inner.close()

        def __exit__(self, *exception: object) -> None:
            self.close()

    return MendingClient


@functools.cache
def _async_class(http: Any) -> Any:
    class Events(http.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, response: Any, stream: MendedStream) -> None:
            self._response, self._stream = response, stream
            self.mended = _like(http, response, stream=self)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            try:
                async for data in self._response.stream if _is_plain(self._response) else self._response.aiter_bytes():
                    if out := self._stream.feed(data):
                        yield out
            except http.RequestError:
                yield self._stream.finish()
                raise
            yield self._stream.finish()

        async def aclose(self) -> None:
            await self._response.aclose()
            _copy_elapsed(self._response, self.mended)

    class AsyncMendingClient(http.AsyncClient):  # type: ignore[misc]
        def __init__(self, client: Any, mender: Callable[[Any], Mender]) -> None:
            super().__init__(transport=http.AsyncBaseTransport(), **_settings_of(client))
            self._inner, self._mender = client, mender

        async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
            if not isinstance(chat := _chat_request(http, request), dict):
                return await self._inner.send(request, stream=stream, **options)
            mender, response = self._mender(chat), await self._inner.send(request, stream=True, **options)
            if is_stream := _is_stream(response, chat):
                response = Events(response, mender.stream()).mended
                if stream:
                    return response
            async with contextlib.aclosing(response):
                await response.aread()
            return response if is_stream else _mended_whole(http, response, mender, chat)

        async def aclose(self) -> None:
            await super().aclose()
            await self._inner.aclose()

        async def __aexit__(self, *exception: object) -> None:
            await self.aclose()

    return AsyncMendingClient
