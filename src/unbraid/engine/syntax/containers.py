"""Nested objects and lists, and what JSON, Python and quote tokens have in common inside them.

A syntax gives its `Literals`: how it writes strings, other scalars and keys. `ContainerReader` reads what lies between
them, and writes JSON with the model's own spacing. Nesting is kept on a list, so depth costs no recursion.
"""

import re
from collections.abc import Callable
from json.encoder import encode_basestring
from typing import Final

from unbraid.engine.feed import Escapes, InString
from unbraid.engine.markers import RunEnd
from unbraid.engine.output.call import CallBuilder, Notes
from unbraid.engine.scanner import NO_CHAR, Scanner, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.delimiters import AFTER_LAST_BRACKET

Write = Callable[[str], None]

NUMBER: Final = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
IN_WORD: Final = r"A-Za-z0-9_.+\-"
SPACE: Final = r"[ \t\r\n]*"
PYTHON_CONSTANTS: Final = {"True": "true", "False": "false", "None": "null"}
is_json_word: Final = re.compile(f"true|false|null|{NUMBER}").fullmatch
may_end_call: Final = re.compile(AFTER_LAST_BRACKET).search

_WORD_END: Final = RunEnd(IN_WORD)
_ESCAPE_OR_QUOTE: Final = re.compile(
    r"""["']|\\(?:["'\\/]|u[0-9a-fA-F]{4})"""
    r"|(?P<drive>(?<=\b[A-Z]:)\\[abfnrtv]\w)|(?P<rare>\\[bf]|(?<= )\\[nrt](?=[a-z]{2}))"
    r"|(?P<begins_word>\\[nrt](?=\w))|\\[nrt]"
    r"|(?P<word>\\(?:\w\w|\w\.[a-z]|(?<=\b[A-Za-z]:\\).))|(?P<sign>\\.)"
)
_DOUBTFUL_NEIGHBOURS: Final = ({"word", "begins_word"}, {"word", "rare"}, {"sign", "rare"})


def escape(text: str) -> str:
    """Text as it stands between the quotes of a JSON string. Non-ASCII characters stay as they are."""
    return encode_basestring(text)[1:-1]


def unexpected(char: str, wanted: str) -> MalformedCall:
    detail = f"the output ends where {wanted} should be" if char == NO_CHAR else f"expected {wanted}"
    return MalformedCall(Fault.BAD_SYNTAX, detail)


def read_word(scan: Scanner) -> Steps[str]:
    """A number or a constant, or whatever else stands where one should."""
    word, _ = yield from scan.until(_WORD_END)
    return word


def check_backslashes(text: str) -> None:
    r"""An invalid escape shows that the model was not escaping backslashes, which casts doubt on its neighbours.

    `C:\Users\tom` and `\(a \times b\)` hold no tab, and `\bword\s` no backspace. But in `\d+\n`, the newline is meant.
    """
    before = ""
    for found in _ESCAPE_OR_QUOTE.finditer(text):
        kind = found.lastgroup or ""
        if kind == "drive" or {before, kind} in _DOUBTFUL_NEIGHBOURS:
            raise MalformedCall(Fault.AMBIGUOUS_BACKSLASHES)
        before = kind


