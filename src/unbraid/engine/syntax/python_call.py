"""`f(s="x", n=2)`"""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import PythonCall
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import RunEnd
from unbraid.engine.scanning.marks import OTHER, TOO_LONG
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Steps
from unbraid.engine.scanning.usual_markup import LONGEST_WORD
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.engine.syntax.listing import ListedCalls, read_name
from unbraid.engine.syntax.literals import escape, unexpected
from unbraid.engine.syntax.python_values import PYTHON, QUOTES, python_string
from unbraid.engine.syntax.values import check_backslashes, read_value

# Wider than Python's identifiers, because templates write whatever names the tools have.
_IN_NAME: Final = r"\w.:/\-"
_NAME_END: Final = RunEnd(_IN_NAME)
_ENDS_WITHOUT_PARENTHESIS: Final = re.compile(rf"[{_IN_NAME}]{{0,{LONGEST_WORD}}}[^{_IN_NAME}(]")
_KEY_END: Final = RunEnd(r"""^=,()\[\]{}<>'"\n""")


class PythonCallReader(ListedCalls):
    def __init__(self, syntax: PythonCall, delimiters: Delimiters) -> None:
        super().__init__(delimiters)
        self._loose_quotes = syntax.loose_quotes
        self._markup = delimiters.closers + delimiters.call_openers

    def begins_call(self, char: str) -> bool:
        return char.isalnum() or char == "_"

    def may_go_on(self, text: str, start: int) -> bool | None:
        return not _ENDS_WITHOUT_PARENTHESIS.match(text, start)

    def read_call(self, call: CallBuilder) -> Steps[None]:
        scan = call.scan
        scan.back()
        name = yield from read_name(call, _read_name(call))
        if not scan.accept("("):
            raise Broken(Fault.BAD_SYNTAX, "expected a parenthesis after the tool's name")
        call.set_name(name)
        if call.offer.is_known:  # Otherwise `[len(x)]` would pass for a broken call.
            call.commit()
        call.out.append("{")
        start = scan.offset
        separator = ""
        while (yield from scan.char()) != ")":
            scan.back()
            yield from self._read_argument(call, separator)
            separator = ", "
            char = yield from scan.char()
            if char == ")":
                break
            if char != ",":
                raise unexpected(scan, char, "a comma or a closing parenthesis")
        if call.repairs.has_invalid_escape:
            check_backslashes(scan.since(start))
        call.commit()

    def _read_argument(self, call: CallBuilder, separator: str) -> Steps[None]:
        scan = call.scan
        key, mark = yield from scan.field(_KEY_END, call.limits.name_length)
        if mark is TOO_LONG:
            raise Broken(Fault.KEY_TOO_LONG)
        if not key or not scan.accept("="):
            raise Broken(Fault.BAD_SYNTAX, "expected a keyword argument")
        call.commit()
        call.out.append(f"{separator}{encode_basestring(key.rstrip(WHITESPACE))}: ")
        first = yield from scan.skip_whitespace()
        if self._loose_quotes and first in QUOTES:
            yield from self._read_loose_string(call, first)
        else:
            yield from read_value(PYTHON, scan, call.out, call.repairs, call.limits.depth - 1)

    def _read_loose_string(self, call: CallBuilder, quote: str) -> Steps[None]:
        scan = call.scan
        unchecked = scan.offset
        yield from read_value(PYTHON, scan, call.out, call.repairs, 0)
        call.out.pop()
        first_doubt = 0
        while True:
            after_quote = scan.offset
            ends_here = yield from self._call_goes_on(call, doubted=first_doubt > 0)
            scan.rewind(after_quote)
            if ends_here:
                break
            first_doubt = first_doubt or after_quote
            call.repairs.note(Slip.UNESCAPED_QUOTES)
            call.out.append(escape(quote))
            yield from python_string(quote).read(scan, call.out, call.repairs)
            text = scan.since(unchecked)
            unchecked = scan.offset
            if any(marker in text for marker in self._markup):
                # The string has run into the next call, so its first doubtful quote did end it.
                scan.rewind(first_doubt)
                raise Broken(Fault.BAD_SYNTAX, "expected a comma or a closing parenthesis")
        call.out.append('"')

    def _call_goes_on(self, call: CallBuilder, doubted: bool) -> Steps[bool]:
        """Whether what follows a quote reads as the rest of a call. After an unescaped quote it takes more proof."""
        scan = call.scan
        char = yield from scan.char()
        if char == ",":
            char = yield from scan.char()
            if char != ")":
                scan.back()
                key, _ = yield from scan.field(_KEY_END, call.limits.name_length)
                return bool(key) and scan.accept("=")
        if char != ")" or not doubted:
            return char in (")", NO_CHAR)
        char = yield from scan.char()
        if char == ",":
            yield from scan.skip_whitespace()
            name, _ = yield from scan.field(_NAME_END, call.limits.name_length)
            return bool(name) and scan.accept("(")
        if char != "]":
            scan.back()
        return (yield from scan.expect(self._after_calls)) is not OTHER


def _read_name(call: CallBuilder) -> Steps[str]:
    if call.bare and not call.offer.is_known and (yield from call.scan.peek()).isdigit():
        raise Broken(Fault.BAD_NAME, "expected a tool's name")
    name, mark = yield from call.scan.field(_NAME_END, call.limits.name_length)
    if mark is TOO_LONG:
        raise Broken(Fault.NAME_TOO_LONG)
    return name
