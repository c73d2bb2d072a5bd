"""Python: `f(s="x", n=2)`. Literals are translated to JSON as they arrive, and nothing is evaluated."""

import re
import unicodedata
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import PythonCall
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import OTHER, TOO_LONG, Mark, MarkerSet, RunEnd
from unbraid.engine.output.call import CallBuilder, Notes
from unbraid.engine.scanner import NO_CHAR, Scanner, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.containers import (
    NUMBER,
    PYTHON_CONSTANTS,
    SPACE,
    EscapedString,
    Literals,
    Write,
    check_backslashes,
    escape,
    is_json_word,
    may_end_call,
    read_value,
    read_word,
    unexpected,
)
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.engine.syntax.json import decode
from unbraid.engine.syntax.listing import ListedCalls, read_name

# Strings

_QUOTES: Final = ("'", '"')
_ONE_QUOTE: Final = Mark("one quote")
_THREE_QUOTES: Final = Mark("three quotes")
_QUOTE_RUNS: Final = {quote: MarkerSet((_THREE_QUOTES, [quote * 3]), (_ONE_QUOTE, quote)) for quote in _QUOTES}

_HEX: Final = "[0-9a-fA-F]"
_HIGH: Final = rf"u[dD][89abAB]{_HEX}{{2}}"
_CHARACTER_NAME: Final = r"[A-Za-z0-9 \-]{0,100}"
_COMMON_ESCAPE: Final = rf"""\\(?:[\\'"abfnrtv\n]|x{_HEX}{{2}}|u(?![dD][89a-fA-F]){_HEX}{{4}})"""
_ANY_ESCAPE: Final = re.compile(
    rf"{_COMMON_ESCAPE}|\\(?:{_HIGH}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}}|[0-7]{{1,3}}"
    rf"|N\{{{_CHARACTER_NAME}\}})?"
)
_UNFINISHED_ESCAPE: Final = re.compile(
    rf"\\(?:x{_HEX}?|(?:{_HIGH}\\)?(?:u{_HEX}{{0,3}})?|{_HIGH}|U{_HEX}{{0,7}}|[0-7]{{1,2}}|N(?:\{{{_CHARACTER_NAME})?)"
)
_LONE_BACKSLASH: Final = re.compile(r"\\")
_RAW_PAIR: Final = re.compile(r"\\.?", re.DOTALL)
_has_raw_newline: Final = re.compile(r"(?<!\\)(?:\\\\)*\n").search


class _PythonString(EscapedString):
    """Up to the next quote that no backslash escapes."""

    def __init__(self, quote: str, *, is_raw: bool, is_multiline: bool) -> None:
        one_escape = r"\\(?s:.)" if is_raw else _COMMON_ESCAPE
        run = re.compile(rf"[^\\{quote}]*(?:{one_escape}[^\\{quote}]*){{0,1000}}")
        super().__init__(quote, run, _LONE_BACKSLASH if is_raw else _UNFINISHED_ESCAPE)
        self._is_raw = is_raw
        self._is_multiline = is_multiline

    def to_json(self, run: str) -> str:
        if "\\" in run and not self._is_raw:
            run = run.encode("latin-1", "backslashreplace").decode("unicode_escape")
        return encode_basestring(run)[1:-1]

    def note_newlines(self, run: str, notes: Notes) -> None:
        if not self._is_multiline and _has_raw_newline(run):
            notes.add(Slip.RAW_CONTROL_CHARACTER)

    def read_irregular(self, scan: Scanner, notes: Notes) -> str:
        """As in Python, an escape that means nothing keeps its backslash."""
        if self._is_raw:
            return escape(scan.consume(_RAW_PAIR))
        text = scan.consume(_ANY_ESCAPE)
        letter = text[1:2]
        if not letter:
            notes.add_invalid_escape()
            return escape(text)
        if letter == "u":
            is_lone_surrogate = len(text) == 6 and text[2] in "dD" and text[3] not in "01234567"
            return text if is_lone_surrogate else escape(decode(text))
        if letter == "N":
            try:
                return escape(unicodedata.lookup(text[3:-1]))
            except KeyError:
                return escape(text)
        return escape(chr(int(text[1:], 8))) if letter.isdigit() else self.to_json(text)


_STRINGS: Final = {
    (quote, is_raw, is_multiline): _PythonString(quote, is_raw=is_raw, is_multiline=is_multiline)
    for quote in _QUOTES
    for is_raw in (False, True)
    for is_multiline in (False, True)
}


