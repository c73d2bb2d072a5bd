"""The JSON body of a request, and its parts in the shapes that they must have."""

import json
import re
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from unbraid.proxy.errors import ApiError, invalid
from unbraid.proxy.request import JsonObject

_T = TypeVar("_T")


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
        # Not msgspec, which refuses the half surrogate pairs that JavaScript clients send when they cut a string.
        document = json.loads(body, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ApiError(400, "the body must be a JSON object")
    return cast(JsonObject, document)
