"""JSON, passed through as written, with the few mistakes that have one possible reading mended."""

import functools
import json
import re

from unbraid.engine.builder import CallBuilder, Repairs
from unbraid.engine.scanner import END, OTHER, Broken, Scanner, Steps
from unbraid.engine.stops import WHITESPACE, Stops
from unbraid.syntax.escaped_string import EscapedString
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.literals import NUMBER, PYTHON_CONSTANTS, Literals, escape, is_json_word, read_word, unexpected

NEVER_ENDS = "a string never ends"

_PLAIN = r'[^"\\\x00-\x1f]*'
_LONG = 256
_LONGEST_STEP = 16_384
_HEX = "[0-9a-fA-F]"
_HIGH = rf"u[dD][89abAB]{_HEX}{{2}}"
_BEGUN = rf"\\(?:u{_HEX}{{0,3}})?"
# A high surrogate waits for what follows it, so that no piece ends in half a pair. The bound keeps `re`'s stack small.
_VALID_RUN = re.compile(rf'{_PLAIN}(?:\\(?:["\\/bfnrt]|(?!{_HIGH}(?:{_BEGUN})?\Z)u{_HEX}{{4}}){_PLAIN}){{0,1000}}')
_UNFINISHED_ESCAPE = re.compile(rf"{_BEGUN}|\\{_HIGH}(?:{_BEGUN})?")
_SIMPLE_KEY, _SIMPLE_KEY_BEGUN = re.compile(r'"\w{1,32}": ?'), re.compile(r'"\w{0,32}"?')
_SIMPLE_MEMBERS = re.compile(rf'(?:{_SIMPLE_KEY.pattern}(?:{NUMBER}|true|false|null), ?(?=")){{1,100}}')
_ESCAPE = re.compile(rf'\\(?:["\\/bfnrt]|u{_HEX}{{4}})')


def read_string(scan: Scanner, out: list[str], repairs: Repairs, closing: str = "") -> Steps[None]:
    """Read from after a string's opening quote to after its closing one. `out` gets what lies between, valid."""
    if scan.end - scan.pos > _LONG and scan.base + scan.pos >= scan.slow_until:
        _pass_long_string(scan, out)
    lane = None
    while True:
        if scan.pos < scan.end and (run := scan.consume(_VALID_RUN)):
            out.append(run)
        char = scan.peek()
        if char == '"':
            scan.pos += 1
            out.append(closing)
            return
        if char is None:
            lane = lane or EscapedString(scan, out, '"', _VALID_RUN)
            lane.marker = '"'
            yield lane
        elif char is END:
            raise Broken(NEVER_ENDS)
        elif char != "\\":
            scan.pos += 1
            out.append(escape(char))
            repairs["a string held raw control characters"] = None
        elif scan.waits_for(_UNFINISHED_ESCAPE):
            yield None
        elif valid := scan.consume(_ESCAPE):
            out.append(valid)
        else:
            scan.pos += 1
            out.append("\\\\")
            repairs["a string held an invalid escape"] = None


def _pass_long_string(scan: Scanner, out: list[str]) -> None:
    """The standard library finds the end of a valid string that has come whole three times as fast as `re`."""
    try:
        end = json.decoder.scanstring(scan.buffer, scan.pos)[1]  # type: ignore[attr-defined]
    except ValueError:
        end = scan.end + 1
    if end > scan.end:
        scan.slow_until = scan.base + len(scan.buffer)
    else:
        out.append(scan.buffer[scan.pos : end - 1])
        scan.pos = end - 1


