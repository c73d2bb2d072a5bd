"""The ways of delimiting and escaping a string. Whatever a schema asks, a string cannot hold its own end."""

import json
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from unbraid.grammar.rules.characters import ALPHANUMERIC, ANY, CONTROL, HEX_DIGIT, Characters, none_of, one_of
from unbraid.grammar.rules.expressions import (
    NEVER,
    Expression,
    automaton,
    choice,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar

_CONTROLS = "".join(map(chr, range(32)))
_WHITESPACE = " \t\r\n"
_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"), ("\b", "\\b"), ("\f", "\\f"))
_AFTER_A_LITERAL = one_of(" \n,:}])")
_WORD_ENDS = " \n,;"


class Quoting(Struct, frozen=True, cache_hash=True):
    """One way of writing a string."""

    open: str = ""
    close: Expression = ""
    barred: str = ""
    """Characters that cannot stand as they are."""
    markup: tuple[str, ...] = ()
    """Longer texts that the string cannot hold."""
    escapes: tuple[tuple[str, str], ...] = ()
    """Characters, each with its escape."""
    other_escapes: tuple[Expression, ...] = ()
    """What else may stand for one character or more, in text that no pattern governs."""
    endings: tuple[Expression, ...] = ()
    """What may stand only at the end."""
    codes: bool = False
    """JSON's `\\u` escapes are read, and templates that pass on a client's JSON have them even in constants."""
    followers: Characters | None = None
    """All that can follow `close`, if that is known."""

    def without(self, excludes: Iterable[str]) -> "Quoting":
        shortest = text_without([*self.barred, *self.markup, *map(_overlap, excludes)]).excludes
        barred = "".join(text for text in shortest if len(text) == 1)
        return replace(self, barred=barred, markup=tuple(text for text in shortest if len(text) > 1))

    def mentioning(self, openers: Iterable[str], closers: Iterable[str], followers: Iterable[str]) -> "Quoting":
        """Allow tags only where they are data: `openers` inside a line, and `closers` before none of `followers`."""
        openers, closers = tuple(openers), tuple(closers)
        without = self.without([*openers, *closers])
        excludes = (*without.barred, *without.markup)
        firsts = {text[0] for text in (*excludes, *followers)}
        before = none_of({"\n", *firsts, *(exclude[-1] for exclude in excludes)})
        spaces = repeat(one_of(" " if "\n" in excludes else " \n"), 0, 2)
        after = sequence(spaces, none_of(firsts.union(_WHITESPACE)))
        mentions = [sequence(before, tag) for tag in openers] + [sequence(tag, after) for tag in closers]
        return replace(without, other_escapes=(*self.other_escapes, *mentions), endings=(*self.endings, *closers))

    def markup_starts(self) -> str:
        return "".join(sorted({text[0] for text in self.markup}))

    def plain(self) -> Characters:
        """The characters that stand for themselves, whatever follows."""
        return none_of(self.barred + self.markup_starts())

    def constant(self, value: str) -> Expression:
        escapes = dict(self.escapes)
        spellings = []
        if all(character in escapes for character in set(value).intersection(self.barred)):
            spellings.append("".join(escapes.get(character, character) for character in value))
        if self.codes and self.open == '"':
            spellings.append(json.dumps(value)[1:-1])
        harmless = (text for text in spellings if not any(markup in text for markup in self.markup))
        return choice(*(sequence(self.open, text, self.close) for text in harmless))

    def escapes_for(self, members: Characters) -> list[Expression]:
        """The escapes of these characters. Each begins with a literal."""
        ends = defaultdict(list)
        for character, escape in self.escapes:
            if character in members:
                ends[escape[:-1]].append(escape[-1])
        found = [sequence(beginning, one_of(lasts)) for beginning, lasts in ends.items()]
        if members == ANY:
            return [*found, *self.other_escapes]
        if self.codes and (CONTROL - ~members) - one_of(dict(self.escapes)):
            found.append(sequence("\\u00", one_of("01"), HEX_DIGIT))
        return found

    def closed(self, grammar: Grammar, body: Expression) -> Expression:
        """`body`, which refers to no rule, and the string's end."""
        if self.followers is None:
            return sequence(automaton(body), self.close)
        return grammar.named("string", automaton(body, self.close), self.followers)

    def rest(self, grammar: Grammar) -> Expression:
        """Any text, and the string's end. What stands before must not end in a beginning of markup."""

        def build() -> Expression:
            escape = choice(*self.escapes_for(ANY))
            if not self.markup:
                return self.closed(grammar, sequence(repeat(choice(self.plain(), escape)), self._ending()))
            run = text_without([*self.barred, *self.markup])
            return sequence(run, repeat(sequence(automaton(escape), run)), automaton(self._ending()), self.close)

        return grammar.lazy("text", self, build)

    def rest_after_markup_start(self, grammar: Grammar) -> Expression:
        """`rest`, after a character that may have begun markup.

        Free text cannot be entered in the middle of a marker. So until its word ends, no marker's tail may stand.
        """

        def build() -> Expression:
            starts = self.markup_starts()
            used = self.barred + "".join(self.markup)
            word_ends = [character for character in _WORD_ENDS if character not in used][:2]
            tails = [_longest_piece(text, starts) for text in self.markup]
            word = text_without([*self.barred, *starts, *word_ends, *tails])
            onward = sequence(automaton(choice(*word_ends, *self.escapes_for(ANY))), self.rest(grammar))
            return sequence(word, repeat(sequence(one_of(starts), word)), choice(onward, self.close))

        can_be_split = all(_longest_piece(text, self.markup_starts()) for text in self.markup)
        return grammar.lazy("word", self, build) if self.markup and can_be_split else NEVER

    def _ending(self) -> Expression:
        return optional(choice(*self.endings))


def _longest_piece(markup: str, starts: str) -> str:
    """The longest stretch of `markup` that has none of `starts`."""
    return max(markup.translate(dict.fromkeys(map(ord, starts), starts[0])).split(starts[0]), key=len)


def _overlap(closer: str) -> str:
    """What a string cannot hold. Text that ended in `$` would meet a closer such as `$$` one character early."""
    return next((closer[:length] for length in range(1, len(closer)) if closer.endswith(closer[:length])), closer)


def _code(letter: str, digits: int) -> Expression:
    return sequence("\\" + letter, *[HEX_DIGIT] * digits)


def _literal_string(quote: str, other_escapes: tuple[Expression, ...]) -> Quoting:
    return Quoting(
        quote,
        quote,
        barred=quote + "\\" + _CONTROLS,
        escapes=((quote, "\\" + quote), *_ESCAPES),
        other_escapes=(_code("u", 4), *other_escapes),
        codes=True,
        followers=_AFTER_A_LITERAL,
    )


JSON_STRING = _literal_string('"', ("\\/",))

ENTITIES = Quoting(barred="&", escapes=(("&", "&amp;"), ("<", "&lt;")), other_escapes=("&gt;", "&quot;"))


def python_string(quote: str) -> Quoting:
    other_quote = "'" if quote == '"' else '"'
    return _literal_string(quote, ("\\" + other_quote, _code("x", 2), _code("U000", 5)))


def unescaped_string(quote: str, markup: Iterable[str]) -> Quoting:
    """A Python string as templates that escape nothing write it, wherever that has only one reading."""
    barred = quote + "\\" + "".join(control for control in _CONTROLS if control not in "\n\t")
    as_python = Quoting(quote, quote, barred, escapes=python_string(quote).escapes).without(markup)
    special = barred + as_python.markup_starts()
    goes_on: list[Expression] = [none_of(special + _WHITESPACE + ",)")]
    for start in as_python.markup_starts():
        seconds = "".join(text[1] for text in as_python.markup if text[0] == start)
        goes_on.append(sequence(start, none_of(special + seconds)))
    inner_quote = sequence(quote, optional(" "), choice(*goes_on))
    lone_backslash = sequence("\\", none_of(special + "\n'\"abfnrtuvxNU01234567"))
    last_quote = sequence(ALPHANUMERIC | one_of("_.!?"), quote)
    return replace(as_python, other_escapes=(inner_quote, lone_backslash), endings=(last_quote,))
