"""The endpoint under examination, over HTTP.

It is the only host that is asked: no redirect is followed. The key is taken out of all that comes back, so nothing
later can print or save it. Every response is bounded in time and in size.
"""

import http.client
import json
import re
import time
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from msgspec import Struct

from unbraid import __version__
from unbraid.doctor.replies import Json, Reply, decoded, error_message, read_reply

LOOK_UPS = 2
"""The most requests that finding the model takes."""
RETRIES = 4
"""In the whole examination, for a rate limit or for an option that the endpoint does not take."""

_MAX_BYTES = 16 * 1024 * 1024
_LOOK_UP_SECONDS = 10
_LONGEST_PAUSE = 60
_SHORTEST_SECRET = 8  # A stand-in such as `none` or `x` is also a part of ordinary replies.
# These say nothing about tool calls: a key, a quota, or a gateway whose server is away.
_NO_SERVICE = (401, 402, 403, 408, 429, 502, 503, 504)
_OPTIONAL = ("temperature", "stream_options", "parallel_tool_calls")


class UnaskableError(Exception):
    """The endpoint cannot be asked. The message is one line for the operator."""


class Response(Struct, frozen=True):
    status: int
    body: str
    retry_after: str = ""


class Exchange(Struct, frozen=True, eq=False):
    request: Json
    response: Response | None
    reply: Reply
    unanswered: str = ""
    """Why there is nothing to judge."""

    @property
    def is_streamed(self) -> bool:
        return bool(self.request.get("stream"))


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    """Hands every response over as it is, so that a redirect cannot take the key elsewhere."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


def base_url(text: str) -> str:
    """The URL to which `/chat/completions` is added, from any of the ways in which people give it."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_http = False
    if not (is_http and text.isascii() and text.isprintable() and " " not in text):
        raise UnaskableError("the endpoint must be an http:// or https:// URL, such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UnaskableError("the URL cannot have a password or a query; give a key in UNBRAID_API_KEY")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/models")
    return urlunsplit(parts._replace(path=path or "/v1"))


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