@functools.cache
def _shallow_values(in_list: bool) -> re.Pattern[str]:
    """Valid JSON of two levels and short strings. The bounds keep small what a failure wastes, and `re`'s stack."""
    space, short = f"[{WHITESPACE}]*", _PLAIN.replace("*", f"{{0,{_LONG}}}")
    string = rf'"{short}(?:"|(?:{_ESCAPE.pattern}{short}){{1,16}}")'
    value = scalar = f"{string}|{NUMBER}|true|false|null"
    for _ in range(2):
        members = rf'\{{{space}(?:{string}{space}:{space}(?:{value}){space}(?:,{space}(?=")|(?=\}}))){{0,32}}\}}'
        items = rf"\[{space}(?:(?:{value}){space}(?:,{space}(?![{WHITESPACE}\]])|(?=\]))){{0,12}}\]"
        value = f"{scalar}|{members}|{items}"
    if in_list:
        return re.compile(rf"(?:{value})(?:{space},{space}(?:{value})){{0,16}}(?=[{WHITESPACE},\]])")
    return re.compile(f"{members}|{items}")


def decode(pieces: list[str]) -> str:
    """The value of what `read_string` gave."""
    text = "".join(pieces)
    return json.loads(f'"{text}"') if "\\" in text else text


class JsonLiterals(Literals):
    def scalar(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        if char != '"':
            return read_json_word(scan, out, repairs)
        out.append(char)
        return read_string(scan, out, repairs, char)

    def key(self, char: str, scan: Scanner, out: list[str], repairs: Repairs) -> Steps[None]:
        if char != '"':
            raise unexpected(scan, char, "a key in double quotes")
        out.append(char)
        return read_string(scan, out, repairs, char)

    def simple_key(self, scan: Scanner, out: list[str]) -> str | None:
        out.append(scan.consume(_SIMPLE_MEMBERS))
        return scan.consume(_SIMPLE_KEY) or (None if scan.waits_for(_SIMPLE_KEY_BEGUN) else "")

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


def read_arguments(call: CallBuilder, char: str) -> Steps[None]:
    """Read arguments whose first character has just been consumed: an object, an object in a string, or null."""
    scan, out = call.scan, call.out
    if char == "{":
        scan.back()
        yield from scan.directly(JSON.read_value(scan, out, call.repairs, call.limits.depth))
        out.pop()
    elif char == '"':
        yield from _read_encoded(call)
    elif char in ("n", "N") and not call.bare:
        word: list[str] = []
        yield from read_json_word(scan, word, call.repairs)
        out.append("{")
    else:
        raise unexpected(scan, char, "the arguments, as a JSON object")


def _read_encoded(call: CallBuilder) -> Steps[None]:
    """Arguments written as a JSON string stream too: its text is decoded and fed to a second scanner."""
    inner = Scanner()
    inner.keep()
    reader = _read_decoded(inner, call)
    pieces: list[str] = []
    fault: Broken | None = None
    outer = read_string(call.scan, pieces, call.repairs)
    while not inner.ended:
        try:
            inner.ended = next(outer, END) is END
        finally:
            try:
                inner.run(reader, decode(pieces))
            except Broken as error:  # Raised only at the string's end, which is the same place in every chunking.
                fault = error
            pieces.clear()
        if not inner.ended:
            yield None
    if fault is not None:
        raise fault
    call.repairs.clear()  # Those of the two readers would be in an order that depends on the chunking.
    call.repairs["the arguments were written as a JSON string"] = None


def _read_decoded(scan: Scanner, call: CallBuilder) -> Steps[None]:
    while (char := scan.next_char()) is None:
        yield None
    if char is END and not call.bare:
        call.out.append("{")
        return
    if char != "{":
        raise Broken("the arguments are a string that holds no JSON object")
    scan.back()
    yield from JSON.read_value(scan, call.out, call.repairs, call.limits.depth)
    call.out.pop()
    while (char := scan.next_char()) is None:
        yield None
    if char is not END:
        raise Broken("the arguments are a string that holds more than a JSON object")


class JsonArguments:
    """A JSON object after a name. The call is whole where the object ends."""

    def __init__(self, frame: Frame) -> None:
        self._absent = Stops((CLOSE, frame.closers), (BOUNDARY, frame.boundaries))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        while (token := scan.expect(self._absent)) is None:
            yield None
        if token is OTHER:
            yield from read_arguments(call, scan.next_char() or END)
        else:
            scan.back()
            call.out.append("{")
        call.end()
        return True
