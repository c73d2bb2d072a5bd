"""The tags in a raw value between tags."""

from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import WHITESPACE, stripped_spellings, without_suffix
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import OTHER, Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.engine.syntax.near_misses import without_near_miss
from unbraid.engine.syntax.tags import ELEMENTS, FLAG, KEY, NEXT_CALL, NEXT_SECTION, VALUE_END, TagSets
from unbraid.engine.syntax.tags import VALUE as VALUE_OPENER
from unbraid.engine.syntax.value_end import CALL, SECTION, VALUE, NextTag, RawValues, Tag
from unbraid.limits import Limits
from unbraid.tools.guessing import without_quotes

_LONGEST_KEY_LINE: Final = 128
_LONGEST_ELEMENT: Final = 512
_ELEMENT_END: Final = MarkerSet((CLOSE, ">"), (BOUNDARY, "<"))
_LIKE_OPENER: Final = 6


class TaggedValues(RawValues):
    def __init__(self, syntax: Tagged, delimiters: Delimiters, tags: TagSets) -> None:
        super().__init__(delimiters, tags.in_value, tags.layout, keys_may_repeat=False)
        self._closers = [without_suffix(closer) for closer in stripped_spellings(syntax.value_close, tags.key_closer)]
        self._tags = tags
        self._whole_lines = syntax.whole_lines and tags.layout.is_padded

    def read_tag(self, scan: Scanner, mark: Mark, limits: Limits) -> Steps[Tag | None]:
        before = scan.previous_char()
        start = scan.offset
        marker = scan.take()
        end = scan.offset
        if mark is NEXT_CALL or mark is NEXT_SECTION:
            return Tag(CALL if mark is NEXT_CALL else SECTION, True, start, end, before)
        if mark is VALUE_OPENER:
            return Tag(VALUE, True, start, end, before)
        if mark is KEY:
            key = yield from self._rest_of_opener(scan)
            if key is not None:
                return Tag(VALUE, True, start, scan.offset, before, key)
            scan.rewind(end)
        if mark is KEY or mark in ELEMENTS:
            is_element = mark is not KEY or marker.startswith(self._tags.elements_with_attributes)
            if is_element and (yield from _rest_of_element(scan, has_attribute=mark is KEY)):
                level = VALUE if mark is KEY else ELEMENTS.index(mark)
                return Tag(level, True, start, scan.offset, before, is_own=False)
            scan.rewind(end)
            return None
        next_tag = yield from self._next_tag(scan, mark)
        scan.rewind(end)
        level = VALUE if mark is VALUE_END else CALL if mark is CLOSE else SECTION
        return Tag(level, False, start, end, before, "", next_tag)

    def _rest_of_opener(self, scan: Scanner) -> Steps[str | None]:
        """The key, if all stands here that opens a value."""
        key, mark = yield from scan.field(self._tags.opener_end, _LONGEST_KEY_LINE)
        if mark is FLAG:
            scan.take()
            _, mark = yield from scan.field(self._tags.flag_end, _LONGEST_KEY_LINE)
        closes_itself = key.endswith("/") and not self._tags.key_closer
        if mark is not VALUE_OPENER or closes_itself:
            return None
        scan.take()
        return without_quotes(key.strip(WHITESPACE))

    def _next_tag(self, scan: Scanner, closer: Mark) -> Steps[NextTag]:
        followers = self._tags.followers[closer]
        mark = yield from self.delimiters.markup_follows(scan, followers)
        if mark is not VALUE_END:
            if mark is OTHER:
                return ""
            return "key" if mark is KEY else "end"
        mark = yield from self.delimiters.markup_follows(scan, followers)
        return "" if mark is OTHER or mark is VALUE_END else "itself"

    def closes(self, closer: Tag, key: str, has_lead: bool) -> bool:
        return closer.before == "\n" or not (self._whole_lines and has_lead)

    def closer(self, key: str) -> str:
        return self._closers[0]

    def without_near_miss(self, text: str, key: str) -> str | None:
        return without_near_miss(text, self._closers)

    def is_like_opener(self, text: str) -> bool:
        return text.startswith(self._tags.key_open[:_LIKE_OPENER])

    def repeats_opener(self, first: Tag, second: Tag, text: str) -> bool:
        key_closer = without_suffix(self._tags.key_closer)
        between = text[first.end : second.start]
        return RawValues.repeats_opener(self, first, second, text) or (
            second.opens and second.level == VALUE and not second.key and between.strip() == key_closer != ""
        )


def _rest_of_element(scan: Scanner, has_attribute: bool) -> Steps[bool]:
    """Consume the rest of an opening tag of XML, if that is what stands here."""
    attributes, mark = yield from scan.field(_ELEMENT_END, _LONGEST_ELEMENT)
    if mark is not CLOSE or attributes.endswith("/") or not (has_attribute or attributes[:1] in WHITESPACE + "="):
        return False
    scan.take()
    return True
