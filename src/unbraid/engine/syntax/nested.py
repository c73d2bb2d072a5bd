"""`<rows><item><id>1</id></item></rows>`: elements named after their keys, with a prefix before every tag."""

from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Nested
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, KEY_TOO_LONG, Delimiters, Reader
from unbraid.engine.syntax.literals import TOO_DEEP
from unbraid.engine.syntax.raw_string import RawString
from unbraid.engine.syntax.raw_value import ENDLESS_VALUE, UNCLOSED_VALUE, raw_value
from unbraid.tools.schema import STRING, Schema

_OPEN: Final = Mark("an opening tag")
_SHUT: Final = Mark("a closing tag")
_TAG_END: Final = Mark("a tag's end")


class _Element:
    def __init__(self, name: str, schema: Schema, is_list: bool) -> None:
        self.name = name
        self.is_list = is_list
        self._schema = schema
        self._children = 0

    def add_child(self, name: str, out: list[str]) -> Schema:
        position = self._children
        self._children += 1
        if position:
            out.append(", ")
        if self.is_list:
            return self._schema.item(position)
        out.append(f"{encode_basestring(name)}: ")
        return self._schema.member(name)


class NestedArguments(Reader):
    def __init__(self, syntax: Nested, delimiters: Delimiters) -> None:
        self._item = syntax.item
        self._delimiters = delimiters
        opener = _OPEN, [syntax.prefix + "<"]
        closer = _SHUT, [syntax.prefix + "</"]
        after_call = BOUNDARY, delimiters.outer_closers + delimiters.next_calls + delimiters.turn_markers
        # Inside an element only its name tells a tag, since a key may be spelled like the call's own.
        self._inner = MarkerSet(opener, closer)
        self._outer = MarkerSet((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_call = MarkerSet(after_call)
        self._call_closer = MarkerSet((CLOSE, delimiters.closers))
        self._in_leaf = MarkerSet(closer)
        self._name_end = MarkerSet(opener, closer, (_TAG_END, ">"), (BOUNDARY, "\n"))

    def read(self, call: CallBuilder) -> Steps[bool]:
        call.out.append("{")
        stack = [_Element("", call.schema(), is_list=False)]
        while True:
            mark = yield from call.scan.expect(self._inner if len(stack) > 1 else self._outer)
            if mark is _OPEN:
                yield from self._read_element(call, stack)
            elif len(stack) == 1:
                return self._delimiters.end_call(call, OTHER if mark is _SHUT else mark)
            elif mark is _SHUT and (yield from self._read_name(call)) == stack[-1].name:
                call.out.append("]" if stack.pop().is_list else "}")
            else:
                raise Broken("an element is not closed")

    def _read_element(self, call: CallBuilder, stack: list[_Element]) -> Steps[None]:
        """Read a leaf whole, or open a container."""
        name = yield from self._read_name(call)
        if name is None:
            raise Broken("a tag is not closed")
        schema = stack[-1].add_child(name, call.out)
        bracket = yield from self._bracket_for(call, schema)
        if not bracket:
            yield from self._read_leaf(call, name, raw_value(call, schema, call.limits.depth - len(stack)))
            return
        if len(stack) >= call.limits.depth:
            raise Broken(TOO_DEEP, "limit")
        call.out.append(bracket)
        stack.append(_Element(name, schema, is_list=bracket == "["))

    def _bracket_for(self, call: CallBuilder, schema: Schema) -> Steps[str]:
        """Look into the element that has just been opened: `[` for a list, `{` for an object, or nothing for a leaf."""
        if schema.types == STRING:
            return ""
        types = schema.types or frozenset()
        start = call.scan.offset
        bracket = ""
        mark = yield from call.scan.expect(self._inner)
        if mark is _OPEN:
            child = yield from self._read_name(call)
            schema_tells = ("array" in types) != ("object" in types)
            is_list = "array" in types if schema_tells else child == self._item
            bracket = "[" if is_list else "{"
        elif mark is _SHUT and "string" not in types:
            if "array" in types:
                bracket = "["
            elif "object" in types:
                bracket = "{"
        call.scan.rewind(start)
        return bracket

    def _read_leaf(self, call: CallBuilder, name: str, value: RawString) -> Steps[None]:
        scan = call.scan
        value_start = scan.offset
        while True:
            if (yield from value.read(scan, self._in_leaf)) is END:
                raise Broken(ENDLESS_VALUE)
            start = scan.offset
            opening = scan.take()
            if (yield from self._read_name(call, in_value=True)) == name:
                after = scan.offset
                if (yield from scan.expect(self._outer)) is not OTHER:
                    scan.rewind(after)
                    self._delimiters.check_quoted_value(call, value_start, start)
                    break
            scan.rewind(start)
            closes_call = (yield from scan.expect(self._call_closer)) is CLOSE and call.tentative is None
            if closes_call and (yield from scan.expect(self._after_call)) is not OTHER:
                call.repairs.note(UNCLOSED_VALUE)
                scan.rewind(start)
                break
            scan.rewind(start + len(opening))
            value.write(opening)
        value.finish()

    def _read_name(self, call: CallBuilder, in_value: bool = False) -> Steps[str | None]:
        name, mark = yield from call.scan.field(self._name_end, call.limits.name_length)
        if mark is TOO_LONG and not in_value:
            raise Broken(KEY_TOO_LONG, "limit")
        if mark is not _TAG_END:
            return None
        call.scan.take()
        return name.strip(WHITESPACE)
