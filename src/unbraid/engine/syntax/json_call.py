"""`{"name": "f", "arguments": {...}}`"""

import json
from typing import Final, NamedTuple

from unbraid.declaration import JsonCall
from unbraid.declaration.markers import spellings, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.scanning.usual_markup import Step
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters
from unbraid.engine.syntax.fast_json_call import FirstKeys, UsualObject
from unbraid.engine.syntax.json_arguments import read_arguments
from unbraid.engine.syntax.json_strings import JSON_STRING, decode
from unbraid.engine.syntax.json_values import JSON
from unbraid.engine.syntax.listing import ListedCalls, read_name
from unbraid.engine.syntax.literals import unexpected
from unbraid.engine.syntax.values import read_value
from unbraid.tools.json_text import members_of

_OPENER: Final = Mark("the call's opener")
_NAME: Final = Mark("the name's key")
_ARGUMENTS: Final = Mark("the arguments' key")
_ID: Final = Mark("the id's key")
_IGNORED: Final = Mark("a key that calls may have")
_OBJECT_END: Final = Mark("the object's end")


class _Other(NamedTuple):
    """A member beside the name and the arguments."""

    role: Mark
    key: str
    value: str
    follows_arguments: bool

    def may_be_argument(self, call: CallBuilder) -> bool:
        """`{"table": "users"}, "where": "id = 7"}` must not run without its `where`."""
        arguments = call.arguments()
        if self.role is _ARGUMENTS:
            return not self.value.startswith("{") or not set(members_of(self.value)) <= set(members_of(arguments))
        if (self.key, self.value) in (("type", '"function"'), *members_of(arguments)):
            return False
        if self.role is OTHER and self.follows_arguments:
            return call.schema().allows(self.key)
        is_given = self.key in dict(members_of(arguments))
        return (self.role is OTHER or self.follows_arguments) and call.schema().declares(self.key) and not is_given


class JsonCallReader(ListedCalls):
    def __init__(self, syntax: JsonCall, delimiters: Delimiters) -> None:
        super().__init__(delimiters)
        self._name_is_key = syntax.name_key is None
        self._roles = {"type": _IGNORED, "id": _ID if delimiters.checks_ids else _IGNORED}
        self._roles.update(dict.fromkeys(spellings(syntax.arguments_key), _ARGUMENTS))
        if syntax.id_key is not None:
            self._roles[syntax.id_key] = _ID
        if syntax.name_key is not None:
            self._roles[syntax.name_key] = _NAME
        # Keys are matched as markers, so that a JSON answer is known not to be a call at its first wrong letter.
        keys = [(role, [json.dumps(key, ensure_ascii=False)]) for key, role in self._roles.items()]
        self._members = MarkerSet((_OBJECT_END, "}"), *keys)
        opener = MarkerSet((_OPENER, stripped_spellings(syntax.open)))
        self._first_keys = FirstKeys(self._members, self._members.step(_IGNORED))
        self._usual = UsualObject(
            self._members.step(_NAME),
            self._members.step(_ARGUMENTS),
            delimiters.call_end.step(CLOSE),
            opener.step(_OPENER),
        )

    def usual_start(self, bare: bool) -> list[Step]:
        return self._usual.start + (self._usual.then_arguments if bare else [])

    def opening(self) -> MarkupPath:
        return self._usual.opening

    def reopening(self) -> MarkupPath:
        return self._usual.reopening

    def begins_call(self, char: str) -> bool:
        return char == "{"

    def may_go_on(self, text: str, start: int) -> bool | None:
        return self._name_is_key or self._first_keys.may_be_a_calls(text, start)

    def read_call(self, call: CallBuilder) -> Steps[None]:
        return self._read_keyed(call) if self._name_is_key else self._read_object(call)

    def _read_object(self, call: CallBuilder) -> Steps[None]:
        has_arguments = yield from self._usual.read_name_and_arguments(call)
        if has_arguments and call.scan.available() and call.scan.accept("}"):
            return
        others: list[_Other] = []
        char = (yield from _after_member(call.scan)) if call.name else "{"
        while char != "}":
            role, key = yield from self._read_key(call)
            if role is _OBJECT_END:
                if char == ",":
                    call.repairs.note(Slip.TRAILING_COMMA)
                break
            value = yield from _read_member(call, role, has_arguments)
            if value is not None and role is not _ID:
                others.append(_Other(role, key, value, follows_arguments=has_arguments))
            has_arguments = has_arguments or role is _ARGUMENTS
            if call.bare and call.name and has_arguments and not call.ready:
                call.commit()
            char = yield from _after_member(call.scan)
        if not call.name or (call.bare and not has_arguments):
            raise Broken(Fault.BAD_NAME)
        if not has_arguments:
            if any(
                other.role is OTHER for other in others
            ):  # Running it with `{}` would throw away what the model meant.
                raise Broken(Fault.BAD_SYNTAX, "the call has other members, but no arguments")
            call.out.append("{")
        if any(other.may_be_argument(call) for other in others):
            raise Broken(Fault.LEFT_OVER, "an argument stands outside the call's arguments")

    def _read_key(self, call: CallBuilder) -> Steps[tuple[Mark, str]]:
        """A member's role, which is `OTHER` for a member that no call has, and its key."""
        scan = call.scan
        role = yield from scan.expect(self._members)
        if role is not OTHER and role is not END:
            return role, scan.since(scan.marker_start())[1:-1]
        if call.bare:
            raise Broken(Fault.BAD_SYNTAX, "the object has a member that no call has")
        char = yield from scan.char()
        if char != '"':
            raise unexpected(scan, char, "a key in double quotes")
        pieces: list[str] = []
        yield from JSON_STRING.read(scan, pieces, call.repairs)
        return self._roles.get(decode(pieces), OTHER), decode(pieces)

    def _read_keyed(self, call: CallBuilder) -> Steps[None]:
        """`{"f": {...}}`"""
        scan = call.scan
        char = yield from scan.char()
        yield from _read_name(call, char)
        char = yield from _after_key(scan)
        if char == "{":
            call.commit()
        yield from read_arguments(call, char)
        char = yield from scan.char()
        if char == ",":
            call.repairs.note(Slip.TRAILING_COMMA)
            char = yield from scan.char()
        if char != "}":
            raise unexpected(scan, char, "the call's closing brace")
        call.commit()


