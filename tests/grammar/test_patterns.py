"""A rewritten pattern matches the JSON spelling of just the strings in which the schema's pattern is found."""

import itertools
import json
import re

import pytest

from unbraid.grammar.schema.patterns import check_pattern, rewrite, with_length
from unbraid.grammar.schema.strings import JSON_STRING, raw

TEXTS = ["".join(text) for length in range(4) for text in itertools.product('ab1-"\\\n é', repeat=length)]


@pytest.mark.parametrize(
    "pattern",
    [
        *("^a.$", "a", "^a|b$", r"^\w+-?\d*$", r"^[^a]{2}$", r"^\S+$", r"^(?:a|b1)+?$", r'^"\\$', r"^[\]a-]\s$"),
        *("^[à-ÿ1]+$", r"^\u00e9\x61$", "^(a|)b$", "^$", "^a{2,}$"),
    ],
)
def test_the_same_strings_match(pattern):
    rewritten = re.compile(rewrite(pattern, JSON_STRING.character))
    original = re.compile(pattern.replace("$", r"\Z"), re.ASCII)
    matched = [text for text in TEXTS if rewritten.fullmatch(json.dumps(text, ensure_ascii=False)[1:-1])]
    assert matched == list(filter(original.search, TEXTS))


def test_a_class_cannot_write_the_end_of_its_string():
    assert not re.fullmatch(rewrite("^.*$", JSON_STRING.character), 'a"')
    assert not re.fullmatch(rewrite("^.*$", raw(["</value>"]).character), "a</value>")
    assert re.fullmatch(rewrite("^<.*$", raw(["</value>"]).character), "<a")


@pytest.mark.parametrize("pattern", [r"(a)\1", r"\p{L}+", "(?i)a", "(?i:a)", r"(?<n>a)\k<n>", "[^]"])
def test_valid_patterns_beyond_an_automaton_are_left_out(pattern):
    check_pattern(pattern)
    assert rewrite(pattern, JSON_STRING.character) is None


@pytest.mark.parametrize("pattern", ["(", "a)", "[a", "a\\", "*a", "a|+", "a{2}{3}", "[z-a]", "a{3,2}"])
def test_broken_patterns(pattern):
    with pytest.raises(ValueError):
        check_pattern(pattern)


def test_a_repeated_class_shares_its_count_with_the_length():
    assert with_length("^[a-z]{2,64}$", (3, 100)) == ("^[a-z]{3,}$", (3, 64))
    assert with_length("^.+$", (0, None)) == ("^.{1,}$", (1, None))
    assert with_length("^ab+$", (0, 5)) == ("^ab+$", (0, 5))
