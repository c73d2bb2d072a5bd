"""The errors that upstreams report, in their many shapes and words."""

import json
import re

from unbraid.proxy.errors import CONTEXT_IS_FULL, FullContextError, UpstreamError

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
