"""Speed code for `tagged`: the tags from the end of one value to the start of the next, as they are usually written."""

import re

from unbraid.declaration import Tagged
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.scanning.usual_markup import SPACE, Step, literal, usual_markup, word
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.engine.syntax.raw_string import RawString
from unbraid.engine.syntax.tags import FLAG, KEY, VALUE, VALUE_END, Key, TagSets


class UsualTags:
    def __init__(self, syntax: Tagged, tags: TagSets) -> None:
        self._in_value = tags.in_value
        key = [tags.between.step(KEY), word(tags.key_end.wake)]
        if syntax.flag and syntax.flag.rendered:
            key += tags.key_end.step(FLAG), word(tags.flag_end.wake), tags.flag_end.step(VALUE)
        else:
            key += Step("()"), tags.key_end.step(VALUE)
        key.append(Step("(\n)", r"\Z") if tags.is_padded else Step("()"))
        key_or_closer = key, [tags.between.step(CLOSE)]
        last_newline = Step("")
        if tags.is_padded:
            last_newline = literal("\n") if syntax.whole_lines else Step("\n?")
        self.up_to_value = usual_markup(SPACE, endings=key_or_closer)
        self.after_value = usual_markup(last_newline, tags.in_value.step(VALUE_END), SPACE, endings=key_or_closer)

    def read_value(self, scan: Scanner, value: RawString) -> Steps[re.Match[str] | None]:
        """Read up to a value's first marker. If the usual tags begin there, consume them."""
        if not scan.available() and scan.is_open():  # The loop would come to the same, more slowly.
            yield value.fast_path(scan, self._in_value, self.after_value)
        at_marker = False
        while True:
            found = scan.try_usual(self.after_value)
            if found is not None or at_marker:
                return found
            at_marker = value.advance(scan, self._in_value) is not None
            if not at_marker:
                yield value.fast_path(scan, self._in_value, self.after_value)


def key_or_closer(usual: re.Match[str]) -> Key | Mark:
    return CLOSE if usual[1] is None else Key(usual[1], usual[2], usual[3])
