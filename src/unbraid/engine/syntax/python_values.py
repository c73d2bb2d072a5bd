"""Python literals, translated to JSON as they arrive. Nothing is evaluated."""

import functools
import re
import unicodedata
from typing import Final

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.escaped_string import EscapedString
from unbraid.engine.syntax.json_strings import decode
from unbraid.engine.syntax.literals import (
    PYTHON_CONSTANTS,
    UNDECIDED,
    Literals,
    String,
    escape,
    is_json_word,
    read_word,
)

QUOTES: Final = ("'", '"')

_ONE_QUOTE: Final = Mark("one quote")
_THREE_QUOTES: Final = Mark("three quotes")
_QUOTE_RUNS: Final = {quote: MarkerSet((_THREE_QUOTES, [quote * 3]), (_ONE_QUOTE, quote)) for quote in QUOTES}

_HEX: Final = "[0-9a-fA-F]"
_COMMON_ESCAPE: Final = rf"""\\(?:[\\'"abfnrtv\n]|x{_HEX}{{2}}|u(?![dD][89a-fA-F]){_HEX}{{4}})"""
_RUN: Final = {quote: re.compile(rf"[^\\{quote}]*(?:{_COMMON_ESCAPE}[^\\{quote}]*){{0,1000}}") for quote in QUOTES}
_RAW_RUN: Final = {quote: re.compile(rf"[^\\{quote}]*(?:\\.[^\\{quote}]*){{0,1000}}", re.DOTALL) for quote in QUOTES}
_LONE_BACKSLASH: Final = re.compile(r"\\")
_RAW_PAIR: Final = re.compile(r"\\.?", re.DOTALL)
_HIGH: Final = rf"u[dD][89abAB]{_HEX}{{2}}"
_CHARACTER_NAME: Final = r"[A-Za-z0-9 \-]{0,100}"
_UNFINISHED_ESCAPE: Final = re.compile(
    rf"\\(?:x{_HEX}?|(?:{_HIGH}\\)?(?:u{_HEX}{{0,3}})?|{_HIGH}|U{_HEX}{{0,7}}|[0-7]{{1,2}}|N(?:\{{{_CHARACTER_NAME})?)"
)
_ANY_ESCAPE: Final = re.compile(
    rf"{_COMMON_ESCAPE}|\\(?:{_HIGH}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}}|[0-7]{{1,3}}"
    rf"|N\{{{_CHARACTER_NAME}\}})?"
)
_has_raw_newline: Final = re.compile(r"(?<!\\)(?:\\\\)*\n").search
_DECIMAL: Final = re.compile(r"([-+]?)(?=\.?[0-9])([0-9_]*)(?:(\.)([0-9_]*))?([eE][-+]?[0-9]+)?").fullmatch


class _PythonLiterals(Literals):
    def open_string(self, char: str, scan: Scanner) -> String | None:
        if scan.available():
            may_be_triple = scan.try_peek() == char
            return None if may_be_triple else python_string(char)
        if not scan.is_open():
            return None
        scan.back()
        return UNDECIDED

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        prefix = ""
        if char not in QUOTES:
            scan.back()
            prefix = yield from read_word(scan)
            char = yield from scan.peek()
            if char not in QUOTES or prefix not in ("r", "R", "u", "U"):
                out.append(_word_as_json(prefix))
                return
            scan.move(1)
        out.append('"')
        yield from _read_string(char, scan, out, repairs, raw=prefix in ("r", "R"))
        out.append('"')

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        pieces: list[str] = []
        yield from self.scalar(char, scan, pieces, repairs)
        key = "".join(pieces)
        out.append(key if key.startswith('"') else f'"{key}"')


PYTHON: Final = _PythonLiterals(QUOTES, has_tuples=True, allows_trailing_comma=True)


def _read_string(quote: str, scan: Scanner, out: list[str], repairs: Repairs, raw: bool) -> Steps[None]:
    """Read from after a string's first quote to after its last."""
    if (yield from scan.peek()) != quote:
        yield from python_string(quote, raw).read(scan, out, repairs)
        return
    scan.move(1)
    if (yield from scan.peek()) != quote:
        return
    scan.move(1)
    while True:
        yield from python_string(quote, raw, is_multiline=True).read(scan, out, repairs)
        scan.move(-1)
        if (yield from scan.expect(_QUOTE_RUNS[quote])) is not _ONE_QUOTE:
            return
        out.append(escape(quote))


class _PythonString(EscapedString):
    """Up to the next quote that no backslash escapes."""

    def __init__(self, quote: str, is_raw: bool = False, is_multiline: bool = False) -> None:
        if is_raw:
            super().__init__(quote, _RAW_RUN[quote], _LONE_BACKSLASH, escape)
        else:
            super().__init__(quote, _RUN[quote], _UNFINISHED_ESCAPE, _run_as_json)
        self._is_raw = is_raw
        self._is_multiline = is_multiline

    def check_newlines(self, run: str, repairs: Repairs) -> None:
        if not self._is_multiline and _has_raw_newline(run):
            repairs.note(Slip.RAW_CONTROL_CHARACTER)

    def read_irregular(self, scan: Scanner, repairs: Repairs) -> str:
        if self._is_raw:
            return escape(scan.consume(_RAW_PAIR))
        text = scan.consume(_ANY_ESCAPE)
        if text == "\\":
            repairs.note_invalid_escape()
        return _rare_escape(text)


python_string: Final = functools.cache(_PythonString)


def _run_as_json(run: str) -> str:
    return escape(run.encode("latin-1", "backslashreplace").decode("unicode_escape") if "\\" in run else run)


def _rare_escape(text: str) -> str:
    """One escape as JSON. As in Python, one that means nothing keeps its backslash."""
    if text[1:2] == "u":
        is_lone_surrogate = len(text) == 6 and text[2] in "dD" and text[3] not in "01234567"
        return text if is_lone_surrogate else escape(decode([text]))
    if text[1:2] == "N":
        try:
            return escape(unicodedata.lookup(text[3:-1]))
        except KeyError:
            return escape(text)
    if text[1:2].isdigit():
        return escape(chr(int(text[1:], 8)))
    return _run_as_json(text) if len(text) > 1 else escape(text)


def _word_as_json(word: str) -> str:
    if is_json_word(word):
        return word
    if word in PYTHON_CONSTANTS:
        return PYTHON_CONSTANTS[word]
    if number := _DECIMAL(word):  # Rewritten digit for digit: a float would lose some.
        sign, whole, point, fraction, exponent = [part.replace("_", "") for part in number.groups("")]
        if point:
            fraction = "." + (fraction or "0")
        return f"{sign.strip('+')}{whole.lstrip('0') or '0'}{fraction}{exponent}"
    try:
        return str(int(word if len(word) < 1000 else "", 0))
    except ValueError:
        raise Broken(Fault.BAD_SYNTAX, "expected a literal value") from None
