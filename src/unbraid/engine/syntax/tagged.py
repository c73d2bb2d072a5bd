"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

import re
from collections.abc import Sequence
from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import GAP_PATTERN, WHITESPACE, any_of, stripped_spellings, without_suffix, written
from unbraid.engine.markers import NO_MATCH, OTHER, TOO_LONG, Entry, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Scanner, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip, Truncated
from unbraid.engine.syntax.containers import escape
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters, Reader
from unbraid.engine.syntax.ending import check_nothing_follows, end_at, end_call
from unbraid.engine.syntax.json import read_arguments
from unbraid.engine.syntax.raw_end import Level, NextTag, RawValues, Tag, note_tags_at_edges, words_in
from unbraid.engine.syntax.raw_text import XML_ESCAPES, Argument, Layout, as_json, check_key, decode_attribute
from unbraid.limits import Limits
from unbraid.tools.guessing import without_quotes

_KEY: Final = Mark("a key's opener")
_FLAG: Final = Mark("a type flag's opener")
_VALUE: Final = Mark("a value's opener")
_VALUE_END: Final = Mark("a value's closer")
_OBJECT: Final = Mark("a JSON object in place of the tags")
_SECTION_END: Final = Mark("the closer around the call")
_OPENERS: Final[dict[Mark, Level]] = {Mark("a call's opener"): "call", Mark("a section's opener"): "section"}
_CLOSERS: Final[dict[Mark, Level]] = {_VALUE_END: "value", CLOSE: "call", _SECTION_END: "section"}
_ELEMENTS: Final[dict[Mark, Level]] = {Mark(f"XML with the name of a {level}"): level for level in _CLOSERS.values()}

_ELEMENT_END: Final = MarkerSet((CLOSE, ">"), (BOUNDARY, "<"))
_TAG: Final = re.compile("<[^<>]+>")
_CLOSING_TAG: Final = re.compile(r"</([^<>]+)>").fullmatch
_TWO_TAGS: Final = re.compile(r"(</[^<>]+>)\s*(<[^<>/]+>)").fullmatch
_KEYED_TAG: Final = re.compile(r"""<(\w{1,32})(?: name)?[= ][\\"']{0,2}([\w.-]{1,64})[\\"']{0,2}>""")
_LIKE_ELEMENT: Final = 4
_JSON_TYPES: Final = ("number", "integer", "boolean", "null", "object", "array")
_LONGEST_KEY_LINE: Final = 128
_LONGEST_ELEMENT: Final = 512
_LIKE_OPENER: Final = 6


