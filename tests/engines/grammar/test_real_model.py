"""The example, on the request for which Granite 4.0 350M was recorded writing broken JSON."""

import json
import runpy
from pathlib import Path

import jsonschema

import unbraid

ROOT = Path(__file__).parents[3]


def test_the_tag_mends_the_call_that_granite_broke(capsys):
    lines = (ROOT / "tests" / "cases" / "recorded.jsonl").read_text(encoding="utf-8").splitlines()
    (recording,) = [case for case in map(json.loads, lines) if case["id"] == "granite-nested"]
    assert unbraid.parse(recording["output"], "hermes", tools=recording["tools"]).tool_calls == []

    example = runpy.run_path(str(ROOT / "examples" / "constrained_call.py"), run_name="__main__")

    assert (example["TOOLS"], example["REQUEST"]) == (recording["tools"], recording["messages"][0]["content"])
    # What the model writes unaided can differ with the processor's rounding, so only the recording speaks for that.
    constrained = capsys.readouterr().out.partition("With the tag:")[2]
    assert "problem:" not in constrained
    arguments = json.loads(constrained.partition("call: create_event ")[2])
    jsonschema.validate(arguments, recording["tools"][0]["function"]["parameters"])
    assert arguments["location"] == {"city": "Berlin", "room": 12}
    assert [person["email"] for person in arguments["attendees"]] == ["ann@example.com", "raj@example.com"]
