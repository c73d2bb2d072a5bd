"""What xgrammar's EBNF and llama.cpp's GBNF write alike."""

import re
from abc import ABC, abstractmethod

from unbraid.grammar.rules.characters import Characters
from unbraid.grammar.rules.expressions import Automaton, Choice, Expression, Reference, Repeat, Sequence, Text
from unbraid.grammar.rules.grammar import Grammar

_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f]')
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}


class Printer(ABC):
    """Prints one grammar, once. Rules are numbered as they are reached, so equal grammars have equal texts."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._reached: list[tuple[str, Expression, Expression | None]] = []
        self._names: dict[Expression, str] = {}

    def source(self, root: Expression) -> str:
        """The text of `root` and of the rules that it reaches."""
        self._reached.append(("root", self._grammar.settled(root), None))
        return "".join(self.definition(*rule) for rule in self._reached)

    @abstractmethod
    def definition(self, name: str, body: Expression, followers: Expression | None) -> str:
        """The line or lines that define a rule."""

    @abstractmethod
    def characters(self, characters: Characters) -> str: ...

    @abstractmethod
    def repeated(self, repeat: Repeat) -> str:
        """What stands before the quantifier."""

    def expression(self, expression: Expression) -> str:
        match expression:
            case Reference() | Automaton() | Text():
                return self._names.get(expression) or self.rule_for(expression)
            case str():
                return literal(expression)
            case Sequence(parts):
                return " ".join([self._grouped(part) for part in parts])
            case Choice(options):
                return " | ".join([self.expression(option) for option in options])
            case Characters():
                return self.characters(expression)
            case Repeat():
                return self.repeated(expression) + quantifier(expression)

    def rule_for(self, expression: Expression) -> str:
        """The name of the rule that an expression refers to, or else of one that is made for it."""
        if expression in self._names:
            return self._names[expression]
        if isinstance(expression, Reference):
            label = expression.label
            body = self._grammar.rules[expression.rule]
            if isinstance(body, Reference):  # Each rule on the way up from a string costs time in every mask.
                return self._names.setdefault(expression, self.rule_for(body))
            rule = body, self._grammar.followers.get(expression.rule)
        else:
            label = type(expression).__name__.lower()
            rule = expression, None
        name = f"{label}-{len(self._reached)}"
        self._names[expression] = name
        self._reached.append((name, *rule))
        return name

    def _grouped(self, part: Expression) -> str:
        return f"({self.expression(part)})" if isinstance(part, Choice) else self.expression(part)


def quantifier(repeat: Repeat) -> str:
    most = "" if repeat.most is None else repeat.most
    return _QUANTIFIERS.get((repeat.least, repeat.most)) or f"{{{repeat.least},{most}}}"


def literal(text: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda found: _SHORT_ESCAPES.get(found[0]) or escaped(ord(found[0])), text) + '"'


def character_class(characters: Characters, *, negated: bool) -> str:
    listed = ~characters if negated else characters
    runs = (escaped(first) if first == last else f"{escaped(first)}-{escaped(last)}" for first, last in listed.ranges)
    return f"[{'^' if negated else ''}{''.join(runs)}]"


def escaped(code: int) -> str:
    """One character, in a spelling that means itself wherever it stands."""
    if code < 128 and chr(code).isalnum():
        return chr(code)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
