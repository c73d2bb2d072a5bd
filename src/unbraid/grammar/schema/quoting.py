"""The ways of delimiting and escaping a string. Whatever a schema asks, a string cannot hold its own end."""

import json
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from unbraid.grammar.rules.expressions import (
    ALPHANUMERIC,
    ANY,
    ASCII,
    CONTROL,
    HEX_DIGIT,
    NEVER,
    Characters,
    Expression,
    Text,
    automaton,
    by_first_character,
    choice,
    none_of,
    not_after,
    one_of,
    one_of_texts,
    optional,
    options_of,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar

_CONTROLS = "".join(map(chr, range(32)))
_WHITESPACE = " \t\r\n"
_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"), ("\b", "\\b"), ("\f", "\\f"))
_AFTER_A_LITERAL = " \n,:}]"
_WORD_ENDS = " \n,;"
_DEEPEST_COUNTED = 4
_LOOKED_BACK = 3


class Nesting(Struct, frozen=True, cache_hash=True):
    """Tags in raw text. Between an opener and the closer that balances it, nothing ends the text for certain."""

    openers: tuple[str, ...]
    closers: tuple[str, ...]
    ends: tuple[tuple[str, str], ...] = ()
    """If there are any, a closer that balances nothing is text too, unless it begins one of these.

    Each is the closer with the layout after it, and the markup that follows.
    """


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
    """What else may stand in text that no pattern governs. Like an escape, each begins with a barred character."""
    endings: tuple[Expression, ...] = ()
    """What may stand only at the end."""
    pair: tuple[Expression, Expression] | None = None
    """An opener and a closer which `markup` bars, but which may stand where they balance each other."""
    nesting: Nesting | None = None
    """Tags which `markup` bars, but which may stand even where they do not balance."""
    codes: tuple[str, ...] = ()
    """What may stand before the two hexadecimal digits of any character's code."""
    followers: Characters | None = None
    """All that can follow `close`, if that is known."""

    def without(self, excludes: Iterable[str]) -> "Quoting":
        shortest = text_without([*self.barred, *self.markup, *map(_overlap, excludes)]).excludes
        barred = "".join(text for text in shortest if len(text) == 1)
        return replace(self, barred=barred, markup=tuple(text for text in shortest if len(text) > 1))

    def between_tags(self, excludes: Iterable[str]) -> "Quoting":
        """For a literal inside a raw value. xgrammar pays for each character that such a text bars.

        So it leaves the rare control characters to the parser, which reads them as they are meant.
        """
        barred = (character for character in self.barred if character not in _CONTROLS or character in _WHITESPACE)
        return replace(self, barred="".join(barred)).without(excludes)

    def markup_starts(self) -> str:
        return "".join(sorted({text[0] for text in self.markup}))

    def plain(self) -> Characters:
        """The characters that stand for themselves, whatever follows."""
        return none_of(self.barred + self.markup_starts())

    def constants(self, values: Iterable[str]) -> Expression:
        return sequence(self.open, choice(*(text for value in values for text in self._spellings(value))), self.close)

    def _spellings(self, value: str) -> list[str]:
        escapes = dict(self.escapes)
        spellings = []
        if all(character in escapes for character in set(value).intersection(self.barred)):
            spellings.append("".join(escapes.get(character, character) for character in value))
        if self.codes and self.open == '"':  # Templates that pass on a client's JSON have its escapes.
            spellings.append(json.dumps(value)[1:-1])
        return [text for text in spellings if not any(markup in text for markup in self.markup)]

    def escapes_for(self, members: Characters) -> list[Expression]:
        """The escapes of these characters. Each begins with a literal."""
        ends = defaultdict(list)
        for character, escape in self.escapes:
            if character in members:
                ends[escape[:-1]].append(escape[-1])
        found = [sequence(beginning, one_of(lasts)) for beginning, lasts in ends.items()]
        if members == ANY:
            return [*found, *self.other_escapes]
        if (CONTROL & members) - one_of(dict(self.escapes)):
            found += [sequence(code, one_of("01"), HEX_DIGIT) for code in self.codes]
        return found

    def closed(self, grammar: Grammar, body: Expression) -> Expression:
        """`body`, which refers to no rule, and the string's end."""
        if self.followers is None:
            return sequence(automaton(body), self.close)
        return grammar.named("string", automaton(body, self.close), self.followers)

    def rest(self, grammar: Grammar) -> Expression:
        """Any text, and the string's end. What stands before must not end in a beginning of markup."""

        def build() -> Expression:
            if not self.markup:
                one = choice(self.plain(), *self.escapes_for(ANY))
                return self.closed(grammar, sequence(repeat(one), self._ending()))
            if self.nesting is None:
                return sequence(self._text(grammar), automaton(self._ending()), self.close)
            tags = _Tags(grammar, self, self.nesting).outermost(skipped=0)
            return sequence(self.run(self.markup), choice(self.close, *(sequence(tag, self.close) for tag in tags)))

        return grammar.lazy("rest", self, build)

    def _text(self, grammar: Grammar) -> Expression:
        run = self.run(self.markup)
        if self.pair is None:
            return run if self.followers is None else grammar.named("text", run, sequence(self.close, self.followers))
        opener, closer = self.pair

        def build() -> Expression:
            return sequence(run, repeat(sequence(grammar.named("example", opener), self._text(grammar), closer, run)))

        return grammar.lazy("nest", self, build)

    def run(self, excludes: Iterable[str]) -> Text:
        """Text with this quoting's escapes, and none of `excludes`."""
        return Text((*self.barred, *excludes), tuple(by_first_character(self.escapes_for(ANY)).items()))

    def rest_after_markup_start(self, grammar: Grammar) -> Expression:
        """`rest`, after a character that may have begun markup.

        Free text cannot be entered in the middle of a marker. So until its word ends, no marker's tail may stand.
        """

        def build() -> Expression:
            used = self.barred + "".join(self.markup)
            word_ends = [character for character in _WORD_ENDS if character not in used][:2]
            word = text_without([*self.barred, *word_ends, *(text[1:] for text in self.markup)])
            onward = (sequence(end, self.rest(grammar)) for end in (*word_ends, *self.escapes_for(ANY)))
            if self.nesting is None:
                return sequence(word, choice(*onward, self.close))
            tags = choice(*_Tags(grammar, self, self.nesting).outermost(skipped=1))
            tagged = grammar.named("tag", sequence(tags, self.close))
            # The character before a tag's tail completes no other, and `/parameter` is the tail of no opener.
            before = ASCII - one_of([*self.barred, *word_ends, "/", *(text[-1] for text in self.markup)])
            return choice(tagged, sequence(word, choice(*onward, self.close, sequence(before, tagged))))

        return grammar.lazy("word", self, build)

    def _ending(self) -> Expression:
        return optional(choice(*self.endings))


class _Tags(Struct, frozen=True):
    """Raw text from its first tag on. It may end with openers left: `grep '<arg_value>' src`."""

    grammar: Grammar
    quoting: Quoting
    nesting: Nesting

    def outermost(self, skipped: int) -> list[Expression]:
        """An opener or a lone closer, less its first `skipped` characters, and the rest of the text."""
        opened = sequence(one_of_texts(opener[skipped:] for opener in self.nesting.openers), self._at(1))
        if not self.nesting.ends:
            return [opened]
        lone = self.grammar.lazy("lone", (self.quoting.barred, self.nesting), self._after_lone_closer)
        return [opened, sequence(self.nesting.closers[0][skipped:], lone)]

    def _at(self, depth: int) -> Expression:
        """Each depth has a rule. Recursion would leave the engines a stack for each opener that is never closed."""
        depth = min(depth, _DEEPEST_COUNTED)
        key = self.quoting.barred, self.quoting.markup, self.nesting, depth
        return self.grammar.lazy("nest", key, lambda: self._inside(depth) if depth else self._outside())

    def _outside(self) -> Expression:
        return sequence(self.quoting.run(self.quoting.markup), choice("", *self.outermost(skipped=0)))

    def _inside(self, depth: int) -> Expression:
        openers, closers = self.nesting.openers, self.nesting.closers
        opened = sequence(self.grammar.named("opener", one_of_texts(openers)), self._at(depth + 1))
        outward = choice(self._at(depth - 1), self._at(depth) if depth == _DEEPEST_COUNTED else NEVER)
        # In parentheses, xgrammar would not take these for tail calls, and each mask would be slower than the last.
        closer = self.grammar.named("closer", one_of_texts(closers))
        closed = choice(*(sequence(closer, rest) for rest in options_of(outward)))
        escaped = "".join(character for character in self.quoting.barred if character in dict(self.quoting.escapes))
        run = replace(self.quoting, barred=escaped).run(text_without([*openers, *closers]).excludes)
        return sequence(run, choice("", opened, closed))

    def _after_lone_closer(self) -> Expression:
        """Free text cannot be told how it must not begin, so it bars the ends' tails and the openers everywhere.

        A rule beside it lets them pass where no closer stands before them.
        """
        openers, (closer,), ends = self.nesting.openers, self.nesting.closers, self.nesting.ends
        tails = [end.removeprefix(closer) + markup for end, markup in ends]
        tags = one_of_texts([*openers, *(markup for _, markup in ends)])
        passed = automaton(not_after([end[len(closer) - _LOOKED_BACK :] for end, _ in ends]), tags)
        passed = self.grammar.named("passed", passed, ANY)  # Spares xgrammar working out what follows.
        return sequence(self.quoting.run(text_without([*tails, *openers]).excludes), optional(passed, self._at(1)))


def _overlap(closer: str) -> str:
    """What a string cannot hold. Text that ended in `$` would meet a closer such as `$$` one character early."""
    return next((closer[:length] for length in range(1, len(closer)) if closer.endswith(closer[:length])), closer)


def _code(letter: str, digits: int) -> Expression:
    return sequence("\\" + letter, *[HEX_DIGIT] * digits)


JSON_STRING = Quoting(
    '"',
    '"',
    barred='"\\' + _CONTROLS,
    escapes=(('"', '\\"'), *_ESCAPES),
    other_escapes=(_code("u", 4), "\\/"),
    codes=("\\u00",),
    followers=one_of(_AFTER_A_LITERAL),
)

ENTITIES = Quoting(barred="&", escapes=(("&", "&amp;"), ("<", "&lt;")), other_escapes=("&gt;", "&quot;"))


def python_string(quote: str) -> Quoting:
    other_quote = "'" if quote == '"' else '"'
    return Quoting(
        quote,
        quote,
        barred=quote + "\\" + _CONTROLS,
        escapes=((quote, "\\" + quote), *_ESCAPES),
        other_escapes=("\\" + other_quote, _code("u", 4), _code("x", 2), _code("U000", 5)),
        codes=("\\u00", "\\x"),
        followers=one_of(_AFTER_A_LITERAL + ")"),
    )


def unescaped_string(quote: str, markup: Iterable[str]) -> Quoting:
    """A Python string as templates that escape nothing write it, wherever that has only one reading."""
    barred = quote + "\\\r"
    as_python = Quoting(quote, quote, barred, escapes=python_string(quote).escapes).without(markup)
    special = barred + as_python.markup_starts()
    goes_on: list[Expression] = [none_of(special + _WHITESPACE + ",)")]
    for start in as_python.markup_starts():
        seconds = "".join(text[1] for text in as_python.markup if text[0] == start)
        goes_on.append(sequence(start, none_of(special + seconds)))
    # If a rule ended after a class, xgrammar would try every token anew for the mask at that place.
    onward = repeat(as_python.plain())
    inner_quote = sequence(quote, automaton(optional(" "), choice(*goes_on), onward))
    lone_backslash = sequence("\\", automaton(none_of(special + "\n'\"abfnrtuvxNU01234567"), onward))
    last_quote = sequence(ALPHANUMERIC | one_of("_.!?"), quote)
    return replace(as_python, other_escapes=(inner_quote, lone_backslash), endings=(last_quote,))
