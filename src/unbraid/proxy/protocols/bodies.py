"""The JSON body of a request, and its parts in the shapes that they must have."""

import json
import re
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from unbraid.proxy.errors import ApiError, invalid
from unbraid.proxy.request import JsonObject

_T = TypeVar("_T")

_MOST_VALUES = 1_000_000
"""A conversation of 100,000 messages has half as many."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,:'))
_SLICE_BYTES = 1 << 20


class ValueBudget:
    """Counts the keys and values of JSON before it is decoded. Decoded, the 3 bytes of `{},` take 72."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._left = _MOST_VALUES

    def spend(self, document: bytes) -> None:
        """One of `[{,:` stands before each key and value. In a string it stands for nothing."""
        marks = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
        quotes = 0
        for start in range(0, len(marks), _SLICE_BYTES):
            runs = marks[start : start + _SLICE_BYTES].split(b'"')
            self._left -= sum(map(len, runs[quotes % 2 :: 2]))
            quotes += len(runs) - 1
            if self._left < 0:
                raise ApiError(400, f"{self._subject} may hold at most {_MOST_VALUES:,} JSON keys and values")


def checked(value: Any, shape: type[_T], where: str = "") -> _T:
    """`value`, found in the request at `where`, as a `shape`."""
    try:
        return msgspec.convert(value, shape)
    except UnicodeEncodeError:
        raise invalid(where or "body", "has half a surrogate pair in a field's name or in a keyword") from None
    except msgspec.ValidationError as error:
        complaint, _, path = str(error).partition(" - at `$")
        missing = re.fullmatch(r"Object missing required field `(\w+)`", complaint)
        param = (where + path.rstrip("`") + (f".{missing[1]}" if missing else "")).lstrip(".")
        if missing:
            raise invalid(param, "is required") from None
        complaint = complaint.replace("Invalid enum value", "unsupported value").replace("Expected", "expected")
        raise invalid(param, f"is not valid: {complaint}") from None


def decode_body(body: bytes) -> JsonObject:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
            body = body.decode(encoding, "surrogatepass").encode(errors="surrogatepass")
        ValueBudget("a body").spend(body)
        # Not msgspec, which refuses the half surrogate pairs that JavaScript clients send when they cut a string.
        document = json.loads(body, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ApiError(400, "the body must be a JSON object")
    return cast(JsonObject, document)
