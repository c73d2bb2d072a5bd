"""A name between markers, and then arguments in any syntax: `<function=f>…`, or `[TOOL_CALLS]f[ARGS]…`."""

import re
from typing import Final

from unbraid.declaration import Arguments, Json, NamedCall, Nested, Tagged
from unbraid.declaration.markers import WHITESPACE, may_be_absent, stripped_spellings
from unbraid.engine.markers import END, OTHER, TOO_LONG, Entry, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.ending import end_call
from unbraid.engine.syntax.json import JsonArguments
from unbraid.engine.syntax.nested import NestedArguments
from unbraid.engine.syntax.quoted import QuotedArguments
from unbraid.engine.syntax.raw_text import decode_attribute
from unbraid.engine.syntax.tagged import TaggedArguments
from unbraid.tools.guessing import tools_named

_NAME_END: Final = Mark("the name's end")
_LABEL: Final = Mark("a label's opener")
_SELF_CLOSE: Final = Mark("the end of a call with no arguments")
_ARGUMENTS: Final = Mark("the start of the arguments")
_SPACE: Final = Mark("whitespace")

_looks_like_name: Final = re.compile(r"""(?=.*\w)[^<>{}\[\]()"'`]+""").fullmatch
_ROOM_FOR_COUNTER: Final = 16


def arguments_reader(syntax: Arguments, delimiters: Delimiters, *, escaped_names: bool = False) -> Reader:
    if isinstance(syntax, Json):
        return JsonArguments(delimiters)
    if isinstance(syntax, Tagged):
        return TaggedArguments(syntax, delimiters, escaped_names=escaped_names)
    if isinstance(syntax, Nested):
        return NestedArguments(syntax, delimiters)
    return QuotedArguments(syntax, delimiters)


def _first_tags(syntax: Arguments) -> tuple[str, ...]:
    if isinstance(syntax, Tagged):
        return stripped_spellings(syntax.key_open)
    return (syntax.prefix + "<",) if isinstance(syntax, Nested) else ()


class NamedCallReader(Reader):
    def __init__(self, syntax: NamedCall, delimiters: Delimiters) -> None:
        label = syntax.label
        self._syntax = syntax
        self._delimiters = delimiters
        self.arguments = arguments_reader(syntax.arguments, delimiters, escaped_names=syntax.escaped_names)
        self._counter = label.open if label and label.kind == "counter" else ""
        self._name_end_is_optional = may_be_absent(syntax.name_end)
        self._slack = len(syntax.name_prefix) + (_ROOM_FOR_COUNTER if self._counter else 0)
        markup: list[Entry] = [
            (_NAME_END, stripped_spellings(syntax.name_end)),
            (_LABEL, stripped_spellings(label.open) if label and not self._counter else ()),
            (_SELF_CLOSE, stripped_spellings(syntax.self_closing)),
            (CLOSE, delimiters.closers),
            (BOUNDARY, delimiters.boundaries),
            (_ARGUMENTS, ("{", *_first_tags(syntax.arguments))),
        ]
        self._after_word = MarkerSet(*markup)
        self._word_end = MarkerSet(*markup, (_SPACE, WHITESPACE))

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        scan = call.scan
        label = self._syntax.label
        header, mark = yield from self._read_word(call)
        id = ""
        if mark is _LABEL and label:  # `f[CALL_ID]a1b2c3d4e`, or `f" index="1`
            scan.take()
            text, mark = yield from self._read_word(call)
            if label.kind == "id":
                id = text
            elif not text.isdecimal():
                call.notes.add(Slip.BAD_CALL_NUMBER)
        if mark is _NAME_END or mark is _SELF_CLOSE:
            scan.take()
        elif not (mark is CLOSE or (self._name_end_is_optional and mark is not OTHER and mark is not _LABEL)):
            raise MalformedCall(Fault.BAD_SYNTAX, "expected the call's arguments after the tool's name")
        if not call.name:
            self._set_name(call, header, id, is_delimited=mark is not BOUNDARY and mark is not END)
        if mark is not _SELF_CLOSE:
            return (yield from self.arguments.read(call))
        call.write("{")
        yield from end_call(call, self._delimiters)
        return CLOSE

    def _read_word(self, call: CallBuilder) -> Steps[tuple[str, Mark]]:
        """Consume a name or a label, and see the marker after it."""
        scan = call.scan
        room = call.limits.name_length + self._slack
        yield from scan.peek_char()
        text, mark = yield from scan.until(self._word_end, room)
        while mark is _SPACE and scan.try_peek() == " " and self._begins_offered_name(call, text + " "):  # `read file`
            text += scan.take()
            more, mark = yield from scan.until(self._word_end, room)
            text += more
        if mark is TOO_LONG:
            raise MalformedCall(Fault.NAME_TOO_LONG)
        if mark is not _SPACE and mark is not END:
            return text, mark
        if scan.try_peek() == "\n" and self._name_end_is_optional and not self._syntax.label:  # `<tool_call>f\n`
            self._set_name(call, text, "", is_delimited=True)
        return text, (yield from scan.peek_marker(self._after_word))

    def _begins_offered_name(self, call: CallBuilder, text: str) -> bool:
        text = text.removeprefix(self._syntax.name_prefix)
        return bool(text) and call.tools.has_name_beginning(text)

    def _set_name(self, call: CallBuilder, header: str, id: str, *, is_delimited: bool) -> None:
        syntax = self._syntax
        name = header.removeprefix(syntax.name_prefix)
        if self._counter:  # `functions.f:0` is both the id and the name.
            stem, found, number = name.rpartition(self._counter)
            if found and number.isdecimal() and stem:
                name = stem
                id = header
            elif call.tools.lacks(name) or name.removeprefix(self._counter).isdecimal():
                raise MalformedCall(Fault.BAD_NAME, subject=header)
            else:
                id = f"{syntax.name_prefix}{name}{self._counter}{call.started}"
        is_plausible = is_delimited and _looks_like_name(name) is not None
        if syntax.escaped_names:
            name = decode_attribute(name)
        call.set_id(id)
        if not (is_plausible or call.tools.has(name)):  # `<tool_call>...</tool_call>`
            raise MalformedCall(Fault.BAD_NAME, "expected a tool's name", name if tools_named(name, call.tools) else "")
        call.set_name(name)
