"""JSON: `{"name": "f", "arguments": {"s": "x"}}`, and arguments alone after a name.

Valid JSON passes through as it was written. What has come whole is checked by the standard library's scanner, and only
the rest is read piece by piece.
"""

import functools
import gc
import json
import re
from collections.abc import Callable
from typing import Any, Final, NamedTuple, NoReturn

from unbraid.declaration import JsonCall
from unbraid.declaration.markers import spellings, written
from unbraid.engine.markers import END, OTHER, Mark, MarkerSet, beginnings
from unbraid.engine.output.call import CallBuilder, Notes
from unbraid.engine.scanner import NEVER, NO_CHAR, Scanner, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.containers import (
    NUMBER,
    PYTHON_CONSTANTS,
    SPACE,
    EscapedString,
    Literals,
    Write,
    escape,
    is_json_word,
    may_end_call,
    read_object,
    read_value,
    read_word,
    unexpected,
)
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters, Reader
from unbraid.engine.syntax.ending import check_nothing_follows, check_unclosed, end_call
from unbraid.engine.syntax.listing import ListedCalls, read_name
from unbraid.tools.json_text import members_of
from unbraid.tools.offered import Tools

# Strings

_HEX: Final = "[0-9a-fA-F]"
_PLAIN: Final = r'[^"\\\x00-\x1f]'
_HIGH: Final = rf"u[dD][89abAB]{_HEX}{{2}}"
_BEGUN: Final = rf"\\(?:u{_HEX}{{0,3}})?"
# A high surrogate waits for what follows it, so that no piece ends in half a pair. The bound keeps `re`'s stack small.
_VALID_RUN: Final = re.compile(
    rf'{_PLAIN}*(?:\\(?:["\\/bfnrt]|(?!{_HIGH}(?:{_BEGUN})?\Z)u{_HEX}{{4}}){_PLAIN}*){{0,1000}}'
)
_UNFINISHED_ESCAPE: Final = re.compile(rf"{_BEGUN}|\\{_HIGH}(?:{_BEGUN})?")
_ESCAPE_OR_CHARACTER: Final = re.compile(rf'\\(?:["\\/bfnrt]|u{_HEX}{{4}})|.', re.DOTALL)


class _JsonString(EscapedString):
    def split(self, text: str) -> tuple[str, str] | None:
        sure = text.removesuffix("\\")
        rest = sure.replace("\\n", " ").replace('\\"', " ")  # Nearly all escapes are these two.
        if "\\" in rest or '"' in rest or not rest.isprintable():
            return super().split(text)
        return sure, text[len(sure) :]

    def read_irregular(self, scan: Scanner, notes: Notes) -> str:
        text = scan.consume(_ESCAPE_OR_CHARACTER)
        if len(text) > 1:
            return text
        if text == "\\":  # `"\d+"` keeps its backslash.
            notes.add_invalid_escape()
        notes.add(Slip.INVALID_ESCAPE if text == "\\" else Slip.RAW_CONTROL_CHARACTER)
        return escape(text)


_STRING: Final = _JsonString('"', _VALID_RUN, _UNFINISHED_ESCAPE)


def decode(inside: str) -> str:
    """The value of what stands between the quotes of a valid string."""
    return str(json.loads(f'"{inside}"')) if "\\" in inside else inside


def _read_string(literals: Literals, quote: str, call: CallBuilder) -> Steps[str]:
    """The value of the string that begins with the next character."""
    pieces: list[str] = []
    yield from literals.read_scalar(quote, call.scan, pieces.append, call.notes)
    return decode("".join(pieces)[1:-1])


# Values


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


# As pairs, since in a dict a repeated key would hide the depth of its first value.
_scan_value: Final[Callable[[str, int], tuple[Any, int]]] = vars(
    json.JSONDecoder(parse_constant=_refuse, object_pairs_hook=tuple)
)["scan_once"]
_PLAIN_MEMBER: Final = rf'"{_PLAIN}*"{SPACE}:{SPACE}(?:"{_PLAIN}*"|{NUMBER}|true|false|null)(?={SPACE}[,}}])'
_PLAIN_MEMBERS: Final = re.compile(rf"{_PLAIN_MEMBER}(?:{SPACE},{SPACE}{_PLAIN_MEMBER}){{0,100}}")
_HAS_CLOSING_BRACKET: Final = re.compile(r"[^\]}]{0,256}[\]}]|.{256}", re.DOTALL)


