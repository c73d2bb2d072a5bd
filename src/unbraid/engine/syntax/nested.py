"""`<rows><item><id>1</id></item></rows>`: elements named after their keys, with a prefix before every tag."""

from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Nested
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import OTHER
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.call_end import end_at
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.literals import escape
from unbraid.engine.syntax.nested_values import OPEN, SHUT, NestedValues
from unbraid.engine.syntax.raw_value import Argument, check_key
from unbraid.engine.syntax.value_end import note_leftovers
from unbraid.tools.conforming import with_repeats_as_lists
from unbraid.tools.schema import STRING, Schema

_ARRAY: Final = frozenset({"array"})


class _Element:
    def __init__(self, name: str, schema: Schema, is_list: bool, is_entry: bool = False) -> None:
        self.name = name
        self.schema = schema
        self.is_list = is_list
        self._is_entry = is_entry
        self.children = 0
        self.keys: set[str] = set()

    def add_child(self, name: str, out: list[str]) -> Schema:
        position = self.children
        self.children += 1
        if position:
            out.append(", ")
        if self.is_list:
            return self.schema.item(position)
        self.keys.add(name)
        out.append(f"{encode_basestring(name)}: ")
        return self.schema.member(name)

    def has_repeats(self) -> bool:
        return self._is_entry or (not self.is_list and len(self.keys) < self.children)


class NestedArguments(Reader):
    def __init__(self, syntax: Nested, delimiters: Delimiters) -> None:
        self._item = syntax.item
        self._delimiters = delimiters
        self._leftovers = [f'{escape(syntax.prefix)}"'] if syntax.prefix else []
        self.values = NestedValues(syntax.prefix, delimiters)
        self._values_named_like_calls = NestedValues(syntax.prefix, delimiters, knows_calls=False)
        self._closing_tag = syntax.prefix + "</"

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        values = self.values
        call.out.append("{")
        root = _Element("", call.schema(), is_list=False)
        stack = [root]
        has_repeats = False
        while True:
            mark = yield from scan.expect(values.inner if len(stack) > 1 else values.outer)
            if mark is OPEN:
                yield from self._read_element(call, stack)
            elif len(stack) == 1:
                break
            elif mark is SHUT and (yield from values.read_name(call.scan, call.limits)) == stack[-1].name:
                has_repeats = has_repeats or stack[-1].has_repeats()
                call.out.append("]" if stack.pop().is_list else "}")
            else:
                raise Broken(Fault.BAD_SYNTAX, "an element is not closed")
        if mark is SHUT:
            scan.back()
            mark = OTHER
        if mark is not OTHER and (has_repeats or root.has_repeats()):
            call.replace(call.name, with_repeats_as_lists(call.arguments(), call.schema()))
        note_leftovers(call, self._leftovers)
        return (yield from end_at(call, self._delimiters, mark, has_arguments=root.children > 0))

    def _read_element(self, call: CallBuilder, stack: list[_Element]) -> Steps[None]:
        """Read a leaf whole, or open a container."""
        parent = stack[-1]
        name = yield from self.values.read_name(call.scan, call.limits)
        if name is None:
            raise Broken(Fault.BAD_SYNTAX, "a tag is not closed")
        check_key(name, parent.schema)
        schema = parent.add_child(name, call.out)
        bracket = yield from self._bracket_for(call, schema)
        if not bracket:
            argument = Argument(call, name, schema, parent.schema, parent.keys, call.limits.depth - len(stack))
            is_named_like_call = f"{self._closing_tag}{name}>" in self._delimiters.closers
            values = self._values_named_like_calls if is_named_like_call else self.values
            yield from values.read(call, argument, argument.begin(call, call.out))
            return
        if len(stack) >= call.limits.depth:
            raise Broken(Fault.TOO_DEEP)
        call.out.append(bracket)
        is_entry = bracket == "{" and schema.types == _ARRAY
        stack.append(_Element(name, schema.item(0) if is_entry else schema, bracket == "[", is_entry))

    def _bracket_for(self, call: CallBuilder, schema: Schema) -> Steps[str]:
        """Look into the element that has just been opened: `[` for a list, `{` for an object, or nothing for a leaf."""
        if schema.types == STRING:
            return ""
        types = schema.types or frozenset()
        start = call.scan.offset
        bracket = ""
        mark = yield from call.scan.expect(self.values.inner)
        if mark is OPEN:
            child = yield from self.values.read_name(call.scan, call.limits)
            schema_tells = ("array" in types) != ("object" in types)
            is_list = "array" in types if schema_tells else child == self._item
            if is_list and child != self._item and schema.item(0).declares(child or ""):
                is_list = False  # It is one entry of the list, and the others repeat it.
            bracket = "[" if is_list else "{"
        elif mark is SHUT and "string" not in types:
            if "array" in types:
                bracket = "["
            elif "object" in types:
                bracket = "{"
        call.scan.rewind(start)
        return bracket
