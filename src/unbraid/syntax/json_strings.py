"""JSON strings, passed through as written. Raw control characters and invalid escapes are mended."""

import json
import re

from unbraid.engine.builder import Repairs
from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.syntax.escaped_string import EscapedString
from unbraid.syntax.literals import escape

NEVER_ENDS = "a string never ends"

PLAIN = r'[^"\\\x00-\x1f]'
ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
LONG = 256
_HEX = "[0-9a-fA-F]"
_HIGH = rf"u[dD][89abAB]{_HEX}{{2}}"
_BEGUN = rf"\\(?:u{_HEX}{{0,3}})?"
# A high surrogate waits for what follows it, so that no piece ends in half a pair. The bound keeps `re`'s stack small.
_VALID_RUN = re.compile(rf'{PLAIN}*(?:\\(?:["\\/bfnrt]|(?!{_HIGH}(?:{_BEGUN})?\Z)u{_HEX}{{4}}){PLAIN}*){{0,1000}}')
_UNFINISHED_ESCAPE = re.compile(rf"{_BEGUN}|\\{_HIGH}(?:{_BEGUN})?")


def read_string(scan: Scanner, out: list[str], repairs: Repairs, closing: str = "") -> Steps[None]:
    """Read from after a string's opening quote to after its closing one. `out` gets what lies between, valid."""
    if scan.end - scan.pos > LONG and scan.base + scan.pos >= scan.slow_until:
        _pass_long_string(scan, out)
    lane = None
    while True:
        if scan.pos < scan.end and (run := scan.consume(_VALID_RUN)):
            out.append(run)
        char = scan.peek()
        if char == '"':
            scan.pos += 1
            out.append(closing)
            return
        if char is None:
            lane = lane or EscapedString(scan, out, '"', _VALID_RUN)
            lane.marker = '"'
            yield lane
        elif char is END:
            raise Broken(NEVER_ENDS)
        elif char != "\\":
            scan.pos += 1
            out.append(escape(char))
            repairs["a string held raw control characters"] = None
        elif scan.waits_for(_UNFINISHED_ESCAPE):
            yield None
        elif valid := scan.consume(ESCAPE):
            out.append(valid)
        else:
            scan.pos += 1
            out.append("\\\\")
            repairs["a string held an invalid escape"] = None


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
    """The value of what `read_string` gave."""
    text = "".join(pieces)
    return json.loads(f'"{text}"') if "\\" in text else text
