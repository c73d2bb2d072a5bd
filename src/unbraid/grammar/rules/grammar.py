"""A set of named rules under construction."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from unbraid.grammar.rules.budget import Budget
from unbraid.grammar.rules.expressions import (
    NEVER,
    Choice,
    Counted,
    Expression,
    Reference,
    Repeat,
    Sequence,
    choice,
    repeat,
    sequence,
)

_STEPS_FOR_A_RULE = 6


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
