"""Outputs of families that canitoolcall lacks, written from their templates and parsers. They are model-labelled."""

import json

import pytest

import unbraid
from tests.support import CASES, calls_of

FAMILIES = [json.loads(line) for line in (CASES / "families.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("case", FAMILIES, ids=lambda case: case["id"])
def test_case(case, step):
    output, expected = case["output"], case["expected"]
    parser = unbraid.Parser(case["format"], tools=case["tools"], prompt=case["prompt"])
    events = [event for start in range(0, len(output), step) for event in parser.feed(output[start : start + step])]
    message = unbraid.collect(events + parser.finish(case["finish_reason"]))
    assert (message.reasoning, message.content) == (expected["reasoning"], expected["content"])
    assert calls_of(message) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert [problem.kind for problem in message.problems] == expected["problems"]
