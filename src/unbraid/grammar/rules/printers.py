"""Rules as text: xgrammar's EBNF, and llama.cpp's GBNF, which has nothing but literals, classes and references.

Both give the same language. Where xgrammar has free text built in, the GBNF spells out its automaton.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from unbraid.grammar.rules.expressions import (
    ANY,
    ASCII,
    Automaton,
    Characters,
    Choice,
    Counted,
    Expression,
    Reference,
    Repeat,
    Sequence,
    Text,
    automaton,
    choice,
    none_of,
    one_of,
    repeat,
    sequence,
    text_without,
)
from unbraid.grammar.rules.grammar import Grammar

_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f]')
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}

_MOST_STATES = 500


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


class EbnfPrinter(Printer):
    def definition(self, name: str, body: Expression, followers: Expression | None) -> str:
        match body:
            case Automaton():
                text = f"Regex({literal(regex(body.body))})"
            case Text():
                text = self._dispatch(body)
            case _:
                text = self.expression(body)
        if followers is not None:
            text += f" (={self.expression(followers)})"
        return f"{name} ::= {text}\n"

    def _dispatch(self, text: Text) -> str:
        escapes = dict(text.escapes)
        arguments = [f"({literal(start)}, {self.rule_for(rest)})" for start, rest in escapes.items()]
        arguments.append(f"loop_after_dispatch={'true' if escapes else 'false'}")
        excludes = (literal(exclude) for exclude in text.excludes if exclude not in escapes)
        return f"TagDispatch({', '.join(arguments)}, excludes=({', '.join(excludes)}))"

    def characters(self, characters: Characters) -> str:
        return character_class(characters, negated=_is_shorter_negated(characters))

    def repeated(self, repeat: Repeat) -> str:
        body = repeat.body
        if isinstance(repeat, Counted) and isinstance(body, Characters):
            return character_class(body, negated=True)  # xgrammar counts only a class that is written so.
        text = self.expression(body)
        return text if isinstance(body, (str, Reference, Characters)) else f"({text})"


def regex(expression: Expression) -> str:
    """The body of an `Automaton`, as xgrammar and `re` both read it."""
    match expression:
        case str():
            return "".join(_in_regex(ord(character)) for character in expression)
        case Characters(ranges):
            negated = _is_shorter_negated(expression)
            listed = (~expression).ranges if negated else ranges
            runs = ("-".join(map(_in_regex, dict.fromkeys(run))) for run in listed)
            return f"[{'^' if negated else ''}{''.join(runs)}]"
        case Sequence(parts):
            return "".join(map(regex, parts))
        case Choice(options):
            return f"({'|'.join(map(regex, options))})"
        case Repeat(body):
            text = regex(body) if isinstance(body, (Characters, Choice)) else f"({regex(body)})"
            return text + quantifier(expression)
    raise TypeError(f"an automaton cannot hold a {type(expression).__name__}")


def _in_regex(code: int) -> str:
    """xgrammar's regexes have no `\\U`."""
    return chr(code) if code > 0xFFFF else escaped(code)


def _is_shorter_negated(characters: Characters) -> bool:
    return "\U0010ffff" in characters and characters != ANY


class GbnfPrinter(Printer):
    def definition(self, name: str, body: Expression, followers: Expression | None) -> str:
        if isinstance(body, Automaton):
            body = body.body
        elif isinstance(body, Text):
            if not body.escapes:
                return "".join(self._states(name, body))
            body = body.unfolded()
        return f"{name} ::= {self.expression(body)}\n"

    def characters(self, characters: Characters) -> str:
        # A negated class refuses a token that ends inside a character if any character of the list begins like it.
        others = ~characters
        return character_class(characters, negated=bool(others) and not others - ASCII)

    def repeated(self, repeat: Repeat) -> str:
        # llama.cpp limits a count times the number of rules that a parenthesis names.
        is_simple = isinstance(repeat.body, (str, Reference, Characters))
        return self.expression(repeat.body) if is_simple else self.rule_for(repeat.body)

    def _states(self, name: str, text: Text) -> Iterator[str]:
        """A rule for each beginning of an exclusion that the text may end with."""
        moves = moves_of(text.excludes)
        rules = {state: f"{name}-{number}" if state else name for number, state in enumerate(moves)}
        for state, targets in moves.items():
            by_target = defaultdict(list)
            for character, target in targets.items():
                if target in rules:
                    by_target[target].append(character)
            options = [f"{self.characters(one_of(leading))} {rules[target]}" for target, leading in by_target.items()]
            options.append(f"{self.characters(none_of(targets))} {name}")
            yield f'{rules[state]} ::= "" | {" | ".join(options)}\n'


def moves_of(excludes: Iterable[str]) -> dict[str, dict[str, str]]:
    """The automaton of Aho and Corasick: from each state, the characters that do not lead back to the start.

    A state is a beginning of an exclusion. None holds another, so a move completes one just if its target is no state.
    """
    nexts: dict[str, dict[str, str]] = {"": {}}
    for exclude in excludes:
        for length, character in enumerate(exclude):
            nexts.setdefault(exclude[:length], {})[character] = exclude[: length + 1]
    moves = {"": nexts[""]}
    for state in sorted(nexts, key=len)[1:]:
        fallback = next(state[start:] for start in range(1, len(state) + 1) if state[start:] in nexts)
        moves[state] = moves[fallback] | nexts[state]
    return moves


def text_without_many(grammar: Grammar, excludes: Iterable[str], heads: Collection[str]) -> Text:
    """`text_without`, where many exclusions may begin with one of `heads`.

    Each state of a `Text` costs xgrammar as much to compile as ten rules do. If there are many, what follows a head is
    left to rules. Those few masks are then slower, and the text cannot end there.
    """
    plain = text_without(excludes)
    whole = plain.excludes
    moves = moves_of(whole)
    if len(moves) <= _MOST_STATES:
        return plain
    alphabet = sorted(set("".join(whole)))
    onward = automaton(repeat(none_of(moves[""].keys() - {"\n"})))

    def state(written: str) -> Expression:
        def build() -> Expression:
            targets = moves[written]
            steps = [sequence(character, state(target)) for character, target in targets.items() if target in moves]
            return choice(*steps, grammar.lazy("departure", (whole, frozenset(targets)), lambda: departure(targets)))

        return grammar.lazy("state", (whole, written), build)

    def departure(targets: Collection[str]) -> Expression:
        """A class for each state would cost a pass over the vocabulary. A rule for each character costs one in all."""
        firsts: list[Expression] = [letter for letter in alphabet if letter not in targets]
        firsts.append(none_of(alphabet))
        return choice(*(grammar.named("letter", sequence(first, onward)) for first in firsts))

    used = [head for head in dict.fromkeys(heads) if head in moves]
    return replace(text_without([*whole, *used]), escapes=tuple((head, state(head)) for head in used))
