"""Speed code for `tagged`: the tags from the end of one value to the start of the next, as they are usually written."""

import re

from unbraid.declaration import Tagged
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.scanning.usual_markup import SPACE, Step, literal, usual_markup, word
from unbraid.engine.syntax.delimiters import CLOSE
from unbraid.engine.syntax.raw_string import RawString
from unbraid.engine.syntax.tags import FLAG, KEY, VALUE, VALUE_END, Key, TagSets
from unbraid.engine.syntax.value_end import finish_at


class UsualTags:
    def __init__(self, syntax: Tagged, tags: TagSets) -> None:
        self._in_value = tags.in_value
        key = [tags.between.step(KEY), word(tags.key_end.wake)]
        if syntax.flag and syntax.flag.rendered:
            key += tags.key_end.step(FLAG), word(tags.flag_end.wake), tags.flag_end.step(VALUE)
        else:
            key += Step("()"), tags.key_end.step(VALUE)
        lead = tags.layout.lead
        key.append(Step(f"({re.escape(lead)})", literal(lead).begun) if lead else Step("()"))
        key_or_closer = key, [tags.between.step(CLOSE)]
        last_newline = Step("")
        if tags.layout.is_padded:
            last_newline = literal("\n") if syntax.whole_lines else Step("\n?")
        self._up_to_value = usual_markup(SPACE, endings=key_or_closer)
        self.after_value = usual_markup(last_newline, tags.in_value.step(VALUE_END), SPACE, endings=key_or_closer)

    def read_first(self, scan: Scanner) -> Steps[Key | Mark | None]:
        """The first key or the call's closer, if it is written as usual."""
        found = yield from scan.usual(self._up_to_value)
        return None if found is None else _key_or_closer(found)

    def read_value(self, call: CallBuilder, value: RawString) -> Steps[Key | Mark | None]:
        """Read up to a value's first marker. If the usual tags begin there, end the value and return what follows."""
        scan = call.scan
        if call.tentative is not None:  # Its text has to be checked.
            return None
        if not scan.available() and scan.is_open():  # The loop would come to the same, more slowly.
            yield value.fast_path(scan, self._in_value, self.after_value)
        at_marker = False
        while (found := scan.try_usual(self.after_value)) is None:
            if at_marker:
                return None
            at_marker = value.advance(scan, self._in_value) is not None
            if not at_marker:
                yield value.fast_path(scan, self._in_value, self.after_value)
        if found[0].startswith("\n"):
            value.write("\n")
        finish_at(scan, value, scan.offset - len(found[0].removeprefix("\n")))
        return _key_or_closer(found)


def _key_or_closer(usual: re.Match[str]) -> Key | Mark:
    return CLOSE if usual[1] is None else (usual[1], usual[2], usual[3])
