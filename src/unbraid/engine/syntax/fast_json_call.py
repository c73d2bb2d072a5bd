"""Speed code for `json_call`: the usual object, which has a plain name and then its arguments."""

import functools
import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.scanner import Steps
from unbraid.engine.scanning.usual_markup import SPACE, Step, UsualMarkup, after_gap, literal, usual_markup, word
from unbraid.engine.syntax.fast_containers import FastContainerReader
from unbraid.engine.syntax.json_values import JSON
from unbraid.engine.syntax.values import check_backslashes

_BRACE_IS_NEXT: Final = Step(r"(?=\{)", r"\Z")


class UsualObject:
    def __init__(self, name_key: Step, arguments_key: Step, closer: Step, opener: Step) -> None:
        name = SPACE, name_key, literal(":"), SPACE, literal('"'), word(), literal('"')
        then_arguments = literal(","), SPACE, arguments_key, literal(":"), SPACE, _BRACE_IS_NEXT
        self.start = [SPACE, literal("{"), *name]
        self.then_arguments = list(then_arguments)
        self.opening = usual_markup(*self.start)
        self.reopening = usual_markup(SPACE, closer, SPACE, opener, *self.start)
        self._name = usual_markup(*name)
        self._then_arguments = usual_markup(*then_arguments)
        self._name_and_arguments = usual_markup(*name, *then_arguments)

    def read_name_and_arguments(self, call: CallBuilder) -> Steps[bool]:
        """Returns whether the arguments have been read. If not, the name may have been read all the same."""
        scan = call.scan
        markup = self._name
        if call.bare:  # It is not known to be a call until its arguments begin.
            markup = self._name_and_arguments
            if call.offer.is_known:
                markup = while_offered(markup, tuple(call.offer.by_name()))
        found = yield from scan.usual(markup)
        if found is None:
            return False
        call.set_name(found[1])
        if call.bare:
            call.commit()
        start = scan.offset
        reader = FastContainerReader(JSON, scan, call.out, call.repairs, call.limits.depth)
        if call.bare or scan.try_usual(self._then_arguments):
            yield from reader.read_from_brace()
        elif not (yield from reader.read_after(self._then_arguments)):
            return False
        call.out.pop()  # the closing brace
        if call.repairs.has_invalid_escape:
            check_backslashes(scan.since(start))
        return True


class FirstKeys:
    """Most objects in code are known not to be calls by their first key, or by the one after their `"type"`."""

    def __init__(self, members: MarkerSet, ignored_key: Step) -> None:
        self._members = members
        self._ignored = usual_markup(SPACE, ignored_key, literal(":"), SPACE, literal('"'), word(), literal('",'))

    def may_be_a_calls(self, text: str, start: int) -> bool | None:
        ignored = self._ignored.match(text, start, len(text))
        if ignored is not None and ignored.lastgroup is None:
            return None
        start = after_gap(text, start if ignored is None else ignored.end())
        key = self._members.patterns().open_ended.match(text, start)
        if start == len(text) or (key is not None and not key.lastindex):
            return None
        return key is not None or text[start] in WHITESPACE


class _WhileOffered(UsualMarkup):
    """Markup whose first group is a tool's name, for as long as that could be one of these."""

    def __init__(self, markup: UsualMarkup, names: tuple[str, ...]) -> None:
        super().__init__("")
        self._markup = markup
        self._names = names
        self.match = self._match_offered

    def _match_offered(self, text: str, start: int, end: int) -> re.Match[str] | None:
        found = self._markup.match(text, start, end)
        if found is None or found[1] is None or found[1] in self._names:
            return found
        is_growing = found.lastgroup is None and found.end(1) == found.end()
        return found if is_growing and any(name.startswith(found[1]) for name in self._names) else None


while_offered: Final = functools.lru_cache(maxsize=128)(_WhileOffered)