class Endpoint:
    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        self.url = base_url(url)
        self.model = ""
        self.card: Json = {}
        """The model's entry in the endpoint's list."""
        self._key = key
        self._timeout = timeout
        proxies = urllib.request.ProxyHandler({} if is_local(self.url) else None)
        self._opener = urllib.request.build_opener(_AnyStatus, proxies)
        self._listed: list[str] = []
        self._retries = RETRIES
        self._refused_options: set[str] = set()

    @property
    def root(self) -> str:
        return self.url.removesuffix("/v1")

    def choose(self, model: str | None) -> None:
        """Settle on a model. A name that is not listed is still tried, since llama-server answers to any."""
        cards = self._cards()
        self._listed = [card["id"] for card in cards]
        if model is None and len(cards) > 1:
            raise UnaskableError(f"{self.url} {self._listing()}; name one with --model")
        self.model = model or next(iter(self._listed), "default")
        self.card = next((card for card in cards if card["id"] == self.model), cards[0] if len(cards) == 1 else {})

    def greet(self, request: Json) -> Exchange:
        """A request that any chat endpoint answers. If this one does not, nothing else is worth asking."""
        exchange = self.chat(request)
        status = exchange.reply.status
        if status in (401, 403):
            raise self._refusal_of_key(exchange.reply.error or "")
        if exchange.unanswered:
            raise UnaskableError(exchange.unanswered)
        if (error := exchange.reply.error) is None:
            return exchange
        if status == 200:
            raise UnaskableError(f"{self.url}/chat/completions gave no chat completion, but: {error[:200]}")
        listing = f" (it {self._listing()}; --model names one)" if self.model not in self._listed else ""
        raise UnaskableError(f"{self.url}/chat/completions does not answer for {self.model}{listing}: {error[:300]}")

    def chat(self, request: Json) -> Exchange:
        while True:
            body = {"model": self.model, **self._without_refused_options(request)}
            try:
                response = self._send(f"{self.url}/chat/completions", body, self._timeout)
            except UnaskableError as error:
                return Exchange(body, None, Reply(error=str(error)), str(error))
            reply = read_reply(response.body, body, response.status)
            if not (self._retries and self._prepares_retry(body, response)):
                unanswered = f"{self.url} answered {reply.error}"[:400] if reply.status in _NO_SERVICE else ""
                return Exchange(body, response, reply, unanswered)
            self._retries -= 1

    def look_up(self, url: str, body: Json | None = None, *, generates: bool = False) -> Json:
        """The JSON object at a route that the endpoint need not have. Empty if there is none."""
        with suppress(UnaskableError):
            response = self._send(url, body, self._timeout if generates else min(self._timeout, _LOOK_UP_SECONDS))
            if response.status == 200 and isinstance(document := decoded(response.body), dict):
                return document
        return {}

    def _cards(self) -> list[Json]:
        """Behind a gateway's prefix, only asking tells whether `/v1` must follow it."""
        for url in [self.url] if self.url.endswith("/v1") else [self.url, f"{self.url}/v1"]:
            response = self._send(f"{url}/models", None, self._timeout)
            listing = decoded(response.body)
            if response.status == 401:
                raise self._refusal_of_key(f"HTTP 401: {error_message(listing)}")
            if response.status == 200 and isinstance(listing, dict) and isinstance(cards := listing.get("data"), list):
                self.url = url
                return [card for card in cards if isinstance(card, dict) and isinstance(card.get("id"), str)]
        return []

    def _listing(self) -> str:
        more = f" and {len(self._listed) - 5} more" if len(self._listed) > 5 else ""
        return f"lists {', '.join(self._listed[:5]) or 'no models'}{more}"

    def _refusal_of_key(self, error: str) -> UnaskableError:
        cause = "refused the key" if self._key else "needs a key: set UNBRAID_API_KEY"
        return UnaskableError(f"{self.url} {cause} ({error[:200]})")

    def _without_refused_options(self, request: Json) -> Json:
        names = {"max_tokens": "max_completion_tokens"} if "max_tokens" in self._refused_options else {}
        kept = (name for name in request if name in names or name not in self._refused_options)
        return {names.get(name, name): request[name] for name in kept}

    def _prepares_retry(self, body: Json, response: Response) -> bool:
        if response.status == 429:
            time.sleep(min(int(response.retry_after) if response.retry_after.isdecimal() else 2, _LONGEST_PAUSE))
            return True
        if response.status not in (400, 422):
            return False
        # OpenAI's reasoning models take no temperature, and name the limit differently. An error names the field.
        refused = {name for name in _OPTIONAL if name in body and name in response.body}
        if "max_tokens" in body and "tools" not in body and "max_completion_tokens" in response.body:
            refused.add("max_tokens")  # Only at the greeting: vLLM names both when a longer request does not fit.
        self._refused_options |= refused
        return bool(refused)

    def _send(self, url: str, body: Json | None, seconds: float) -> Response:
        headers = {"User-Agent": f"unbraid/{__version__}", "Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
        deadline = time.monotonic() + seconds
        try:
            with self._opener.open(request, timeout=seconds) as stream:
                response = Response(stream.status, self._read(stream, deadline), stream.getheader("Retry-After", ""))
                location = stream.getheader("Location")
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise UnaskableError(
                    f"{url} did not answer in {seconds:g} seconds; --timeout gives it longer"
                ) from None
            cause = "it did not answer in HTTP" if type(error) is http.client.BadStatusLine else cause
            raise UnaskableError(f"{url} cannot be reached: {getattr(cause, 'strerror', None) or cause}") from None
        if 300 <= response.status < 400:
            raise UnaskableError(
                self._without_key(f"{url} redirects to {location}; give that URL if you trust it", is_error=True)
            )
        return response

    def _read(self, stream: http.client.HTTPResponse, deadline: float) -> str:
        data = bytearray()
        # What came before a connection broke is evidence: a stream is then seen to have no finish reason.
        with suppress(http.client.IncompleteRead, ConnectionError):
            while block := stream.read1(1 << 16):
                data += block
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(data) > _MAX_BYTES:
                    raise UnaskableError(f"{self.url} sent a response of more than {_MAX_BYTES >> 20} MiB")
                if data[-32:].rstrip().endswith((b"\ndata: [DONE]", b"\ndata:[DONE]")):
                    break  # Clients stop here, so a server need not close.
        return self._without_key(data.decode(errors="replace"), is_error=stream.status != 200)

    def _without_key(self, text: str, *, is_error: bool) -> str:
        if not self._key:
            return text
        escaped = json.dumps(self._key)[1:-1]
        key = "|".join(map(re.escape, (self._key, escaped, escaped.replace("/", "\\/"))))
        if len(self._key) < _SHORTEST_SECRET:
            key = rf"(?<!\w)(?:{key})(?!\w)" if is_error else f"(?<=Bearer )(?:{key})"
        return re.sub(key, "[key]", text)
