"""Exchanges with an upstream's chat route. What comes back has been mended, and each fault has been counted."""

import asyncio
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import aiohttp
import anyio
from msgspec import Struct
from prometheus_client import Counter

from unbraid.declaration import Format
from unbraid.mending import Fault, Habits, Mender
from unbraid.proxy.chat_route.translation import PICTURES, RENAMED_LIMIT, after_refusal, has_pictures, without
from unbraid.proxy.errors import ApiError, UpstreamError, broken_upstream, reported_error
from unbraid.proxy.metrics import CountingWitness, Metrics, NoticeLog
from unbraid.proxy.request import JsonObject
from unbraid.proxy.settings import ProxySettings
from unbraid.proxy.upstream.completion import read_at_most, stalled
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.sse import MAX_EVENT_BYTES, EventDecoder

_EVENT_STREAM = "text/event-stream"
_PASSED_HEADERS = ("content-type", "retry-after", "x-should-retry", "x-request-id", "x-ratelimit-")
"""By how they begin."""
_ID = re.compile(rb'"id": ?"([\w.:-]{1,128})"')
_QUICK_BODY_BYTES = 1 << 20
_logger = logging.getLogger("unbraid.proxy")


class NoPicturesError(Exception):
    """The chat route cannot take a request's pictures."""


class _OllamaModel(Struct):
    capabilities: list[str]


class _FaultWitness(CountingWitness):
    def __init__(self, endpoint: "ChatEndpoint", reply_id: str) -> None:
        super().__init__(_logger, endpoint.settings.log_text, reply_id, endpoint.metrics)
        self._faults = endpoint.faults

    def count(self, kind: str, code: str) -> None:
        super().count(kind, code)
        self._faults.labels(code or kind).inc()

    def learn_id(self, received: bytes) -> None:
        """A reply that is not translated keeps the upstream's id, which comes before any call's."""
        if not self.reply_id and (found := _ID.search(received)):
            self.reply_id = found[1].decode()


class WholeAnswer(Struct):
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def has_events(self) -> bool:
        return self.headers.get("content-type", "").startswith(_EVENT_STREAM)

    def error(self) -> UpstreamError:
        error = reported_error(self.status, self.body, None)
        if "retry-after" in self.headers:
            error.headers["Retry-After"] = self.headers["retry-after"]
        return error

    async def refusal(self, key: str | None) -> UpstreamError | None:
        return self.error() if self.status >= 400 else None

    def close(self) -> None:
        """Its connection is already free."""


class StreamedAnswer:
    """Nothing is read before it is asked for, so a slow client slows the upstream."""

    def __init__(
        self, response: aiohttp.ClientResponse, mender: Mender, witness: _FaultWitness, timeout: float, *, is_slow: bool
    ) -> None:
        self.headers = _passed_headers(response)
        self._response = response
        self._stream = mender.stream()
        self._witness = witness
        self._timeout = timeout
        self._is_slow = is_slow
        self._has_begun = False
        self._ahead = b""

    @property
    def is_holding(self) -> bool:
        return self._stream.holding

    async def refusal(self, key: str | None) -> UpstreamError | None:
        """SGLang and OpenRouter may refuse a request only in its stream's first event. Any other is left for `read`."""
        while (released := await self.read()) is not None:
            # What is released ends at the edge of a frame, so comments before the first event can be dropped.
            if events := EventDecoder().feed(released):
                self._ahead = released
                return reported_error(None, events[0], key) if _is_error(events[0]) else None
        return None

    async def read(self) -> bytes | None:
        """What one read from the upstream releases, which may be nothing. `None` at the end: then ask for `rest`."""
        if self._ahead:
            ahead, self._ahead = self._ahead, b""
            return ahead
        # Before its first bytes the upstream is reading the prompt, and the connection has a longer limit.
        with _while_reading(self._timeout), anyio.fail_after(self._timeout if self._has_begun else None):
            received = await self._response.content.readany()
        self._has_begun = True
        self._witness.learn_id(received)
        return await _mended(self._stream.feed, received, is_slow=self._is_slow) if received else None

    def rest(self) -> bytes:
        """What was still held when the stream ended or broke, as it came."""
        return self._stream.finish()

    def close(self) -> None:
        """An answer that was not read to its end loses its connection, which is what makes the upstream stop."""
        self._response.release()


Answer = WholeAnswer | StreamedAnswer


