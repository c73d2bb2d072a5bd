"""`f(s="x", n=2)`"""

from json.encoder import encode_basestring

from unbraid.declaration import PythonCall
from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import WHITESPACE, RunEnd
from unbraid.syntax.frame import Frame
from unbraid.syntax.listing import ListedCalls, read_name
from unbraid.syntax.literals import escape, unexpected
from unbraid.syntax.python_values import PYTHON, QUOTES, python_string
from unbraid.syntax.values import ValueReader

# Wider than Python's identifiers, because templates write whatever names the tools have.
_NAME_END = RunEnd(r"\w.:/\-")
_KEY_END = RunEnd(r"""^=,()\[\]{}<>'"\n""")


class PythonCallReader(ListedCalls):
    def __init__(self, syntax: PythonCall, frame: Frame) -> None:
        super().__init__(frame)
        self._loose_quotes = syntax.loose_quotes
        self._markup = (*frame.closers, *frame.call_openers)

    def begins_call(self, char: str) -> bool:
        return char.isalnum() or char == "_"

    def read_call(self, call: CallBuilder) -> Steps[None]:
        scan, out, limits = call.scan, call.out, call.limits
        scan.back()
        name = yield from read_name(call, self._read_name(call))
        if scan.peek() != "(":
            raise Broken("expected a parenthesis after the tool's name")
        scan.pos += 1
        call.set_name(name)
        if call.tools is not None:  # Otherwise `[len(x)]` would pass for a broken call.
            call.commit()
        out.append("{")
        separator = ""
        while True:
            while (char := scan.next_char()) is None:
                yield None
            if char == ")":
                break
            scan.back()
            key, token = yield from scan.field(_KEY_END, limits.name_length)
            if token is TOO_LONG:
                raise Broken("an argument's name is longer than the limit", "limit")
            if not key or scan.peek() != "=":
                raise Broken("expected a keyword argument")
            scan.pos += 1
            call.commit()
            out.append(f"{separator}{encode_basestring(key.rstrip(WHITESPACE))}: ")
            separator = ", "
            while (char := scan.next_char()) is None:
                yield None
            scan.back()
            if self._loose_quotes and char in QUOTES:
                yield from self._read_loose_string(call, char)
            else:
                yield from ValueReader(PYTHON, scan, out, call.repairs, limits.depth - 1).read()
            while (char := scan.next_char()) is None:
                yield None
            if char == ")":
                break
            if char != ",":
                raise unexpected(scan, char, "a comma or a closing parenthesis")
        call.commit()

    def _read_name(self, call: CallBuilder) -> Steps[str]:
        if call.bare and call.tools is None and (call.scan.peek() or END).isdigit():
            raise Broken("expected a tool's name")
        name, token = yield from call.scan.field(_NAME_END, call.limits.name_length)
        if token is TOO_LONG:
            raise Broken("the tool's name is longer than the limit", "limit")
        return name

    def _read_loose_string(self, call: CallBuilder, quote: str) -> Steps[None]:
        scan, out = call.scan, call.out
        unchecked = scan.offset
        yield from ValueReader(PYTHON, scan, out, call.repairs, 0).read()
        out.pop()
        first_doubt = None
        while True:
            here = scan.offset
            ends = yield from self._call_goes_on(call, doubted=first_doubt is not None)
            scan.rewind(here)
            if ends:
                break
            first_doubt = first_doubt or here
            call.repairs["a string held unescaped quotes"] = None
            out.append(escape(quote))
            yield from python_string(quote).read(scan, out, call.repairs)
            text, unchecked = scan.since(unchecked), scan.offset
            if any(marker in text for marker in self._markup):
                # The string has run into the next call, so its first doubtful quote did end it.
                scan.rewind(first_doubt)
                raise Broken("expected a comma or a closing parenthesis")
        out.append('"')

    def _call_goes_on(self, call: CallBuilder, doubted: bool) -> Steps[bool]:
        """Whether what follows a quote reads as the rest of a call. After an unescaped quote it takes more proof."""
        scan = call.scan
        while (char := scan.next_char()) is None:
            yield None
        if char == ",":
            while (char := scan.next_char()) is None:
                yield None
            if char != ")":
                scan.back()
                key, _ = yield from scan.field(_KEY_END, call.limits.name_length)
                return bool(key) and scan.peek() == "="
        if char != ")" or not doubted:
            return char in (")", END)
        while (char := scan.next_char()) is None:
            yield None
        if char == ",":
            while scan.next_char() is None:
                yield None
            scan.back()
            name, _ = yield from scan.field(_NAME_END, call.limits.name_length)
            return bool(name) and scan.peek() == "("
        if char != "]":
            scan.back()
        while (token := scan.expect(self._after_calls)) is None:
            yield None
        return token is not OTHER
