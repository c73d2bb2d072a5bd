"""JSON values, passed through as written, with the few mistakes that have one possible reading mended."""

import functools
from typing import Final

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.fast_json import end_of_container
from unbraid.engine.syntax.json_strings import JSON_STRING
from unbraid.engine.syntax.literals import PYTHON_CONSTANTS, Literals, String, is_json_word, read_word, unexpected


class _JsonLiterals(Literals):
    def open_string(self, char: str, scan: Scanner) -> String | None:
        return JSON_STRING

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        return read_json_word(scan, out, repairs)

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        raise unexpected(scan, char, "a key in double quotes")

    def leap(self, scan: Scanner, depth: int) -> str:
        return scan.leap(functools.partial(end_of_container, depth))


JSON: Final = _JsonLiterals(quotes=('"',))


def read_json_word(scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
    """Read the number or constant whose first character has just been consumed."""
    scan.back()
    word = yield from read_word(scan)
    if word in PYTHON_CONSTANTS:
        word = PYTHON_CONSTANTS[word]
        repairs.note(Slip.PYTHON_CONSTANT)
    elif not is_json_word(word):
        raise Broken(Fault.BAD_SYNTAX, "expected a value")
    out.append(word)
