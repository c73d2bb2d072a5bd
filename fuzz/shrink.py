"""Make a finding small enough to read."""

from collections.abc import Callable

from msgspec.structs import fields, replace

from fuzz.case import Case
from fuzz.corpus import tokens
from fuzz.oracles import HANG, violation

_LONGEST_FOR_EVERY_CUT = 200


def smallest(case: Case, rule: str) -> Case:
    """Shrink a case that breaks a rule."""

    def breaks_it(smaller: Case, every_cut: bool = False) -> bool:
        found = violation(smaller, every_cut=every_cut)
        return found is not None and found.rule == rule

    # Trying every cut gets further, but is slow.
    case = shrink(case, breaks_it)
    if rule == HANG or len(case.text) > _LONGEST_FOR_EVERY_CUT:
        return case
    return shrink(case, lambda smaller: breaks_it(smaller, every_cut=True))


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A case that still fails, from which no option, marker or character can be taken."""
    while True:
        before = case
        for field in fields(Case):
            if not field.required and fails(simpler := replace(case, **{field.name: field.default})):
                case = simpler
        case = _without_parts(case, tokens(case.format, case.text), fails)
        case = _without_parts(case, list(case.text), fails)
        if case == before:
            return case


def _without_parts(case: Case, parts: list[str], fails: Callable[[Case], bool]) -> Case:
    for length in (32, 16, 8, 4, 3, 2, 1):
        start = 0
        while start < len(parts):
            rest = parts[:start] + parts[start + length :]
            if fails(shorter := replace(case, text="".join(rest))):
                case, parts = shorter, rest
            else:
                start += max(1, length // 4)
    return case
