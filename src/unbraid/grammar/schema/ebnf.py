"""Expressions, named rules, and their text in xgrammar's EBNF. Nothing here knows about formats or schemas."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec import Struct

_MAX_RULES = 200_000


class Sequence(Struct, frozen=True):
    parts: "tuple[Expression, ...]"


class Choice(Struct, frozen=True):
    options: "tuple[Expression, ...]"


class Repeat(Struct, frozen=True):
    body: "Expression"
    least: int
    most: int | None


class Reference(Struct, frozen=True):
    rule: str


class Characters(Struct, frozen=True):
    """One character of a class, such as `[a-z]`."""

    members: str


class Regex(Struct, frozen=True):
    """xgrammar makes one automaton of it, and so works out its token masks ahead of time."""

    pattern: str
    foreign: bool = False
    """It came from a schema."""


class Text(Struct, frozen=True):
    """Any text that contains none of `excludes`."""

    excludes: tuple[str, ...]


Expression = str | Sequence | Choice | Repeat | Reference | Characters | Regex | Text

NEVER = Choice(())
"""Matches nothing, not even the empty string."""


def sequence(*parts: Expression) -> Expression:
    flat: list[Expression] = []
    for part in parts:
        for piece in part.parts if isinstance(part, Sequence) else (part,):
            if piece == NEVER:
                return NEVER
            if isinstance(piece, str) and flat and isinstance(flat[-1], str):
                flat[-1] += piece
            elif piece != "":
                flat.append(piece)
    return Sequence(tuple(flat)) if len(flat) > 1 else flat[0] if flat else ""


def choice(*options: Expression) -> Expression:
    flat = dict.fromkeys(
        inner for option in options for inner in (option.options if isinstance(option, Choice) else (option,))
    )
    return next(iter(flat)) if len(flat) == 1 else Choice(tuple(flat))


def repeat(body: Expression, least: int = 0, most: int | None = None) -> Expression:
    if most is not None and most < least:
        return NEVER
    if most == 0 or body == "":
        return ""
    if body == NEVER:
        return NEVER if least else ""
    return body if least == most == 1 else Repeat(body, least, most)


def optional(*parts: Expression) -> Expression:
    return repeat(sequence(*parts), 0, 1)


def text_without(excludes: Iterable[str]) -> Text:
    """Leaves out the exclusions that a shorter one implies: each of their characters would cost a state."""
    kept: list[str] = []
    for exclude in sorted(set(excludes), key=lambda exclude: (len(exclude), exclude)):
        if not any(shorter in exclude for shorter in kept):
            kept.append(exclude)
    return Text(tuple(kept))


def class_of(characters: Iterable[str]) -> str:
    """The inside of a character class, in a spelling that xgrammar and `re` both read."""
    runs: list[list[int]] = []
    for code in sorted(set(map(ord, characters))):
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    return "".join("-".join(escaped(chr(code)) for code in dict.fromkeys(run)) for run in runs)


def escaped(text: str) -> str:
    """Literal text for a class or a regex."""
    return "".join(c if c.isalnum() or not c.isascii() else f"\\u{ord(c):04x}" for c in text)


class Grammar:
    """A set of named rules under construction."""

    def __init__(self) -> None:
        self.rules: dict[str, Expression] = {}
        self._budgets: dict[str, str] = {}
        self._possible: set[str] = set()
        self._references: dict[Hashable, Reference] = {}
        self._pending: list[tuple[str, Callable[[], Expression]]] = []

    def lazy(self, label: str, key: Hashable, build: Callable[[], Expression]) -> Reference:
        """The one rule for `key`. It is built later, so it may refer to itself, and deep schemas need no deep stack."""
        if (label, key) not in self._references:
            reference = self._references[label, key] = Reference(f"{label}_{len(self._references)}")
            self._pending.append((reference.rule, build))
        return self._references[label, key]

    def named(self, label: str, body: Expression, **budget: int) -> Reference:
        """A rule shared by equal bodies. With `max_tokens` or `max_chars`, it then has to end as soon as it can.

        One `max_chars` makes the whole grammar ten times slower to compile, so it is for limits that a schema sets.
        """
        attributes = "".join(f"[{unit}={amount}]" for unit, amount in budget.items())
        reference = self.lazy(label, (body, attributes), lambda: body)
        self._budgets[reference.rule] = attributes
        return reference

    def settle(self) -> None:
        """Build the rules that wait, and take out whatever can never be finished: a model would be stuck in it."""
        built = self._build_pending()
        users = defaultdict(list)
        for name in built:
            for used in _references(self.rules[name]):
                users[used].append(name)
        unsure = built[:]
        while unsure:
            name = unsure.pop()
            if name not in self._possible and _can_end(self.rules[name], self._possible):
                self._possible.add(name)
                unsure.extend(users[name])
        for name in {user for used, names in users.items() if used not in self._possible for user in names}:
            self.rules[name] = _pruned(self.rules[name], self._possible)

    def is_possible(self, reference: Reference) -> bool:
        """Whether any text matches a rule."""
        self.settle()
        return reference.rule in self._possible

    def source(self, root: Expression) -> str:
        """The text of `root` and of the rules that it reaches."""
        self._pending.append(("root", lambda: root))
        self.settle()
        order, seen, lines = ["root"], {"root"}, []

        def refer(part: Reference | Regex | Text) -> str:
            if not isinstance(part, Reference):
                # xgrammar compiles a macro once for each place where it is written.
                macro, part = part, self.named(type(part).__name__.lower(), part)
                self.rules[part.rule] = macro
            if part.rule not in seen:
                seen.add(part.rule)
                order.append(part.rule)
            return part.rule

        for name in order:
            body = self.rules[name]
            text = _macro(body) if isinstance(body, (Regex, Text)) else _source(body, refer)
            lines.append(f"{name}{self._budgets.get(name, '')} ::= {text}\n")
        return "".join(lines)

    def _build_pending(self) -> list[str]:
        built = []
        while self._pending:
            name, build = self._pending.pop()
            self.rules[name] = build()
            built.append(name)
            if len(self._references) > _MAX_RULES:
                raise ValueError(f"the tools' schemas need a grammar of more than {_MAX_RULES:,} rules")
        return built


def _can_end(expression: Expression, possible: set[str]) -> bool:
    match expression:
        case Reference(rule):
            return rule in possible
        case Sequence(parts):
            return all(_can_end(part, possible) for part in parts)
        case Choice(options):
            return any(_can_end(option, possible) for option in options)
        case Repeat(body, least):
            return not least or _can_end(body, possible)
    return True


def _pruned(expression: Expression, possible: set[str]) -> Expression:
    match expression:
        case Reference(rule) if rule not in possible:
            return NEVER
        case Sequence(parts):
            return sequence(*(_pruned(part, possible) for part in parts))
        case Choice(options):
            return choice(*(_pruned(option, possible) for option in options))
        case Repeat(body, least, most):
            return repeat(_pruned(body, possible), least, most)
    return expression


def _references(expression: Expression) -> Iterator[str]:
    match expression:
        case Reference(rule):
            yield rule
        case Sequence(children) | Choice(children):
            for child in children:
                yield from _references(child)
        case Repeat(body):
            yield from _references(body)


_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f]')
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}


def _source(expression: Expression, refer: Callable[[Reference | Regex | Text], str], *, grouped: bool = False) -> str:
    match expression:
        case Reference() | Regex() | Text():
            return refer(expression)
        case str():
            return _literal(expression)
        case Characters(members):
            return members
        case Repeat(body, least, most):
            quantifier = _QUANTIFIERS.get((least, most)) or f"{{{least},{'' if most is None else most}}}"
            text = _source(body, refer, grouped=True) + quantifier
        case Sequence(parts):
            text = " ".join(_source(part, refer, grouped=isinstance(part, Choice)) for part in parts)
        case Choice(options):
            text = " | ".join(_source(option, refer) for option in options)
    return f"({text})" if grouped else text


def _macro(macro: Regex | Text) -> str:
    if isinstance(macro, Regex):
        return f"Regex({_literal(macro.pattern)})"
    return f"TagDispatch(loop_after_dispatch=false, excludes=({', '.join(map(_literal, macro.excludes))}))"


def _literal(text: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda found: _SHORT_ESCAPES.get(found[0]) or escaped(found[0]), text) + '"'
