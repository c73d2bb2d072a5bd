"""A name between markers, and then arguments in any syntax."""

import re
from typing import Final

from unbraid.declaration import Arguments, Json, NamedCall, Nested, Tagged
from unbraid.declaration.markers import WHITESPACE, may_be_absent, stripped_spellings
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import Entry, MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.scanning.usual_markup import Step, ahead, usual_markup, word
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.call_end import end_call
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.entities import decode_attribute
from unbraid.engine.syntax.json_arguments import JsonArguments
from unbraid.engine.syntax.nested import NestedArguments
from unbraid.engine.syntax.quoted import QuotedArguments
from unbraid.engine.syntax.tagged import TaggedArguments
from unbraid.tools.guessing import tools_named

_NAME_END: Final = Mark("the name's end")
_LABEL: Final = Mark("a label's opener")
_SELF_CLOSE: Final = Mark("the end of a call with no arguments")
_ARGUMENTS: Final = Mark("the start of the arguments")
_SPACE: Final = Mark("whitespace")

_looks_like_name: Final = re.compile(r"""(?=.*\w)[^<>{}\[\]()"'`]+""").fullmatch
_ROOM_FOR_COUNTER: Final = 16


def arguments_reader(syntax: Arguments, delimiters: Delimiters, escaped_names: bool = False) -> Reader:
    if isinstance(syntax, Json):
        return JsonArguments(delimiters)
    if isinstance(syntax, Tagged):
        return TaggedArguments(syntax, delimiters, escaped_names)
    if isinstance(syntax, Nested):
        return NestedArguments(syntax, delimiters)
    return QuotedArguments(syntax, delimiters)


def _first_tags(syntax: Arguments) -> tuple[str, ...]:
    if isinstance(syntax, Tagged):
        return stripped_spellings(syntax.key_open)
    if isinstance(syntax, Nested):
        return (syntax.prefix + "<",)
    return ()


class NamedCallReader(Reader):
    def __init__(self, syntax: NamedCall, delimiters: Delimiters) -> None:
        label = syntax.label
        self._syntax = syntax
        self._delimiters = delimiters
        self.arguments = arguments_reader(syntax.arguments, delimiters, syntax.escaped_names)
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
        name_end = self._word_end.step(_NAME_END)
        if not stripped_spellings(syntax.name_end):
            first = next(iter(_first_tags(syntax.arguments)), "{")
            name_end = ahead(self._word_end.step(_ARGUMENTS, first))
        self._name_steps = [word(self._word_end.wake), name_end]
        self._usual_name = usual_markup(*self._name_steps)

    def usual_start(self, bare: bool) -> list[Step]:
        return self._name_steps

    def read(self, call: CallBuilder) -> Steps[bool]:
        usual = yield from call.scan.usual(self._usual_name)
        if usual is not None:
            self._set_name(call, usual[1], "", delimited=True)
        elif (yield from self._read_header(call)) is _SELF_CLOSE:
            call.out.append("{")
            call.note_closer(True)
            yield from end_call(call, self._delimiters)
            return False
        return (yield from self.arguments.read(call))

    def _read_header(self, call: CallBuilder) -> Steps[Mark]:
        """Read the name and its label. Returns the mark that ends them."""
        label = self._syntax.label
        header, mark = yield from self._read_word(call)
        id = ""
        if mark is _LABEL and label:
            text, mark = yield from self._read_word(call)
            if label.kind == "id":
                id = text
            elif not text.isdecimal():
                call.repairs.note(Slip.BAD_CALL_NUMBER)
        if mark is not _NAME_END and mark is not _SELF_CLOSE:
            call.scan.back()
            may_end_here = mark is CLOSE or (self._name_end_is_optional and mark is not OTHER and mark is not _LABEL)
            if not may_end_here:
                raise Broken(Fault.BAD_SYNTAX, "expected the call's arguments after the tool's name")
        if not call.name:
            self._set_name(call, header, id, delimited=mark is not BOUNDARY and mark is not END)
        return mark

    def _read_word(self, call: CallBuilder) -> Steps[tuple[str, Mark]]:
        """A name or a label, and what `expect` finds after it."""
        scan = call.scan
        room = call.limits.name_length + self._slack
        yield from scan.skip_whitespace()
        text, mark = yield from scan.field(self._word_end, room)
        while mark is _SPACE and scan.try_peek() == " " and self._begins_offered_name(call, text + " "):
            text += scan.take()
            more, mark = yield from scan.field(self._word_end, room)
            text += more
        if mark is TOO_LONG:
            raise Broken(Fault.NAME_TOO_LONG)
        if mark is _SPACE and scan.try_peek() == "\n" and self._name_end_is_optional and not self._syntax.label:
            self._set_name(call, text, "", delimited=True)
        mark = yield from scan.expect(self._after_word)
        return text, mark

    def _begins_offered_name(self, call: CallBuilder, text: str) -> bool:
        text = text.removeprefix(self._syntax.name_prefix)
        return bool(text) and call.offer.has_name_beginning(text)

    def _set_name(self, call: CallBuilder, header: str, id: str, delimited: bool) -> None:
        syntax = self._syntax
        name = header.removeprefix(syntax.name_prefix)
        if self._counter:
            stem, found, number = name.rpartition(self._counter)
            if found and number.isdecimal() and stem:
                name = stem
                id = header
            elif call.offer.lacks(name) or name.removeprefix(self._counter).isdecimal():
                raise Broken(Fault.BAD_NAME, subject=header)
            else:
                id = f"{syntax.name_prefix}{name}{self._counter}{call.started}"
        is_plausible = delimited and _looks_like_name(name) is not None
        if syntax.escaped_names:
            name = decode_attribute(name)
        call.set_id(id)
        if is_plausible or call.offer.has(name):
            call.set_name(name)
        else:
            raise Broken(Fault.BAD_NAME, "expected a tool's name", name if tools_named(name, call.offer) else "")