def _read_string(quote: str, scan: Scanner, write: Write, notes: Notes, *, is_raw: bool = False) -> Steps[None]:
    """Read from a string's first quote to after its last, and write what stands between them."""
    scan.advance()
    if (yield from scan.peek()) != quote:
        yield from _STRINGS[quote, is_raw, False].read(scan, write, notes)
        scan.advance()
        return
    scan.advance()
    if (yield from scan.peek()) != quote:  # `''`
        return
    scan.advance()
    while True:
        yield from _STRINGS[quote, is_raw, True].read(scan, write, notes)
        if (yield from scan.expect(_QUOTE_RUNS[quote])) is not _ONE_QUOTE:
            return
        write(escape(quote))


# Values

_DECIMAL: Final = re.compile(r"([-+]?)(?=\.?[0-9])([0-9_]*)(?:(\.)([0-9_]*))?([eE][-+]?[0-9]+)?").fullmatch
_PLAIN_TEXT: Final = r"""[^'"\\\x00-\x1f]+"""
_PLAIN_SCALAR: Final = rf"""(?:'({_PLAIN_TEXT})'|"({_PLAIN_TEXT})"|({NUMBER}|True|False|None))"""
_PLAIN_MEMBER: Final = re.compile(rf"""(['"])({_PLAIN_TEXT})\1({SPACE}:{SPACE}){_PLAIN_SCALAR}(?={SPACE}[,}}])""")
_PLAIN_ARGUMENT: Final = re.compile(rf"(\w{{1,64}})={_PLAIN_SCALAR}(?=[,)])")


def _scalar_as_json(found: re.Match[str]) -> str:
    """`_PLAIN_SCALAR` ends the match."""
    word = found[found.re.groups]
    return PYTHON_CONSTANTS.get(word, word) if word else f'"{found[found.lastindex or 0]}"'


