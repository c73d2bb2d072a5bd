"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

import re
from functools import cached_property
from json.encoder import encode_basestring

from unbraid.declaration import Tagged, written
from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token, cores
from unbraid.schema import UNKNOWN
from unbraid.syntax import entities
from unbraid.syntax.frame import BOUNDARY, CLOSE, MISSING_CLOSER, Frame
from unbraid.syntax.json_values import read_arguments
from unbraid.syntax.raw_value import UNCLOSED_VALUE, RawValue

_KEY, _FLAG, _VALUE, _VALUE_END = "key", "flag", "value", "value end"
_OUTER_CLOSE, _LINE_OPENER, _OBJECT = "outer close", "line opener", "object"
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
        self._in_value = self._value_stops("\n")

    @cached_property
    def _in_value_crlf(self) -> Stops:
        return self._value_stops("\r\n", "\n")

    def _value_stops(self, *newlines: str) -> Stops:
        syntax, frame = self._syntax, self._frame
        closers = (_VALUE_END, cores(syntax.value_close)), (CLOSE, frame.closers), (_OUTER_CLOSE, frame.outer_closers)
        entries: list[tuple[Token, tuple[str, ...]]] = [] if syntax.whole_lines and self._padded else [*closers]
        if self._padded:
            for token, options in (*closers, (_LINE_OPENER, (*cores(syntax.key_open), *frame.next_calls))):
                entries.append((token, tuple(newline + option for newline in newlines for option in options)))
        return Stops(*entries, *(entities.STOPS if syntax.xml_escapes else ()))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan, out = call.scan, call.out
        while (token := scan.expect(self._first)) is None:
            yield None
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
            token = yield from self._read_value(call, RawValue(call, member, call.limits.depth - 1, is_string))
        if token is OTHER:
            raise Broken("expected an argument or the call's closing tag")
        if token is not CLOSE:
            scan.back()
            if self._frame.closers:
                call.repairs[MISSING_CLOSER] = None
        call.end()
        return False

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

    def _read_value(self, call: CallBuilder, value: RawValue) -> Steps[Token]:
        """Read a value, and return what `expect` finds after it."""
        scan, stops = call.scan, self._in_value
        if self._padded:
            # The newline stays in the text, because it is also the start of the line for a tag that follows at once.
            while scan.waits_for(_HALF_A_NEWLINE):
                yield None
            if scan.buffer.startswith("\r\n", scan.pos, scan.end):
                value.padding, stops = 2, self._in_value_crlf
            elif scan.peek() == "\n":
                value.padding = 1
        while True:
            try:
                token = scan.until(stops, value.pieces)
            finally:
                value.flush()
            if token is None:
                yield value.lane(stops)
            elif token is END:
                raise Broken("a value never ends")
            elif token is entities.CDATA or token is entities.ENTITY:
                yield from entities.read(scan, token, value)
            elif token is _LINE_OPENER:
                break
            else:
                start, closer = scan.offset, scan.take()
                while (follower := scan.expect(self._followers[token])) is None:
                    yield None
                if follower is OTHER:
                    scan.rewind(start + len(closer))
                    value.pieces.append(closer)
                elif token is _VALUE_END:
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
