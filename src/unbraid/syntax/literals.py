"""Nested objects and lists, whichever way their scalars are written: JSON, Python or quote tokens."""

import re
from json.encoder import encode_basestring
from typing import ClassVar

from unbraid.engine.builder import Repairs
from unbraid.engine.lanes import Doze
from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.engine.stops import RunEnd

NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
is_json_word = re.compile(f"true|false|null|{NUMBER}").fullmatch
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
TOO_DEEP = "the arguments are nested deeper than the limit"

BEFORE_STRING, IN_KEY, BEFORE_KEY = (Doze(frozenset("'<{}[]()"), 24, quotes) for quotes in range(3))
"""Keys, numbers, constants and punctuation wait for the next string or bracket, but never for long."""

_IN_WORD = r"A-Za-z0-9_.+\-"
_WORD_END = RunEnd(_IN_WORD)
_whole_word = re.compile(f"(?:{NUMBER}|true|false|null)(?=[^{_IN_WORD}])").match

# What may come next.
_VALUE, _ITEM, _KEY, _COLON, _COMMA = range(5)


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
        yield BEFORE_STRING
    return "".join(pieces)


class Literals:
    """Subclasses say how scalars and keys are written. Nesting is kept on a list, so depth costs no recursion."""

    closers: ClassVar[dict[str, str]] = {"{": "}", "[": "]"}
    allows_trailing_comma = False

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        """Read the string, number or constant whose first character has just been consumed."""
        raise NotImplementedError

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        raise NotImplementedError

    def simple_key(self, scan: Scanner, out: list[str]) -> str | None:
        """A key and its colon, as JSON, in one step. Empty if it is not that simple; `None` if it may yet be.

        Whole members that are as simple may be passed to `out` first.
        """
        return ""

    def whole_values(self, scan: Scanner, in_list: bool) -> str:
        """In one step, the value just begun, if it has come whole, is JSON, and is at most two levels deep.

        In a list, the items after it that are as simple come with it.
        """
        return ""

    def read_value(self, scan: Scanner, out: list[str], repairs: Repairs, depth: int) -> Steps[None]:
        """Read one value of at most `depth` levels. The last piece of a container is its closing bracket alone."""
        stack: list[str] = []
        # `(x)` is x but `(x,)` is a list, so a parenthesis's first item waits apart. By level: where it is to go.
        undecided: dict[int, list[str]] = {}
        comma: list[str] = []  # with the whitespace after it, held until it proves not to be a trailing one
        wanted = _VALUE
        while True:
            while (char := scan.next_char(comma or out)) is None:
                yield BEFORE_KEY if wanted == _KEY else BEFORE_STRING
            if wanted == _COLON:
                if char != ":":
                    raise unexpected(scan, char, "a colon")
                out.append(char)
                wanted = _VALUE
                continue
            if wanted != _VALUE and char == stack[-1]:
                if comma:
                    out += comma[1:]
                    comma.clear()
                    if not self.allows_trailing_comma:
                        repairs["there was a trailing comma"] = None
                if len(stack) in undecided:
                    item, out = out, undecided.pop(len(stack))
                    out.append("".join(item) if wanted == _COMMA else "[]")
                else:
                    out.append("}" if char == "}" else "]")
                stack.pop()
            elif wanted == _COMMA:
                if char != ",":
                    raise unexpected(scan, char, "a comma or a closing bracket")
                if len(stack) in undecided:
                    item, out = out, undecided.pop(len(stack))
                    out += "[", "".join(item)
                comma.append(char)
                wanted = _KEY if stack[-1] == "}" else _ITEM
                continue
            else:
                if comma:
                    out += comma
                    comma.clear()
                if wanted == _KEY:
                    scan.back()
                    while (head := self.simple_key(scan, out)) is None:
                        yield IN_KEY
                    if head:
                        out.append(head)
                    else:
                        yield from self.key(scan.next_char() or END, scan, out, repairs)
                    wanted = _VALUE if head else _COLON
                    continue
                worth_a_try = scan.end - scan.pos > 8 and (wanted == _ITEM or char in self.closers)
                if worth_a_try and len(stack) + 2 <= depth and (whole := self.whole_values(scan, wanted == _ITEM)):
                    out += whole[:-1], whole[-1]
                elif char != '"' and (word := _whole_word(scan.buffer, scan.pos - 1, scan.end)):
                    out.append(word[0])
                    scan.pos = word.end()
                elif char not in self.closers:
                    yield from self.scalar(char, scan, out, repairs)
                elif len(stack) >= depth:
                    scan.back()
                    raise Broken(TOO_DEEP, "limit")
                else:
                    stack.append(self.closers[char])
                    if char == "(":
                        undecided[len(stack)], out = out, []
                    else:
                        out.append(char)
                    wanted = _KEY if char == "{" else _ITEM
                    continue
            if not stack:
                return
            wanted = _COMMA
