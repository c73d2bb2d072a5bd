"""A declaration's markers as expressions, and as the text that free text must not contain."""

import re

from msgspec import Struct

from unbraid.declaration import Format, Marker, spellings
from unbraid.declaration.markers import ID, LONGEST_ID, PLACEHOLDER, SUFFIX, TOKEN_MARK, suffixes_in, without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.grammar.rules.expressions import (
    ALPHANUMERIC,
    Expression,
    after_any,
    automaton,
    choice,
    one_of,
    optional,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import Quoting

_ANY_SUFFIX = optional(":", repeat(ALPHANUMERIC | one_of("_.-"), 1, 31))
_ANY_ID = automaton(repeat(ALPHANUMERIC | one_of("_-"), 1, LONGEST_ID))
_SPACE_AFTER_A_TOKEN = re.compile(r"(?:(?<=\|>)|(?<=｜)) (?=\w)")
_SPECIAL = re.compile(f"{TOKEN_MARK}?</?[|｜]")
_UNMISTAKABLE_BYTES = 12
_UNUSUAL_GAPS = ("\t", "\r", "\n", "  ", " \t", " \r", " \n")
_JOINT = re.compile(rf"(?<=>)\s*(?={TOKEN_MARK}?<)")


class Surroundings(Struct, frozen=True):
    """The markup outside a call's arguments, which the parser can take for the end of a raw value."""

    openers: list[str]
    closers: list[str]
    message_ends: list[str]
    after_arguments: list[tuple[str, str]]
    """What may follow the last argument: the layout, and the tag."""
    is_strict: bool
    """The model has to be led to a whole call, even where its text could have gone on as a value's."""


class Markers:
    """Whitespace at a marker's ends is left to `gap`, except beside a raw value, where it has to be exact."""

    def __init__(self, grammar: Grammar, format: Format, suffix: str | None) -> None:
        declared = [*markup_of(format), format.before_calls, format.between_calls, *format.stop, *format.turn]
        self._suffix = grammar.named("suffix", _ANY_SUFFIX) if suffix is None else suffix
        # Checkpoints of one format differ in their newlines between tags.
        layouts = {"", " ", "\n", "\n\n"}.union(*(re.findall(r"^\s+|\s+$", text) for text in declared))
        self.gap = choice(*sorted(layouts))
        self.blank = choice(self.gap, "\n\n\n", "\n\n\n\n")
        """Whitespace at either end of an output, or of its answer."""
        self._declared = triggers(*declared)
        initials = {text.strip()[0] for text in declared if text.strip()}
        self._initials = [initial for initial in initials if not re.match(r"[\w.-]", initial)]

    def bare_name(self, delimiters: str) -> Quoting:
        """A name that the model chooses, where names have no quotes."""
        return Quoting().without([*map(chr, range(32)), *'<>"', *delimiters, *self._initials])

    def shortened(self, excludes: list[str]) -> list[str]:
        """Bar special tokens by their beginnings, where no other markup begins so. xgrammar pays for each byte."""
        others = [text for text in self._declared if not any(exclude in text for exclude in excludes)]
        return [_shortened(exclude, others) if _SPECIAL.match(exclude) else exclude for exclude in excludes]

    def first(self, marker: Marker, *, exact_start: bool = False, exact_end: bool = False) -> Expression:
        """The spelling that is written, to which a model is led where a call is required."""
        text = next(iter(spellings(marker)), "")
        text = text if exact_start else text.lstrip()
        text = text if exact_end else text.rstrip()
        first, *others = _JOINT.split(text)
        joints = [found[0] for found in _JOINT.finditer(text)]
        parts = [self.exactly(first)]
        for joint, piece in zip(joints, others, strict=True):
            parts += [choice(joint, "", " ", "\n"), self.exactly(piece)]
        return sequence(*parts)

    def literal(self, marker: Marker) -> str:
        """The first tag of the spelling that is written, with the suffix that the prompt shows."""
        tag = _JOINT.split(next(iter(spellings(marker)), "").strip())[0]
        return tag.replace(SUFFIX, self._suffix if isinstance(self._suffix, str) else "")

    def any(self, marker: Marker, *, exact_start: bool = False, exact_end: bool = False) -> Expression:
        return choice(*(self.first(each, exact_start=exact_start, exact_end=exact_end) for each in spellings(marker)))

    def exactly(self, text: str) -> Expression:
        placeholders = {SUFFIX: self._suffix, ID: _ANY_ID, "{space}": optional(" ")}
        return sequence(
            *(placeholders[piece] if piece in placeholders else _literal(piece) for piece in PLACEHOLDER.split(text))
        )

    def spaced(self, *parts: Expression) -> Expression:
        """The parts that are not empty, with a gap between each two."""
        present = [part for part in parts if part != ""]
        return sequence(*present[:1], *(after_any(self.gap, part) for part in present[1:]))


def _literal(text: str) -> Expression:
    """After a special token, LLM-jp's tokenizer may add a space, and DeepSeek V4.1 may leave out its own."""
    first, *others = _SPACE_AFTER_A_TOKEN.split(without_suffix(text))
    return sequence(first, *(after_any(choice("", " ", "  "), other) for other in others))


def triggers(*markers: Marker) -> list[str]:
    """Strings of which any text holds one if the parser would find one of the markers in it."""
    found = []
    for marker in markers:
        for spelling in spellings(marker):
            tag = _JOINT.split(spelling.strip())[0].partition(ID)[0]
            for text in (without_suffix(tag), tag.partition(SUFFIX)[0] + ":" if SUFFIX in tag else ""):
                found += _layouts(text)
    return [text for text in found if text]


def _layouts(text: str) -> list[str]:
    """The parser reads a marker's whitespace as any other, or as absent."""
    first, *others = text.split() or [""]
    if first[:1].isalnum():  # A sentence, whose first word cannot be barred at the end of every line.
        return [text, " ".join([first, *others]), "".join([first, *others])]
    found = []
    beginnings = [first]
    for word in others:
        found += [beginning + gap for beginning in beginnings for gap in _UNUSUAL_GAPS]
        beginnings = [beginning + gap + word for beginning in beginnings for gap in (" ", "")]
    return found + beginnings


def _shortened(exclude: str, others: list[str]) -> str:
    beginnings = (exclude[:length] for length in range(1, len(exclude)))
    long_enough = (beginning for beginning in beginnings if len(beginning.encode()) >= _UNMISTAKABLE_BYTES)
    return next((beginning for beginning in long_enough if not any(beginning in text for text in others)), exclude)


def suffix_in(format: Format, prompt: str) -> str | None:
    """The checkpoint's suffix, as the last marker in the prompt has it. `None` if the prompt has no such marker."""
    declared = [*markup_of(format), *format.stop, *format.turn]
    tags = [tag for text in declared if SUFFIX in text for tag in _JOINT.split(text.strip()) if SUFFIX in tag]
    found = [match for tag in set(tags) for match in suffixes_in(prompt, tag)]
    return max(found, key=lambda match: match.end())[1] if found else None
