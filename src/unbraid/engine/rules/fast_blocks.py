"""Speed code for `blocks`: nothing is sent between one call and the next one's name, so the markup there can wait."""

from unbraid.declaration import Format, NamedCall
from unbraid.declaration.markers import pattern_steps, stripped_spellings
from unbraid.engine.scanning.fast_paths import MarkupPath
from unbraid.engine.scanning.usual_markup import IMPOSSIBLE, SPACE, Step, sequence, usual_markup, word


def up_to_name(format: Format) -> MarkupPath | None:
    """The path from a section's opener, or from a call in a section, to the end of the next call's name."""
    section = format.section
    syntax = format.calls[0]
    if section is None or not isinstance(syntax, NamedCall) or not stripped_spellings(syntax.open):
        return None
    name_ends = stripped_spellings(syntax.name_end, syntax.self_closing, syntax.label.open if syntax.label else ())
    name = [SPACE, _first(stripped_spellings(syntax.open)), word([end[0] for end in name_ends]), Step("(?!)", r"\Z")]
    closer = [SPACE, _first(stripped_spellings(section.close)), SPACE]
    again = [_first(stripped_spellings(section.open)), *name] if section.each else [Step("(?!)", r"\Z")]
    return usual_markup(endings=[name, closer + again])


def _first(spellings: tuple[str, ...]) -> Step:
    return sequence(pattern_steps(spellings[0])) if spellings else IMPOSSIBLE