def _read_member(call: CallBuilder, role: Mark, has_arguments: bool) -> Steps[str | None]:
    """Returns the value of a member that is neither the name nor the arguments."""
    first = yield from _after_key(call.scan)
    if role is _NAME:
        if call.name:
            raise Broken(Fault.BAD_SYNTAX, "the call has two names")
        yield from _read_name(call, first)
    elif role is _ARGUMENTS and not has_arguments:
        if call.bare and call.name and first == "{":
            call.commit()
        yield from read_arguments(call, first)
    else:
        value = yield from _skip_value(call, role, first)
        if role is _ID and (first == '"' or value.isdigit()):
            call.set_id(json.loads(value, parse_int=str))
        return value
    return None


def _after_key(scan: Scanner) -> Steps[str]:
    """Consume a colon, and then the first character of the value."""
    char = yield from scan.char()
    if char != ":":
        raise unexpected(scan, char, "a colon")
    return (yield from scan.char())


def _after_member(scan: Scanner) -> Steps[str]:
    char = yield from scan.char()
    if char not in (",", "}"):
        raise unexpected(scan, char, "a comma or the call's closing brace")
    return char


def _read_name(call: CallBuilder, first: str) -> Steps[None]:
    if first != '"':
        raise unexpected(call.scan, first, "the tool's name, as a string")
    name = yield from read_name(call, _read_bounded_string(call))
    call.set_name(name)


def _read_bounded_string(call: CallBuilder) -> Steps[str]:
    scan = call.scan
    pieces: list[str] = []
    call_ceiling = scan.ceiling
    name_ceiling = scan.offset + call.limits.name_length + 1
    scan.set_ceiling(min(call_ceiling, name_ceiling))
    try:
        yield from JSON_STRING.read(scan, pieces, call.repairs)
    except Broken as error:
        if error.kind == "limit" and name_ceiling <= call_ceiling:
            raise Broken(Fault.NAME_TOO_LONG) from None
        raise
    scan.set_ceiling(call_ceiling)
    return decode(pieces)


def _skip_value(call: CallBuilder, role: Mark, first: str) -> Steps[str]:
    if role is _ARGUMENTS or role is OTHER:
        call.repairs.note(Slip.EXTRA_MEMBER)
    elif call.bare and first in ("{", "["):
        raise unexpected(call.scan, first, "a string")
    pieces: list[str] = []
    call.scan.back()
    yield from read_value(JSON, call.scan, pieces, call.repairs, call.limits.depth)
    return "".join(pieces)
