"""Strings that a schema constrains.

Counting escapes, or following a pattern through what may be markup, would cost xgrammar a pass over the vocabulary for
every state of the product. So a length holds up to the first character that is not plain, and a pattern up to the first
that may begin markup. From there on the string is free, which refuses no valid one.
"""

from unbraid.grammar.rules.characters import ANY, Characters, one_of
from unbraid.grammar.rules.expressions import (
    MOST_COUNTED,
    NEVER,
    Expression,
    Repeat,
    by_first_character,
    choice,
    counted,
    first_character,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.matching import matching
from unbraid.grammar.schema.patterns import strings_with
from unbraid.grammar.schema.quoting import Quoting
from unbraid.grammar.schema.shapes import Shape

_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}[Tt]{_TIME}$",
    "email": r"^[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*$",
    "ipv4": rf"^{_OCTET}(\.{_OCTET}){{3}}$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
}

_STEPS_FOR_A_CHARACTER = 8
_PASSES_FOR_A_COUNTED_CLASS = 4


def string(grammar: Grammar, quoting: Quoting, shape: Shape, default_pattern: str | None = None) -> Expression:
    """`default_pattern` holds if the schema has none."""
    if shape.constants is not None:
        grammar.budget.spend(sum(map(len, shape.constants)))
        return quoting.constants(shape.constants)
    pattern = _pattern_of(shape) or default_pattern
    least, most = shape.count("Length")
    if most is not None and most < least:
        return NEVER

    def build() -> Expression:
        return _after_opener(grammar, quoting, pattern, least, most)

    return sequence(quoting.open, grammar.lazy("string", (quoting, pattern, least, most), build))


def is_free_or_listed(shape: Shape) -> bool:
    """Whether this is a string that neither a pattern nor a length governs."""
    if shape.type != "string":
        return False
    return shape.constants is not None or (not _pattern_of(shape) and shape.count("Length") == (0, None))


def _pattern_of(shape: Shape) -> str | None:
    formats = [_FORMATS[name] for name in shape.all("format") if name in _FORMATS]
    return next(iter(shape.all("pattern") + formats), None)


def _after_opener(grammar: Grammar, quoting: Quoting, pattern: str | None, least: int, most: int | None) -> Expression:
    allowed = strings_with(pattern) if pattern else None
    if allowed is None:
        return _limited(grammar, quoting, ANY, least, most)
    grammar.budget.spend(_STEPS_FOR_A_CHARACTER * len(pattern or ""))
    if isinstance(allowed, Repeat) and isinstance(allowed.body, Characters):
        members = allowed.body
        fewest = min(max(least, allowed.least), MOST_COUNTED)
        longest = min(
            (limit for limit in (most, allowed.most) if limit is not None and limit <= MOST_COUNTED), default=None
        )
        is_counted = (fewest > 1 or longest is not None) and _can_count(quoting)
        if members == ANY or (is_counted and grammar.budget.affords((quoting, members), _PASSES_FOR_A_COUNTED_CLASS)):
            return _limited(grammar, quoting, members, fewest, longest)
        allowed = repeat(members, fewest, longest)
    found = matching(grammar, quoting, allowed)
    return _limited(grammar, quoting, ANY, least, most) if found is None else found


def _can_count(quoting: Quoting) -> bool:
    """See `Counted`."""
    ends = first_character(quoting.close)
    return bool(ends) and (ends + quoting.markup_starts()).isascii()


def _limited(grammar: Grammar, quoting: Quoting, members: Characters, least: int, most: int | None) -> Expression:
    """Between `least` and `most` of `members`."""
    if most is not None and most < max(least, 1):
        return NEVER if least else quoting.close
    if not _can_count(quoting):
        least = min(least, 1)
        most = None
    plain = members & quoting.plain()
    others = beginning_otherwise(grammar, quoting, members)
    if least <= 1 and most is None:
        rest = quoting.rest(grammar)
        return choice(sequence(plain, rest), *others) if least else rest
    end = first_character(quoting.close)
    if end in plain:
        plain -= one_of(end)
        others.append(sequence(end, quoting.rest(grammar)))
    fewer = counted(plain, 0, None if most is None else most - 1)
    uncounted = (sequence(fewer, start, onward) for start, onward in by_first_character(others).items())
    return choice(sequence(counted(plain, least, most), quoting.close), *uncounted)


def beginning_otherwise(grammar: Grammar, quoting: Quoting, members: Characters) -> list[Expression]:
    """The rest of a string whose next character is one of `members`, but not a plain one."""
    escaped = [sequence(escape, quoting.rest(grammar)) for escape in quoting.escapes_for(members)]
    starts = [start for start in quoting.markup_starts() if start in members]
    return escaped + [sequence(start, quoting.rest_after_markup_start(grammar)) for start in starts]
