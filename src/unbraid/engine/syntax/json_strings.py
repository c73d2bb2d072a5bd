"""JSON strings, passed through as written. Raw control characters and invalid escapes are mended."""

import json
import re
from typing import Final

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import Scanner
from unbraid.engine.slips import Slip
from unbraid.engine.syntax.escaped_string import EscapedString
from unbraid.engine.syntax.fast_json import LONG, end_of_string
from unbraid.engine.syntax.literals import escape

_HEX: Final = "[0-9a-fA-F]"
_PLAIN: Final = r'[^"\\\x00-\x1f]'
_ESCAPE: Final = rf'\\(?:["\\/bfnrt]|u{_HEX}{{4}})'
_HIGH: Final = rf"u[dD][89abAB]{_HEX}{{2}}"
_BEGUN: Final = rf"\\(?:u{_HEX}{{0,3}})?"
# A high surrogate waits for what follows it, so that no piece ends in half a pair. The bound keeps `re`'s stack small.
_VALID_RUN: Final = re.compile(
    rf'{_PLAIN}*(?:\\(?:["\\/bfnrt]|(?!{_HIGH}(?:{_BEGUN})?\Z)u{_HEX}{{4}}){_PLAIN}*){{0,1000}}'
)
_UNFINISHED_ESCAPE: Final = re.compile(rf"{_BEGUN}|\\{_HIGH}(?:{_BEGUN})?")
_ESCAPE_OR_CHARACTER: Final = re.compile(f"{_ESCAPE}|.", re.DOTALL)


class _JsonString(EscapedString):
    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        if scan.available() > LONG:
            out.append(scan.leap(end_of_string))
        return EscapedString.advance(self, scan, out, repairs)

    def read_irregular(self, scan: Scanner, repairs: Repairs) -> str:
        text = scan.consume(_ESCAPE_OR_CHARACTER)
        if len(text) > 1:
            return text
        if text == "\\":
            repairs.note_invalid_escape()
        repairs.note(Slip.INVALID_ESCAPE if text == "\\" else Slip.RAW_CONTROL_CHARACTER)
        return escape(text)


JSON_STRING: Final = _JsonString('"', _VALID_RUN, _UNFINISHED_ESCAPE)


def decode(pieces: list[str]) -> str:
    """The value of what `JSON_STRING` gave."""
    text = "".join(pieces)
    return str(json.loads(f'"{text}"')) if "\\" in text else text
