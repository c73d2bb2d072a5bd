"""Where a raw value ends. It has no escapes, so markup inside it nests: a file may hold XML or example calls."""

import re
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import BOUNDARY, Delimiters
from unbraid.engine.syntax.entities import CDATA, ENTITY, read_escape
from unbraid.engine.syntax.raw_string import Layout, RawString
from unbraid.engine.syntax.raw_value import Argument
from unbraid.limits import Limits
from unbraid.tools.schema import Schema

VALUE: Final = 0
CALL: Final = 1
SECTION: Final = 2

NextTag = Literal["", "key", "end", "itself"]
"""The valid markup after a closer: none, the next key, the call's end, or the same closer and then one of those."""

_LINE_END: Final = MarkerSet((BOUNDARY, "\n>"))
_LONGEST_TAG: Final = 128


class Tag(NamedTuple):
    """Markup that a raw value may hold, or end at."""

    level: int
    """What it opens or closes: a `VALUE`, a `CALL` or a `SECTION`."""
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

    def __init__(self, delimiters: Delimiters, markers: MarkerSet, layout: Layout, keys_may_repeat: bool) -> None:
        self.delimiters = delimiters
        self.markers = markers
        """Where a tag or an escape may begin."""
        self.layout = layout
        self.keys_may_repeat = keys_may_repeat

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        """Consume the marker at which the scanner stands, and any more that belongs to it. `None`: it is only text."""
        raise NotImplementedError

    def closes(self, closer: Tag, key: str, has_lead: bool) -> bool:
        raise NotImplementedError

    def closer(self, key: str) -> str:
        raise NotImplementedError

    def without_near_miss(self, text: str, key: str) -> str | None:
        """A value that lacks its closer without its last tag, if that is nearly the closer."""
        raise NotImplementedError

    def is_like_opener(self, text: str) -> bool:
        return False

    def may_hold_markup(self, schema: Schema) -> bool:
        return True

    def repeats_opener(self, first: Tag, second: Tag, text: str) -> bool:
        """`<parameter=s><parameter=s>x`"""
        is_same = second.level == VALUE and second.opens and second.is_own and second.key in ("", first.key)
        return is_same and not text[first.end : second.start].strip()

    def can_close(self, closer: Tag, opener: Tag, text: str) -> bool:
        return self.closes(closer, opener.key, text.startswith(("\n", "\r\n"), opener.end))

    def stands_as_markup(self, closer: Tag) -> bool:
        """Whether a closer stands where the syntax writes one, and not where a sentence or a program would name it."""
        return closer.before == "\n" if self.layout.is_padded else closer.before not in (" ", "`", '"', "'")

    def read(
        self, call: CallBuilder, argument: Argument, value: RawString, ending: MarkupPath | None = None
    ) -> Steps[None]:
        """Read the rest of a value, up to after the closer that balances its opener and that valid markup follows."""
        scan = call.scan
        depth = 0
        is_first = True
        stray_end = 0
        while (mark := (yield from value.read(scan, self.markers, ending))) is not END:
            if mark is CDATA or mark is ENTITY:
                yield from read_escape(scan, mark, value)
                continue
            start = scan.offset
            tag = yield from self.read_tag(scan, mark, call.limits)
            if tag is None:
                value.write(scan.since(start))
                continue
            is_closer = tag.level == VALUE and not (tag.opens or depth)
            may_close = is_closer and self.closes(tag, argument.key, bool(argument.lead))
            if may_close and (yield from self._ends_value(call, argument, tag, is_first)):
                if stray_end and _may_be_argument(scan.since(stray_end), argument):
                    scan.rewind(start)
                    raise Broken(Fault.BAD_KEY, "a value is closed twice, so an argument may lack its opening tag")
                finish_at(scan, value, start)
                call.go_on()
                return
            if not scan.may_search():  # An earlier value never ended, and `repair` has an index of the rest.
                raise Broken(Fault.UNCLOSED_VALUE)
            is_first = False
            stray_end = tag.end if may_close and self.stands_as_markup(tag) and not tag.next_tag else 0
            call.note_tag_in_value()
            if self._may_end_at(tag, argument):
                call.hold_back()
            if tag.level == VALUE:
                depth = depth + 1 if tag.opens else max(depth - 1, 0)
            value.write(scan.since(start))
        if call.tentative is None:
            scan.note_vain_search(scan.offset)
        raise Broken(Fault.UNCLOSED_VALUE)

    def _ends_value(self, call: CallBuilder, argument: Argument, closer: Tag, is_first: bool) -> Steps[bool]:
        if closer.next_tag == "itself":  # `x</parameter></parameter>`, unless the value is XML and ends so.
            return is_first and self.stands_as_markup(closer) and call.offer.has(call.name)
        if closer.next_tag:
            return True
        # `</parameter><param name="limit">`: to read on would make the next argument a part of this one.
        scan = call.scan
        start = scan.offset
        yield from scan.skip_whitespace()
        following, mark = yield from scan.field(_LINE_END, _LONGEST_TAG)
        is_tag = mark is BOUNDARY and scan.take() == ">"
        if is_tag and self.keys_may_repeat:  # Its prefix may look like a tag.
            more, _ = yield from scan.field(self.markers, _LONGEST_TAG)
            following += ">" + more
        scan.rewind(start)
        absent = [key for key in argument.parent.declared() if key not in argument.given]
        if is_tag and not set(absent).isdisjoint(re.findall(r"[\w.-]+", following)):
            return True
        return self.stands_as_markup(closer) and self.is_like_opener(following)

    def _may_end_at(self, tag: Tag, argument: Argument) -> bool:
        """Whether a repair could end the value here. The rest then waits, so that nothing has to be withdrawn."""
        if not tag.opens:
            return tag.next_tag in ("key", "end")
        if tag.level != VALUE or not tag.is_own:
            return False
        if (tag.start == argument.start and tag.key in ("", argument.key)) or (
            argument.parent.is_open() and tag.before == "\n"
        ):
            return True
        return tag.key not in argument.given and argument.parent.declares(tag.key)

    def tags_in(self, text: str, limits: Limits) -> list[Tag]:
        tags: list[Tag] = []
        try:
            next(self._collect(Scanner(text, ended=True), tags, limits), None)
        except Broken:  # A CDATA section that never ends holds no tags.
            return tags
        return tags

    def _collect(self, scan: Scanner, tags: list[Tag], limits: Limits) -> Steps[None]:
        unread = RawString([])
        while (mark := (yield from unread.read(scan, self.markers))) is not END:
            if mark is CDATA or mark is ENTITY:
                yield from read_escape(scan, mark, unread)
            elif (tag := (yield from self.read_tag(scan, mark, limits))) is not None:
                tags.append(tag)


def _may_be_argument(text: str, before: Argument) -> bool:
    """Whether the text between two closers may be a value. In a program, a quote or a bracket follows the first."""
    is_code = text.lstrip()[:1] in "\\'\"`),.;:"
    return not is_code and not all(key in before.given for key in before.parent.declared())


def note_leftovers(call: CallBuilder, leftovers: Sequence[str]) -> None:
    """Report a value that begins or ends in a part of its own tags. It stays as it is, since it may be meant."""
    if leftovers:
        arguments = call.arguments()
        for leftover in leftovers:
            if leftover in arguments:
                call.repairs.note(Slip.TAG_AT_VALUE_EDGE)


def finish_at(scan: Scanner, value: RawString, closer: int) -> None:
    try:
        value.finish()
    except Broken:  # The fault is at the closing tag, however far beyond it the scanner has looked.
        scan.rewind(closer)
        raise