class ChatEndpoint:
    def __init__(self, upstream: Upstream, settings: ProxySettings, metrics: Metrics, notices: NoticeLog) -> None:
        self._upstream = upstream
        self.settings = settings
        self.metrics = metrics
        self.notices = notices
        self._habits = Habits()
        description = "Faults in the replies of a chat route, whether they were mended or passed on."
        self.faults = Counter("unbraid_faults", description, ["code"], registry=metrics.registry)
        for fault in Fault:
            self.faults.labels(fault.value)

    async def get(self, url: str) -> WholeAnswer:
        return await self._whole(await self._upstream.forward("GET", url, None))

    async def post(self, url: str, body: bytes, chat: JsonObject, format: Format | None, reply_id: str = "") -> Answer:
        """Send `body` as it is, and mend the answer as one to the request `chat`. The caller closes the answer."""
        witness = _FaultWitness(self, reply_id)
        mender = Mender(chat, format=format, on_problem=witness.report, habits=self._habits)
        # A leaked call is looked for in all the messages, and references multiply the time that a schema takes.
        is_slow = len(body) > _QUICK_BODY_BYTES or b'"$ref"' in body
        response = await self._upstream.forward("POST", f"{url}/chat/completions", body)
        if response.status == 200 and response.content_type == _EVENT_STREAM:
            return StreamedAnswer(response, mender, witness, self.settings.timeout, is_slow=is_slow)
        answer = await self._whole(response)
        witness.learn_id(answer.body)
        if answer.status == 200:
            answer.body = await _mended(mender.completion, answer.body, is_slow=is_slow)
        elif answer.status < 500 and (reply := await _mended(mender.error, answer.body, is_slow=is_slow)):
            kind = _EVENT_STREAM if chat.get("stream") else "application/json"
            return WholeAnswer(200, {"content-type": kind}, reply)
        return answer

    async def negotiate(
        self, url: str, chat: JsonObject, format: Format | None, reply_id: str, *, needs_pictures: bool = False
    ) -> Answer:
        """Send a translated request, and again with less for as long as it is refused.

        With `needs_pictures`, this raises `NoPicturesError` rather than leave those out.
        """
        sent = {"max_tokens": self.settings.max_tokens, **chat} if self.settings.max_tokens else chat
        names = [PICTURES] if has_pictures(chat) and await self._would_drop_pictures(url, chat["model"]) else []
        left_out: list[str] = []
        while True:
            if needs_pictures and PICTURES in names:
                self.notices.add(_refusal_notice(PICTURES))
                raise NoPicturesError
            sent = without(sent, names)
            left_out += [name for name in names if name != RENAMED_LIMIT]
            with ExitStack() as unless_taken:
                answer = await self.post(url, json.dumps(sent).encode(), chat, format, reply_id)
                unless_taken.callback(answer.close)
                error = await answer.refusal(self.settings.upstream_api_key)
                if error is None:
                    unless_taken.pop_all()
                    self.notices.add(*map(_refusal_notice, left_out))
                    return answer
            names = after_refusal(sent, error)
            if not names:
                raise error

    async def _would_drop_pictures(self, url: str, model: str) -> bool:
        """Ollama does not refuse one for a model that cannot see. It reads `[img-0]`, and makes something up."""
        shown = None
        with suppress(ApiError):  # A gateway may fail in any way at a route that it does not know.
            shown = await self._upstream.look_up(f"{url.removesuffix('/v1')}/api/show", _OllamaModel, {"model": model})
        return shown is not None and "vision" not in shown.capabilities

    async def _whole(self, response: aiohttp.ClientResponse) -> WholeAnswer:
        async with response:
            if 300 <= response.status < 400:
                complaint = f"answered with a redirect ({response.status}), which is not followed"
                raise broken_upstream("redirected", complaint)
            with _while_reading(self.settings.timeout):
                body = await read_at_most(response, MAX_EVENT_BYTES + 1)
        if len(body) > MAX_EVENT_BYTES:
            raise broken_upstream("unreadable", f"sent a body of more than {MAX_EVENT_BYTES >> 20} MiB")
        if response.status >= 400 and (key := self.settings.upstream_api_key):
            body = body.replace(key.encode(), b"[key]")
        return WholeAnswer(response.status, _passed_headers(response), body)


async def _mended(mend: Callable[[bytes], Any], data: bytes, *, is_slow: bool) -> Any:
    return await asyncio.to_thread(mend, data) if is_slow else mend(data)


def _is_error(event: bytes) -> bool:
    try:
        return bool(json.loads(event).get("error"))
    except (ValueError, RecursionError, AttributeError):
        return False


def _refusal_notice(name: str) -> str:
    if name == PICTURES:
        return "a picture was left out, as the upstream's chat route cannot take it; the model was told so"
    return f"the upstream's chat route refused a request, and took it without `{name}`"


def _passed_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    headers = ((name.lower(), value) for name, value in response.headers.items())
    return {name: value for name, value in headers if name.startswith(_PASSED_HEADERS)}


@contextmanager
def _while_reading(timeout: float) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, asyncio.TimeoutError):
        raise stalled(timeout) from None
    except (aiohttp.ClientError, OSError):
        raise broken_upstream("disconnected", "closed the connection in the middle of its answer") from None
