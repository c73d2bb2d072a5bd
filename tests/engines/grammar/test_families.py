"""The grammar accepts the stored outputs of the families that canitoolcall lacks."""

import pytest

from tests.declaration.test_families import FAMILIES
from tests.engines.grammar.matching import Tag

SOUND = [case for case in FAMILIES if not case["expected"]["problems"]]


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case["id"])
def test_case(case):
    assert Tag(case["format"], case["tools"], prompt=case["prompt"]).accepts(case["output"])
    if case["expected"]["tool_calls"] and not case["expected"]["content"]:
        assert Tag(case["format"], case["tools"], prompt=case["prompt"], tool_choice="required").accepts(case["output"])