class TaggedValues(RawValues):
    """The tags of one tagged syntax, and what they mean inside a value."""

    def __init__(self, syntax: Tagged, delimiters: Delimiters) -> None:
        flag = syntax.flag
        keys = stripped_spellings(syntax.key_open)
        openers = stripped_spellings(syntax.value_open)
        closers = stripped_spellings(syntax.value_close)
        flag_openers = stripped_spellings(flag.open if flag else ())
        two_tags = _TWO_TAGS(openers[0])
        self.key_open = written(syntax.key_open).lstrip(WHITESPACE)
        self.key_closer = two_tags[1] if two_tags else ""
        self.value_opener = two_tags[2] if two_tags else ""
        """Where key and value each have an element of their own, the two tags between them."""
        self.after_key = (without_suffix(self.key_closer),) if two_tags else openers + flag_openers
        """What follows a key."""

        elements = [_element_openers(each) for each in (closers, delimiters.closers, delimiters.outer_closers)]
        in_value = MarkerSet(
            (_VALUE_END, closers),
            (CLOSE, delimiters.closers),
            (_SECTION_END, [closer for closer in delimiters.outer_closers if closer not in delimiters.turn_markers]),
            (_KEY, keys),
            (_VALUE, stripped_spellings(self.value_opener)),
            *zip(_OPENERS, (delimiters.call_openers, delimiters.section_openers), strict=True),
            *zip(_ELEMENTS, elements, strict=True),
            *(XML_ESCAPES if syntax.xml_escapes else ()),
        )
        super().__init__(delimiters, in_value, _layout_of(syntax), has_named_closers=False)

        between: list[Entry] = [(_KEY, keys), (CLOSE, delimiters.closers), (BOUNDARY, delimiters.boundaries)]
        misplaced = BOUNDARY, keys + delimiters.closers + delimiters.boundaries
        self.between = MarkerSet(*between)
        self.first = MarkerSet(*between, (_OBJECT, "{"))
        self.key_end = MarkerSet((_FLAG, flag_openers), (_VALUE, openers), misplaced)
        self.flag_end = MarkerSet((_VALUE, stripped_spellings(flag.close if flag else ())), misplaced)
        self._opener_end = MarkerSet((_FLAG, flag_openers), (_VALUE, openers), misplaced, (BOUNDARY, "\n"))
        # A closing tag in a value is markup only if one of these comes next, or the end of the output.
        after_section = delimiters.next_calls + delimiters.turn_markers
        self._followers = {
            _VALUE_END: delimiters.followers(*between, (_VALUE_END, closers)),
            CLOSE: delimiters.followers((BOUNDARY, delimiters.outer_closers + after_section)),
            _SECTION_END: delimiters.followers((BOUNDARY, after_section)),
        }
        flag_closers = stripped_spellings(flag.close if flag else ())
        self.tags = re.compile(rf"(?:{any_of(keys + openers + closers + flag_openers + flag_closers)})\n?")
        self._with_attributes = tuple(f"{opener} " for opener in elements[0])
        self._closers = [without_suffix(closer) for closer in stripped_spellings(syntax.value_close, self.key_closer)]
        self._whole_lines = syntax.whole_lines and self.layout.is_padded

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        before = scan.previous_char()
        start = scan.offset
        marker = scan.take()
        end = scan.offset
        if mark in _CLOSERS:
            return Tag(_CLOSERS[mark], False, start, end, before, "", (yield from self._next_tag(scan, mark)))
        if mark in _OPENERS or mark is _VALUE:
            return Tag(_OPENERS.get(mark, "value"), True, start, end, before)
        if mark is _KEY:
            key = yield from self._rest_of_opener(scan)
            if key is not None:
                return Tag("value", True, start, scan.offset, before, key)
            if not marker.startswith(self._with_attributes):  # Or else `<parameter name="a"\n  kind="in">` is XML.
                return None
        if (yield from _rest_of_element(scan, has_attribute=mark is _KEY)):
            return Tag(_ELEMENTS.get(mark, "value"), True, start, scan.offset, before, is_own=False)
        return None

    def _rest_of_opener(self, scan: Scanner) -> Steps[str | None]:
        """Consume the key and what follows it, if all stands here that opens a value."""
        with scan.lookahead() as opener:
            key, mark = yield from scan.until(self._opener_end, _LONGEST_KEY_LINE)
            if mark is _FLAG:
                scan.take()
                _, mark = yield from scan.until(self.flag_end, _LONGEST_KEY_LINE)
            closes_itself = key.endswith("/") and not self.key_closer
            if mark is not _VALUE or closes_itself:
                return None
            scan.take()
            opener.keep()
            return without_quotes(key.strip(WHITESPACE))

    def _next_tag(self, scan: Scanner, closer: Mark) -> Steps[NextTag]:
        followers = self._followers[closer]
        with scan.lookahead():
            mark = yield from self.delimiters.markup_follows(scan, followers)
            if mark is _VALUE_END:
                mark = yield from self.delimiters.markup_follows(scan, followers)
                return "" if mark is OTHER or mark is _VALUE_END else "itself"
        if mark is OTHER:
            return ""
        return "key" if mark is _KEY else "end"

    def closes(self, closer: Tag, key: str, *, has_lead: bool) -> bool:
        return closer.before == "\n" or not (self._whole_lines and has_lead)

    def closers(self, key: str) -> Sequence[str]:
        return self._closers

    def is_like_opener(self, text: str) -> bool:
        return text.startswith(self.key_open[:_LIKE_OPENER])

    def plain_argument(self, *, is_flagged: bool) -> re.Pattern[str]:
        """A whole argument with no markup in it, that a key or the closer follows: its key, flag and value."""
        word = rf"([^\W{re.escape(''.join(self.key_end.first_chars | self.flag_end.first_chars))}]{{1,64}})"
        flag = f"(){self.key_end.pattern_of(_VALUE)}"
        if is_flagged:
            flag = f"{self.key_end.pattern_of(_FLAG)}{word}{self.flag_end.pattern_of(_VALUE)}"
        lead = re.escape(self.layout.lead)
        tail = re.escape(self.layout.tail)
        value = rf"""(?![{WHITESPACE}]*[{{\[("])([^{re.escape("".join(self.markers.first_chars))}]*)"""
        followers = self._followers[_VALUE_END]
        following = f"{followers.pattern_of(_KEY)}|{followers.pattern_of(CLOSE)}"
        opener = self.between.pattern_of(_KEY) if len(self.layout.tail) < 2 else NO_MATCH
        closer = self.markers.pattern_of(_VALUE_END)
        return re.compile(
            f"{GAP_PATTERN}{opener}{word}{flag}{lead}{value}{tail}{closer}(?={GAP_PATTERN}(?:{following}))"
        )


