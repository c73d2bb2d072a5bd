"""`{"name": "f", "arguments": {...}}`"""

import json
from functools import cached_property

from unbraid.declaration import JsonCall, spellings
from unbraid.engine.builder import CallBuilder
from unbraid.engine.phrases import Phrase, Step, literal, phrase, word
from unbraid.engine.scanner import END, OTHER, Broken, Scanner, Steps
from unbraid.engine.stops import SPACE, Stops, Token, cores
from unbraid.syntax.frame import CLOSE, Frame
from unbraid.syntax.json_arguments import read_arguments
from unbraid.syntax.json_strings import JSON_STRING, decode
from unbraid.syntax.json_values import JSON
from unbraid.syntax.listing import ListedCalls, read_name, while_offered
from unbraid.syntax.literals import unexpected
from unbraid.syntax.values import ValueReader

_NAME, _ARGUMENTS, _ID, _IGNORED, _OBJECT_END = "name", "arguments", "id", "ignored", "object end"
_OPEN = "open"
_BRACE_IS_NEXT = Step(r"(?=\{)", r"\Z")


class JsonCallReader(ListedCalls):
    def __init__(self, syntax: JsonCall, frame: Frame) -> None:
        super().__init__(frame)
        self._opener = Stops((_OPEN, cores(syntax.open)))
        self._name_is_key = syntax.name_key is None
        self._roles = {"type": _IGNORED, "id": _ID if frame.checks_ids else _IGNORED}
        self._roles |= dict.fromkeys(spellings(syntax.arguments_key), _ARGUMENTS)
        self._roles |= {key: role for key, role in ((syntax.id_key, _ID), (syntax.name_key, _NAME)) if key is not None}
        # Keys are matched as markers, so that a JSON answer is known not to be a call at its first wrong letter.
        keys = [(role, [json.dumps(key, ensure_ascii=False)]) for key, role in self._roles.items()]
        self._members = Stops((_OBJECT_END, "}"), *keys)

    @cached_property
    def _name(self) -> tuple[Step, ...]:
        return SPACE, self._members.step(_NAME), literal(":"), SPACE, literal('"'), word(), literal('"')

    @cached_property
    def _arguments_key(self) -> tuple[Step, ...]:
        return literal(","), SPACE, self._members.step(_ARGUMENTS), literal(":"), SPACE, _BRACE_IS_NEXT

    @cached_property
    def opening(self) -> Phrase:
        return phrase(SPACE, literal("{"), *self._name)

    @cached_property
    def reopening(self) -> Phrase:
        closer, opener = self._after_calls.step(CLOSE), self._opener.step(_OPEN)
        return phrase(SPACE, closer, SPACE, opener, SPACE, literal("{"), *self._name)

    @cached_property
    def _usual_name(self) -> Phrase:
        return phrase(*self._name)

    @cached_property
    def _then_arguments(self) -> Phrase:
        return phrase(*self._arguments_key)

    @cached_property
    def _name_and_arguments(self) -> Phrase:
        return phrase(*self._name, *self._arguments_key)

    def begins_call(self, char: str) -> bool:
        return char == "{"

    def read_call(self, call: CallBuilder) -> Steps[None]:
        return self._read_keyed(call) if self._name_is_key else self._read_object(call)

    def _read_object(self, call: CallBuilder) -> Steps[None]:
        """Read the usual object, a name and then arguments, and leave the rest of any other to `_read_members`."""
        scan, usual = call.scan, self._usual_name
        if call.bare:  # It is not known to be a call until its arguments begin.
            usual = self._name_and_arguments
            usual = usual if (tools := call.tools) is None else while_offered(usual, tuple(tools))
        while (found := scan.phrase(usual)) is None:
            yield usual
        if found:
            call.set_name(found[1])
            while not call.bare and (found := scan.phrase(self._then_arguments)) is None:
                yield self._then_arguments
        if found:
            scan.next_char()
            call.commit()
            yield from read_arguments(call, "{")
            if scan.buffer.startswith("}", scan.pos, scan.end):
                scan.pos += 1
                return
        yield from self._read_members(call, has_arguments=bool(found))

    def _read_members(self, call: CallBuilder, has_arguments: bool) -> Steps[None]:
        has_strangers = False
        char = (yield from _after_member(call.scan)) if call.name else "{"
        while char != "}":
            role, first = yield from self._read_key(call)
            if role is _OBJECT_END:
                if char == ",":
                    call.repairs["there was a trailing comma"] = None
                break
            if role is _NAME:
                if call.name:
                    raise Broken("the call has two names")
                call.set_name((yield from _read_name(call, first)), call.id)
            elif role is _ARGUMENTS and not has_arguments:
                has_arguments = True
                if call.bare and call.name and first == "{":
                    call.commit()
                yield from read_arguments(call, first)
            else:
                value = yield from _skip_value(call, role, first)
                has_strangers |= role is OTHER
                if role is _ID and (first == '"' or value.isdigit()):  # It is too late for a call that has started.
                    call.id = json.loads(value, parse_int=str)
            if call.bare and call.name and has_arguments and not call.ready:
                call.commit()
            char = yield from _after_member(call.scan)
        if not call.name or (call.bare and not has_arguments):
            raise Broken("the call has no name")
        if not has_arguments:
            if has_strangers:  # Running it with `{}` would throw away what the model meant.
                raise Broken("the call has other members, but no arguments")
            call.out.append("{")

    def _read_key(self, call: CallBuilder) -> Steps[tuple[Token, str]]:
        """A member's role, and the first character of its value."""
        scan = call.scan
        while (role := scan.expect(self._members)) is None:
            yield self._members.undecided
        if role is _OBJECT_END:
            return role, END
        if role is OTHER or role is END:
            role = yield from self._other_key(call)
        return role, (yield from _after_key(scan))

    def _other_key(self, call: CallBuilder) -> Steps[Token]:
        if call.bare:
            raise Broken("the object has a member that no call has")
        if (char := call.scan.next_char() or END) != '"':
            raise unexpected(call.scan, char, "a key in double quotes")
        pieces: list[str] = []
        yield from JSON_STRING.read(call.scan, pieces, call.repairs)
        return self._roles.get(decode(pieces), OTHER)

    def _read_keyed(self, call: CallBuilder) -> Steps[None]:
        scan = call.scan
        while (char := scan.next_char()) is None:
            yield None
        call.set_name((yield from _read_name(call, char)))
        char = yield from _after_key(scan)
        if char == "{":
            call.commit()
        yield from read_arguments(call, char)
        for allowed in ((",", "}"), ("}",)):
            while (char := scan.next_char()) is None:
                yield None
            if char not in allowed:
                raise unexpected(scan, char, "the call's closing brace")
            if char == "}":
                break
            call.repairs["there was a trailing comma"] = None
        call.commit()


