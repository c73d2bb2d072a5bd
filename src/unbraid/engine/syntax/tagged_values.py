"""The landmarks in a raw value between tags."""

from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import WHITESPACE, stripped_spellings, without_suffix
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import OTHER, Mark
from unbraid.engine.scanning.scanner import Steps
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.engine.syntax.near_misses import key_without_opener, without_near_miss
from unbraid.engine.syntax.raw_value import Argument
from unbraid.engine.syntax.survey import Follower, Landmark
from unbraid.engine.syntax.tags import FLAG, KEY, NEXT_CALL, VALUE, VALUE_END, TagSets
from unbraid.engine.syntax.value_end import RawValues, stands_as_markup
from unbraid.tools.guessing import without_quotes

_LONGEST_KEY_LINE: Final = 128


class TaggedValues(RawValues):
    def __init__(self, syntax: Tagged, delimiters: Delimiters, tags: TagSets) -> None:
        super().__init__(delimiters, tags.in_value, syntax.xml_escapes)
        self._closers = [without_suffix(closer) for closer in stripped_spellings(syntax.value_close, tags.key_closer)]
        self._tags = tags
        self._whole_lines = syntax.whole_lines and tags.layout.is_padded

    def landmark(self, call: CallBuilder, mark: Mark) -> Steps[Landmark | None]:
        scan = call.scan
        before = scan.previous_char()
        start = scan.offset
        marker = scan.take()
        end = scan.offset
        if mark is NEXT_CALL:  # After its wrapper's opener, the call's own may start a line.
            return Landmark("call opener", start, end, "\n" if "\n" in marker else before)
        if mark is VALUE:
            return Landmark("opener", start, end, before)
        if mark is KEY:
            key = yield from self._rest_of_opener(call)
            if key is not None:
                return Landmark("opener", start, scan.offset, before, key)
            scan.rewind(end)
            return None
        follower = yield from self._follower(call, mark, before)
        scan.rewind(end)
        if mark is VALUE_END:
            return Landmark("closer", start, end, before, "", follower)
        return Landmark("call closer", start, end, before, "", follower)

    def _rest_of_opener(self, call: CallBuilder) -> Steps[str | None]:
        """The key, if all stands here that opens a value."""
        scan = call.scan
        key, mark = yield from scan.field(self._tags.opener_end, _LONGEST_KEY_LINE)
        if mark is FLAG:
            scan.take()
            _, mark = yield from scan.field(self._tags.flag_end, _LONGEST_KEY_LINE)
        closes_itself = key.endswith("/") and not self._tags.key_closer
        if mark is not VALUE or closes_itself:
            return None
        scan.take()
        return without_quotes(key.strip(WHITESPACE))

    def _follower(self, call: CallBuilder, closer: Mark, before: str) -> Steps[Follower]:
        followers = self._tags.followers[closer]
        mark = yield from self.delimiters.markup_follows(call.scan, followers)
        if mark is not VALUE_END:
            if mark is OTHER:
                return ""
            return "key" if mark is KEY else "end"
        if not (stands_as_markup(before, self._tags.layout) and call.offer.has(call.name)):
            return ""
        mark = yield from self.delimiters.markup_follows(call.scan, followers)
        return "" if mark is OTHER or mark is VALUE_END else "itself"

    def can_close(self, closer: Landmark, argument: Argument) -> bool:
        return closer.before == "\n" or not (self._whole_lines and argument.lead)

    def without_near_miss(self, text: str, argument: Argument) -> str | None:
        return without_near_miss(text, self._closers)

    def key_lacks_opener(self, call: CallBuilder, argument: Argument) -> Steps[bool]:
        keys = [key for key in argument.parent.declared() if key not in argument.given]
        if not keys:
            return False
        scan = call.scan
        start = scan.offset
        yield from scan.skip_whitespace()
        line, _ = yield from scan.field(self._tags.line_end, _LONGEST_KEY_LINE)
        scan.rewind(start)
        return key_without_opener(line, self._tags.key_open, keys, self._tags.after_key) is not None

    def repeats_opener(self, text: str) -> bool:
        return text.strip(WHITESPACE) in ("", without_suffix(self._tags.key_closer))
