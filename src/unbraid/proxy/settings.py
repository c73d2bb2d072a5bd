"""What an operator can set."""

from typing import Literal

from msgspec import Struct

DEFAULT_TIMEOUT = 300.0
MAX_BODY_BYTES = 32 * 1024 * 1024


class ProxySettings(Struct, frozen=True, kw_only=True):
    """`unbraid serve --help` explains each field."""

    upstream: str
    mend: bool = False
    upstream_model: str | None = None
    upstream_kind: str | None = None
    upstream_api_key: str | None = None
    api_key: str | None = None
    host: str = "127.0.0.1"
    allow_origin: tuple[str, ...] = ()
    hold: int | Literal["auto"] | None = "auto"
    constrain: Literal["always", "requested"] = "always"
    max_tokens: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    log_text: bool = False