def _layout_of(syntax: Tagged) -> Layout:
    opener = _written_opener(syntax)
    closer = written(syntax.value_close)
    return Layout(opener[len(opener.rstrip(WHITESPACE)) :], closer[: len(closer) - len(closer.lstrip(WHITESPACE))])


def _written_opener(syntax: Tagged) -> str:
    return written(syntax.flag.close if syntax.flag and syntax.flag.rendered else syntax.value_open)


def _element_openers(closers: tuple[str, ...]) -> list[str]:
    """`<parameter` for `</parameter>`. A file of XML may open that element in its own way."""
    return [f"<{found[1]}" for found in map(_CLOSING_TAG, closers) if found]


def _rest_of_element(scan: Scanner, *, has_attribute: bool) -> Steps[bool]:
    """Consume the rest of an opening tag of XML, if that is what stands here. `<parameters>` is another element."""
    with scan.lookahead() as element:
        attributes, mark = yield from scan.until(_ELEMENT_END, _LONGEST_ELEMENT)
        name_has_ended = has_attribute or attributes[:1] in WHITESPACE + "="
        if mark is not CLOSE or attributes.endswith("/") or not name_has_ended:
            return False
        scan.take()
        element.keep()
        return True


def _doubled_edges(syntax: Tagged, *, has_two_tags: bool) -> list[str]:
    """What the arguments' JSON holds if a part of the tags around a value was written twice."""
    opener = _written_opener(syntax)
    # A lone `>` begins too many real texts.
    first_parts = [part for part in (opener.strip(WHITESPACE), *_TAG.findall(opener)[-1:]) if len(part) > 1]
    last_parts = _TAG.findall(written(syntax.value_close))[:-1][:1]
    edges = [f': "{escape(part)}' for part in first_parts if not has_two_tags]
    return edges + [f'{escape(part)}"' for part in last_parts]


