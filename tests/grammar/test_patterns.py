"""A pattern's expression matches the strings in which the pattern is found: just those, or else more, never fewer."""

import itertools
import re

import pytest
from hypothesis import given, strategies

from unbraid.grammar.rules.expressions import NEVER
from unbraid.grammar.rules.printers import regex
from unbraid.grammar.schema.patterns import check_pattern, strings_with

TEXTS = ["".join(text) for length in range(4) for text in itertools.product('ab1-"\\\n é', repeat=length)]


def allowed(pattern, texts):
    check_pattern(pattern)
    expression = strings_with(pattern)
    return [] if expression is NEVER else list(filter(re.compile(regex(expression)).fullmatch, texts))


def valid(pattern, texts, flags=0):
    return list(filter(re.compile(pattern.replace("$", r"\Z"), flags).search, texts))


@pytest.mark.parametrize(
    "pattern",
    [
        *("^a.$", "a", "^a|b$", r"^\w+-?\d*$", r"^[^a]{2}$", r"^\S+$", r"^(?:a|b1)+?$", r'^"\\$', r"^[\]a-]\s$"),
        *("^[à-ÿ1]+$", r"^\u00e9\x61$", "^(a|)b$", "^$", "^a{2,}$", "(^a|b$)", "(^|-)a(1|$)", "^[^“”é]+$", "^(a*b?)*$"),
        *(r"^[\s\S]$", r"^[^\s\S]$", r"^[\d-]+$", "((^a)|b)1"),
    ],
)
def test_the_same_strings_match(pattern):
    assert allowed(pattern, TEXTS) == valid(pattern, TEXTS)


_ATOMS = strategies.sampled_from(["a", "b", "é", ".", "[^a]", "[^é]", "[a-é]", r"\w", r"\W", r"\s", r"[^\w]", r"[^\S]"])
_ASSERTIONS = strategies.sampled_from(["^", "$", r"\b", r"\B", "(?=a)", "(?!a)", "(?<!b)"])
_PATTERNS = strategies.recursive(
    _ATOMS | _ASSERTIONS,
    lambda inner: (
        strategies.lists(inner, min_size=2, max_size=3).map("".join)
        | strategies.lists(inner, min_size=2, max_size=3).map("|".join)
        | strategies.builds("({}){}".format, inner, strategies.sampled_from(["", "*", "+", "?", "{2}", "{0,2}"]))
    ),
    max_leaves=8,
)


@given(_PATTERNS)
def test_no_string_that_any_dialect_finds_the_pattern_in_is_refused(pattern):
    texts = ["".join(text) for length in range(4) for text in itertools.product("ab é\n", repeat=length)]
    assert {*valid(pattern, texts), *valid(pattern, texts, re.ASCII)} <= set(allowed(pattern, texts))


@pytest.mark.parametrize(
    "pattern",
    [r"(a)\1", r"\p{L}+", r"[\p{L}]", "(?i)a", "(?i:a)", r"(?<n>a)\k<n>", "[^]", "[[:alpha:]]", "(" * 99 + ")" * 99],
)
def test_valid_patterns_beyond_an_automaton_are_left_out(pattern):
    check_pattern(pattern)
    assert strings_with(pattern) is None


@pytest.mark.parametrize("pattern", ["(", "a)", "[a", "a\\", "*a", "a|+", "a{2}{3}", "[z-a]", "a{3,2}"])
def test_broken_patterns(pattern):
    with pytest.raises(ValueError):
        check_pattern(pattern)
