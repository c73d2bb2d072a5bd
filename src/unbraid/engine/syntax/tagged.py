"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

import re
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.syntax.delimiters import KEY_TOO_LONG, Delimiters, Reader
from unbraid.engine.syntax.entities import CDATA, ENTITY, decode_attribute, read_escape
from unbraid.engine.syntax.fast_tagged import UsualTags, key_or_closer
from unbraid.engine.syntax.json_arguments import read_arguments
from unbraid.engine.syntax.raw_string import RawString
from unbraid.engine.syntax.raw_value import ENDLESS_VALUE, UNCLOSED_VALUE, raw_value
from unbraid.engine.syntax.tags import FLAG, KEY, LINE_OPENER, OBJECT, VALUE, VALUE_END, Key, TagSets
from unbraid.tools.schema import UNKNOWN, Schema

_JSON_TYPES: Final = ("number", "integer", "boolean", "null", "object", "array")
_NEWLINE: Final = re.compile("\r?\n")
_HALF_A_NEWLINE: Final = re.compile("\r?")


class TaggedArguments(Reader):
    def __init__(self, syntax: Tagged, delimiters: Delimiters, escaped_names: bool = False) -> None:
        self._syntax = syntax
        self._delimiters = delimiters
        self._escaped_names = escaped_names
        self._tags = TagSets(syntax, delimiters)
        self._usual = UsualTags(syntax, self._tags)
        self._is_string: dict[str, bool] = {}
        """By a flag's word. Any other word leaves the type to the schema."""
        if syntax.flag:
            self._is_string = dict.fromkeys((syntax.flag.other,) if syntax.flag.other else _JSON_TYPES, False)
            self._is_string[syntax.flag.string] = True

    def read(self, call: CallBuilder) -> Steps[bool]:
        found = yield from call.scan.usual(self._usual.up_to_value)
        if found is not None:
            following = key_or_closer(found)
        else:
            mark = yield from call.scan.expect(self._tags.first)
            if mark is OBJECT:
                yield from read_arguments(call, "{")
                call.end()
                return True
            following = mark
        call.out.append("{")
        schema: Schema | None = None
        separator = ""
        while True:
            if following is KEY:
                following = yield from self._read_key(call)
            if isinstance(following, Mark):
                return self._delimiters.end_call(call, following)
            key = following
            call.out.append(f"{separator}{encode_basestring(key.name)}: ")
            separator = ", "
            is_string = self._is_string.get(key.flag)
            member = UNKNOWN
            if is_string is None:
                schema = schema or call.schema()
                member = schema.member(key.name)
            value = raw_value(
                call, member, call.limits.depth - 1, is_string, key.newline if self._tags.is_padded else None
            )
            following = yield from self._read_value(call, value, bool(key.newline))

    def _read_key(self, call: CallBuilder) -> Steps[Key]:
        scan = call.scan
        flag = newline = ""
        name, mark = yield from scan.field(self._tags.key_end, call.limits.name_length)
        if mark is FLAG:
            scan.take()
            flag, mark = yield from scan.field(self._tags.flag_end, call.limits.name_length)
        if mark is TOO_LONG:
            raise Broken(KEY_TOO_LONG, "limit")
        name = name.strip(WHITESPACE)
        if mark is not VALUE or "\n" in name:
            raise Broken("an argument's name is not followed by its value")
        scan.take()
        if self._tags.is_padded:
            while scan.waits_for(_HALF_A_NEWLINE):
                yield None
            newline = scan.consume(_NEWLINE)
        return Key(decode_attribute(name) if self._escaped_names else name, flag.strip(WHITESPACE), newline)

    def _read_value(self, call: CallBuilder, value: RawString, on_new_line: bool) -> Steps[Key | Mark]:
        """Read a value, and return what follows it."""
        scan = call.scan
        tags = self._tags
        value_start = scan.offset
        if call.tentative is None:
            found = yield from self._usual.read_value(scan, value)
            if found is not None:
                _finish(scan, value, scan.offset - len(found[0].removeprefix("\n")))
                return key_or_closer(found)
        while True:
            mark = yield from value.read(scan, tags.in_value, self._usual.after_value)
            starts_line = value.ends_in_newline() or (on_new_line and scan.offset == value_start)
            needs_line_start = mark is LINE_OPENER or (self._syntax.whole_lines and tags.is_padded)
            if mark is END:
                raise Broken(ENDLESS_VALUE)
            if mark is CDATA or mark is ENTITY:
                yield from read_escape(scan, mark, value)
            elif needs_line_start and not starts_line:
                value.write(scan.take())
            elif mark is LINE_OPENER:
                break
            else:
                start = scan.offset
                closer = scan.take()
                follower = yield from scan.expect(tags.followers[mark])
                if follower is OTHER:
                    scan.rewind(start + len(closer))
                    value.write(closer)
                elif mark is VALUE_END:
                    self._delimiters.check_quoted_value(call, value_start, start)
                    _finish(scan, value, start)
                    return follower
                else:
                    scan.rewind(start)
                    break
        if call.tentative is not None:  # Such a value may have run over the end of the reasoning or of the fence.
            raise Broken(UNCLOSED_VALUE)
        call.repairs.note(UNCLOSED_VALUE)
        value.finish()
        return (yield from scan.expect(tags.between))


def _finish(scan: Scanner, value: RawString, closer: int) -> None:
    try:
        value.finish()
    except Broken:  # The fault is at the closing tag, however far beyond it the scanner has looked.
        scan.rewind(closer)
        raise
