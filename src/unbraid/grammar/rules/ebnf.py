"""Rules in xgrammar's EBNF."""

from unbraid.grammar.rules.characters import ANY, Characters
from unbraid.grammar.rules.expressions import Automaton, Choice, Counted, Expression, Reference, Repeat, Sequence, Text
from unbraid.grammar.rules.printer import Printer, character_class, escaped, literal, quantifier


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
