"""Failures that the client is told of. Each protocol gives them its own shape."""

CONTEXT_IS_FULL = "context_length_exceeded"
UNSUITABLE = "upstream_unsuitable"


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


def invalid(param: str, complaint: str) -> ApiError:
    """A 400 whose message begins with the field's name."""
    return ApiError(400, f"`{param}` {complaint}", param=param)


def broken_upstream(code: str, complaint: str, status: int = 502) -> ApiError:
    """A failure that the upstream did not report itself."""
    return ApiError(status, f"the upstream {complaint}", code=f"upstream_{code}")


def unsuitable_upstream(complaint: str, kind: type[ApiError] = ApiError) -> ApiError:
    """A failure that only the operator can mend. The header keeps the official clients from trying again."""
    return kind(502, f"the upstream {complaint}", code=UNSUITABLE, headers={"X-Should-Retry": "false"})
