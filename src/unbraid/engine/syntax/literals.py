"""What JSON, Python literals and quote tokens have in common, and where they differ."""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Scanner, Steps
from unbraid.engine.scanning.usual_markup import UsualMarkup
from unbraid.engine.slips import Fault

NUMBER: Final = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
IN_WORD: Final = r"A-Za-z0-9_.+\-"
is_json_word: Final = re.compile(f"true|false|null|{NUMBER}").fullmatch
PYTHON_CONSTANTS: Final = {"True": "true", "False": "false", "None": "null"}

_WORD_END: Final = RunEnd(IN_WORD)


def escape(text: str) -> str:
    """Text as it stands between the quotes of a JSON string. Non-ASCII characters stay as they are."""
    return encode_basestring(text)[1:-1]


def unexpected(scan: Scanner, char: str, wanted: str) -> Broken:
    """The error for a character that has just been consumed."""
    scan.back()
    if char == NO_CHAR:
        return Broken(Fault.BAD_SYNTAX, f"the output ends where {wanted} should be")
    return Broken(Fault.BAD_SYNTAX, f"expected {wanted}")


def read_word(scan: Scanner) -> Steps[str]:
    """A number or a constant, or whatever else stands where one should."""
    pieces: list[str] = []
    while scan.try_until(_WORD_END, pieces) is None:
        yield None
    return "".join(pieces)


class String:
    """One kind of quoted string, which can be read on from anywhere in it."""

    def __init__(self, fast_path: MarkupPath) -> None:
        self.fast_path = fast_path

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        """Append as much of the text as has come, as JSON. Returns whether the closing quote has been consumed."""
        raise NotImplementedError

    def detour(self, scan: Scanner, out: list[str]) -> Steps[None] | None:
        """Steps that have to run where `advance` has stopped, if it has not merely come to the end of the chunk."""
        return None

    def read(self, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        while not self.advance(scan, out, repairs):
            scan.send_json_to(out)
            yield self.fast_path


UNDECIDED: Final = String(MarkupPath())
"""The text does not yet tell whether a string opens."""


class Literals:
    """How one syntax writes scalars and keys. `ContainerReader` reads what lies between them."""

    def __init__(self, quotes: tuple[str, ...], has_tuples: bool = False, allows_trailing_comma: bool = False) -> None:
        self.quotes = quotes
        """The characters at which `open_string` is asked."""
        self.closers = {"{": "}", "[": "]"}
        if has_tuples:
            self.closers["("] = ")"
        self.allows_trailing_comma = allows_trailing_comma
        self.usual_key: UsualMarkup | None = None
        """A shortcut for a key that needs no escaping, as group 1, and its colon."""

    def open_string(self, char: str, scan: Scanner) -> String | None:
        """Consume the rest of an opening quote whose first character has just been consumed.

        With `UNDECIDED`, that character has been given back. `None`: leave it to `scalar`.
        """
        raise NotImplementedError

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        """Read any other string, or a number or constant, whose first character has just been consumed."""
        raise NotImplementedError

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        """Likewise for a key."""
        raise NotImplementedError

    def leap(self, scan: Scanner, depth: int) -> str:
        """A shortcut: consume a container that is valid JSON and has come whole, all but its closing bracket."""
        return ""
