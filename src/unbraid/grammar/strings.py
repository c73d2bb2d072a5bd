"""Strings, in any way of delimiting and escaping them. Whatever the schema asks, a string cannot hold its own end."""

import json
from collections.abc import Iterable

from msgspec import Struct

from unbraid.grammar.ebnf import (
    NEVER,
    Expression,
    Grammar,
    Regex,
    choice,
    class_of,
    escaped,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.patterns import BEYOND_ASCII, FORMATS, rewrite
from unbraid.grammar.shapes import Shape

_CONTROLS = tuple(map(chr, range(32)))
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
    """Regexes for what else may stand for a character. Only text that no pattern constrains may use them."""

    def without(self, excludes: Iterable[str]) -> "Quoting":
        return Quoting(self.quote, (*self.excludes, *excludes), self.escapes, self.other_escapes)

    def constant(self, value: str) -> Expression:
        escapes = dict(self.escapes)
        text = "".join(escapes.get(character, character) for character in value)
        spellings = [] if any(self._bars(exclude, value, text) for exclude in self.excludes) else [text]
        if self.other_escapes and self.quote == '"':
            # Templates that pass on a client's JSON have shown the model `\u` escapes.
            ascii = json.dumps(value)[1:-1]
            spellings += [] if any(len(exclude) > 1 and exclude in ascii for exclude in self.excludes) else [ascii]
        return choice(*(self.quote + spelling + self.quote for spelling in spellings))

    def _bars(self, exclude: str, value: str, text: str) -> bool:
        return exclude in text if len(exclude) > 1 else exclude in value and exclude not in dict(self.escapes)

    def string(self, grammar: Grammar, shape: Shape) -> Expression:
        if shape.constants is not None:
            return choice(*map(self.constant, shape.constants))
        least, most = length = shape.count("Length")
        if most is not None and most < max(least, 1):
            return self.constant("") if most == least else NEVER
        patterns = shape.all("pattern") + [FORMATS[name] for name in shape.all("format") if name in FORMATS]
        if patterns and (regex := rewrite(patterns[0], self._character, length)) is not None:
            body: Expression = Regex(regex, foreign=True) if regex else ""
        else:
            body = self._text(least)
        # A counted repetition would be exact, but costs xgrammar a second a token. The budget counts an escape as
        # several characters, which errs on the safe side.
        limited = body if most is None else grammar.named("limited", body, max_chars=most)
        return grammar.named("string", sequence(self.quote, limited, self.quote))

    def _text(self, least: int) -> Expression:
        escapes = [*(escaped(escape) for _, escape in self.escapes), *self.other_escapes]
        # Markup is kept out of the characters that are counted by leaving out its first character.
        one = "|".join([f"[^{class_of(exclude[0] for exclude in self.excludes)}]", *escapes])
        if all(len(exclude) == 1 for exclude in self.excludes):
            return Regex(f"({one}){{{least},}}" if least else f"({one})*")
        run = text_without(self.excludes)
        text = sequence(run, repeat(sequence(Regex("|".join(escapes)), run))) if escapes else run
        if not least:
            return text
        return sequence(Regex(f"({'|'.join([one, *self._harmless_starts()])}){{{least}}}"), text)

    def _harmless_starts(self) -> list[str]:
        """The first character of some markup, and after it one that shows that it is not that markup."""
        firsts = {exclude[0] for exclude in self.excludes}
        return [
            f"{escaped(first)}[^{class_of(firsts | {other[1] for other in self.excludes if other[0] == first})}]"
            for first in sorted(firsts.difference(self.excludes))
        ]

    def _character(self, ascii: str, beyond_ascii: str) -> str | None:
        barred = {exclude for exclude in self.excludes if len(exclude) == 1}
        if len(ascii) > 1 or beyond_ascii:
            # A class could spell out markup, so it loses the character that markup begins with.
            barred.update(exclude.lstrip()[:1] for exclude in self.excludes)
        plain = set(ascii) - barred
        if beyond_ascii == BEYOND_ASCII:
            options = [f"[^{class_of(set(map(chr, range(128))) - plain | barred - {''})}]"]
        else:
            options = [f"[{class_of(plain)}{beyond_ascii}]"] if plain or beyond_ascii else []
        options += [escaped(escape) for character, escape in self.escapes if character in ascii and character in barred]
        return None if not options else options[0] if len(options) == 1 and plain else f"({'|'.join(options)})"


def raw(excludes: Iterable[str], quote: str = "") -> Quoting:
    return Quoting(quote, tuple(excludes))


def with_entities(excludes: Iterable[str]) -> Quoting:
    entities = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;"))
    return Quoting("", ("&", *excludes), entities[:2], tuple(escaped(entity) for _, entity in entities[2:]))


JSON_STRING = Quoting('"', ('"', "\\", *_CONTROLS), (('"', '\\"'), *_ESCAPES), (r"\\/", rf"\\u{_HEX}{{4}}"))


def python_string(quote: str, *, loose: bool = False) -> Quoting:
    """`loose`: as templates that escape nothing write it, wherever that has only one reading."""
    other = "'" if quote == '"' else '"'
    others = [escaped("\\" + other), rf"\\u{_HEX}{{4}}", rf"\\x{_HEX}{{2}}", rf"\\U000{_HEX}{{5}}"]
    if loose:
        after_quote = class_of(" ,:=()[]{}'\"\\" + "".join(_CONTROLS))
        after_backslash = class_of("\\'\"abfnrtuvxNU01234567" + "".join(_CONTROLS))
        others += [rf"{escaped(quote)} ?[^{after_quote}]", rf"\\[^{after_backslash}]"]
    controls = [control for control in _CONTROLS if not (loose and control in "\n\t")]
    return Quoting(quote, (quote, "\\", *controls), ((quote, "\\" + quote), *_ESCAPES), tuple(others))
