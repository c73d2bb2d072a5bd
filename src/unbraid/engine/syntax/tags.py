"""The markers of one tagged syntax, in the sets in which its readers look for them."""

import re
from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import WHITESPACE, stripped_spellings, without_suffix, written
from unbraid.engine.scanning.markers import Entry, MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.engine.syntax.entities import ESCAPES
from unbraid.engine.syntax.literals import escape
from unbraid.engine.syntax.raw_string import Layout

KEY: Final = Mark("a key's opener")
FLAG: Final = Mark("a type flag's opener")
VALUE: Final = Mark("a value's opener")
VALUE_END: Final = Mark("a value's closer")
OUTER_CLOSE: Final = Mark("the closer around the call")
NEXT_CALL: Final = Mark("a call's opener, in a value")
NEXT_SECTION: Final = Mark("a section's opener, in a value")
ELEMENTS: Final = tuple(Mark(f"an element of XML with the name of a {part}") for part in ("value", "call", "section"))
OBJECT: Final = Mark("a JSON object in place of the tags")

_CLOSING_TAG: Final = re.compile(r"</([^<>]+)>").fullmatch
_TAG: Final = re.compile("<[^<>]+>")
_TWO_TAGS: Final = re.compile(r"(</[^<>]+>)\s*(<[^<>/]+>)").fullmatch


Key = tuple[str, str, str]
"""All that stands before a value: its name, its flag and its lead."""


class TagSets:
    def __init__(self, syntax: Tagged, delimiters: Delimiters) -> None:
        keys = stripped_spellings(syntax.key_open)
        flag = syntax.flag
        value_open = written(flag.close if flag and flag.rendered else syntax.value_open)
        value_close = written(syntax.value_close)
        self.layout = Layout(
            lead=value_open[len(value_open.rstrip(WHITESPACE)) :],
            tail=value_close[: len(value_close) - len(value_close.lstrip(WHITESPACE))],
        )
        self.key_open = written(syntax.key_open).lstrip(WHITESPACE)
        two_tags = _TWO_TAGS(stripped_spellings(syntax.value_open)[0])
        self.key_closer = two_tags[1] if two_tags else ""
        self.value_opener = two_tags[2] if two_tags else ""
        """Where key and value each have an element of their own, the two tags between them."""
        after_key = stripped_spellings(syntax.value_open, flag.open if flag else ())
        self.after_key = (without_suffix(self.key_closer),) if two_tags else after_key
        """What follows a key."""
        # A lone `>` begins too many real texts.
        first_parts = [part for part in (value_open.strip(WHITESPACE), *_TAG.findall(value_open)[-1:]) if len(part) > 1]
        last_parts = _TAG.findall(value_close)[:-1][:1]
        self.leftovers = [f': "{escape(part)}' for part in first_parts if not two_tags]
        """What the arguments' JSON holds if a part of the tags around a value was written twice."""
        self.leftovers += [f'{escape(part)}"' for part in last_parts]

        between: list[Entry] = [(KEY, keys), (CLOSE, delimiters.closers), (BOUNDARY, delimiters.boundaries)]
        self.between = MarkerSet(*between)
        self.first = MarkerSet(*between, (OBJECT, "{")) if syntax.or_json else self.between

        misplaced = BOUNDARY, keys + delimiters.closers + delimiters.boundaries
        flag_openers = stripped_spellings(flag.open if flag else ())
        self.key_end = MarkerSet((FLAG, flag_openers), (VALUE, stripped_spellings(syntax.value_open)), misplaced)
        self.flag_end = MarkerSet((VALUE, stripped_spellings(flag.close if flag else ())), misplaced)
        self.opener_end = MarkerSet(
            (FLAG, flag_openers), (VALUE, stripped_spellings(syntax.value_open)), misplaced, (BOUNDARY, "\n")
        )

        closers = stripped_spellings(syntax.value_close)
        self.in_value = MarkerSet(
            (VALUE_END, closers),
            (CLOSE, delimiters.closers),
            (OUTER_CLOSE, [closer for closer in delimiters.outer_closers if closer not in delimiters.turn_markers]),
            (KEY, keys),
            (VALUE, stripped_spellings(self.value_opener)),
            (NEXT_CALL, delimiters.call_openers),
            (NEXT_SECTION, delimiters.section_openers),
            *zip(ELEMENTS, map(_element_openers, (closers, delimiters.closers, delimiters.outer_closers)), strict=True),
            *(ESCAPES if syntax.xml_escapes else ()),
        )
        self.elements_with_attributes = tuple(f"{opener} " for opener in _element_openers(closers))
        after_section = delimiters.next_calls + delimiters.turn_markers
        self.followers = {
            VALUE_END: delimiters.followers(*between, (VALUE_END, closers)),
            CLOSE: delimiters.followers((BOUNDARY, delimiters.outer_closers + after_section)),
            OUTER_CLOSE: delimiters.followers((BOUNDARY, after_section)),
        }
        """A closing tag in a value is markup only if one of these comes next, or the end of the output."""


def _element_openers(closers: tuple[str, ...]) -> list[str]:
    """`<parameter` for `</parameter>`. A file of XML may open that element in its own way."""
    return [f"<{found[1]}" for found in map(_CLOSING_TAG, closers) if found]
