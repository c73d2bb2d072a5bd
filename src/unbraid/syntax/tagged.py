"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

import re
from collections.abc import Sequence
from functools import cached_property
from json.encoder import encode_basestring
from typing import Literal

from unbraid.declaration import Tagged, written
from unbraid.engine.builder import CallBuilder
from unbraid.engine.phrases import Phrase, Step, literal, phrase, word
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Scanner, Steps
from unbraid.engine.stops import SPACE, WHITESPACE, Stops, Token, cores
from unbraid.schema import UNKNOWN
from unbraid.syntax import entities
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.json_arguments import read_arguments
from unbraid.syntax.raw_string import RawString
from unbraid.syntax.raw_value import UNCLOSED_VALUE, raw_value

_KEY, _FLAG, _VALUE, _VALUE_END = "key", "flag", "value", "value end"
_OUTER_CLOSE, _LINE_OPENER, _OBJECT = "outer close", "line opener", "object"
_JSON_TYPES = ("number", "integer", "boolean", "null", "object", "array")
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
        self._is_string: dict[str, bool] = {}
        """By a flag's word. Any other word leaves the type to the schema."""
        if flag:
            self._is_string = dict.fromkeys((flag.other,) if flag.other else _JSON_TYPES, False) | {flag.string: True}

    @cached_property
    def _next_tag(self) -> tuple[Sequence[Step], ...]:
        """The call's closer, or all up to the next value, with the three groups that `_read_key` returns."""
        key, flag = (self._between.step(_KEY), word(self._key_end.wake)), self._syntax.flag
        rest: tuple[Step, ...]
        if flag and flag.rendered:
            rest = self._key_end.step(_FLAG), word(self._flag_end.wake), self._flag_end.step(_VALUE)
        else:
            rest = Step("()"), self._key_end.step(_VALUE)
        newline = Step("(\n)", r"\Z") if self._padded else Step("()")
        return (*key, *rest, newline), (self._between.step(CLOSE),)

    @cached_property
    def _up_to_value(self) -> Phrase:
        return phrase(SPACE, endings=self._next_tag)

    @cached_property
    def _after_value(self) -> Phrase:
        newline = Step("")
        if self._padded:
            newline = literal("\n") if self._syntax.whole_lines else Step("\n?")
        return phrase(newline, self._in_value.step(_VALUE_END), SPACE, endings=self._next_tag)

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan, out = call.scan, call.out
        while (usual := scan.phrase(self._up_to_value)) is None:
            yield self._up_to_value
        while (token := _meaning(usual) if usual else scan.expect(self._first)) is None:
            yield self._first.undecided
        if token is _OBJECT:
            yield from read_arguments(call, "{")
            call.end()
            return True
        out.append("{")
        schema, separator = None, ""
        while token is _KEY:
            key, flag, newline = usual.group(1, 2, 3) if usual else (yield from self._read_key(call))
            out.append(f"{separator}{encode_basestring(key)}: ")
            separator = ", "
            is_string = self._is_string.get(flag)
            member = (schema := schema or call.schema()).member(key) if is_string is None else UNKNOWN
            value = raw_value(call, member, call.limits.depth - 1, is_string, newline if self._padded else None)
            start = scan.offset
            usual = not call.on_trial and (yield from self._read_usual_value(scan, value))
            token = _meaning(usual) if usual else (yield from self._read_value(call, value, start, bool(newline)))
        return self._frame.end_call(call, token)

    def _read_key(self, call: CallBuilder) -> Steps[tuple[str, str, str]]:
        """The key, its flag, and the newline before its value."""
        scan, flag, newline = call.scan, "", ""
        key, token = yield from scan.field(self._key_end, call.limits.name_length)
        if token is _FLAG:
            scan.take()
            flag, token = yield from scan.field(self._flag_end, call.limits.name_length)
        if token is TOO_LONG:
            raise Broken("an argument's name is longer than the limit", "limit")
        key = key.strip(WHITESPACE)
        if token is not _VALUE or "\n" in key:
            raise Broken("an argument's name is not followed by its value")
        scan.take()
        if self._padded:
            while scan.waits_for(_HALF_A_NEWLINE):
                yield None
            newline = scan.consume(_NEWLINE)
        return entities.decode_attribute(key) if self._escaped_names else key, flag.strip(WHITESPACE), newline

    def _read_usual_value(self, scan: Scanner, value: RawString) -> Steps[re.Match[str] | Literal[False] | None]:
        """Read up to a value's first marker. If the usual tags begin there, end the value and return their match."""
        stops, ending, token = self._in_value, self._after_value, None
        if scan.pos == scan.end and scan.is_open():  # The loop would come to the same, more slowly.
            yield value.lane(scan, stops, ending)
        while not (usual := scan.phrase(ending)) and token is None:
            if (token := value.advance(scan, stops)) is None:
                yield value.lane(scan, stops, ending)
        if usual:
            _finish(scan, value, scan.base + usual.start() + usual[0].startswith("\n"))
        return usual

    def _read_value(self, call: CallBuilder, value: RawString, value_start: int, on_new_line: bool) -> Steps[Token]:
        """Read the rest of any value, and return what `expect` finds after it."""
        scan = call.scan
        while True:
            token = yield from value.read(scan, self._in_value, self._after_value)
            starts_line = value.ends_in_newline or (on_new_line and scan.offset == value_start)
            if token is END:
                raise Broken("a value never ends")
            if token is entities.CDATA or token is entities.ENTITY:
                yield from entities.read(scan, token, value)
            elif not starts_line and (token is _LINE_OPENER or (self._syntax.whole_lines and self._padded)):
                value.write(scan.take())
            elif token is _LINE_OPENER:
                break
            else:
                start, closer = scan.offset, scan.take()
                while (follower := scan.expect(self._followers[token])) is None:
                    yield self._up_to_value if token is _VALUE_END else None
                if follower is OTHER:
                    scan.rewind(start + len(closer))
                    value.write(closer)
                elif token is _VALUE_END:
                    self._frame.check_quoted_value(call, value_start, start)
                    _finish(scan, value, start)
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


def _meaning(usual: re.Match[str]) -> Token:
    return CLOSE if usual[1] is None else _KEY


def _finish(scan: Scanner, value: RawString, closer: int) -> None:
    try:
        value.finish()
    except Broken:  # The fault is at the closing tag, however far beyond it the scanner has looked.
        scan.rewind(closer)
        raise
