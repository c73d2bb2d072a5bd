"""Speed code for `blocks`: nothing is sent before a call's name is known, so the markup up to there can wait."""

from typing import Final

from unbraid.declaration import BodyCall, Format
from unbraid.declaration.markers import may_be_absent, pattern_steps, stripped_spellings
from unbraid.declaration.properties import is_bare
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.usual_markup import IMPOSSIBLE, SPACE, Step, sequence, usual_markup
from unbraid.engine.syntax.fast_json_call import while_offered
from unbraid.engine.syntax.styles import CallStyle
from unbraid.tools.offer import Offer

_TEXT_ENDS: Final = Step("(?!)", r"\Z")


class UpToName:
    """The paths to the end of a name, in a format's main way of writing a call."""

    def __init__(self, format: Format, style: CallStyle) -> None:
        syntax = style.syntax
        section = format.section
        self._is_bare = is_bare(format, syntax)
        call = [IMPOSSIBLE]
        if not isinstance(syntax, BodyCall):
            opener = [] if may_be_absent(syntax.open) else [SPACE, _first(stripped_spellings(syntax.open))]
            call = [*opener, *style.reader.usual_start(self._is_bare)]
        self.in_section: MarkupPath | None = None
        """From the section's opener, or from the call before."""
        if section is not None:
            closer = [SPACE, _first(stripped_spellings(section.close)), SPACE]
            wrapped = [_first(stripped_spellings(section.open)), *call]
            self.in_section = usual_markup(endings=[call, closer + (wrapped if section.each else [_TEXT_ENDS])])
            call = [SPACE, *wrapped]
        self._from_start = usual_markup(*call)

    def from_start(self, offer: Offer) -> MarkupPath:
        """For an output that begins with a call."""
        if self._is_bare and offer.is_known:
            return while_offered(self._from_start, tuple(offer.by_name()))
        return self._from_start


def _first(spellings: tuple[str, ...]) -> Step:
    return sequence(pattern_steps(spellings[0])) if spellings else IMPOSSIBLE
