"""A name between markers, and then arguments in any syntax."""

import re
from functools import cached_property

from unbraid.declaration import Arguments, Json, NamedCall, Nested, Quoted, Tagged, may_be_absent
from unbraid.engine import phrases
from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token, cores
from unbraid.syntax.entities import decode_attribute
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame, Reader
from unbraid.syntax.json_arguments import JsonArguments
from unbraid.syntax.nested import NestedArguments
from unbraid.syntax.quoted import QuotedArguments
from unbraid.syntax.tagged import TaggedArguments

_NAME_END, _LABEL, _SELF_CLOSE, _ARGUMENTS, _SPACE = "name end", "label", "self close", "arguments", "space"
_looks_like_name = re.compile(r"""(?=.*\w)[^<>{}\[\]()"'`]+""").fullmatch
_ROOM_FOR_COUNTER = 16


def arguments_reader(syntax: Arguments, frame: Frame, escaped_names: bool = False) -> Reader:
    match syntax:
        case Json():
            return JsonArguments(frame)
        case Tagged():
            return TaggedArguments(syntax, frame, escaped_names)
        case Nested():
            return NestedArguments(syntax, frame)
        case Quoted():
            return QuotedArguments(syntax, frame)


class NamedCallReader:
    def __init__(self, syntax: NamedCall, frame: Frame) -> None:
        self._syntax = syntax
        self._arguments = arguments_reader(syntax.arguments, frame, syntax.escaped_names)
        self._counter = syntax.label.open if syntax.label and syntax.label.kind == "counter" else ""
        self._name_end_is_optional = may_be_absent(syntax.name_end)
        self._slack = len(syntax.name_prefix) + _ROOM_FOR_COUNTER if self._counter else len(syntax.name_prefix)
        first_tags = cores(syntax.arguments.key_open) if isinstance(syntax.arguments, Tagged) else ()
        if isinstance(syntax.arguments, Nested):
            first_tags = (syntax.arguments.prefix + "<",)
        markup = (
            (_NAME_END, cores(syntax.name_end)),
            (_LABEL, cores(syntax.label.open) if syntax.label and not self._counter else ()),
            (_SELF_CLOSE, cores(syntax.self_closing)),
            (CLOSE, frame.closers),
            (BOUNDARY, frame.boundaries),
            (_ARGUMENTS, ("{", *first_tags)),
        )
        self._after_word = Stops(*markup)
        self._word_end = Stops(*markup, (_SPACE, WHITESPACE))

    @cached_property
    def _usual_name(self) -> phrases.Phrase:
        return phrases.phrase(phrases.word(self._word_end.wake), self._word_end.step(_NAME_END))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan, label = call.scan, self._syntax.label
        while (usual := scan.phrase(self._usual_name)) is None:
            yield self._usual_name
        header, token = (usual[1], _NAME_END) if usual else (yield from self._read_word(call))
        id = ""
        if token is _LABEL and label:
            id, token = yield from self._read_word(call)
            id = id if label.kind == "id" else ""
        if token is not _NAME_END and token is not _SELF_CLOSE:
            scan.back()
            if token is OTHER or token is _LABEL or not (token is CLOSE or self._name_end_is_optional):
                raise Broken("expected the call's arguments after the tool's name")
        if not call.name:
            self._set_name(call, header, id, delimited=token is not BOUNDARY and token is not END)
        if token is not _SELF_CLOSE:
            return (yield from self._arguments.read(call))
        call.out.append("{")
        call.end()
        return False

    def _read_word(self, call: CallBuilder) -> Steps[tuple[str, Token]]:
        """A name or a label, and what `expect` finds after it."""
        scan, room = call.scan, call.limits.name_length + self._slack
        while scan.next_char() is None:
            yield None
        scan.back()
        word, token = yield from scan.field(self._word_end, room)
        while token is _SPACE and self._begins_offered_name(call, word + scan.buffer[scan.pos]):
            word += scan.take()
            more, token = yield from scan.field(self._word_end, room)
            word += more
        if token is TOO_LONG:
            raise Broken("the tool's name is longer than the limit", "limit")
        if token is _SPACE and scan.peek() == "\n" and self._name_end_is_optional and not self._syntax.label:
            self._set_name(call, word, "", delimited=True)
        while (token := scan.expect(self._after_word)) is None:
            yield None
        return word, token

    def _begins_offered_name(self, call: CallBuilder, text: str) -> bool:
        text = text.removeprefix(self._syntax.name_prefix)
        return text.endswith(" ") and any(name.startswith(text) for name in call.tools or ())

    def _set_name(self, call: CallBuilder, header: str, id: str, delimited: bool) -> None:
        syntax = self._syntax
        name = header.removeprefix(syntax.name_prefix)
        if self._counter:
            stem, found, number = name.rpartition(self._counter)
            if found and number.isdecimal():
                name, id = stem, header
            elif name.isdecimal():
                raise Broken("the call has a number but no name")
            else:
                id = f"{syntax.name_prefix}{name}{self._counter}{call.started}"
        plausible = delimited and _looks_like_name(name)
        name = decode_attribute(name) if syntax.escaped_names else name
        if not plausible and not call.offers(name):
            raise Broken("expected a tool's name")
        call.set_name(name, id)
