"""The connection to the one configured server. Nothing of a client's headers is passed to it."""

import asyncio
import json
import os
from typing import Any

import aiohttp
from yarl import URL

from unbraid import __version__
from unbraid.proxy.errors import ApiError, broken_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.completion import Completion, read_at_most, reported_error, stalled

_CONNECT_SECONDS = 10
_LOOK_UP_SECONDS = 10
_MAX_REPLY_BYTES = 8 * 1024 * 1024


def base_url(text: str) -> str:
    """The URL to which `/completions` is added, from any of the ways in which people give it."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("it must be an http:// or https:// URL, such as http://127.0.0.1:8080/v1")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("it cannot have a password or a query; give a key in UNBRAID_UPSTREAM_API_KEY")
    path = url.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return str(url.with_path(path or "/v1"))


class Upstream:
    def __init__(self, settings: ProxySettings) -> None:
        self._url, self._timeout, self._key = settings.upstream, settings.timeout, settings.upstream_api_key
        headers = {"User-Agent": f"unbraid/{__version__}", "Accept-Encoding": "identity"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            # vLLM, SGLang and llama-server close idle connections after 5 seconds: do not send into one as it closes.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=self._timeout),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=16 * 1024,
        )

    async def close(self) -> None:
        await self._session.close()

    async def complete(self, body: JsonObject) -> Completion:
        """The caller closes the result."""
        return Completion(await self._send(f"{self._url}/completions", body), self._timeout, self._key)

    async def models(self) -> Any:
        return await self._look_up(f"{self._url}/models", None)

    async def tokenize(self, body: JsonObject) -> Any:
        return await self._look_up(f"{self._url.removesuffix('/v1')}/tokenize", body)

    async def _look_up(self, url: str, body: JsonObject | None) -> Any:
        """The JSON at a route that the server need not have; `None` if it has not. An error means: ask again."""

        async def fetch() -> Any:
            async with await self._send(url, body) as response:
                return json.loads(await read_at_most(response, _MAX_REPLY_BYTES))

        try:
            return await asyncio.wait_for(fetch(), min(_LOOK_UP_SECONDS, self._timeout))
        except ApiError as error:
            if error.status in (429, 502, 503, 504) and error.code != "upstream_redirected":
                raise
        except (asyncio.TimeoutError, aiohttp.ClientError, OSError):
            raise stalled(_LOOK_UP_SECONDS) from None
        except (ValueError, RecursionError):
            pass
        return None

    async def _send(self, url: str, body: JsonObject | None) -> aiohttp.ClientResponse:
        try:
            request = self._session.request("GET" if body is None else "POST", url, json=body, allow_redirects=False)
            response = await asyncio.wait_for(request, self._timeout)
            if response.status < 300:
                return response
            async with response:
                text = await read_at_most(response, _MAX_REPLY_BYTES)
        except aiohttp.ConnectionTimeoutError:
            raise broken_upstream("unreachable", f"accepted no connection in {_CONNECT_SECONDS} seconds") from None
        except asyncio.TimeoutError:
            raise stalled(self._timeout) from None
        except aiohttp.ClientConnectorError as error:
            raise broken_upstream("unreachable", f"cannot be reached: {_cause(error.os_error)}") from None
        except aiohttp.ClientResponseError:
            raise broken_upstream("unreadable", "did not answer in HTTP") from None
        except (aiohttp.ClientError, OSError):
            raise broken_upstream("disconnected", "closed the connection without an answer") from None
        if response.status < 400:
            raise broken_upstream("redirected", f"answered with a redirect ({response.status}), which is not followed")
        reported = reported_error(response.status, text, self._key)
        if "Retry-After" in response.headers:
            reported.headers["Retry-After"] = response.headers["Retry-After"]
        raise reported


def _cause(error: OSError) -> str:
    """In words, and without the address, which is not the client's business."""
    return (
        os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error.strerror or error)
    )