def _end_of_container(depth: int, text: str, start: int) -> int:
    """Where the closing bracket of a valid object or list is, if that certainly has at most `depth` levels."""
    try:
        value, end = _scan_value(text, start)
    except (ValueError, StopIteration, RecursionError):
        return NEVER
    if end - start <= 2 * depth or text.count("{", start, end) + text.count("[", start, end) <= depth:
        return end - 1
    level = [value]
    for _ in range(depth):  # An object counts twice, for its pairs.
        level = gc.get_referents(*level)  # all that they hold, with no loop in Python
        if not level:
            return end - 1
    return NEVER


class _JsonLiterals(Literals):
    def read_scalar(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        if char != '"':
            write((yield from read_json_word(scan, notes)))
            return
        scan.advance()
        write('"')
        yield from _STRING.read(scan, write, notes)
        scan.advance()
        write('"')

    def read_key(self, char: str, scan: Scanner, write: Write, notes: Notes) -> Steps[None]:
        if char != '"':
            raise unexpected(char, "a key in double quotes")
        return self.read_scalar(char, scan, write, notes)

    def whole_container(self, scan: Scanner, depth: int) -> str:
        if not scan.match(_HAS_CLOSING_BRACKET):  # The library's error costs more than reading a few members.
            return ""
        return scan.scan_whole_value(functools.partial(_end_of_container, depth))

    def whole_members(self, scan: Scanner) -> str:
        return scan.consume(_PLAIN_MEMBERS)


JSON: Final = _JsonLiterals({"{": "}", "[": "]"}, ('"',))


def read_json_word(scan: Scanner, notes: Notes) -> Steps[str]:
    word = yield from read_word(scan)
    if word in PYTHON_CONSTANTS:
        notes.add(Slip.PYTHON_CONSTANT)
        return PYTHON_CONSTANTS[word]
    if not is_json_word(word):
        raise MalformedCall(Fault.BAD_SYNTAX, "expected a value")
    return word


# Arguments


class JsonArguments(Reader):
    """An object after a name: `[TOOL_CALLS]f[ARGS]{"s": "x"}`."""

    def __init__(self, delimiters: Delimiters) -> None:
        self._delimiters = delimiters

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        if call.is_committed and call.awaits_arguments(self._delimiters.may_end_bracketed()):
            yield None
        mark = yield from call.scan.peek_marker(self._delimiters.call_end)
        if mark is OTHER:
            yield from read_arguments(call, (yield from call.scan.peek()))
            yield from check_nothing_follows(call, self._delimiters)
        else:
            call.write("{")
            if mark is not CLOSE:
                yield from check_unclosed(call, self._delimiters, has_arguments=False)
        yield from end_call(call, self._delimiters)
        return None


def read_arguments(call: CallBuilder, first: str, literals: Literals = JSON) -> Steps[None]:
    """Read an object, an object encoded in a string, or null. `first` is the character that comes next."""
    if first == "{":
        if call.is_committed:
            call.read_part(may_end_call)
        return read_object(literals, call.scan, call)
    if first == '"':
        return _read_encoded(call)
    if first in ("n", "N") and not call.is_markerless:
        return _read_null(call)
    raise unexpected(first, "the arguments, as a JSON object")


def _read_null(call: CallBuilder) -> Steps[None]:
    yield from read_json_word(call.scan, call.notes)
    call.write("{")


def _read_encoded(call: CallBuilder) -> Steps[None]:
    """`"{\\"s\\": \\"x\\"}"` streams too: the string's text is decoded, and fed to a second scanner."""
    call.scan.advance()
    inner = Scanner()
    inner.set_limit(NEVER - 1)
    reader = _read_decoded(inner, call)
    pieces: list[str] = []
    faults: list[MalformedCall] = []
    while not inner.ended:
        try:
            if _STRING.try_read(call.scan, pieces.append, call.notes):
                call.scan.advance()
                inner.close(cut=False)
        finally:
            try:
                inner.run(reader, decode("".join(pieces)))
            except MalformedCall as error:  # Raised only at the string's end, the same place in every chunking.
                faults.append(error)
            pieces.clear()
        if not inner.ended:
            yield None
    if faults:
        raise faults[0]
    call.notes.clear()  # Those of the two readers would be in an order that depends on the chunking.
    call.notes.add(Slip.ENCODED_ARGUMENTS)


def _read_decoded(scan: Scanner, call: CallBuilder) -> Steps[None]:
    first = yield from scan.peek_char()
    if first == NO_CHAR and not call.is_markerless:
        call.write("{")
        return
    if first != "{":
        raise MalformedCall(Fault.BAD_SYNTAX, "the arguments are a string that holds no JSON object")
    yield from read_object(JSON, scan, call)
    if (yield from scan.peek_char()) != NO_CHAR:
        raise MalformedCall(Fault.BAD_SYNTAX, "the arguments are a string that holds more than a JSON object")


# Calls

_NAME: Final = Mark("the name's key")
_ARGUMENTS: Final = Mark("the arguments' key")
_ID: Final = Mark("the id's key")
_IGNORED: Final = Mark("a key that calls may have")
_OBJECT_END: Final = Mark("the object's end")
_LONGEST_PLAIN_NAME: Final = 64
_GAP: Final = r"[ \n]{0,32}"


class _Other(NamedTuple):
    """A member beside the name and the arguments."""

    role: Mark
    key: str
    value: str
    follows_arguments: bool

    def may_be_argument(self, call: CallBuilder) -> bool:
        """`{"table": "users"}, "where": "id = 7"}` must not run without its `where`."""
        given = members_of(call.arguments())
        if self.role is _ARGUMENTS:
            return not self.value.startswith("{") or not set(members_of(self.value)) <= set(given)
        if (self.key, self.value) == ("type", '"function"') or (self.key, self.value) in given:
            return False
        if self.role is OTHER and self.follows_arguments:
            return call.schema().allows(self.key)
        may_be_misplaced = self.role is OTHER or self.follows_arguments
        return may_be_misplaced and call.schema().declares(self.key) and self.key not in dict(given)


class JsonCallReader(ListedCalls):
    def __init__(self, syntax: JsonCall, delimiters: Delimiters, literals: Literals) -> None:
        super().__init__(delimiters)
        self._literals = literals
        self._name_is_key = syntax.name_key is None
        self._roles = {"type": _IGNORED, "id": _ID if delimiters.checks_ids else _IGNORED}
        self._roles.update(dict.fromkeys(spellings(syntax.arguments_key), _ARGUMENTS))
        if syntax.id_key is not None:
            self._roles[syntax.id_key] = _ID
        if syntax.name_key is not None:
            self._roles[syntax.name_key] = _NAME
        # Keys are matched as markers, so that a JSON answer is known not to be a call at its first wrong letter.
        keys = [(role, [mark + escape(key) + mark for mark in literals.quotes]) for key, role in self._roles.items()]
        self._keys = MarkerSet((_OBJECT_END, "}"), *keys)
        name_key = self._keys.pattern_of(_NAME)
        self._plain_name = re.compile(rf'\{{{SPACE}{name_key}:{SPACE}"([\w.-]{{1,{_LONGEST_PLAIN_NAME}}})"')
        self._then_arguments = re.compile(rf",{SPACE}{self._keys.pattern_of(_ARGUMENTS)}:{SPACE}(?=\{{)")
        self._arguments_key = re.compile(re.escape(f', "{written(syntax.arguments_key)}": '))
        self._past_name = re.compile("")
        self._up_to_arguments = re.compile("(?!)")
        if syntax.name_key is not None:
            opening = [_GAP, r"\[?", _GAP, r"\{", _GAP]
            name = [*_key_steps(syntax.name_key), '"', rf"(?P<name>[\w.-]{{0,{_LONGEST_PLAIN_NAME}}})", '"']
            typed = [*opening, *_key_steps("type"), '"', r"\w{0,32}", '"', ",", _GAP, '"', "(?!)"]
            arguments = [",", _GAP, *_key_steps(written(syntax.arguments_key)), r"\{"]
            self._past_name = re.compile(f"(?!{beginnings(opening + name)})")
            self._up_to_arguments = re.compile(f"{beginnings(opening + name + arguments)}|{beginnings(typed)}")
        # A quote that closes a string other than the name's key, or what cannot stand before the name.
        self._may_end_name = re.compile(rf'(?<![\s{{:])(?<!"{re.escape(syntax.name_key or "")})"|[^\w\s{{":.-]').search

    def begins_call(self, char: str) -> bool:
        return char == "{"

    def opening_test(self, call: CallBuilder) -> Callable[[str], object]:
        if not call.is_markerless:
            return self._past_name.match
        # With no marker, the call cannot start before its arguments do.
        return functools.partial(self._is_past_opening, call.tools)

    def _is_past_opening(self, tools: Tools, text: str) -> bool:
        begun = self._up_to_arguments.match(text)
        if begun is None:
            return True
        name = begun["name"]
        return bool(name and tools.lacks(name) and not tools.has_name_beginning(name))

    def read_call(self, call: CallBuilder) -> Steps[None]:
        return self._read_keyed(call) if self._name_is_key else self._read_object(call)

    def _read_object(self, call: CallBuilder) -> Steps[None]:
        scan = call.scan
        has_arguments = False
        others: list[_Other] = []
        char = "{"
        if self._takes_plain_name(call):
            if call.is_committed and call.awaits_arguments(may_end_call, self._arguments_key):
                yield None
            if scan.consume(self._then_arguments):
                has_arguments = True
                if call.is_markerless:
                    call.commit()
                    if call.awaits_arguments(may_end_call):
                        yield None
                yield from read_arguments(call, "{", self._literals)
            char = yield from _after_member(scan)
        else:
            scan.advance()
            call.read_part(None if call.is_markerless else self._may_end_name)
        while char != "}":
            role, key = yield from self._read_key(call)
            if role is _OBJECT_END:
                if char == ",":
                    call.notes.add(Slip.TRAILING_COMMA)
                break
            first = yield from _after_key(scan)
            if role is _NAME:
                yield from _read_name(self._literals, call, first)
            elif role is _ARGUMENTS and not has_arguments:
                if call.is_markerless and call.name and first == "{":
                    call.commit()
                yield from read_arguments(call, first, self._literals)
            else:
                value = yield from _read_other(self._literals, call, role, first)
                others += [] if role is _ID else [_Other(role, key, value, has_arguments)]
            has_arguments = has_arguments or role is _ARGUMENTS
            if call.is_markerless and call.name and has_arguments and not call.is_committed:
                call.commit()
            char = yield from _after_member(scan)
        if others or not (call.name and has_arguments):
            _check_members(call, others, has_arguments=has_arguments)

    def _takes_plain_name(self, call: CallBuilder) -> bool:
        """Read `{"name": "f"` in one step, if it has come whole and the name is nothing out of the way."""
        found = call.scan.match(self._plain_name)
        if found is None or call.tools.lacks(found[1]) or len(found[1]) > call.limits.name_length:
            return False
        call.scan.advance(len(found[0]))
        _set_name(call, found[1])
        return True

    def _read_key(self, call: CallBuilder) -> Steps[tuple[Mark, str]]:
        """A member's role, which is `OTHER` for a member that no call has, and its key."""
        scan = call.scan
        role = yield from scan.peek_marker(self._keys)
        if role is not OTHER and role is not END:
            return role, scan.take()[1:-1]
        if call.is_markerless:
            raise MalformedCall(Fault.BAD_SYNTAX, "the object has a member that no call has")
        char = yield from scan.peek()
        if char not in self._literals.quotes:
            raise unexpected(char, "a key in double quotes")
        key = yield from _read_string(self._literals, char, call)
        return self._roles.get(key, OTHER), key

    def _read_keyed(self, call: CallBuilder) -> Steps[None]:
        """`{"f": {…}}`"""
        scan = call.scan
        scan.advance()
        yield from _read_name(self._literals, call, (yield from scan.peek_char()))
        first = yield from _after_key(scan)
        if first == "{":
            call.commit()
        yield from read_arguments(call, first, self._literals)
        char = yield from scan.peek_char()
        if char == ",":
            call.notes.add(Slip.TRAILING_COMMA)
            scan.advance()
            char = yield from scan.peek_char()
        if char != "}":
            raise unexpected(char, "the call's closing brace")
        scan.advance()
        call.commit()


def _key_steps(key: str) -> list[str]:
    return [*map(re.escape, json.dumps(key)), ":", _GAP]


def _check_members(call: CallBuilder, others: list[_Other], *, has_arguments: bool) -> None:
    if not call.name or (call.is_markerless and not has_arguments):
        raise MalformedCall(Fault.BAD_NAME)
    if not has_arguments:
        # To run `{"name": "f", "path": "a"}` with `{}` would throw away what the model meant.
        if any(other.role is OTHER for other in others):
            raise MalformedCall(Fault.BAD_SYNTAX, "the call has other members, but no arguments")
        call.write("{")
    if any(other.may_be_argument(call) for other in others):
        raise MalformedCall(Fault.LEFT_OVER, "an argument stands outside the call's arguments")


def _after_key(scan: Scanner) -> Steps[str]:
    """Consume a colon, and see the first character of the value."""
    char = yield from scan.peek_char()
    if char != ":":
        raise unexpected(char, "a colon")
    scan.advance()
    return (yield from scan.peek_char())


def _after_member(scan: Scanner) -> Steps[str]:
    """Consume a comma or a closing brace."""
    char = yield from scan.peek_char()
    if char not in (",", "}"):
        raise unexpected(char, "a comma or the call's closing brace")
    scan.advance()
    return char


def _read_name(literals: Literals, call: CallBuilder, first: str) -> Steps[None]:
    if call.name:
        call.scan.advance(len(first))
        raise MalformedCall(Fault.BAD_SYNTAX, "the call has two names")
    if first not in literals.quotes:
        raise unexpected(first, "the tool's name, as a string")
    _set_name(call, (yield from read_name(call, _read_bounded_string(literals, first, call), call.scan.offset + 1)))


def _set_name(call: CallBuilder, name: str) -> None:
    call.set_name(name)
    if call.is_committed:
        call.read_part(may_end_call)


def _read_bounded_string(literals: Literals, quote: str, call: CallBuilder) -> Steps[str]:
    scan = call.scan
    call_limit = scan.limit
    name_limit = scan.offset + call.limits.name_length + 2
    scan.set_limit(min(call_limit, name_limit))
    try:
        name = yield from _read_string(literals, quote, call)
    except MalformedCall as error:
        if error.is_limit and name_limit <= call_limit:
            raise MalformedCall(Fault.NAME_TOO_LONG) from None
        raise
    scan.set_limit(call_limit)
    return name


def _read_other(literals: Literals, call: CallBuilder, role: Mark, first: str) -> Steps[str]:
    """The value of a member that is neither the name nor the arguments, as JSON."""
    if role is _ARGUMENTS or role is OTHER:
        call.notes.add(Slip.EXTRA_MEMBER)
    elif call.is_markerless and first in ("{", "["):  # `{"type": {…}}` is somebody's data.
        raise unexpected(first, "a string")
    pieces: list[str] = []
    yield from read_value(literals, call.scan, pieces.append, call.notes, call.limits.depth)
    value = "".join(pieces)
    if role is _ID and (value.startswith('"') or value.isdigit()):
        call.set_id(json.loads(value, parse_int=str))
    return value
