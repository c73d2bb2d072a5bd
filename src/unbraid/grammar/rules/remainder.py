"""What is left of an expression after its first characters. A prompt can write the beginning of a call."""

from unbraid.grammar.rules.characters import Characters
from unbraid.grammar.rules.expressions import (
    NEVER,
    Automaton,
    Choice,
    Counted,
    Expression,
    Reference,
    Repeat,
    Sequence,
    Text,
    automaton,
    choice,
    counted,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar

_MOST_STEPS = 300_000
"""A schema's pattern can make matching dear."""

_Progress = tuple[set[int], Expression]
"""The positions at which an expression can end, and what is left of it if the text ends inside it."""


def remainder(grammar: Grammar, expression: Expression, text: str) -> Expression:
    """Matches what may follow `text`. `NEVER` if `text` is no beginning."""
    try:
        ends, rest = _Matcher(grammar, text).advance(grammar.settled(expression), {0})
    except (RecursionError, OverflowError):
        raise ValueError("the call that the prompt begins is too long or too deep to follow") from None
    return choice(rest, "" if len(text) in ends else NEVER)


class _Matcher:
    def __init__(self, grammar: Grammar, text: str) -> None:
        self._grammar = grammar
        self._text = text
        self._known: dict[tuple[int, int], _Progress] = {}
        self._steps = 0

    def advance(self, expression: Expression, starts: set[int]) -> _Progress:
        progresses = [self._from(expression, start) for start in sorted(starts)]
        self._steps += sum(len(ends) for ends, _ in progresses) // 16
        return _merged(progresses)

    def _from(self, expression: Expression, start: int) -> _Progress:
        text = self._text
        if start == len(text):
            return set(), expression
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise OverflowError
        match expression:
            case str():
                if text.startswith(expression, start):
                    return {start + len(expression)}, NEVER
                begun = len(text) - start < len(expression) and expression.startswith(text[start:])
                return set(), expression[len(text) - start :] if begun else NEVER
            case Characters():
                return {start + 1} if text[start] in expression else set(), NEVER
            case Automaton(body):
                ends, rest = self._from(body, start)
                return ends, automaton(rest)
            case Text():
                if expression.escapes:
                    return self._from(expression.unfolded(), start)
                return self._free_text(expression, start)
            case Reference(rule):
                if (rule, start) not in self._known:
                    self._known[rule, start] = set(), NEVER
                    self._known[rule, start] = self._from(self._grammar.rules[rule], start)
                return self._known[rule, start]
            case Choice(options):
                return _merged([self._from(option, start) for option in options])
            case Sequence(parts):
                return self._sequence(parts, start)
            case Repeat():
                return self._repeat(expression, start)

    def _free_text(self, free: Text, start: int) -> _Progress:
        end = len(self._text) + 1
        for exclude in free.excludes:
            found = self._text.find(exclude, start, end)
            if found >= 0:
                end = found + len(exclude)
        if end > len(self._text):
            return set(range(start, len(self._text))), free
        return set(range(start, end)), NEVER

    def _sequence(self, parts: tuple[Expression, ...], start: int) -> _Progress:
        ends = {start}
        rests = []
        for position, part in enumerate(parts):
            ends, rest = self.advance(part, ends)
            rests.append(sequence(rest, *parts[position + 1 :]))
            if not ends:
                break
        return ends, choice(*rests)

    def _repeat(self, repeated: Repeat, start: int) -> _Progress:
        ends: set[int] = set()
        starts = {start}
        rests = []
        count = 0
        while starts:
            if count >= repeated.least:
                starts -= ends
                ends |= starts
            if count == repeated.most:
                break
            if len(self._text) in starts:
                starts.remove(len(self._text))
                rests.append(_after(repeated, count))
            count += 1
            starts, rest = self.advance(repeated.body, starts)
            if rest is not NEVER:
                rests.append(sequence(rest, _after(repeated, count)))
        return ends, choice(*rests)


def _after(repeated: Repeat, count: int) -> Expression:
    least = max(repeated.least - count, 0)
    most = None if repeated.most is None else repeated.most - count
    if isinstance(repeated, Counted) and isinstance(repeated.body, Characters):
        return counted(repeated.body, least, most)
    return repeat(repeated.body, least, most)


def _merged(progresses: list[_Progress]) -> _Progress:
    return {end for ends, _ in progresses for end in ends}, choice(*(rest for _, rest in progresses))
