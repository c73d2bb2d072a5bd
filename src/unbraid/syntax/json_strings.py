"""JSON strings, passed through as written. Raw control characters and invalid escapes are mended."""

import json
import re

from unbraid.engine.builder import Repairs
from unbraid.engine.scanner import Scanner
from unbraid.syntax.escaped_string import EscapedString
from unbraid.syntax.literals import escape

PLAIN = r'[^"\\\x00-\x1f]'
ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
LONG = 256
_HEX = "[0-9a-fA-F]"
_HIGH = rf"u[dD][89abAB]{_HEX}{{2}}"
_BEGUN = rf"\\(?:u{_HEX}{{0,3}})?"
# A high surrogate waits for what follows it, so that no piece ends in half a pair. The bound keeps `re`'s stack small.
_VALID_RUN = re.compile(rf'{PLAIN}*(?:\\(?:["\\/bfnrt]|(?!{_HIGH}(?:{_BEGUN})?\Z)u{_HEX}{{4}}){PLAIN}*){{0,1000}}')
_UNFINISHED_ESCAPE = re.compile(rf"{_BEGUN}|\\{_HIGH}(?:{_BEGUN})?")


class _JsonString(EscapedString):
    __slots__ = ()

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        if scan.end - scan.pos > LONG and scan.base + scan.pos >= scan.slow_until:
            _pass_long_string(scan, out)
        return EscapedString.advance(self, scan, out, repairs)

    def read_irregular(self, scan: Scanner, repairs: Repairs) -> str:
        if valid := scan.consume(ESCAPE):
            return valid
        char = scan.buffer[scan.pos]
        scan.pos += 1
        repairs["a string held an invalid escape" if char == "\\" else "a string held raw control characters"] = None
        return escape(char)


JSON_STRING = _JsonString('"', _VALID_RUN, _UNFINISHED_ESCAPE)


def _pass_long_string(scan: Scanner, out: list[str]) -> None:
    """The standard library finds the end of a valid string that has come whole three times as fast as `re`."""
    try:
        end = json.decoder.scanstring(scan.buffer, scan.pos)[1]  # type: ignore[attr-defined]
    except ValueError:
        end = scan.end + 1
    if end > scan.end:
        scan.slow_until = scan.base + len(scan.buffer)
    else:
        out.append(scan.buffer[scan.pos : end - 1])
        scan.pos = end - 1


def decode(pieces: list[str]) -> str:
    """The value of what `JSON_STRING` gave."""
    text = "".join(pieces)
    return json.loads(f'"{text}"') if "\\" in text else text
