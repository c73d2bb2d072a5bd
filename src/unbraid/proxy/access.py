"""Who may use the proxy: a client that has the key or, if none is set, any program that is not a foreign web page.

A browser lets every page post to 127.0.0.1, and names the page in `Origin`. A page whose host name is made to resolve
to 127.0.0.1 can read the reply too, but then `Host` gives it away.
"""

import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from aiohttp import web

from unbraid.proxy.errors import ApiError
from unbraid.proxy.settings import ProxySettings

_ANY = "*"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def checked_origin(text: str) -> str:
    """A value of `--allow-origin`, as a browser would write it: an origin, a host's name, or `*`."""
    scheme, separator, authority = text.strip().lower().rpartition("://")
    authority = authority.rstrip("/").removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    is_plain = _host_in(authority) and not set(authority) & set("/?#@*, ")
    if not is_plain and (scheme, authority) != ("", _ANY):
        raise ValueError(f"{text!r} is not an origin such as https://chat.example.com, a host's name, or *")
    return scheme + separator + authority


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Access:
    def __init__(self, settings: ProxySettings) -> None:
        self._key = settings.api_key.encode() if settings.api_key else None
        self._origins = frozenset(settings.allow_origin)
        self._hosts = {_host_in(origin.rpartition("://")[2]) for origin in self._origins}
        self._checks_host = is_loopback(settings.host) and _ANY not in self._origins

    def admit(self, request: web.Request) -> None:
        if request.path == "/health":
            return
        if self._key is None:
            self._refuse_web_pages(request.headers)
        elif not any(hmac.compare_digest(key.encode(errors="replace"), self._key) for key in _keys_in(request.headers)):
            message = "this server needs its API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
            raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    def preflight(self, request: web.Request) -> web.Response | None:
        """The answer to a browser that asks what an allowed page may send. It brings no key."""
        if request.method != "OPTIONS" or not self._allows(request.headers.get("Origin")):
            return None
        headers = {
            "Access-Control-Allow-Methods": "GET, POST",
            # The official clients add a dozen headers of their own, and `*` would not cover `Authorization`.
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", "Authorization"),
            "Access-Control-Allow-Private-Network": "true",
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=headers)

    async def share(self, request: web.Request, response: web.StreamResponse) -> None:
        """Let an allowed page read a response, which may be an error or a stream."""
        origin = request.headers.get("Origin")
        if self._origins:
            response.headers["Vary"] = "Origin"
        if origin and self._allows(origin):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Retry-After, X-Should-Retry"

    def _allows(self, origin: str | None) -> bool:
        return bool(origin) and not self._origins.isdisjoint((_ANY, origin, str(origin).partition("://")[2]))

    def _refuse_web_pages(self, headers: Mapping[str, str]) -> None:
        authority = headers.get("Host", "localhost").lower()
        host = _host_in(authority)
        is_local = is_loopback(host) or host == "0.0.0.0"
        if self._checks_host and not is_local and host not in self._hosts:
            raise _forbidden("host", authority)
        origin = headers.get("Origin")
        is_own = is_local and origin == f"http://{authority}"
        if origin is not None and not is_own and not self._allows(origin):
            raise _forbidden("origin", origin)


def _forbidden(what: str, value: str) -> ApiError:
    message = f"the {what} {value[:200]!r} is not allowed: name it in --allow-origin, or set UNBRAID_API_KEY"
    return ApiError(403, message, code=f"foreign_{what}")


def _host_in(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _keys_in(headers: Mapping[str, str]) -> list[str]:
    """Claude Code may send both, with different values."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return [token.strip() if scheme.lower() == "bearer" else "", headers.get("X-Api-Key", "").strip()]
