"""The tags of nested elements, and what they mean in a leaf's raw value."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.engine.syntax.near_misses import without_near_miss
from unbraid.engine.syntax.raw_value import NO_LAYOUT
from unbraid.engine.syntax.value_end import CALL, VALUE, NextTag, RawValues, Tag
from unbraid.limits import Limits
from unbraid.tools.schema import Schema

OPEN: Final = Mark("an opening tag")
SHUT: Final = Mark("a closing tag")
_TAG_END: Final = Mark("a tag's end")
_NEXT_CALL: Final = Mark("a call's opener, in a value")
_ROOM_FOR_SIGNS: Final = 5


class NestedValues(RawValues):
    """`knows_calls` is false for an element that has the name of the call's own, whose closer is then its closer."""

    def __init__(self, prefix: str, delimiters: Delimiters, knows_calls: bool = True) -> None:
        opener = OPEN, [prefix + "<"]
        closer = SHUT, [prefix + "</"]
        after_call = BOUNDARY, delimiters.outer_closers + delimiters.next_calls + delimiters.turn_markers
        super().__init__(delimiters, MarkerSet(opener, closer), NO_LAYOUT, keys_may_repeat=True)
        self._prefix = prefix
        # Inside an element only its name tells a tag, since a key may be spelled like the call's own.
        self.inner = self.markers
        self.outer = MarkerSet((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_closer = delimiters.followers((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_call = delimiters.followers(after_call)
        call_tags = (CLOSE, delimiters.closers), (_NEXT_CALL, delimiters.call_openers)
        self._call_tags = MarkerSet(*(call_tags if knows_calls else ()))
        self._name_end = MarkerSet(opener, closer, (_TAG_END, ">"), (BOUNDARY, "\n"))

    def read_name(self, scan: Scanner, limits: Limits, in_value: bool = False) -> Steps[str | None]:
        """The rest of a tag whose beginning has just been consumed. `None` if it has no end."""
        name, mark = yield from scan.field(self._name_end, limits.name_length)
        if mark is TOO_LONG and not in_value:
            raise Broken(Fault.KEY_TOO_LONG)
        if mark is not _TAG_END:
            return None
        scan.take()
        return name.strip(WHITESPACE)

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        before = scan.previous_char()
        start = scan.offset
        scan.take()
        after_bracket = scan.offset
        name = yield from self.read_name(scan, limits, in_value=True)
        if name is None:
            scan.rewind(after_bracket)
            return None
        end = scan.offset
        scan.rewind(start)
        call_tag = yield from scan.expect(self._call_tags)
        if call_tag is _NEXT_CALL:
            return Tag(CALL, True, start, scan.offset, before)
        scan.rewind(end)
        if mark is OPEN:
            return Tag(VALUE, True, start, end, before, name)
        following = yield from self.delimiters.markup_follows(
            scan, self._after_call if call_tag is CLOSE else self._after_closer
        )
        scan.rewind(end)
        follower: NextTag = "" if following is OTHER else "end"
        if call_tag is CLOSE:
            return Tag(CALL, False, start, end, before, "", follower)
        return Tag(VALUE, False, start, end, before, name, "key" if following is OPEN else follower)

    def closes(self, closer: Tag, key: str, has_lead: bool) -> bool:
        return closer.key == key

    def closer(self, key: str) -> str:
        return f"{self._prefix}</{key}>"

    def may_hold_markup(self, schema: Schema) -> bool:
        return schema.types is None or "string" in schema.types

    def without_near_miss(self, text: str, key: str) -> str | None:
        # The prefix is a token of its own, so the little that follows it was meant as a tag.
        before, prefix, rest = text.rpartition(self._prefix) if self._prefix else ("", "", "")
        if prefix and len(rest) <= len(key) + _ROOM_FOR_SIGNS:
            return before
        return without_near_miss(text, [f"</{key}>"])
