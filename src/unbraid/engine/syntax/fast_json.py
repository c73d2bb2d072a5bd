"""Speed code for JSON: the standard library's scanner finds the end of valid text that has come whole."""

import gc
import json
from collections.abc import Callable
from typing import Any, Final, NoReturn

from unbraid.engine.scanning.scanner import NEVER

LONG: Final = 256


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_scan_string: Final[Callable[[str, int], tuple[str, int]]] = vars(json.decoder)["scanstring"]
# As pairs, since in a dict a repeated key would hide the depth of its first value.
_scan_value: Final[Callable[[str, int], tuple[Any, int]]] = json.JSONDecoder(
    parse_constant=_refuse, object_pairs_hook=tuple
).raw_decode


def end_of_string(text: str, start: int) -> int:
    """Where a valid string's closing quote is."""
    try:
        return _scan_string(text, start)[1] - 1
    except ValueError:
        return NEVER


def end_of_container(depth: int, text: str, start: int) -> int:
    """Where the closing bracket of a valid object or list is, if that certainly has at most `depth` levels."""
    try:
        value, end = _scan_value(text, start)
    except (ValueError, RecursionError):
        return NEVER
    if text.count("{", start, end) + text.count("[", start, end) <= depth:
        return end - 1
    level = [value]
    for _ in range(depth):  # An object counts twice, for its pairs.
        level = gc.get_referents(*level)  # all that they hold, with no loop in Python
        if not level:
            return end - 1
    return NEVER
