"""What is left of an expression after its first characters. A prompt can write the beginning of a call."""

import re

from unbraid.grammar.schema.ebnf import (
    NEVER,
    Characters,
    Choice,
    Expression,
    Grammar,
    Reference,
    Regex,
    Repeat,
    Sequence,
    Text,
    choice,
    repeat,
    sequence,
)

_Progress = tuple[set[int], Expression]
"""The positions at which an expression can end, and what is left of it if the text ends inside it."""


def remainder(grammar: Grammar, expression: Expression, text: str) -> Expression:
    """Matches what may follow `text`. `NEVER` if `text` is no beginning, or has a string that a pattern governs."""
    grammar.settle()
    ends, rest = _Matcher(grammar, text).advance(expression, {0})
    return choice(rest, "" if len(text) in ends else NEVER)


class _Matcher:
    def __init__(self, grammar: Grammar, text: str) -> None:
        self._grammar, self._text = grammar, text
        self._known: dict[tuple[str, int], _Progress] = {}

    def advance(self, expression: Expression, starts: set[int]) -> _Progress:
        return _merged([self._from(expression, start) for start in sorted(starts)])

    def _from(self, expression: Expression, start: int) -> _Progress:
        text = self._text
        if start == len(text):
            return set(), expression
        match expression:
            case str():
                if text.startswith(expression, start):
                    return {start + len(expression)}, NEVER
                begun = len(text) - start < len(expression) and expression.startswith(text[start:])
                return set(), expression[len(text) - start :] if begun else NEVER
            case Characters(members):
                return {start + 1} if re.match(members, text[start]) else set(), NEVER
            case Regex(pattern, foreign):
                # A schema's pattern is never run: it could backtrack for ever. Ours all take as much as they can.
                found = None if foreign else re.compile(pattern).match(text, start)
                ends = {found.end()} if found else set()
                return ends, expression if len(text) in ends and pattern.endswith("*") else NEVER
            case Text(excludes):
                stops = [at + len(exclude) for exclude in excludes if (at := text.find(exclude, start)) >= 0]
                return set(range(start, min(stops, default=len(text)))), NEVER if stops else expression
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

    def _sequence(self, parts: tuple[Expression, ...], start: int) -> _Progress:
        ends, rests = {start}, []
        for position, part in enumerate(parts):
            ends, rest = self.advance(part, ends)
            rests.append(sequence(rest, *parts[position + 1 :]))
        return ends, choice(*rests)

    def _repeat(self, repeated: Repeat, start: int) -> _Progress:
        ends: set[int] = set()
        starts, rests, count = {start}, [], 0
        while starts:
            if count >= repeated.least:
                starts, ends = starts - ends, ends | starts
            if count == repeated.most:
                break
            count += 1
            starts, rest = self.advance(repeated.body, starts)
            more = repeat(repeated.body, max(repeated.least - count, 0), repeated.most and repeated.most - count)
            rests.append(sequence(rest, more))
        return ends, choice(*rests)


def _merged(progresses: list[_Progress]) -> _Progress:
    return {end for ends, _ in progresses for end in ends}, choice(*(rest for _, rest in progresses))
