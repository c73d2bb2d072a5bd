"""Where a raw value ends. It has no escapes, so markup inside it nests: a file may hold XML or example calls.

A value ends at the closer that balances its opener and that valid markup follows. If there is none by the end of the
output, the reader raises, and `repair.unclosed` looks at the same tags again.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, Literal, NamedTuple

from unbraid.engine.markers import END, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Scanner, Search, Steps, run_to_end
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.delimiters import BOUNDARY, Delimiters
from unbraid.engine.syntax.raw_text import (
    CDATA,
    ENTITY,
    Argument,
    Layout,
    RawEscapes,
    RawString,
    begin_value,
    read_xml_escape,
)
from unbraid.limits import Limits

Level = Literal["value", "call", "section"]
NextTag = Literal["", "key", "end", "itself"]
"""The valid markup after a closer: none, the next key, the call's end, or the same closer and then one of those."""

_TAG_OR_LINE_END: Final = MarkerSet((BOUNDARY, "\n>"))
_LONGEST_TAG: Final = 128
words_in: Final = re.compile(r"[\w.-]+").findall


class Tag(NamedTuple):
    """Markup that a raw value may hold, or end at."""

    level: Level
    """What it opens or closes."""
    opens: bool
    start: int
    end: int
    before: str
    """The character before it."""
    key: str = ""
    next_tag: NextTag = ""
    is_own: bool = True
    """False for XML that only shares the element's name: `<parameter>`, where the format has `<parameter=key>`."""


class RawValues:
    """A syntax says what its tags are, and this decides at which of them a value ends."""

    def __init__(self, delimiters: Delimiters, markers: MarkerSet, layout: Layout, *, has_named_closers: bool) -> None:
        self.delimiters = delimiters
        self.markers = markers
        """Where a tag or an escape may begin."""
        self.layout = layout
        self.has_named_closers = has_named_closers
        """Elements are named after their keys, and may repeat and nest."""
        self._escapes = {lead: RawEscapes(markers, layout.tails(lead)) for lead in ("", "\r\n")}

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        """Consume the marker at which the scanner stands, and any more that belongs to it. `None`: it is only text."""
        raise NotImplementedError

    def closes(self, closer: Tag, key: str, *, has_lead: bool) -> bool:
        raise NotImplementedError

    def closers(self, key: str) -> Sequence[str]:
        """A value's closer, and then any other tag that models write in its place."""
        raise NotImplementedError

    def is_like_opener(self, text: str) -> bool:
        return False

    def stands_as_markup(self, closer: Tag) -> bool:
        """Whether a closer stands where the syntax writes one, and not where a sentence or a program would name it."""
        return closer.before == "\n" if self.layout.is_padded else closer.before not in (" ", "`", '"', "'")

    def read(self, call: CallBuilder, argument: Argument) -> Steps[bool]:
        """Read a value and its closer. Returns whether it holds any tag."""
        scan = call.scan
        value_start = scan.offset
        escapes = self._escapes["\r\n" if argument.lead == "\r\n" else ""]
        value = begin_value(call, argument, escapes.tails)
        depth = 0
        holds_tags = False
        stray_end = 0  # of the last tag, if that was a closer which might have been this value's
        while (mark := (yield from value.read(scan, escapes))) is not END:
            if mark is CDATA or mark is ENTITY:
                yield from read_xml_escape(scan, mark, value)
                continue
            start = scan.offset
            tag = yield from self.read_tag(scan, mark, call.limits)
            if tag is not None:
                is_outermost = tag.level == "value" and not (tag.opens or depth)
                may_close = is_outermost and self.closes(tag, argument.key, has_lead=bool(argument.lead))
                if may_close and (yield from self._ends_value(call, argument, tag, is_first=not holds_tags)):
                    _finish(call, argument, value, tag, stray_end)
                    return holds_tags
                if not scan.may_try(Search.NESTED_MARKUP):  # An earlier value never ended, so `repair` has an index.
                    raise MalformedCall(Fault.UNCLOSED_VALUE)
                holds_tags = True
                stray_end = tag.end if may_close and self.stands_as_markup(tag) and not tag.next_tag else 0
                if _repair_may_end_at(tag, argument, value_start):  # The rest waits, so that nothing is withdrawn.
                    call.hold_back()
                if tag.level == "value":
                    depth = depth + 1 if tag.opens else max(depth - 1, 0)
            value.add(scan.since(start))
        if call.speculation is None:
            scan.rule_out(Search.NESTED_MARKUP, scan.offset)
        raise MalformedCall(Fault.UNCLOSED_VALUE)

    def _ends_value(self, call: CallBuilder, argument: Argument, closer: Tag, *, is_first: bool) -> Steps[bool]:
        if closer.next_tag == "itself":  # `x</parameter></parameter>`, unless the value is XML and ends so.
            return is_first and self.stands_as_markup(closer) and call.tools.has(call.name)
        if closer.next_tag:
            return True
        # `</parameter><param name="limit">`: to read on would make the next argument a part of this one.
        scan = call.scan
        with scan.lookahead():
            yield from scan.peek_char()
            following, mark = yield from scan.until(_TAG_OR_LINE_END, _LONGEST_TAG)
            is_tag = mark is BOUNDARY and scan.take() == ">"
            if is_tag and self.has_named_closers:  # That may have been only the tag's prefix.
                more, _ = yield from scan.until(self.markers, _LONGEST_TAG)
                following += ">" + more
        if is_tag and not set(argument.absent_keys()).isdisjoint(words_in(following)):
            return True
        return self.stands_as_markup(closer) and self.is_like_opener(following)

    def tags_in(self, text: str, limits: Limits) -> list[Tag]:
        tags: list[Tag] = []
        with suppress(MalformedCall):  # A CDATA section that never ends holds no tags.
            run_to_end(self._collect(Scanner(text, ended=True), tags, limits))
        return tags

    def _collect(self, scan: Scanner, tags: list[Tag], limits: Limits) -> Steps[None]:
        unread: list[str] = []
        value = RawString(unread.append)
        while (mark := scan.try_until(self.markers, unread.append)) is not END and mark is not None:
            if mark is CDATA or mark is ENTITY:
                yield from read_xml_escape(scan, mark, value)
            elif (tag := (yield from self.read_tag(scan, mark, limits))) is not None:
                tags.append(tag)


