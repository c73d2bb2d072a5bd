"""Nested objects and lists, whichever way their scalars are written."""

from typing import Literal

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.literals import UNDECIDED, Literals, String, unexpected

Wanted = Literal["value", "entry", "colon", "separator"]
"""What may come next. An entry is a key or an item, and a separator a comma. Either may be the container's end."""


class ContainerReader:
    """Reads one value of at most `depth` levels. The last piece of a container is its closing bracket alone.

    Nesting is kept on a list, so depth costs no recursion. A method that begins something returns the steps that have
    to run before the reader goes on, if there are any.
    """

    def __init__(self, literals: Literals, scan: Scanner, out: list[str], repairs: Repairs, depth: int) -> None:
        self.literals = literals
        self.scan = scan
        self.out = out
        self.repairs = repairs
        self.depth = depth
        self.wanted: Wanted = "value"
        self.string: String | None = None  # that is open
        self.stack: list[str] = []  # of closing brackets
        self.comma: list[str] = []  # with the whitespace after it, held until it proves not to be a trailing one
        # `(x)` is x but `(x,)` is a list, so a parenthesis's first item waits apart. By level: where it is to go.
        self.parentheses: dict[int, list[str]] = {}

    def read(self) -> Steps[None]:
        while self.stack or self.string or self.wanted != "separator":
            steps = self._step() if self.string is None else self._rest_of_string(self.string)
            if steps is not None:
                yield from steps

    def wait(self) -> Steps[None]:
        yield None

    def _step(self) -> Steps[None] | None:
        char = self.scan.try_char(self.comma or self.out)
        if char is None:
            return self.wait()
        if self.wanted == "value":
            return self.begin_value(char)
        if self.wanted == "entry":
            return self._entry(char)
        if self.wanted == "colon":
            self._colon(char)
        else:
            self._separator(char)
        return None

    def _entry(self, char: str) -> Steps[None] | None:
        if char == self.stack[-1]:
            if self.comma and not self.literals.allows_trailing_comma:
                self.repairs.note(Slip.TRAILING_COMMA)
            self.out += self.comma[1:]
            self.comma.clear()
            self._close(after_item=False)
            return None
        self.out += self.comma
        self.comma.clear()
        if self.stack[-1] == "}":
            return self.begin_key(char)
        return self.begin_value(char)

    def _colon(self, char: str) -> None:
        if char != ":":
            raise unexpected(self.scan, char, "a colon")
        self.out.append(char)
        self.wanted = "value"

    def _separator(self, char: str) -> None:
        if char == self.stack[-1]:
            self._close(after_item=True)
            return
        if char != ",":
            raise unexpected(self.scan, char, "a comma or a closing bracket")
        if len(self.stack) in self.parentheses:
            first_item = self._leave_parenthesis()
            self.out += "[", first_item
        self.comma.append(char)
        self.wanted = "entry"

    def begin_key(self, char: str) -> Steps[None] | None:
        return self._begin_scalar(char, then="colon")

    def begin_value(self, char: str) -> Steps[None] | None:
        if char not in self.literals.closers:
            return self._begin_scalar(char, then="separator")
        self._open(char)
        return None

    def _begin_scalar(self, char: str, then: Wanted) -> Steps[None] | None:
        literals = self.literals
        string = literals.open_string(char, self.scan) if char in literals.quotes else None
        if string is UNDECIDED:
            return self.wait()
        self.wanted = then
        if string is not None:
            self.out.append('"')
            self.string = string
            return None
        if then == "colon":
            return literals.key(char, self.scan, self.out, self.repairs)
        return literals.scalar(char, self.scan, self.out, self.repairs)

    def _rest_of_string(self, string: String) -> Steps[None] | None:
        if not string.advance(self.scan, self.out, self.repairs):
            return string.detour(self.scan, self.out) or self.wait()
        self.out.append('"')
        self.string = None
        return None

    def _open(self, bracket: str) -> None:
        if len(self.stack) >= self.depth:
            self.scan.back()
            raise Broken(Fault.TOO_DEEP)
        self.stack.append(self.literals.closers[bracket])
        if bracket == "(":
            self.parentheses[len(self.stack)] = self.out
            self.out = []
        else:
            self.out.append(bracket)
        self.wanted = "entry"

    def _close(self, after_item: bool) -> None:
        if len(self.stack) in self.parentheses:
            only_item = self._leave_parenthesis()
            self.out.append(only_item if after_item else "[]")
        else:
            self.out.append("}" if self.stack[-1] == "}" else "]")
        self.stack.pop()
        self.wanted = "separator"

    def _leave_parenthesis(self) -> str:
        """Write to the outer place again. Returns what waited apart."""
        item = "".join(self.out)
        self.out = self.parentheses.pop(len(self.stack))
        return item
