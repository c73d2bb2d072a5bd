"""Rules in llama.cpp's GBNF, which has nothing but literals, classes and references."""

from collections import defaultdict
from collections.abc import Iterator

from unbraid.grammar.rules.characters import ASCII, Characters, none_of, one_of
from unbraid.grammar.rules.exclusion import moves_of
from unbraid.grammar.rules.expressions import Automaton, Expression, Reference, Repeat, Text
from unbraid.grammar.rules.printer import Printer, character_class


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
