"""Free text in which a marker binds the model only where it cannot be a quotation.

A marker that begins a line or touches the end of a sentence is markup, and the caller says what must follow it.
Anywhere else the parser decides by what comes later, which a grammar cannot wait for, so the marker passes as text.

xgrammar is quick only on a `Text` whose exclusions few tokens hold. So Markdown is not followed character by character:
one such `Text` runs throughout, and short rules beside it look at what stands just before a marker.
"""

import re

from msgspec import Struct

from unbraid.grammar.rules.expressions import (
    DIGIT,
    NEVER,
    Expression,
    Text,
    automaton,
    between,
    choice,
    none_of,
    not_after,
    one_of,
    one_of_texts,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar

ANY_TEXT = text_without([])
_FENCE = "```"
FENCE_LINE = "\n" + _FENCE

_BEFORE_A_QUOTE = " \t([{*/=:>"
_BEFORE_A_NAME = "\"'“„‘‚«»‹「『（【《([{*_~/|=,-"

_LINE = text_without(["\n"])
_INDENT = repeat(" ", 0, 3)
_WORD_END = none_of(" \t\n")
_FULL_STOP = one_of(".!?")
_BLANKS = repeat(one_of(" \t"), 1)
_FENCED = text_without([FENCE_LINE])

_TAG = re.compile(r".*[<\[].+[>\]]")
_QUOTING_LINE = re.compile(rf"^( {{0,3}}(>|\t)|    )|\S[ \t]+$|[{re.escape(_BEFORE_A_NAME)}]$")


def ends_in_fence(text: str) -> bool:
    """Whether a code fence may be open at the end of an answer that a prompt has begun."""
    fences = text.count(_FENCE)
    are_plain = fences == f"\n{text}".count(FENCE_LINE) and _FENCE + "`" not in text and "~~~" not in text
    return fences % 2 == 1 or not are_plain


def ends_in_quote(text: str) -> bool:
    """Whether a marker on the last line of such an answer may be a quotation."""
    line = text.rpartition("\n")[2]
    quotes = sum(map(text.rpartition("\n\n")[2].count, '"“”„'))
    return bool(line.count("`") % 2 or quotes % 2 or _QUOTING_LINE.search(line))


def stems_of(markers: list[str], excludes: list[str]) -> dict[str, str]:
    """Tags less their last character, each with the characters with which it goes on in any of `excludes`.

    The rules beside a run take the character before a quote, or a word's last. After a run that ended in `<tool_call`
    that could be `>`, and a model that may not call would write its opener all the same. So a run stops at the stem.
    """
    stems = {marker[:-1] for marker in markers if marker in excludes and _TAG.fullmatch(marker)}
    shortest = sorted(stem for stem in stems if not any(other in stem for other in stems - {stem}))
    return {stem: "".join(exclude.partition(stem)[2][:1] for exclude in excludes) for stem in shortest}


class Places(Struct, frozen=True):
    """Where markers stand in one kind of text."""

    markers: list[str]
    stems: dict[str, str] = {}
    """What `stems_of` gives, if the run has none of them."""
    line_markers: list[str] = []
    """Those that are markup only at a line's start."""
    line_starts: list[str] = []
    """Markup after which a line begins, besides a newline."""
    separators: str = ""
    """What may stand between two calls, and so ends no word."""
    unsure_markers: list[str] = []
    """Those that may begin an example wherever they stand."""
    shows_examples: bool = True
    """An example differs from a marker that is only named by the markup on its first line. `>>>f` has none."""
    minds_stray_fences: bool = True
    """Reasoning is full of them, and to give up at one would free all of the answer."""


class Prose:
    """Text up to the next marker that is certain to be markup. `run` is text with no marker and no `FENCE_LINE`."""

    def __init__(self, grammar: Grammar, run: Text, places: Places) -> None:
        self._grammar = grammar
        self._run = run
        self._places = places
        markers = [*places.markers, *places.line_markers]
        self._marker = grammar.named("marker", one_of_texts(markers))
        self._initials = one_of(marker[0] for marker in markers)
        self.whole = grammar.lazy("prose", self, self._whole)
        self._mention = grammar.lazy("mention", self, self._named_or_shown)
        self._line = grammar.named("line", _LINE, self._initials)
        self._in_line = sequence(self._line, self._mention)
        self.after_quote = choice(self.whole, self._in_line)
        """`whole`, beginning in a line that quotes something."""

    def _whole(self) -> Expression:
        named = self._grammar.named
        places = self._places
        quotes = choice(_quoted(self._grammar, self._initials, self._mention), sequence("``", self._in_line))
        quoted = named("quoted", quotes)
        line = named("line-start", choice(quoted, *self._blocks()))
        # Each class of nearly all characters costs xgrammar a pass over the vocabulary, so there is only one.
        word_end = _WORD_END - _FULL_STOP - one_of(places.separators)
        # In a line or a list, it may open a fence or close one. Nothing is sure after it.
        stray_fence = sequence(choice(_FENCE, " ~~~"), ANY_TEXT) if places.minds_stray_fences else NEVER
        anywhere = choice(sequence(optional(" "), one_of_texts(places.line_markers), self.whole), stray_fence)
        in_sentence = sequence(_BLANKS, self._mention)
        goes_on = _any_text_after(sequence(" ", between("a", "z")), one_of(",.;"))
        # The fence after Command R's `Action:` is a call's, unless it is of another language than JSON.
        heads = [marker.partition(FENCE_LINE)[0] for marker in places.markers if FENCE_LINE in marker]
        newline = sequence(not_after(heads) if heads else "", "\n")
        not_json = _any_text_after(none_of("j"), sequence("j", none_of("s")))
        other_fence = sequence(one_of_texts(heads), FENCE_LINE, not_json)
        aside = choice(
            "",
            sequence(choice(newline, *places.line_starts), line),
            other_fence,
            sequence(one_of(_BEFORE_A_QUOTE) - self._initials, quoted),
            sequence(one_of(_BEFORE_A_NAME) - self._initials, self._mention),
            sequence(word_end, named("after-word", choice(in_sentence, anywhere))),  # Wrap it in <tool_call> tags.
            sequence(choice(DIGIT, ".g", ".e"), ".", in_sentence),  # 1. <tool_call>, e.g. <tool_call>
            sequence(_FULL_STOP, choice(anywhere, sequence(_BLANKS, self._marker, goes_on))),  # See. <tool_call> opens.
            sequence(one_of(" \t" + places.separators), stray_fence),
            sequence(one_of_texts([*places.unsure_markers, "<code", "<pre"]), ANY_TEXT),
            *(sequence(stem, optional(none_of(nexts), ANY_TEXT)) for stem, nexts in places.stems.items()),
        )
        return choice(line, sequence("\n", line) if heads else NEVER, sequence(self._run, aside))

    def _blocks(self) -> list[Expression]:
        """What a line's start can open: a block quote, an indented block or a fence."""
        # To let any word follow the indentation would cost xgrammar a slow pass over the vocabulary.
        indented = choice(self._mention, sequence("<", self._in_line))
        # In a fence, "```py" closes nothing. Which line then does is not followed.
        closed = choice(self.after_quote, _any_text_after(between("a", "z"), one_of("`")))
        fenced = sequence(_FENCED, choice("", sequence(FENCE_LINE, closed), sequence(" ", _FENCE, ANY_TEXT)))
        return [
            sequence(automaton(choice("    ", sequence(_INDENT, "\t")), repeat(one_of(" \t"))), indented),
            NEVER if ">" in self._initials else sequence(automaton(_INDENT, ">"), self._in_line),
            sequence(choice("~~~", _FENCE + "`"), ANY_TEXT),
            sequence(_FENCE, fenced),
        ]

    def _named_or_shown(self) -> Expression:
        """A marker that is only named changes nothing. A whole example may hold anything, to any length."""
        example = choice(sequence(optional(" "), one_of("\r\n{[<")), sequence(self._line, self._initials))
        if not self._places.shows_examples:
            return sequence(self._marker, ANY_TEXT)
        return sequence(self._marker, choice(self.whole, sequence(example, ANY_TEXT)))


def reasoning_text(grammar: Grammar, run: Text, closers: list[str]) -> Expression:
    """Reasoning, up to one of `closers` that is not quoted. `run` is text with none of them, and no `FENCE_LINE`."""

    def build() -> Expression:
        onward = grammar.named("quoted-closer", sequence(one_of_texts(closers), whole))
        initials = one_of(closer[0] for closer in closers)
        quoted = sequence(one_of(_BEFORE_A_QUOTE + "\n"), _quoted(grammar, initials, onward))
        fenced = sequence(FENCE_LINE, _FENCED, optional(FENCE_LINE, whole))
        return sequence(run, choice("", sequence(one_of("'‘\"`"), onward), quoted, fenced))

    whole = grammar.lazy("reasoning", run, build)
    return whole


def _any_text_after(first: Expression, second: Expression) -> Expression:
    """Any text that begins in one of two ways. xgrammar leaves the many tokens past them until a mask needs them."""
    return sequence(choice(automaton(first), automaton(second)), ANY_TEXT)


def _quoted(grammar: Grammar, initials: Expression, marker: Expression) -> Expression:
    """A quotation mark or a backtick, text in its paragraph that closes neither, and the marker."""
    return sequence(one_of('`"“„'), grammar.named("quote", text_without([*'`"”', "\n\n"]), initials), marker)
