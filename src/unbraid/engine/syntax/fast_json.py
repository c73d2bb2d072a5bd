"""Speed code for JSON: valid text that has come whole passes in one step."""

import functools
import json.decoder
import re
from collections.abc import Callable
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.scanning.scanner import NEVER
from unbraid.engine.syntax.literals import NUMBER

PLAIN: Final = r'[^"\\\x00-\x1f]'
ESCAPE: Final = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
LONG: Final = 256

_SHORT_NUMBER: Final = NUMBER.replace("]*", "]{0,32}").replace("]+", "]{1,32}")
_scan_string: Final[Callable[[str, int], tuple[str, int]]] = vars(json.decoder)["scanstring"]


def end_of_string(text: str, start: int) -> int:
    """Where a valid string's closing quote is. The standard library finds that three times as fast as `re`."""
    try:
        return _scan_string(text, start)[1] - 1
    except ValueError:
        return NEVER


@functools.cache
def shallow_values(in_list: bool) -> re.Pattern[str]:
    """Valid JSON of two levels and short strings. The bounds keep small what a failure wastes, and `re`'s stack."""
    space = f"[{WHITESPACE}]{{0,{LONG}}}"
    short = f"{PLAIN}{{0,{LONG}}}"
    string = rf'"{short}(?:"|(?:{ESCAPE}{short}){{1,4}}")'
    value = scalar = f"{string}|{_SHORT_NUMBER}|true|false|null"
    for _ in range(2):
        members = rf'\{{{space}(?:{string}{space}:{space}(?:{value}){space}(?:,{space}(?=")|(?=\}}))){{0,32}}\}}'
        items = rf"\[{space}(?:(?:{value}){space}(?:,{space}(?![{WHITESPACE}\]])|(?=\]))){{0,12}}\]"
        value = f"{scalar}|{members}|{items}"
    if in_list:
        # The rows of a table, as `json.dumps` writes them, take half the time in a pattern of their own.
        # No text may match two alternatives, or a failure would try every combination.
        number = rf"[1-9][0-9]{{0,32}}(?:\.[0-9]{{1,32}}|)|(?=[-0]){_SHORT_NUMBER}"
        cell = rf'"{short}": ?(?:"{short}"|{number}|true|false|null)'
        rows = rf"\{{{cell}(?:(?:, ?|\}}, ?\{{){cell}){{0,128}}\}}"
        return re.compile(rf"{rows}|(?:{value})(?:{space},{space}(?:{value})){{0,16}}(?=[{WHITESPACE},\]])")
    return re.compile(f"{members}|{items}")