def _repair_may_end_at(tag: Tag, argument: Argument, value_start: int) -> bool:
    """Whether a repair would end the value here, if it turned out to have no closer."""
    if not tag.opens:
        return tag.next_tag in ("key", "end")
    if tag.level != "value" or not tag.is_own:
        return False
    is_repeated = tag.start == value_start and tag.key in ("", argument.key)
    if is_repeated or (argument.parent.is_open() and tag.before == "\n"):
        return True
    return tag.key not in argument.given and argument.parent.declares(tag.key)


def _finish(call: CallBuilder, argument: Argument, value: RawString, closer: Tag, stray_end: int) -> None:
    scan = call.scan
    try:
        # `a.md</arg_value>20</arg_value>` lacks an opener. In a program, a quote or a bracket follows the first closer.
        if stray_end and scan.since(stray_end).lstrip()[:1] not in "\\'\"`),.;:" and argument.absent_keys():
            raise MalformedCall(Fault.BAD_KEY, "a value is closed twice, so an argument may lack its opening tag")
        value.finish()
    except MalformedCall:  # The fault is at the closing tag, however far beyond it the scanner has looked.
        scan.seek(closer.start)
        raise
    call.go_on()


def note_tags_at_edges(call: CallBuilder, edges: Sequence[str]) -> None:
    """Report a value that begins or ends in a part of its own tags. It stays as it is, since it may be meant."""
    if edges and any(map(call.arguments().__contains__, edges)):
        call.notes.add(Slip.TAG_AT_VALUE_EDGE)
