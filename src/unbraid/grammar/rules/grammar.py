"""Named rules under construction, and what is left of an expression after a prompt has written its beginning.

Each schema's rules are built within a budget. Work is counted, not timed, so a request has the same grammar everywhere.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from unbraid.grammar.rules.expressions import (
    NEVER,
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
    counted,
    repeat,
    sequence,
)

MOST_STEPS = 150_000
"""A step is a few microseconds of building, and about as much of xgrammar's compiling."""

MOST_PASSES = 64
"""Passes that xgrammar makes over the whole vocabulary, of about ten milliseconds each."""

_STEPS_FOR_A_RULE = 6

_MOST_STEPS = 300_000
"""A schema's pattern can make matching dear."""

_Progress = tuple[set[int], Expression]
"""The positions at which an expression can end, and what is left of it if the text ends inside it."""


class TooCostlyError(Exception):
    """The message says which limit a schema is past."""


class Budget:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._steps = 0
        self._passes = 0.0
        self._paid_for: set[Hashable] = set()

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise TooCostlyError(f"its grammar takes more than {MOST_STEPS:,} steps to build")

    def affords(self, what: Hashable, passes: float) -> bool:
        """Pay for a constraint that can be left out, if enough is left. The same one is paid for once."""
        if what not in self._paid_for:
            if self._passes + passes > MOST_PASSES:
                return False
            self._passes += passes
            self._paid_for.add(what)
        return True


class Grammar:
    def __init__(self) -> None:
        self.rules: dict[int, Expression] = {}
        self.followers: dict[int, Expression] = {}
        """For some rules, all that can come next. It changes no grammar, but spares xgrammar tokens to try."""
        self.budget = Budget()
        self._is_attempting = False
        self._impossible: set[int] = set()
        self._references: dict[Hashable, Reference] = {}
        self._pending: list[tuple[int, Callable[[], Expression]]] = []

    def lazy(self, label: str, key: Hashable, build: Callable[[], Expression]) -> Reference:
        """The one rule for `key`. It is built later, so it may refer to itself, and deep schemas need no deep stack."""
        reference = self._references.get((label, key))
        if self._is_attempting:
            self.budget.spend(_STEPS_FOR_A_RULE if reference is None else 1)
        if reference is None:
            reference = Reference(len(self._references), label)
            self._references[label, key] = reference
            self._pending.append((reference.rule, build))
        return reference

    def named(self, label: str, body: Expression, followers: Expression | None = None) -> Expression:
        """A rule shared by equal bodies."""
        if body is NEVER:
            return NEVER
        reference = self.lazy(label, (body, followers), lambda: body)
        if followers is not None:
            self.followers[reference.rule] = followers
        return reference

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Build one schema's rules, within a budget of their own. If that raises, none of them is kept."""
        self.settle()
        self.budget.renew()
        kept = len(self._references)
        self._is_attempting = True
        try:
            yield
            self.settle()
        except Exception:
            self._forget_after(kept)
            raise
        finally:
            self._is_attempting = False

    def _forget_after(self, kept: int) -> None:
        self._pending.clear()
        while len(self._references) > kept:
            _, reference = self._references.popitem()
            self.rules.pop(reference.rule, None)
            self.followers.pop(reference.rule, None)
            self._impossible.discard(reference.rule)

    def settle(self) -> None:
        """Build the rules that wait, and take out whatever can never be finished: a model would be stuck in it."""
        built = []
        while self._pending:
            rule, build = self._pending.pop()
            self.rules[rule] = build()
            built.append(rule)
        self._find_impossible(built)
        if self._impossible:
            for rule in built:
                self.rules[rule] = _pruned(self.rules[rule], self._impossible)

    def settled(self, expression: Expression) -> Expression:
        """An expression without what can never be finished. `NEVER` if no text matches it."""
        self.settle()
        return _pruned(expression, self._impossible)

    def _find_impossible(self, rules: list[int]) -> None:
        """A rule is impossible until it is shown to end. One that is not yet shown to waits for those in its way."""
        self._impossible.update(rules)
        waiting: dict[int, list[int]] = defaultdict(list)
        unsure = rules[:]
        while unsure:
            rule = unsure.pop()
            if rule not in self._impossible:
                continue
            obstacles: list[int] = []
            if _can_end(self.rules[rule], self._impossible, obstacles):
                self._impossible.remove(rule)
                unsure += waiting.pop(rule, ())
                continue
            if self._is_attempting:
                self.budget.spend(len(obstacles) // 4)
            for obstacle in obstacles:
                waiting[obstacle].append(rule)


def _can_end(expression: Expression, impossible: set[int], obstacles: list[int]) -> bool:
    if isinstance(expression, Reference):
        if expression.rule in impossible:
            obstacles.append(expression.rule)
            return False
    elif isinstance(expression, Sequence):
        return all(_can_end(part, impossible, obstacles) for part in expression.parts)
    elif isinstance(expression, Choice):
        return any(_can_end(option, impossible, obstacles) for option in expression.options)
    elif isinstance(expression, Repeat):
        return not expression.least or _can_end(expression.body, impossible, obstacles)
    return True


def _pruned(expression: Expression, impossible: set[int]) -> Expression:
    match expression:
        case Reference(rule) if rule in impossible:
            return NEVER
        case Sequence(parts):
            return sequence(*(_pruned(part, impossible) for part in parts))
        case Choice(options):
            return choice(*(_pruned(option, impossible) for option in options))
        case Repeat(body, least, most) if not isinstance(expression, Counted):
            return repeat(_pruned(body, impossible), least, most)
    return expression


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