class _PythonLiterals(Literals):
    def read_scalar(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        prefix = ""
        if char not in _QUOTES:
            prefix = yield from read_word(scan)
            char = yield from scan.peek()
            if char not in _QUOTES or prefix not in ("r", "R", "u", "U"):
                write(_word_as_json(prefix))
                return
        write('"')
        yield from _read_string(char, scan, write, notes, is_raw=prefix in ("r", "R"))
        write('"')

    def read_key(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        """`{1: True}` has the key `"1"`, as in `json.dumps`."""
        pieces: list[str] = []
        yield from self.read_scalar(char, scan, pieces.append, notes)
        key = "".join(pieces)
        write(key if key.startswith('"') else f'"{key}"')

    def whole_members(self, scan: Scanner) -> str:
        found = scan.match(_PLAIN_MEMBER)
        if found is None:
            return ""
        scan.advance(len(found[0]))
        return f'"{found[2]}"{found[3]}{_scalar_as_json(found)}'


PYTHON: Final = _PythonLiterals({"{": "}", "[": "]", "(": ")"}, _QUOTES, allows_trailing_comma=True)


def _word_as_json(word: str) -> str:
    if is_json_word(word):
        return word
    if word in PYTHON_CONSTANTS:
        return PYTHON_CONSTANTS[word]
    if number := _DECIMAL(word):  # `1_000` or `.5`, rewritten digit for digit: a float would lose some.
        sign, whole, point, fraction, exponent = [part.replace("_", "") for part in number.groups("")]
        if point:
            fraction = "." + (fraction or "0")
        return f"{sign.strip('+')}{whole.lstrip('0') or '0'}{fraction}{exponent}"
    try:
        return str(int(word if len(word) < 1000 else "", 0))  # `0x1F`
    except ValueError:
        raise MalformedCall(Fault.BAD_SYNTAX, "expected a literal value") from None


# Calls

# Wider than Python's identifiers, because templates write whatever names the tools have.
IN_NAME: Final = r"\w.:/\-"
_NAME_END: Final = RunEnd(IN_NAME)
_KEY_END: Final = RunEnd(r"""^=,()\[\]{}<>'"\n""")


class PythonCallReader(ListedCalls):
    def __init__(self, syntax: PythonCall, delimiters: Delimiters) -> None:
        super().__init__(delimiters)
        self._loose_quotes = syntax.loose_quotes

    def begins_call(self, char: str) -> bool:
        return char.isalnum() or char == "_"

    def read_call(self, call: CallBuilder) -> Steps[None]:
        scan = call.scan
        name = yield from read_name(call, _read_name(call), scan.offset)
        if not _accept(scan, "("):
            raise MalformedCall(Fault.BAD_SYNTAX, "expected a parenthesis after the tool's name")
        call.set_name(name)
        if call.tools.is_known:  # Otherwise `[len(x)]` would pass for a broken call.
            call.commit()
        call.write("{")
        start = scan.offset
        separator = ""
        while True:
            call.read_part(may_end_call if call.is_committed else None)
            if (yield from scan.peek_char()) == ")":
                break
            if not self._takes_plain_argument(call, separator):
                yield from self._read_argument(call, separator)
            separator = ", "
            char = yield from scan.peek_char()
            if char == ")":
                break
            if char != ",":
                raise unexpected(char, "a comma or a closing parenthesis")
            scan.advance()
        scan.advance()
        if call.notes.has_invalid_escape:
            check_backslashes(scan.since(start))
        call.commit()

    def _takes_plain_argument(self, call: CallBuilder, separator: str) -> bool:
        """Read `s="x"` in one step, if it has come whole."""
        found = call.scan.match(_PLAIN_ARGUMENT) if call.is_committed and not self._loose_quotes else None
        if found is None or len(found[1]) > call.limits.name_length:
            return False
        call.scan.advance(len(found[0]))
        call.write(f'{separator}"{found[1]}": {_scalar_as_json(found)}')
        return True

    def _read_argument(self, call: CallBuilder, separator: str) -> Steps[None]:
        scan = call.scan
        key, mark = yield from scan.until(_KEY_END, call.limits.name_length)
        if mark is TOO_LONG:
            raise MalformedCall(Fault.KEY_TOO_LONG)
        if not key or not _accept(scan, "="):
            raise MalformedCall(Fault.BAD_SYNTAX, "expected a keyword argument")
        call.commit()
        call.read_part(may_end_call)
        call.write(f"{separator}{encode_basestring(key.rstrip(WHITESPACE))}: ")
        first = yield from scan.peek_char()
        if self._loose_quotes and first in _QUOTES:
            yield from self._read_loose_string(call, first)
        else:
            yield from read_value(PYTHON, scan, call.write, call.notes, call.limits.depth - 1)

    def _read_loose_string(self, call: CallBuilder, quote: str) -> Steps[None]:
        """`s='it's'`: a quote ends the string only where the call can go on."""
        scan = call.scan
        unchecked = scan.offset
        call.write('"')
        yield from _read_string(quote, scan, call.write, call.notes)
        first_doubt = 0
        while not (yield from self._call_goes_on(call, after_doubt=first_doubt > 0)):
            first_doubt = first_doubt or scan.offset
            call.notes.add(Slip.UNESCAPED_QUOTES)
            call.write(escape(quote))
            yield from _STRINGS[quote, False, False].read(scan, call.write, call.notes)
            scan.advance()
            text = scan.since(unchecked)
            unchecked = scan.offset
            if any(marker in text for marker in self._delimiters.closers + self._delimiters.call_openers):
                # The string has run into the next call, so its first doubtful quote did end it.
                scan.seek(first_doubt)
                raise MalformedCall(Fault.BAD_SYNTAX, "expected a comma or a closing parenthesis")
        call.write('"')

    def _call_goes_on(self, call: CallBuilder, *, after_doubt: bool) -> Steps[bool]:
        """Whether what follows a quote reads as the rest of a call. After an unescaped quote it takes more proof."""
        scan = call.scan
        call.read_part(None)
        with scan.lookahead():
            char = yield from scan.peek_char()
            if char == ",":  # `', n=`
                scan.advance()
                char = yield from scan.peek_char()
                if char != ")":
                    key, _ = yield from scan.until(_KEY_END, call.limits.name_length)
                    return bool(key) and _accept(scan, "=")
            if char != ")" or not after_doubt:
                return char in (")", NO_CHAR)
            scan.advance()
            char = yield from scan.peek_char()
            if char == ",":  # `'), g(`
                scan.advance()
                yield from scan.peek_char()
                name, _ = yield from scan.until(_NAME_END, call.limits.name_length)
                return bool(name) and _accept(scan, "(")
            _accept(scan, "]")
            return (yield from scan.peek_marker(self._delimiters.call_end)) is not OTHER


def _accept(scan: Scanner, char: str) -> bool:
    """Consume this character, if it is the one that has just been seen."""
    if scan.try_peek() != char:
        return False
    scan.advance()
    return True


def _read_name(call: CallBuilder) -> Steps[str]:
    if call.is_markerless and not call.tools.is_known and (yield from call.scan.peek()).isdigit():  # `[1(a)]`
        raise MalformedCall(Fault.BAD_NAME, "expected a tool's name")
    name, mark = yield from call.scan.until(_NAME_END, call.limits.name_length)
    if mark is TOO_LONG:
        raise MalformedCall(Fault.NAME_TOO_LONG)
    return name
