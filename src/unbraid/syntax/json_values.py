"""JSON values, passed through as written, with the few mistakes that have one possible reading mended."""

import functools
import re

from unbraid.engine.builder import Repairs
from unbraid.engine.scanner import Broken, Scanner, Steps
from unbraid.engine.stops import WHITESPACE
from unbraid.syntax.json_strings import ESCAPE, JSON_STRING, LONG, PLAIN
from unbraid.syntax.literals import NUMBER, PYTHON_CONSTANTS, Literals, String, is_json_word, read_word, unexpected

_LONGEST_STEP = 16_384
_SHORT_NUMBER = NUMBER.replace("]*", "]{0,32}").replace("]+", "]{1,32}")
_SIMPLE_KEY = r'"\w{1,32}": ?'
_SIMPLE_MEMBERS = re.compile(rf"(?:{_SIMPLE_KEY}(?:{_SHORT_NUMBER}|true|false|null), ?){{0,100}}{_SIMPLE_KEY}")


@functools.cache
def _shallow_values(in_list: bool) -> re.Pattern[str]:
    """Valid JSON of two levels and short strings. The bounds keep small what a failure wastes, and `re`'s stack."""
    space, short = f"[{WHITESPACE}]{{0,{LONG}}}", f"{PLAIN}{{0,{LONG}}}"
    string = rf'"{short}(?:"|(?:{ESCAPE.pattern}{short}){{1,4}}")'
    value = scalar = f"{string}|{_SHORT_NUMBER}|true|false|null"
    for _ in range(2):
        members = rf'\{{{space}(?:{string}{space}:{space}(?:{value}){space}(?:,{space}(?=")|(?=\}}))){{0,32}}\}}'
        items = rf"\[{space}(?:(?:{value}){space}(?:,{space}(?![{WHITESPACE}\]])|(?=\]))){{0,12}}\]"
        value = f"{scalar}|{members}|{items}"
    if in_list:
        # The rows of a table, as `json.dumps` writes them, take half the time in a pattern of their own.
        # No text may match two alternatives, or a failure would try every combination.
        number = rf"[1-9][0-9]{{0,32}}(?:\.[0-9]{{1,32}}|)|(?=[-0]){_SHORT_NUMBER}"
        cell = rf'"{short}": ?(?:"{short}"|{number}|true|false|null)'
        rows = rf"\{{{cell}(?:(?:, ?|\}}, ?\{{){cell}){{0,128}}\}}"
        return re.compile(rf"{rows}|(?:{value})(?:{space},{space}(?:{value})){{0,16}}(?=[{WHITESPACE},\]])")
    return re.compile(f"{members}|{items}")


class JsonLiterals(Literals):
    quotes = ('"',)

    def open_string(self, char: str, scan: Scanner) -> String:
        return JSON_STRING

    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        return read_json_word(scan, out, repairs)

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        raise unexpected(scan, char, "a key in double quotes")

    def simple_key(self, scan: Scanner) -> str:
        return scan.consume(_SIMPLE_MEMBERS) if scan.end - scan.pos > 3 else ""

    def whole_values(self, scan: Scanner, in_list: bool) -> str:
        start = scan.pos - 1
        if not (found := _shallow_values(in_list).match(scan.buffer, start, min(scan.end, start + _LONGEST_STEP))):
            return ""
        scan.pos = found.end()
        return found[0]


def read_json_word(scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
    """Read the number or constant whose first character has just been consumed."""
    scan.back()
    word = yield from read_word(scan)
    if word in PYTHON_CONSTANTS:
        word = PYTHON_CONSTANTS[word]
        repairs["a constant was spelled as in Python"] = None
    elif not is_json_word(word):
        raise Broken("expected a value")
    out.append(word)


JSON = JsonLiterals()
