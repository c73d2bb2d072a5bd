"""Numbers within bounds, digit by digit. Every syntax writes them as JSON does."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from unbraid.grammar.rules.expressions import (
    DIGIT,
    NEVER,
    Expression,
    between,
    choice,
    one_of,
    optional,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.shapes import Shape

_LEADING = between("1", "9")
_FRACTION = optional(".", repeat(DIGIT, 1))
# Two digits keep every number within a float's range.
_EXPONENT = optional(one_of("eE"), optional(one_of("+-")), repeat(DIGIT, 1, 2))
_TINY = sequence(_LEADING, _FRACTION, "e-", choice(sequence("0", _LEADING), sequence(_LEADING, optional(DIGIT))))
_MAX_LISTED = 256
_MOST_DIGITS = 40
"""A longer bound, such as the largest float, stands for no bound."""


class _Bound(NamedTuple):
    value: Decimal
    inclusive: bool


class _Rest(NamedTuple):
    """What is left of a bound while the digits written so far equal it. Zeros follow without end."""

    digits: str
    inclusive: bool


_ZERO = _Bound(Decimal(0), True)


def number(grammar: Grammar, shape: Shape) -> Expression:
    low = max(_bounds(shape, "Minimum"), key=lambda bound: (bound.value, not bound.inclusive), default=None)
    high = min(_bounds(shape, "Maximum"), default=None)
    whole = shape.type == "integer"
    if whole:
        first = low and (math.ceil(low.value) if low.inclusive else math.floor(low.value) + 1)
        last = high and (math.floor(high.value) if high.inclusive else math.ceil(high.value) - 1)
        step = math.lcm(*(Fraction(str(step)).numerator for step in shape.all("multipleOf")))
        if step > 1 and (multiples := _multiples(grammar, step, first, last)) is not None:
            return grammar.named("integer", multiples)
        low, high = (None if end is None else _Bound(Decimal(end), True) for end in (first, last))
    if low is None and high is None:
        digits = sequence(optional("-"), choice("0", sequence(_LEADING, repeat(DIGIT))))
        return grammar.named(shape.type, digits if whole else sequence(digits, _FRACTION, _EXPONENT))
    positive = _magnitudes(grammar, low if low and low.value >= 0 else _ZERO, high, whole)
    nearest = _mirrored(high) if high and high.value < 0 else _Bound(Decimal(0), False)
    negative = _magnitudes(grammar, nearest, low and _mirrored(low), whole)
    return grammar.named(shape.type, choice(positive, sequence("-", negative)))


def _bounds(shape: Shape, side: str) -> Iterator[_Bound]:
    return (bound for bound in _stated_bounds(shape, side) if len(f"{bound.value:f}") <= _MOST_DIGITS)


def _stated_bounds(shape: Shape, side: str) -> Iterator[_Bound]:
    for part in shape.parts:
        plain, exclusive = part.get(side.lower()), part.get("exclusive" + side)
        if plain is not None:
            yield _Bound(Decimal(str(plain)), exclusive is not True)
        if exclusive is not None and not isinstance(exclusive, bool):
            yield _Bound(Decimal(str(exclusive)), False)


def _mirrored(bound: _Bound) -> _Bound:
    return _Bound(bound.value.copy_negate(), bound.inclusive)


def _multiples(grammar: Grammar, step: int, first: int | None, last: int | None) -> Expression | None:
    """The multiples in a range, if there are few or the range only fixes their sign."""
    if first is not None and last is not None and (last - first) // step <= _MAX_LISTED:
        grammar.budget.spend((last - first) // step if last > first else 0)
        return choice(*map(str, range(first + -first % step, last + 1, step)))
    if step > _MAX_LISTED or last is not None or (first is not None and not 0 <= first <= step):
        return None

    def digit_after(remainder: int, digits: range) -> Expression:
        return choice(*(sequence(str(digit), rest((remainder * 10 + digit) % step)) for digit in digits))

    def rest(remainder: int) -> Expression:
        end = NEVER if remainder else ""
        return grammar.lazy("multiple", (step, remainder), lambda: choice(end, digit_after(remainder, range(10))))

    return choice(
        NEVER if first else "0", sequence(optional("-") if first is None else "", digit_after(0, range(1, 10)))
    )


def _magnitudes(grammar: Grammar, low: _Bound, high: _Bound | None, whole: bool) -> Expression:
    """The numbers from `low`, which is not negative, to `high`."""
    if high is not None and high.value < low.value:
        return NEVER
    shortest, low_rest = _split(low)
    longest, high_rest = (shortest, None) if high is None else _split(high)
    options = [
        _digits(
            grammar,
            low_rest if length == shortest else _Rest("1", True),
            high_rest if length == longest else None,
            length,
            whole,
        )
        for length in sorted({shortest, longest})
    ]
    between = repeat(DIGIT, shortest, None if high is None else longest - 2)
    options.append(sequence(_LEADING, between, "" if whole else _FRACTION))
    if not whole and low.value == 0 and (high is None or high.value >= 1):
        options.append(_TINY)
    return choice(*options)


def _split(bound: _Bound) -> tuple[int, _Rest]:
    integer, _, fraction = f"{bound.value.copy_abs():f}".partition(".")
    return len(integer), _Rest((integer + fraction).rstrip("0"), bound.inclusive)


def _digits(grammar: Grammar, low: _Rest | None, high: _Rest | None, before_point: int, whole: bool) -> Expression:
    """The rest of a number with `before_point` digits still to come before its point; -1 once past the point."""
    if low == ("", True):
        low = None
    if low is None and high is None:
        if before_point < 0:
            return repeat(DIGIT)
        return sequence(repeat(DIGIT, before_point, before_point), "" if whole else _FRACTION)

    def then(digit: int, least: int, most: int) -> Expression:
        low_rest = low._replace(digits=low.digits[1:]) if low and digit == least else None
        high_rest = high._replace(digits=high.digits[1:]) if high and digit == most else None
        return _digits(grammar, low_rest, high_rest, max(before_point - 1, -1), whole)

    def build() -> Expression:
        least, most = int(low.digits[:1] or 0) if low else 0, int(high.digits[:1] or 0) if high else 9
        ranges = {(least, least), (least + 1, most - 1), (most, most)} if least <= most else set()
        more = choice(*(sequence(between(str(a), str(b)), then(a, least, most)) for a, b in sorted(ranges) if a <= b))
        if before_point > 0:
            return more
        end = "" if low is None and high != ("", False) else NEVER
        return end if whole else choice(end, sequence("." if before_point == 0 else "", more))

    return grammar.lazy("digits", (low, high, before_point, whole), build)
