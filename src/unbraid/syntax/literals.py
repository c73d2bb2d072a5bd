"""What JSON, Python literals and quote tokens have in common, and where they differ."""

import re
from collections.abc import Container
from json.encoder import encode_basestring
from typing import ClassVar, Literal

from unbraid.engine.builder import Repairs
from unbraid.engine.lanes import Lane
from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.engine.stops import RunEnd

NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
IN_WORD = r"A-Za-z0-9_.+\-"
is_json_word = re.compile(f"true|false|null|{NUMBER}").fullmatch
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
NEVER_ENDS = "a string never ends"
TOO_DEEP = "the arguments are nested deeper than the limit"

_WORD_END = RunEnd(IN_WORD)


def escape(text: str) -> str:
    """Text as it stands between the quotes of a JSON string. Non-ASCII characters stay as they are."""
    return encode_basestring(text)[1:-1]


def unexpected(scan: Scanner, char: str, wanted: str) -> Broken:
    """The error for a character that `next_char` has just consumed."""
    scan.back()
    return Broken(f"the output ends where {wanted} should be" if char is END else f"expected {wanted}")


def read_word(scan: Scanner) -> Steps[str]:
    """A number or a constant, or whatever else stands where one should."""
    pieces: list[str] = []
    while scan.until(_WORD_END, pieces) is None:
        yield None
    return "".join(pieces)


class String(Lane):
    """One kind of quoted string, which can be read on from anywhere in it, and the lane through it."""

    __slots__ = ()

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        """Append as much of the text as has come, as JSON. Returns whether the closing quote has been consumed."""
        raise NotImplementedError

    def read(self, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        while not self.advance(scan, out, repairs):
            scan.out = out
            yield self


class Literals:
    """How one syntax writes scalars and keys. `ValueReader` reads what lies between them."""

    closers: ClassVar[dict[str, str]] = {"{": "}", "[": "]"}
    allows_trailing_comma = False
    quotes: Container[str]
    """The characters at which `open_string` is asked."""

    def open_string(self, char: str, scan: Scanner) -> String | Literal[False] | None:
        """Consume the rest of an opening quote whose first character has just been consumed.

        `None`: the text does not tell yet, and that character has been given back. `False`: leave it to `scalar`.
        """
        raise NotImplementedError

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        """Read any other string, or a number or constant, whose first character has just been consumed."""
        raise NotImplementedError

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        """Likewise for a key."""
        raise NotImplementedError

    def simple_key(self, scan: Scanner) -> str | None:
        """A key and its colon, as JSON, in one step. Empty if it is not that simple; `None` if it may yet be.

        Whole members that are as simple may come first.
        """
        return ""

    def whole_values(self, scan: Scanner, in_list: bool) -> str:
        """In one step, the value just begun, if it has come whole, is JSON, and is at most two levels deep.

        In a list, the items after it that are as simple come with it.
        """
        return ""