def _after_key(scan: Scanner) -> Steps[str]:
    """Consume a colon, and return the first character of the value."""
    while (char := scan.next_char()) is None:
        yield None
    if char != ":":
        raise unexpected(scan, char, "a colon")
    while (char := scan.next_char()) is None:
        yield None
    return char


def _after_member(scan: Scanner) -> Steps[str]:
    while (char := scan.next_char()) is None:
        yield None
    if char not in (",", "}"):
        raise unexpected(scan, char, "a comma or the call's closing brace")
    return char


def _read_name(call: CallBuilder, first: str) -> Steps[str]:
    if first != '"':
        raise unexpected(call.scan, first, "the tool's name, as a string")
    return read_name(call, _read_bounded_string(call))


def _read_bounded_string(call: CallBuilder) -> Steps[str]:
    scan = call.scan
    pieces: list[str] = []
    ceiling, own_ceiling = scan.ceiling, scan.base + scan.pos + call.limits.name_length + 1
    scan.set_ceiling(min(ceiling, own_ceiling))
    try:
        yield from JSON_STRING.read(scan, pieces, call.repairs)
    except Broken as error:
        if error.kind == "limit" and own_ceiling <= ceiling:
            error.message = "the tool's name is longer than the limit"
        raise
    scan.set_ceiling(ceiling)
    return decode(pieces)


def _skip_value(call: CallBuilder, role: Token, first: str) -> Steps[str]:
    if role is _ARGUMENTS:
        call.repairs["the call had a second set of arguments, which was left out"] = None
    elif role is OTHER:
        call.repairs["the call had a member besides its name and arguments, which was left out"] = None
    elif call.bare and first in ("{", "["):
        raise unexpected(call.scan, first, "a string")
    pieces: list[str] = []
    yield from ValueReader(JSON, call.scan, pieces, call.repairs, call.limits.depth).read(first)
    return "".join(pieces)
