"""The connection to the one configured server. Nothing of a client's headers is passed to it."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import TypeVar

import aiohttp
import anyio
import msgspec
from yarl import URL

from unbraid import __version__
from unbraid.proxy.errors import (
    ApiError,
    NoRouteError,
    UpstreamError,
    broken_upstream,
    reported_error,
    says_no_such_route,
    unsuitable_upstream,
)
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.completion import Completion, Decoder, read_at_most, stalled

_CONNECT_SECONDS = 10
_LOOK_UP_SECONDS = 10
_CHARACTERS_A_TIMEOUT = 8192
_MAX_ERROR_BYTES = 8 * 1024 * 1024
_MAX_LOOK_UP_BYTES = 32 * 1024 * 1024  # Ollama sends a whole vocabulary.
_NO_ROUTE = (
    "has no {}. For a server that only has chat completions, start unbraid with --mend. "
    "For one that completes raw text, such as llama-server, vLLM or SGLang, check --upstream"
)

_T = TypeVar("_T")


def base_url(text: str) -> str:
    """The URL to which `/completions` is added, from any of the ways in which people give it."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("it must be an http:// or https:// URL, such as http://127.0.0.1:8080")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("it cannot have a password or a query; give a key in UNBRAID_UPSTREAM_API_KEY")
    path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return str(url.with_path(path or "/v1"))


class Upstream:
    """`asyncio.wait_for` is never used here: before Python 3.12 it can swallow the cancellation of a request."""

    def __init__(self, settings: ProxySettings) -> None:
        self._timeout = settings.timeout
        self._key = settings.upstream_api_key
        headers = {"User-Agent": f"unbraid/{__version__}", "Accept-Encoding": "identity"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            # vLLM, SGLang and llama-server close idle connections after 5 seconds: do not send into one as it closes.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=16 * 1024,
        )

    async def close(self) -> None:
        await self._session.close()

    async def complete(self, url: str, body: JsonObject, decoder: Decoder, prompt_size: int) -> Completion:
        """The caller closes the result. `prompt_size` is in characters."""
        patience = self._patience(prompt_size)
        try:
            response = await self._send(url, body, patience)
        except UpstreamError as error:
            if says_no_such_route(error):
                raise unsuitable_upstream(_NO_ROUTE.format(URL(url).path), NoRouteError) from None
            raise
        return Completion(response, decoder, patience, self._timeout, self._key)

    async def look_up(
        self, url: str, shape: type[_T], body: JsonObject | None = None, *, is_patient: bool = False
    ) -> _T | None:
        """The JSON at a route that the server need not have; `None` if it has not. An error means: ask again.

        A question that is part of a client's request `is_patient`: at a busy server it queues as a completion does.
        """
        seconds = self._timeout if is_patient else min(_LOOK_UP_SECONDS, self._timeout)
        try:
            with anyio.fail_after(seconds):
                async with await self._send(url, body, seconds) as response:
                    return msgspec.json.decode(await read_at_most(response, _MAX_LOOK_UP_BYTES), type=shape)
        except ApiError as error:
            if error.status in (429, 502, 503, 504) and error.code != "upstream_redirected":
                raise
        except (aiohttp.ClientError, OSError):
            raise stalled(seconds) from None
        except (ValueError, RecursionError):
            pass
        return None

    async def forward(self, method: str, url: str, data: bytes | None) -> aiohttp.ClientResponse:
        """Send JSON as it is, and give the response whatever its status. A read may wait as long as a prompt takes."""
        patience = self._patience(len(data or b""))
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=patience)
        payload = None if data is None else _payload(data)
        with _failures_within(patience):
            return await self._session.request(method, url, data=payload, allow_redirects=False, timeout=timeout)

    def _patience(self, prompt_size: int) -> float:
        """Most servers are silent while they read a prompt, which on a CPU can take an hour."""
        return self._timeout * (1 + prompt_size // _CHARACTERS_A_TIMEOUT)

    async def _send(self, url: str, body: JsonObject | None, seconds: float) -> aiohttp.ClientResponse:
        method = "GET" if body is None else "POST"
        payload = None if body is None else _payload(_encoded(body))
        with _failures_within(seconds):
            response = await self._session.request(method, url, data=payload, allow_redirects=False)
            if response.status < 300:
                return response
            async with response:
                text = await read_at_most(response, _MAX_ERROR_BYTES)
        if response.status < 400:
            raise broken_upstream("redirected", f"answered with a redirect ({response.status}), which is not followed")
        reported = reported_error(response.status, text, self._key)
        if "Retry-After" in response.headers:
            reported.headers["Retry-After"] = response.headers["Retry-After"]
        raise reported


@contextmanager
def _failures_within(seconds: float) -> Iterator[None]:
    """Whatever keeps an answer from beginning in time becomes an `ApiError`."""
    try:
        with anyio.fail_after(seconds):
            yield
    except aiohttp.ConnectionTimeoutError:
        raise broken_upstream("unreachable", f"accepted no connection in {_CONNECT_SECONDS} seconds") from None
    except (TimeoutError, asyncio.TimeoutError):
        raise stalled(seconds) from None
    except aiohttp.ClientConnectorError as error:
        raise broken_upstream("unreachable", f"cannot be reached: {_cause(error.os_error)}") from None
    except aiohttp.ClientResponseError:
        raise broken_upstream("unreadable", "did not answer in HTTP") from None
    except (aiohttp.ClientError, OSError):
        raise broken_upstream("disconnected", "closed the connection without an answer") from None


def _encoded(body: JsonObject) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # Half a surrogate pair, in one of the client's options.
        return json.dumps(body).encode()


def _payload(data: bytes) -> aiohttp.Payload:
    # A file is sent piece by piece, with other streams served in between.
    return aiohttp.BytesIOPayload(BytesIO(data), content_type="application/json")


def _cause(error: OSError) -> str:
    """In words, and without the address, which is not the client's business."""
    return (
        os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error.strerror or error)
    )
