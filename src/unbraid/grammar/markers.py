"""A declaration's markers as expressions, and as the text that free text must not contain."""

import re

from unbraid.declaration import Format, Marker, spellings
from unbraid.declaration.markers import SUFFIX, suffixes_in, without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.grammar.rules.characters import ALPHANUMERIC, one_of
from unbraid.grammar.rules.expressions import Expression, choice, optional, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import Quoting

_ANY_SUFFIX = optional(":", repeat(ALPHANUMERIC | one_of("_.-"), 1, 31))
_JOINT = re.compile(r"(?<=>)\s*(?=<)")


class Markers:
    """Whitespace at a marker's ends is left to `gap`, except beside a raw value, where it has to be exact."""

    def __init__(self, grammar: Grammar, format: Format, suffix: str | None) -> None:
        declared = [*markup_of(format), format.before_calls, format.between_calls, *format.stop, *format.turn]
        self._suffix = grammar.named("suffix", _ANY_SUFFIX) if suffix is None else suffix
        # Checkpoints of one format differ in their newlines between tags.
        layouts = {"", " ", "\n", "\n\n"}.union(*(re.findall(r"^\s+|\s+$", text) for text in declared))
        self.gap = grammar.named("gap", choice(*sorted(layouts)))
        self.blank = grammar.named("blank", choice(self.gap, repeat(grammar.named("white", choice(" ", "\n")), 2, 4)))
        """Whitespace at either end of an output, or of its answer."""
        initials = {text.strip()[0] for text in declared if text.strip()}
        self._initials = [initial for initial in initials if not re.match(r"[\w.-]", initial)]

    def bare_name(self, delimiters: str) -> Quoting:
        """A name that the model chooses, where names have no quotes."""
        return Quoting().without([*map(chr, range(32)), *'<>"', *delimiters, *self._initials])

    def first(self, marker: Marker, *, exact_start: bool = False, exact_end: bool = False) -> Expression:
        """The spelling that is written. The others are mostly slips, and could be paired wrongly."""
        text = next(iter(spellings(marker)), "")
        text = text if exact_start else text.lstrip()
        text = text if exact_end else text.rstrip()
        first, *others = _JOINT.split(text)
        joints = [found[0] for found in _JOINT.finditer(text)]
        parts = [self.exactly(first)]
        for joint, piece in zip(joints, others, strict=True):
            parts += [choice(joint, "", " ", "\n"), self.exactly(piece)]
        return sequence(*parts)

    def any(self, marker: Marker) -> Expression:
        return choice(*map(self.first, spellings(marker)))

    def exactly(self, text: str) -> Expression:
        first, *others = text.split(SUFFIX)
        return sequence(first, *(sequence(self._suffix, other) for other in others))

    def spaced(self, *parts: Expression) -> Expression:
        """The parts that are not empty, with a gap between each two."""
        present = [part for part in parts if part != ""]
        return sequence(*present[:1], *(sequence(self.gap, part) for part in present[1:]))


def triggers(*markers: Marker) -> list[str]:
    """Strings of which any text holds one if the parser would find one of the markers in it."""
    found = []
    for marker in markers:
        for spelling in spellings(marker):
            tag = _JOINT.split(spelling.strip())[0]
            for text in (without_suffix(tag), tag.partition(SUFFIX)[0] + ":" if SUFFIX in tag else ""):
                found += _layouts(text)
    return [text for text in found if text]


def _layouts(text: str) -> list[str]:
    """The parser reads a marker's whitespace as longer, or absent."""
    words = text.split()
    if len(words) < 2:
        return words
    layouts = [text, " ".join(words), "".join(words)]
    return [*layouts, words[0] + "  ", words[0] + "\n" + words[1]] if len(words) == 2 else layouts


def suffix_in(format: Format, prompt: str) -> str | None:
    """The checkpoint's suffix, as the last marker in the prompt has it. `None` if the prompt has no such marker."""
    declared = [*markup_of(format), *format.stop, *format.turn]
    tags = [tag for text in declared if SUFFIX in text for tag in _JOINT.split(text.strip()) if SUFFIX in tag]
    found = [match for tag in set(tags) for match in suffixes_in(prompt, tag)]
    return max(found, key=lambda match: match.end())[1] if found else None
