"""What an operator can set."""

from msgspec import Struct

from unbraid.serving.hold import DEFAULT_HOLD

DEFAULT_TIMEOUT = 300.0
MAX_BODY_BYTES = 32 * 1024 * 1024


class ProxySettings(Struct, frozen=True, kw_only=True):
    """`unbraid serve --help` explains each field."""

    upstream: str
    model: str
    upstream_model: str | None = None
    upstream_kind: str | None = None
    upstream_api_key: str | None = None
    api_key: str | None = None
    hold: int | None = DEFAULT_HOLD
    max_tokens: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    log_text: bool = False
