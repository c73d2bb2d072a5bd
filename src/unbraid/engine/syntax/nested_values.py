"""The tags of nested elements, and the landmarks that they make in a leaf's raw value."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, KEY_TOO_LONG, Delimiters
from unbraid.engine.syntax.near_misses import without_near_miss
from unbraid.engine.syntax.raw_value import Argument
from unbraid.engine.syntax.survey import Follower, Landmark
from unbraid.engine.syntax.value_end import RawValues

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
        super().__init__(delimiters, MarkerSet(opener, closer), has_escapes=False)
        self._prefix = prefix
        # Inside an element only its name tells a tag, since a key may be spelled like the call's own.
        self.inner = self.markers
        self.outer = MarkerSet((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_closer = delimiters.followers((CLOSE, delimiters.closers), after_call, opener, closer)
        self._after_call = delimiters.followers(after_call)
        call_tags = (CLOSE, delimiters.closers), (_NEXT_CALL, delimiters.call_openers)
        self._call_tags = MarkerSet(*(call_tags if knows_calls else ()))
        self._name_end = MarkerSet(opener, closer, (_TAG_END, ">"), (BOUNDARY, "\n"))

    def read_name(self, call: CallBuilder, in_value: bool = False) -> Steps[str | None]:
        """The rest of a tag whose beginning has just been consumed. `None` if it has no end."""
        name, mark = yield from call.scan.field(self._name_end, call.limits.name_length)
        if mark is TOO_LONG and not in_value:
            raise Broken(KEY_TOO_LONG, "limit")
        if mark is not _TAG_END:
            return None
        call.scan.take()
        return name.strip(WHITESPACE)

    def landmark(self, call: CallBuilder, mark: Mark) -> Steps[Landmark | None]:
        scan = call.scan
        before = scan.previous_char()
        start = scan.offset
        scan.take()
        after_bracket = scan.offset
        name = yield from self.read_name(call, in_value=True)
        if name is None:
            scan.rewind(after_bracket)
            return None
        end = scan.offset
        scan.rewind(start)
        call_tag = yield from scan.expect(self._call_tags)
        if call_tag is _NEXT_CALL:
            return Landmark("call opener", start, scan.offset, before)
        scan.rewind(end)
        if mark is OPEN:
            return Landmark("opener", start, end, before, name)
        following = yield from self.delimiters.markup_follows(
            scan, self._after_call if call_tag is CLOSE else self._after_closer
        )
        scan.rewind(end)
        follower: Follower = "" if following is OTHER else "end"
        if call_tag is CLOSE:
            return Landmark("call closer", start, end, before, name, follower)
        return Landmark("closer", start, end, before, name, "key" if following is OPEN else follower)

    def can_close(self, closer: Landmark, argument: Argument) -> bool:
        return closer.key == argument.key

    def without_near_miss(self, text: str, argument: Argument) -> str | None:
        # The prefix is a token of its own, so the little that follows it was meant as a tag.
        before, prefix, rest = text.rpartition(self._prefix) if self._prefix else ("", "", "")
        if prefix and len(rest) <= len(argument.key) + _ROOM_FOR_SIGNS:
            return before
        return without_near_miss(text, [f"</{argument.key}>"])