class EscapedString(Escapes):
    """A string with escapes. `run` matches what `to_json` can translate; `unfinished`, a part of an escape."""

    def __init__(self, quote: str, run: re.Pattern[str], unfinished: re.Pattern[str]) -> None:
        super().__init__(frozenset(quote))
        self._quote = quote
        self._run = run
        self._unfinished = unfinished

    def to_json(self, run: str) -> str:
        return run

    def note_newlines(self, run: str, notes: Notes) -> None:
        """Note any slip that the newlines in a run are."""

    def read_irregular(self, scan: Scanner, notes: Notes) -> str:
        """Consume the character or the escape at which a run has stopped, and return its JSON."""
        raise NotImplementedError

    def read(self, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        """Read from after the opening quote up to the closing one, which stays."""
        while not self.try_read(scan, write, notes):
            yield InString(self, write)

    def try_read(self, scan: Scanner, write: Write, notes: Notes) -> bool:
        while True:
            run = scan.consume(self._run)
            if run:
                if "\n" in run:
                    self.note_newlines(run, notes)
                write(self.to_json(run))
            char = scan.try_peek()
            if char == self._quote:
                return True
            if char == NO_CHAR:
                raise MalformedCall(Fault.UNCLOSED_STRING)
            if char is None or scan.waits_for(self._unfinished):
                return False
            write(self.read_irregular(scan, notes))

    def split(self, text: str) -> tuple[str, str] | None:
        found = self._run.match(text)
        run = found[0] if found else ""
        if len(run) == len(text):
            return self.to_json(run), ""
        rest = text[len(run) :]
        return (self.to_json(run), rest) if self._unfinished.fullmatch(rest) else None


class Literals:
    """How one syntax writes scalars and keys."""

    def __init__(
        self, brackets: dict[str, str], quotes: tuple[str, ...] = (), *, allows_trailing_comma: bool = False
    ) -> None:
        self.quotes = quotes
        self.brackets = brackets
        """The closing bracket for each opening one."""
        self.allows_trailing_comma = allows_trailing_comma

    def read_scalar(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        """Read the string, number or constant that begins with the next character."""
        raise NotImplementedError

    def read_key(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        raise NotImplementedError

    def whole_container(self, scan: Scanner, depth: int) -> str:
        """Consume a plain container that has come whole, all but its closing bracket, and return that as JSON."""
        return ""

    def whole_members(self, scan: Scanner) -> str:
        """Likewise for members of an object whose values are plain scalars, up to the comma or the brace after them."""
        return ""


class ContainerReader:
    """Reads one value of at most `depth` levels. `is_arguments` leaves out the last brace, which `end` sends."""

    def __init__(
        self, literals: Literals, scan: Scanner, write: Write, notes: Notes, depth: int, *, is_arguments: bool = False
    ) -> None:
        self._literals = literals
        self._scan = scan
        self._write = write
        self._notes = notes
        self._depth = depth
        self._is_arguments = is_arguments
        self._closers: list[str] = []
        # `(x)` is x but `(x,)` is a list, so a parenthesis's first item waits apart. By level: it, and its writer.
        self._parentheses: dict[int, tuple[list[str], Write]] = {}

    def read(self) -> Steps[None]:
        scan = self._scan
        literals = self._literals
        closers = self._closers
        comma: list[str] = []  # with the whitespace after it, held until it proves not to be a trailing one
        wanted = "value"  # or an entry, which is a key or an item; a colon; or a separator
        while closers or wanted != "separator":
            char = scan.try_peek_char(comma.append if comma else self._write)
            if char is None:
                yield None
            elif wanted == "separator":
                wanted = self._separator(char, comma)
            elif wanted == "colon":
                if char != ":":
                    raise unexpected(char, "a colon")
                scan.advance()
                self._write(":")
                wanted = "value"
            elif wanted == "entry" and char == closers[-1]:
                self._close_without_item(comma)
                wanted = "separator"
            else:
                if comma:
                    self._write("".join(comma))
                    comma.clear()
                if wanted == "entry" and closers[-1] == "}":
                    members = literals.whole_members(scan)
                    if members:
                        self._write(members)
                    else:
                        yield from literals.read_key(char, scan, self._write, self._notes)
                    wanted = "separator" if members else "colon"
                elif char in literals.brackets:
                    wanted = self._open(char)
                else:
                    yield from literals.read_scalar(char, scan, self._write, self._notes)
                    wanted = "separator"

    def _open(self, bracket: str) -> str:
        """Returns what is wanted next."""
        room = self._depth - len(self._closers)
        if room <= 0:
            raise MalformedCall(Fault.TOO_DEEP)
        self._closers.append(self._literals.brackets[bracket])
        inside = self._literals.whole_container(self._scan, room)
        if inside:
            self._write(inside)
            self._close("[]")
            return "separator"
        self._scan.advance()
        if bracket == "(":
            first_item: list[str] = []
            self._parentheses[len(self._closers)] = first_item, self._write
            self._write = first_item.append
        else:
            self._write(bracket)
        return "entry"

    def _separator(self, char: str, comma: list[str]) -> str:
        if char == self._closers[-1]:
            self._close(None)
            return "separator"
        if char != ",":
            raise unexpected(char, "a comma or a closing bracket")
        self._scan.advance()
        if self._parentheses and len(self._closers) in self._parentheses:
            first_item = self._leave_parenthesis()
            self._write("[" + first_item)
        comma.append(",")
        return "entry"

    def _close_without_item(self, comma: list[str]) -> None:
        """`{}`, or `[1, ]`."""
        if comma:
            if not self._literals.allows_trailing_comma:
                self._notes.add(Slip.TRAILING_COMMA)
            self._write("".join(comma[1:]))
            comma.clear()
        self._close("[]")

    def _close(self, empty_parenthesis: str | None) -> None:
        self._scan.advance()
        if self._parentheses and len(self._closers) in self._parentheses:
            only_item = self._leave_parenthesis()
            self._write(empty_parenthesis or only_item)
        elif len(self._closers) > 1 or not self._is_arguments:
            self._write("}" if self._closers[-1] == "}" else "]")
        self._closers.pop()

    def _leave_parenthesis(self) -> str:
        """Write to the outer place again. Returns what waited apart."""
        item, self._write = self._parentheses.pop(len(self._closers))
        return "".join(item)


def read_value(literals: Literals, scan: Scanner, write: Write, notes: Notes, depth: int) -> Steps[None]:
    return ContainerReader(literals, scan, write, notes, depth).read()


def read_object(literals: Literals, scan: Scanner, call: CallBuilder) -> Steps[None]:
    """Read a call's arguments, whose opening brace comes next."""
    members = literals.whole_container(scan, call.limits.depth)
    if members:
        call.write(members)
        scan.advance()
        return
    start = scan.offset
    yield from ContainerReader(literals, scan, call.write, call.notes, call.limits.depth, is_arguments=True).read()
    if call.notes.has_invalid_escape:
        check_backslashes(scan.since(start))
