"""`<rows><item><id>1</id></item></rows>`: elements named after their keys, with a prefix before every tag."""

from collections.abc import Sequence
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Nested
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import OTHER, TOO_LONG, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.slips import Fault, MalformedCall
from unbraid.engine.syntax.containers import escape
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.ending import end_at
from unbraid.engine.syntax.raw_end import RawValues, Tag, note_tags_at_edges
from unbraid.engine.syntax.raw_text import Argument, Layout, check_key
from unbraid.limits import Limits
from unbraid.tools.conforming import with_repeats_as_lists
from unbraid.tools.schema import STRING, Schema

_OPENER: Final = Mark("an opening tag")
_CLOSER: Final = Mark("a closing tag")
_TAG_END: Final = Mark("a tag's end")
_NEXT_CALL: Final = Mark("a call's opener, in a value")
_ARRAY: Final = frozenset({"array"})


class NestedValues(RawValues):
    """`knows_calls` is false for an element that has the name of the call's own, whose closer is then its closer."""

    def __init__(self, prefix: str, delimiters: Delimiters, *, knows_calls: bool = True) -> None:
        opener = _OPENER, [prefix + "<"]
        closer = _CLOSER, [prefix + "</"]
        after_call = BOUNDARY, delimiters.outer_closers + delimiters.next_calls + delimiters.turn_markers
        # Inside an element only its name tells a tag, since a key may be spelled like the call's own.
        super().__init__(delimiters, MarkerSet(opener, closer), Layout(), has_named_closers=True)
        self.prefix = prefix
        self.outermost = MarkerSet((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_closer = delimiters.followers((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_call = delimiters.followers(after_call)
        call_tags = (CLOSE, delimiters.closers), (_NEXT_CALL, delimiters.call_openers)
        self._call_tags = MarkerSet(*(call_tags if knows_calls else ()))
        self._name_end = MarkerSet(opener, closer, (_TAG_END, ">"), (BOUNDARY, "\n"))

    def read_name(self, scan: Scanner, limits: Limits, *, in_value: bool = False) -> Steps[str | None]:
        """Consume the tag whose beginning has been found, and return its name. `None` if it has no end."""
        scan.take()
        name, mark = yield from scan.until(self._name_end, limits.name_length)
        if mark is TOO_LONG and not in_value:
            raise MalformedCall(Fault.KEY_TOO_LONG)
        if mark is not _TAG_END:
            return None
        scan.take()
        return name.strip(WHITESPACE)

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        before = scan.previous_char()
        start = scan.offset
        with scan.lookahead():
            name = yield from self.read_name(scan, limits, in_value=True)
            end = scan.offset
        if name is None:
            yield from scan.expect(self.markers)
            return None
        call_tag = yield from scan.peek_marker(self._call_tags)
        if call_tag is _NEXT_CALL:
            return Tag("call", True, start, start + len(scan.take()), before)
        scan.advance(end - start)
        if mark is _OPENER:
            return Tag("value", True, start, end, before, name)
        with scan.lookahead():
            followers = self._after_call if call_tag is CLOSE else self._after_closer
            following = yield from self.delimiters.markup_follows(scan, followers)
        if call_tag is CLOSE:
            return Tag("call", False, start, end, before, "", "" if following is OTHER else "end")
        if following is OTHER:
            return Tag("value", False, start, end, before, name)
        return Tag("value", False, start, end, before, name, "key" if following is _OPENER else "end")

    def closes(self, closer: Tag, key: str, *, has_lead: bool) -> bool:
        return closer.key == key

    def closers(self, key: str) -> Sequence[str]:
        return [f"{self.prefix}</{key}>"]


class _Element:
    """An object or a list that is open."""

    def __init__(self, name: str, schema: Schema, *, is_list: bool, is_entry: bool = False) -> None:
        self.name = name
        self.schema = schema
        self.is_list = is_list
        self._is_entry = is_entry  # `<rows>…</rows><rows>…</rows>`: one entry of a list, which the others repeat
        self.children = 0
        self.keys: set[str] = set()

    def add_child(self, name: str, call: CallBuilder) -> Schema:
        position = self.children
        self.children += 1
        separator = ", " if position else ""
        if self.is_list:
            call.write(separator)
            return self.schema.item(position)
        self.keys.add(name)
        call.write(f"{separator}{encode_basestring(name)}: ")
        return self.schema.member(name)

    def has_repeats(self) -> bool:
        return self._is_entry or (not self.is_list and len(self.keys) < self.children)


class NestedArguments(Reader):
    def __init__(self, syntax: Nested, delimiters: Delimiters) -> None:
        self._item = syntax.item
        self._delimiters = delimiters
        self._edges = [f'{escape(syntax.prefix)}"'] if syntax.prefix else []
        self.values = NestedValues(syntax.prefix, delimiters)
        self._values_named_like_calls = NestedValues(syntax.prefix, delimiters, knows_calls=False)

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        scan = call.scan
        values = self.values
        call.read_part(self._delimiters.call_end.whole().search)
        call.write("{")
        root = _Element("", call.schema(), is_list=False)
        stack = [root]
        has_repeats = holds_tags = False
        while True:
            mark = yield from scan.peek_marker(values.markers if len(stack) > 1 else values.outermost)
            if mark is _OPENER:
                holds_tags |= yield from self._read_element(call, stack)
            elif len(stack) == 1:
                break
            elif mark is _CLOSER and (yield from values.read_name(scan, call.limits)) == stack[-1].name:
                has_repeats = has_repeats or stack[-1].has_repeats()
                call.write("]" if stack.pop().is_list else "}")
            else:
                raise MalformedCall(Fault.BAD_SYNTAX, "an element is not closed")
        if mark is _CLOSER:
            mark = OTHER
        if mark is not OTHER and (has_repeats or root.has_repeats()):
            call.replace(call.name, with_repeats_as_lists(call.arguments(), call.schema()))
        note_tags_at_edges(call, self._edges)
        has_arguments = root.children > 0
        return (yield from end_at(call, self._delimiters, mark, has_arguments=has_arguments, holds_tags=holds_tags))

    def _read_element(self, call: CallBuilder, stack: list[_Element]) -> Steps[bool]:
        """Read a leaf whole, or open a container. Returns whether it is a leaf that holds any tag."""
        parent = stack[-1]
        name = yield from self.values.read_name(call.scan, call.limits)
        if name is None:
            raise MalformedCall(Fault.BAD_SYNTAX, "a tag is not closed")
        check_key(name, parent.schema)
        schema = parent.add_child(name, call)
        bracket = "" if schema.types == STRING else (yield from self._bracket_for(call, schema))
        if not bracket:
            is_named_like_call = self.values.closers(name)[0] in self._delimiters.closers
            values = self._values_named_like_calls if is_named_like_call else self.values
            depth = call.limits.depth - len(stack)
            return (yield from values.read(call, Argument(name, schema, parent.schema, parent.keys, depth)))
        if len(stack) >= call.limits.depth:
            raise MalformedCall(Fault.TOO_DEEP)
        call.write(bracket)
        is_entry = bracket == "{" and schema.types == _ARRAY
        stack.append(_Element(name, schema.item(0) if is_entry else schema, is_list=bracket == "[", is_entry=is_entry))
        return False

    def _bracket_for(self, call: CallBuilder, schema: Schema) -> Steps[str]:
        """Look into the element that has just been opened: `[` for a list, `{` for an object, or nothing for a leaf."""
        types = schema.types or frozenset()
        with call.scan.lookahead():
            mark = yield from call.scan.peek_marker(self.values.markers)
            child = (yield from self.values.read_name(call.scan, call.limits)) if mark is _OPENER else None
        if mark is _OPENER:
            schema_tells = ("array" in types) != ("object" in types)
            is_list = "array" in types if schema_tells else child == self._item
            is_one_entry = child != self._item and schema.item(0).declares(child or "")
            return "[" if is_list and not is_one_entry else "{"
        if mark is _CLOSER and "string" not in types:  # `<rows></rows>`
            return "[" if "array" in types else "{" if "object" in types else ""
        return ""
