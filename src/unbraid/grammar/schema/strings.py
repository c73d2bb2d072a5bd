"""Strings, in any way of delimiting and escaping them. Whatever the schema asks, a string cannot hold its own end."""

import json
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from unbraid.grammar.schema.ebnf import (
    NEVER,
    Expression,
    Grammar,
    Regex,
    choice,
    class_of,
    escaped,
    optional,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.schema.patterns import BEYOND_ASCII, FORMATS, rewrite, with_length
from unbraid.grammar.schema.shapes import Shape

_CONTROLS = tuple(map(chr, range(32)))
_WHITESPACE = " \t\r\n"
_HEX = "[0-9a-fA-F]"
_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"), ("\b", "\\b"), ("\f", "\\f"))


class Quoting(Struct, frozen=True):
    """One way of writing a string."""

    quote: str
    """What stands on each side. Empty where the markup around a value delimits it."""
    excludes: tuple[str, ...]
    """What cannot stand in the text as it is."""
    escapes: tuple[tuple[str, str], ...] = ()
    """Characters, each with its escape."""
    other_escapes: tuple[str, ...] = ()
    """Regexes for what else may stand for one character or more. Text that a pattern governs cannot use them."""
    endings: tuple[str, ...] = ()
    """Regexes for what may stand only at the end."""
    ascii_too: bool = False
    """Constants may also be written with JSON's `\\u` escapes, as templates that pass on a client's JSON have them."""

    def without(self, excludes: Iterable[str]) -> "Quoting":
        return replace(self, excludes=(*self.excludes, *map(_overlap, excludes)))

    def mentioning(self, openers: Iterable[str], closers: Iterable[str], followers: Iterable[str]) -> "Quoting":
        """Allow tags only where they are data: `openers` inside a line, and `closers` before none of `followers`."""
        openers, closers = tuple(openers), tuple(closers)
        excludes = (*self.excludes, *openers, *closers)
        firsts = {text[0] for text in (*excludes, *followers)}
        before = _none_of({"\n", *firsts, *(exclude[-1] for exclude in excludes)})
        after = (" {0,2}" if "\n" in excludes else "[ \\n]{0,2}") + _none_of(firsts.union(_WHITESPACE))
        mentions = [before + escaped(tag) for tag in openers] + [escaped(tag) + after for tag in closers]
        endings = (*self.endings, *map(escaped, closers))
        return replace(self, excludes=excludes, other_escapes=(*self.other_escapes, *mentions), endings=endings)

    def constant(self, value: str) -> Expression:
        escapes = dict(self.escapes)
        text = "".join(escapes.get(character, character) for character in value)
        spellings = [] if any(self._bars(exclude, value, text) for exclude in self.excludes) else [text]
        if self.ascii_too:
            ascii = json.dumps(value)[1:-1]
            spellings += [] if any(len(exclude) > 1 and exclude in ascii for exclude in self.excludes) else [ascii]
        return choice(*(self.quote + spelling + self.quote for spelling in spellings))

    def _bars(self, exclude: str, value: str, text: str) -> bool:
        return exclude in text if len(exclude) > 1 else exclude in value and exclude not in dict(self.escapes)

    def string(self, grammar: Grammar, shape: Shape, barred_starts: str = "") -> Expression:
        """`barred_starts`: characters that free text cannot begin with, even after whitespace."""
        if shape.constants is not None:
            return choice(*map(self.constant, shape.constants))
        patterns = shape.all("pattern") + [FORMATS[name] for name in shape.all("format") if name in FORMATS]
        pattern, (least, most) = with_length(next(iter(patterns), ""), shape.count("Length"))
        if most is not None and most < max(least, 1):
            return self.constant("") if most == least else NEVER
        if pattern and (regex := rewrite(pattern, self.character)) is not None:
            body: Expression = Regex(regex, foreign=True) if regex else ""
        elif barred_starts:
            first = Regex(_none_of({*barred_starts, *_WHITESPACE, *(exclude[0] for exclude in self.excludes)}))
            body = choice(NEVER if least else "", sequence(first, self._text(max(least - 1, 0))))
        else:
            body = self._text(least)
        # A counted repetition would be exact, but can cost xgrammar a second a token. The budget counts an escape as
        # several characters, which errs on the safe side.
        limited = body if most is None else grammar.named("limited", body, max_chars=most)
        return grammar.named("string", sequence(self.quote, limited, self.quote))

    def _text(self, least: int) -> Expression:
        escapes = [escaped(escape) for _, escape in self.escapes]
        # Markup is kept out of the characters that are counted by leaving out its first character.
        plain = _none_of(exclude[0] for exclude in self.excludes)
        ending = optional(Regex("|".join(self.endings))) if self.endings else ""
        if all(len(exclude) == 1 for exclude in self.excludes):
            one = f"({'|'.join([plain, *escapes, *self.other_escapes])})"
            return sequence(Regex(f"{one}{{{least},}}" if least else f"{one}*"), ending)
        one = "|".join([plain, *escapes, *_harmless_starts(self.excludes)])
        counted = Regex(f"({one}){{{least}}}") if least else ""
        escapes += self.other_escapes
        run = text_without(self.excludes)
        return sequence(counted, run, repeat(sequence(Regex("|".join(escapes)), run)) if escapes else "", ending)

    def character(self, ascii: str, beyond_ascii: str) -> str | None:
        """A regex for one character of a set: see `patterns.Spell`."""
        barred = {exclude for exclude in self.excludes if len(exclude) == 1}
        if len(ascii) > 1 or beyond_ascii:
            # A class could spell out markup, so it loses the character that markup begins with.
            barred.update(exclude[0] for exclude in self.excludes)
        plain = set(ascii) - barred
        if beyond_ascii == BEYOND_ASCII:
            options = [_none_of(set(map(chr, range(128))) - plain | barred)]
        else:
            options = [f"[{class_of(plain)}{beyond_ascii}]"] if plain or beyond_ascii else []
        options += [escaped(escape) for character, escape in self.escapes if character in ascii and character in barred]
        return None if not options else options[0] if len(options) == 1 and plain else f"({'|'.join(options)})"


def raw(excludes: Iterable[str], quote: str = "") -> Quoting:
    return Quoting(quote, ()).without(excludes)


def _overlap(closer: str) -> str:
    """What a string cannot hold. Text that ended in `$` would meet a closer such as `$$` one character early."""
    return next((closer[:length] for length in range(1, len(closer)) if closer.endswith(closer[:length])), closer)


ENTITIES = Quoting("", ("&",), (("&", "&amp;"), ("<", "&lt;")), ("&gt;", "&quot;"))

JSON_STRING = Quoting(
    '"', ('"', "\\", *_CONTROLS), (('"', '\\"'), *_ESCAPES), (r"\\/", rf"\\u{_HEX}{{4}}"), ascii_too=True
)


def python_string(quote: str) -> Quoting:
    other = "'" if quote == '"' else '"'
    others = (escaped("\\" + other), rf"\\u{_HEX}{{4}}", rf"\\x{_HEX}{{2}}", rf"\\U000{_HEX}{{5}}")
    return Quoting(quote, (quote, "\\", *_CONTROLS), ((quote, "\\" + quote), *_ESCAPES), others, ascii_too=quote == '"')


def unescaped_string(quote: str, markup: Iterable[str]) -> Quoting:
    """A Python string as templates that escape nothing write it, wherever that has only one reading."""
    excludes = (quote, "\\", *(control for control in _CONTROLS if control not in "\n\t"), *markup)
    as_python = Quoting(quote, excludes, python_string(quote).escapes)
    special = {exclude[0] for exclude in excludes}
    goes_on = "|".join([_none_of(special.union(_WHITESPACE, ",)")), *_harmless_starts(excludes)])
    backslash = escaped("\\") + _none_of(special.union("\n'\"abfnrtuvxNU01234567"))
    others = (f"{escaped(quote)} ?({goes_on})", backslash)
    return replace(as_python, other_escapes=others, endings=(rf"[\w.!?]{escaped(quote)}",))


def _harmless_starts(excludes: tuple[str, ...]) -> list[str]:
    """The first character of some markup, and after it one that shows that it is not that markup."""
    firsts = {exclude[0] for exclude in excludes}
    return [
        escaped(first) + _none_of(firsts | {exclude[1] for exclude in excludes if exclude[0] == first})
        for first in sorted(firsts.difference(excludes))
    ]


def _none_of(characters: Iterable[str]) -> str:
    return f"[^{class_of(characters)}]"
