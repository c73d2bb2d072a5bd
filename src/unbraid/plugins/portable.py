"""Arguments for the engines' Messages routes, which decode them into Python values and encode those again."""

import json
import math
from typing import Any

from unbraid.surrogates import encodable_text


def portable_arguments(arguments: str) -> str:
    """The same JSON, without the valid values that make that round trip fail.

    A number that Python cannot hold becomes a string of its digits, and half a surrogate pair becomes U+FFFD.
    """
    try:
        value = json.loads(arguments, parse_int=_integer, parse_float=_real)
    except json.JSONDecodeError:
        return arguments
    return encodable_text(json.dumps(value, ensure_ascii=False))


def make_portable(response: Any) -> Any:
    """Apply `portable_arguments` to the calls of a chat completion that is about to become an Anthropic message."""
    for choice in response.choices:
        for call in choice.message.tool_calls or ():
            call.function.arguments = portable_arguments(call.function.arguments)
    return response


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:
        return digits


def _real(digits: str) -> float | str:
    return value if math.isfinite(value := float(digits)) else digits
