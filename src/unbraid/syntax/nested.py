"""`<rows><item><id>1</id></item></rows>`: elements named after their keys, with a prefix before every tag."""

from json.encoder import encode_basestring

from unbraid.declaration import Nested
from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import WHITESPACE, Stops, Token
from unbraid.schema import STRING, Schema
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.literals import TOO_DEEP
from unbraid.syntax.raw_string import RawString
from unbraid.syntax.raw_value import UNCLOSED_VALUE, raw_value

_OPEN, _SHUT, _TAG_END = "open", "shut", "tag end"


class _Element:
    __slots__ = ("children", "is_list", "name", "schema")

    def __init__(self, name: str, schema: Schema, is_list: bool) -> None:
        self.name, self.schema, self.is_list, self.children = name, schema, is_list, 0


class NestedArguments:
    def __init__(self, syntax: Nested, frame: Frame) -> None:
        self._item = syntax.item
        self._frame = frame
        tags = (_OPEN, [syntax.prefix + "<"]), (_SHUT, [syntax.prefix + "</"])
        after_call = BOUNDARY, (*frame.outer_closers, *frame.next_calls, *frame.turn_markers)
        # Inside an element only its name tells a tag, since a key may be spelled like the call's own.
        self._inner = Stops(*tags)
        self._outer = Stops((CLOSE, frame.closers), after_call, *tags)
        self._after_call = Stops(after_call)
        self._closer = Stops((CLOSE, frame.closers))
        self._in_leaf = Stops(tags[1])
        self._name_end = Stops(*tags, (_TAG_END, ">"), (BOUNDARY, "\n"))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan, out = call.scan, call.out
        out.append("{")
        stack = [_Element("", call.schema(), is_list=False)]
        while True:
            while (token := scan.expect(self._inner if len(stack) > 1 else self._outer)) is None:
                yield None
            if token is _OPEN:
                yield from self._read_element(call, stack)
            elif len(stack) == 1:
                break
            elif token is _SHUT and (yield from self._read_name(call)) == stack[-1].name:
                out.append("]" if stack.pop().is_list else "}")
            else:
                raise Broken("an element is not closed")
        return self._frame.end_call(call, OTHER if token is _SHUT else token)

    def _read_element(self, call: CallBuilder, stack: list[_Element]) -> Steps[None]:
        """Read a leaf whole, or open a container."""
        scan, out, parent = call.scan, call.out, stack[-1]
        if (name := (yield from self._read_name(call))) is None:
            raise Broken("a tag is not closed")
        separator = ", " if parent.children else ""
        out.append(separator if parent.is_list else f"{separator}{encode_basestring(name)}: ")
        schema = parent.schema.item(parent.children) if parent.is_list else parent.schema.member(name)
        parent.children += 1
        types, start, opener = schema.types or (), scan.offset, ""
        if types != STRING:
            while (token := scan.expect(self._inner)) is None:
                yield None
            if token is _OPEN:
                child = yield from self._read_name(call)
                is_list = "array" in types if ("array" in types) != ("object" in types) else child == self._item
                opener = "[" if is_list else "{"
            elif token is _SHUT and "string" not in types:
                opener = "[" if "array" in types else "{" if "object" in types else ""
            scan.rewind(start)
        if not opener:
            yield from self._read_leaf(call, name, raw_value(call, schema, call.limits.depth - len(stack)))
            return
        if len(stack) >= call.limits.depth:
            raise Broken(TOO_DEEP, "limit")
        out.append(opener)
        stack.append(_Element(name, schema, is_list=opener == "["))

    def _read_leaf(self, call: CallBuilder, name: str, value: RawString) -> Steps[None]:
        scan, value_start = call.scan, call.scan.offset
        while True:
            if (yield from value.read(scan, self._in_leaf)) is END:
                raise Broken("a value never ends")
            start, opening = scan.offset, scan.take()
            if (yield from self._read_name(call, in_value=True)) == name:
                after = scan.offset
                if (yield from self._next(call, self._outer)) is not OTHER:
                    scan.rewind(after)
                    self._frame.check_quoted_value(call, value_start, start)
                    break
            scan.rewind(start)
            closes_call = (yield from self._next(call, self._closer)) is CLOSE
            if closes_call and not call.on_trial and (yield from self._next(call, self._after_call)) is not OTHER:
                call.repairs[UNCLOSED_VALUE] = None
                scan.rewind(start)
                break
            scan.rewind(start + len(opening))
            value.write(opening)
        value.finish()

    def _next(self, call: CallBuilder, stops: Stops) -> Steps[Token]:
        while (token := call.scan.expect(stops)) is None:
            yield None
        return token

    def _read_name(self, call: CallBuilder, in_value: bool = False) -> Steps[str | None]:
        name, token = yield from call.scan.field(self._name_end, call.limits.name_length)
        if token is TOO_LONG and not in_value:
            raise Broken("an argument's name is longer than the limit", "limit")
        if token is not _TAG_END:
            return None
        call.scan.take()
        return name.strip(WHITESPACE)
