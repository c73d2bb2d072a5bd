"""Failures that the client is told of: ours, and those that upstreams report in their many shapes and words.

Each protocol gives them its own shape.
"""

import json
import re

CONTEXT_IS_FULL = "context_length_exceeded"
UNSUITABLE = "upstream_unsuitable"
_MAX_MESSAGE_CHARACTERS = 16_384
# A message says its cause first. What follows may quote the prompt, which can hold any words.
_CAUSE_CHARACTERS = 400
_FULL_CONTEXT = re.compile(
    r"maximum context length|prompt is too long|context size has been exceeded|exceeds the KV memory budget"
    r"|(exceeds|longer than) the [\w' ]{0,20}(context|maximum model length|maximum allowed length)",
    re.IGNORECASE,
)
_CONTEXT = re.compile(r"(?:context length is|context (?:size|length) \(|allowed length \(|model length of) ?(\d{1,9})")
_PROMPT_TOKENS = re.compile(
    r"(?<!at least )\b(\d{1,9}) (?:input tokens|tokens from the input|in the messages|in your prompt)"
    r"|(?:request|[Ii]nput|Input length) \((\d{1,9}) tokens\)"
)
_NO_ROUTE = re.compile(r"not found|cannot post|invalid url|no route|(unknown|unexpected) (url|path|route|endpoint)")


class ApiError(Exception):
    """`param` is the request's field at fault."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        type: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status, message)  # With both, it can be pickled on its way out of a worker.
        self.status = status
        self.message = message
        self.param = param
        self.code = code
        self.type = type or ("invalid_request_error" if status < 500 else "server_error")
        self.headers = headers or {}


class UpstreamError(ApiError):
    """The upstream's own error. Its message may quote a prompt, so it goes to the client and never to the log."""


class NoRouteError(ApiError):
    """The upstream does not complete text, or not where it did."""


class FullContextError(UpstreamError):
    """An agent that recognises this error shortens its conversation and goes on. A count is `None` if not known."""

    prompt_tokens: int | None = None
    context: int | None = None


class LongHistoryError(FullContextError):
    """The history takes too long to render. Clients are told the same, but the upstream was never asked."""


def invalid(param: str, complaint: str) -> ApiError:
    """A 400 whose message begins with the field's name."""
    return ApiError(400, f"`{param}` {complaint}", param=param)


def broken_upstream(code: str, complaint: str, status: int = 502) -> ApiError:
    """A failure that the upstream did not report itself."""
    return ApiError(status, f"the upstream {complaint}", code=f"upstream_{code}")


def unsuitable_upstream(complaint: str, kind: type[ApiError] = ApiError) -> ApiError:
    """A failure that only the operator can mend. The header keeps the official clients from trying again."""
    return kind(502, f"the upstream {complaint}", code=UNSUITABLE, headers={"X-Should-Retry": "false"})


def reported_error(status: int | None, body: bytes, secret: str | None) -> UpstreamError:
    """One inside a stream has no `status`."""
    text = body.decode(errors="replace").strip()
    if secret:
        text = text.replace(secret, "[key]")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    error = document.get("error") or document if isinstance(document, dict) else text
    fields = error if isinstance(error, dict) else {"message": error}
    said = fields.get("message") or fields.get("detail") or text or f"the upstream answered {status}"
    message = (said if isinstance(said, str) else json.dumps(said))[:_MAX_MESSAGE_CHARACTERS]
    if status is None:
        code = fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    words = {name: value for name in ("param", "code", "type") if isinstance(value := fields.get(name), str)}
    if words.get("code") == CONTEXT_IS_FULL or _FULL_CONTEXT.search(message[:_CAUSE_CHARACTERS]):
        return _full_context(message, words.get("param"))
    if status == 401:
        message = f"the upstream needs its key in UNBRAID_UPSTREAM_API_KEY, where the proxy runs. It says: {message}"
    return UpstreamError(status, message, param=words.get("param"), code=words.get("code"), type=words.get("type"))


def says_no_such_route(error: UpstreamError) -> bool:
    """A 404 can also mean that the server has no such model."""
    cause = error.message[:_CAUSE_CHARACTERS].lower()
    is_bare = cause == "the upstream answered 404"
    is_about_the_route = is_bare or (_NO_ROUTE.search(cause) is not None and "model" not in cause)
    return error.status == 405 or (error.status == 404 and is_about_the_route)


def _full_context(message: str, param: str | None) -> FullContextError:
    error = FullContextError(400, message, param=param, code=CONTEXT_IS_FULL)
    if context := _CONTEXT.search(message):
        error.context = int(context[1])
    if prompt_tokens := _PROMPT_TOKENS.search(message):
        error.prompt_tokens = int(prompt_tokens[1] or prompt_tokens[2])
    return error
