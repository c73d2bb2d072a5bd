"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

import re
from json.encoder import encode_basestring

from unbraid.declaration import Tagged, written
from unbraid.engine.builder import CallBuilder
from unbraid.engine.lanes import Doze
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token, cores
from unbraid.schema import UNKNOWN
from unbraid.syntax import entities
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.json_arguments import read_arguments
from unbraid.syntax.raw_string import RawString
from unbraid.syntax.raw_value import UNCLOSED_VALUE, raw_value

_KEY, _FLAG, _VALUE, _VALUE_END = "key", "flag", "value", "value end"
_OUTER_CLOSE, _LINE_OPENER, _OBJECT = "outer close", "line opener", "object"
_LONGEST_DOZE = 32
_NEWLINE = re.compile("\r?\n")
_HALF_A_NEWLINE = re.compile("\r?")


class TaggedArguments:
    def __init__(self, syntax: Tagged, frame: Frame, escaped_names: bool = False) -> None:
        self._syntax = syntax
        self._frame = frame
        self._escaped_names = escaped_names
        self._padded = written(syntax.value_close).startswith("\n")
        keys, flag = cores(syntax.key_open), syntax.flag
        between = (_KEY, keys), (CLOSE, frame.closers), (BOUNDARY, frame.boundaries)
        self._between = Stops(*between)
        self._first = Stops(*between, (_OBJECT, "{")) if syntax.or_json else self._between
        misplaced = BOUNDARY, (*keys, *frame.closers, *frame.boundaries)
        self._key_end = Stops((_FLAG, cores(flag.open) if flag else ()), (_VALUE, cores(syntax.value_open)), misplaced)
        self._flag_end = Stops((_VALUE, cores(flag.close) if flag else ()), misplaced)
        after_section = (*frame.next_calls, *frame.turn_markers)
        # A closing tag in a value is markup only if one of these comes next, or the end of the output.
        self._followers = {
            _VALUE_END: self._between,
            CLOSE: Stops((BOUNDARY, (*frame.outer_closers, *after_section))),
            _OUTER_CLOSE: Stops((BOUNDARY, after_section)),
        }
        next_calls = frame.wrapped_calls if syntax.whole_lines else frame.next_calls
        self._in_value = Stops(
            (_VALUE_END, cores(syntax.value_close)),
            (CLOSE, frame.closers),
            (_OUTER_CLOSE, [closer for closer in frame.outer_closers if closer not in frame.turn_markers]),
            (_LINE_OPENER, (*keys, *next_calls) if self._padded else ()),
            *(entities.STOPS if syntax.xml_escapes else ()),
        )
        # Between values nothing can be sent before a value begins or the call ends.
        value_openers = cores(syntax.value_open, flag.close if flag else ())
        ends = Stops((OTHER, (*value_openers, *frame.closers, *frame.outer_closers, *frame.turn_markers, "{")))
        self._in_tag = Doze(ends.last_characters, _LONGEST_DOZE)

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan, out = call.scan, call.out
        while (token := scan.expect(self._first)) is None:
            yield self._in_tag
        if token is _OBJECT:
            yield from read_arguments(call, "{")
            call.end()
            return True
        out.append("{")
        schema, separator = None, ""
        while token is _KEY:
            key, is_string = yield from self._read_key(call)
            out.append(f"{separator}{encode_basestring(key)}: ")
            separator = ", "
            if is_string is None:
                schema = schema or call.schema()
            member = schema.member(key) if schema and is_string is None else UNKNOWN
            start = scan.base + scan.pos
            token = yield from self._read_value(call, raw_value(call, member, call.limits.depth - 1, is_string), start)
        return self._frame.end_call(call, token)

    def _read_key(self, call: CallBuilder) -> Steps[tuple[str, bool | None]]:
        """The key, and whether a flag makes its value a string; `None` leaves that to the schema."""
        scan, flag, is_string = call.scan, self._syntax.flag, None
        key, token = yield from scan.field(self._key_end, call.limits.name_length)
        if token is _FLAG and flag:
            scan.take()
            word, token = yield from scan.field(self._flag_end, call.limits.name_length)
            word = word.strip(WHITESPACE)
            if word == flag.string or word in ((flag.other,) if flag.other else _JSON_TYPES):
                is_string = word == flag.string
        if token is TOO_LONG:
            raise Broken("an argument's name is longer than the limit", "limit")
        key = key.strip(WHITESPACE)
        if token is not _VALUE or "\n" in key:
            raise Broken("an argument's name is not followed by its value")
        scan.take()
        return entities.decode_attribute(key) if self._escaped_names else key, is_string

    def _read_value(self, call: CallBuilder, value: RawString, value_start: int) -> Steps[Token]:
        """Read a value, and return what `expect` finds after it."""
        scan = call.scan
        if self._padded:
            while scan.waits_for(_HALF_A_NEWLINE):
                yield None
            value.pad(scan.consume(_NEWLINE))
        while True:
            token = yield from value.read(scan, self._in_value)
            if token is END:
                raise Broken("a value never ends")
            if token is entities.CDATA or token is entities.ENTITY:
                yield from entities.read(scan, token, value)
            elif not value.starts_line and (token is _LINE_OPENER or (self._syntax.whole_lines and self._padded)):
                value.write(scan.take())
            elif token is _LINE_OPENER:
                break
            else:
                start, closer = scan.offset, scan.take()
                while (follower := scan.expect(self._followers[token])) is None:
                    yield self._in_tag if scan.pos < scan.end else None
                if follower is OTHER:
                    scan.rewind(start + len(closer))
                    value.write(closer)
                elif token is _VALUE_END:
                    self._frame.check_quoted_value(call, value_start, start)
                    value.finish()
                    return follower
                else:
                    scan.rewind(start)
                    break
        if call.on_trial:  # Such a value may have run over the end of the reasoning or of the fence.
            raise Broken(UNCLOSED_VALUE)
        call.repairs[UNCLOSED_VALUE] = None
        value.finish()
        while (token := scan.expect(self._between)) is None:
            yield None
        return token


_JSON_TYPES = ("number", "integer", "boolean", "null", "object", "array")
