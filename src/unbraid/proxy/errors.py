"""Failures that the client is told of. Each protocol gives them its own shape."""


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
        super().__init__(message)
        self.status, self.message, self.param, self.code = status, message, param, code
        self.type = type or ("invalid_request_error" if status < 500 else "server_error")
        self.headers = headers or {}


class UpstreamError(ApiError):
    """The upstream's own error. Its message may quote a prompt, so it goes to the client and never to the log."""


def invalid(param: str, complaint: str) -> ApiError:
    """A 400 whose message begins with the field's name."""
    return ApiError(400, f"`{param}` {complaint}", param=param)


def broken_upstream(code: str, complaint: str, status: int = 502) -> ApiError:
    """A failure that the upstream did not report itself."""
    return ApiError(status, f"the upstream {complaint}", code=f"upstream_{code}")
