"""The fuzzer's oracles, without the fuzzer: on what it has found, and on the seeds that it starts from."""

from pathlib import Path

import pytest

import unbraid
from fuzz.case import Case
from fuzz.corpus import seeds
from fuzz.oracles import check, violation

FINDINGS = [
    Case.from_json(line.decode()) for line in Path(__file__).with_name("findings.jsonl").read_bytes().splitlines()
]


@pytest.mark.parametrize("case", FINDINGS, ids=lambda case: case.format)
def test_a_finding_stays_fixed(case):
    assert violation(case, every_cut=True) is None


@pytest.mark.parametrize("format", unbraid.list_formats())
def test_the_seeds_pass_and_reach_calls(format):
    texts = seeds(format)
    for text in texts:
        check(Case(format, text), every_cut=False)
    assert any(unbraid.parse(text, format).tool_calls for text in texts)
