"""The markers of one tagged syntax, in the sets in which its readers look for them."""

from typing import Final, NamedTuple

from unbraid.declaration import Tagged
from unbraid.declaration.markers import stripped_spellings, written
from unbraid.engine.scanning.markers import Entry, MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.engine.syntax.entities import ESCAPES

KEY: Final = Mark("a key's opener")
FLAG: Final = Mark("a type flag's opener")
VALUE: Final = Mark("a value's opener")
VALUE_END: Final = Mark("a value's closer")
OUTER_CLOSE: Final = Mark("the closer around the call")
LINE_OPENER: Final = Mark("an opener that counts at a line's start")
OBJECT: Final = Mark("a JSON object in place of the tags")


class Key(NamedTuple):
    """All that stands before a value."""

    name: str
    flag: str
    newline: str


class TagSets:
    def __init__(self, syntax: Tagged, delimiters: Delimiters) -> None:
        keys = stripped_spellings(syntax.key_open)
        flag = syntax.flag
        self.is_padded = written(syntax.value_close).startswith("\n")
        """Each tag has its own line."""

        between: list[Entry] = [(KEY, keys), (CLOSE, delimiters.closers), (BOUNDARY, delimiters.boundaries)]
        self.between = MarkerSet(*between)
        self.first = MarkerSet(*between, (OBJECT, "{")) if syntax.or_json else self.between

        misplaced = BOUNDARY, keys + delimiters.closers + delimiters.boundaries
        flag_openers = stripped_spellings(flag.open if flag else ())
        self.key_end = MarkerSet((FLAG, flag_openers), (VALUE, stripped_spellings(syntax.value_open)), misplaced)
        self.flag_end = MarkerSet((VALUE, stripped_spellings(flag.close if flag else ())), misplaced)

        next_calls = delimiters.wrapped_calls if syntax.whole_lines else delimiters.next_calls
        self.in_value = MarkerSet(
            (VALUE_END, stripped_spellings(syntax.value_close)),
            (CLOSE, delimiters.closers),
            (OUTER_CLOSE, [closer for closer in delimiters.outer_closers if closer not in delimiters.turn_markers]),
            (LINE_OPENER, keys + next_calls if self.is_padded else ()),
            *(ESCAPES if syntax.xml_escapes else ()),
        )
        after_section = delimiters.next_calls + delimiters.turn_markers
        self.followers = {
            VALUE_END: self.between,
            CLOSE: MarkerSet((BOUNDARY, delimiters.outer_closers + after_section)),
            OUTER_CLOSE: MarkerSet((BOUNDARY, after_section)),
        }
        """A closing tag in a value is markup only if one of these comes next, or the end of the output."""
