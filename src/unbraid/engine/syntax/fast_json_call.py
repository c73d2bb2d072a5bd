"""Speed code for `json_call`: the usual object, which has a plain name and then its arguments."""

import functools
import re
from typing import Final

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.scanner import Steps
from unbraid.engine.scanning.usual_markup import SPACE, Step, UsualMarkup, literal, usual_markup, word

_BRACE_IS_NEXT: Final = Step(r"(?=\{)", r"\Z")


class UsualObject:
    def __init__(self, name_key: Step, arguments_key: Step, closer: Step, opener: Step) -> None:
        name = SPACE, name_key, literal(":"), SPACE, literal('"'), word(), literal('"')
        then_arguments = literal(","), SPACE, arguments_key, literal(":"), SPACE, _BRACE_IS_NEXT
        self.opening = usual_markup(SPACE, literal("{"), *name)
        self.reopening = usual_markup(SPACE, closer, SPACE, opener, SPACE, literal("{"), *name)
        self._name = usual_markup(*name)
        self._then_arguments = usual_markup(*then_arguments)
        self._name_and_arguments = usual_markup(*name, *then_arguments)

    def read_up_to_arguments(self, call: CallBuilder) -> Steps[bool]:
        """Returns whether the arguments' brace is next. If not, the name may have been read all the same."""
        markup = self._name
        if call.bare:  # It is not known to be a call until its arguments begin.
            markup = self._name_and_arguments
            if call.offer.is_known:
                markup = _while_offered(markup, tuple(call.offer.by_name()))
        found = yield from call.scan.usual(markup)
        if found is None:
            return False
        call.set_name(found[1])
        if not call.bare:
            found = yield from call.scan.usual(self._then_arguments)
        return found is not None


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


_while_offered: Final = functools.lru_cache(maxsize=128)(_WhileOffered)