class TaggedArguments(Reader):
    def __init__(self, syntax: Tagged, delimiters: Delimiters, *, escaped_names: bool = False) -> None:
        self._delimiters = delimiters
        self._escaped_names = escaped_names
        self._or_json = syntax.or_json
        self.values = TaggedValues(syntax, delimiters)
        self._edges = _doubled_edges(syntax, has_two_tags=bool(self.values.key_closer))
        self._is_flagged = syntax.flag is not None and syntax.flag.rendered
        self._plain_argument: re.Pattern[str] | None = None
        self._is_string: dict[str, bool | None] = {"": None}
        """By a flag's word."""
        if syntax.flag:
            self._is_string.update(dict.fromkeys((syntax.flag.other,) if syntax.flag.other else _JSON_TYPES, False))
            self._is_string[syntax.flag.string] = True

    def read(self, call: CallBuilder) -> Steps[Mark | None]:
        scan = call.scan
        values = self.values
        if call.awaits_arguments(self._delimiters.call_end.whole().search, values.tags):
            yield None
        if self._or_json and (yield from scan.peek_marker(values.first)) is _OBJECT:
            yield from read_arguments(call, "{")
            yield from check_nothing_follows(call, self._delimiters)
            yield from end_call(call, self._delimiters)
            return None
        call.write("{")
        given: set[str] = set()
        holds_tags = False
        while True:
            self._read_plain_arguments(call, given)
            mark = yield from scan.peek_marker(values.between)
            if mark is not _KEY:
                break
            scan.take()
            key, flag = yield from self._read_key(call)
            lead = (yield from values.layout.read_lead(scan)) if values.layout.lead else ""
            holds_tags |= yield from values.read(call, self._begin_argument(call, key, flag, lead, given))
        if mark is not OTHER and (absent := [key for key in call.schema().declared() if key not in given]):
            self._check_no_value_holds(call, absent)
            if mark is CLOSE and self._delimiters.outer_closers:
                yield from self._check_no_key_follows(call)
        note_tags_at_edges(call, self._edges)
        return (yield from end_at(call, self._delimiters, mark, has_arguments=bool(given), holds_tags=holds_tags))

    def _check_no_value_holds(self, call: CallBuilder, absent: list[str]) -> None:
        """`a<param=where>id = 7</parameter>`: an opener was misspelled, and its argument has joined the one before."""
        arguments = call.arguments()
        own = "".join(words_in(self.values.key_open)[:1])
        for tag in _KEYED_TAG.finditer(arguments):
            element = tag[1]
            if tag[2] in absent and element != own and element[:_LIKE_ELEMENT] == own[:_LIKE_ELEMENT]:
                if arguments.find(f"</{element}>", tag.end()) < 0:
                    raise MalformedCall(Fault.BAD_KEY, "a value holds an argument whose opening tag is misspelled")
                return

    def _check_no_key_follows(self, call: CallBuilder) -> Steps[None]:
        """`</function><parameter=where>`: the call was closed too soon, and must not run without that argument."""
        scan = call.scan
        call.read_part(None)
        with scan.lookahead():
            scan.take()
            call.hold_if_in_prompt()
            try:
                is_left_over = (yield from scan.peek_marker(self.values.between)) is _KEY
            except (Truncated, MalformedCall):  # The call itself is whole, and within the limit.
                is_left_over = False
        if is_left_over:
            raise MalformedCall(Fault.LATE_ARGUMENT)
        yield from scan.peek_marker(self.values.between)

    def _read_plain_arguments(self, call: CallBuilder, given: set[str]) -> None:
        """Read in one step each argument that has come whole, and is a string or a scalar."""
        if self._plain_argument is None:
            self._plain_argument = self.values.plain_argument(is_flagged=self._is_flagged)
        while found := call.scan.match(self._plain_argument):
            key, flag, text = found.groups()
            if max(len(key), len(flag)) > call.limits.name_length:
                return
            argument = self._begin_argument(call, key, flag, "", given)
            call.write(encode_basestring(text) if argument.is_text() else as_json(text, argument, call.notes))
            call.scan.advance(len(found[0]))

    def _read_key(self, call: CallBuilder) -> Steps[tuple[str, str]]:
        """Consume all that stands between a key's opener and its value. Returns the key and the flag's word."""
        scan = call.scan
        flag = ""
        key, mark = yield from scan.until(self.values.key_end, call.limits.name_length)
        if mark is _FLAG:
            scan.take()
            flag, mark = yield from scan.until(self.values.flag_end, call.limits.name_length)
        if mark is TOO_LONG:
            raise MalformedCall(Fault.KEY_TOO_LONG)
        key = key.strip(WHITESPACE)
        if mark is not _VALUE or "\n" in key or "<" in flag:
            raise MalformedCall(Fault.BAD_SYNTAX, "an argument's name is not followed by its value")
        check_key(key, call.schema())
        scan.take()
        return decode_attribute(key) if self._escaped_names else key, flag.strip(WHITESPACE)

    def _begin_argument(self, call: CallBuilder, key: str, flag: str, lead: str, given: set[str]) -> Argument:
        call.write(f"{', ' if given else ''}{encode_basestring(key)}: ")
        if key in given:
            call.notes.add(Slip.REPEATED_ARGUMENT)
        given.add(key)
        if flag not in self._is_string and flag.partition("[")[0] not in self._is_string:  # as in `array[string]`
            call.notes.add(Slip.UNKNOWN_TYPE_FLAG)
        parent = call.schema()
        if self._is_flagged and not flag and call.tools.has(call.name) and not parent.declares(key):
            call.notes.add(Slip.MISSING_TYPE_FLAG)
        return Argument(key, parent.member(key), parent, given, call.limits.depth - 1, lead, self._is_string.get(flag))
