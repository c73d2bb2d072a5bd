"""Grammar and parser agree: whatever the token masks allow under `required` is read as whole, valid calls.

UNBRAID_WALKS sets the number of walks for each format. The full run has 200.
"""

import json
import os

import jsonschema
import pytest

import unbraid
from tests.engines.grammar.matching import Walker
from tests.grammar.samples import LIMITED, OPEN, OWN_FORMATS, TOOLS, TREE, UNIONS, tool
from unbraid.declaration import written
from unbraid.grammar import constraint_note

WALKS = int(os.environ.get("UNBRAID_WALKS", "24"))
FORMATS = [*map(unbraid.get_format, unbraid.list_formats()), *OWN_FORMATS]


def requests(format):
    named = [*TOOLS, tool("grow", TREE), tool("limit.it-all", LIMITED), tool("either", UNIONS)]
    # A format with a note leaves open only the members that a schema does not name.
    tools = named if constraint_note(format) else [*named, tool("open", OPEN), tool("free")]
    if format.messages:
        prompt = format.messages.start + written(format.messages.reasoning)
    else:
        prompt = written(format.reasoning[-1].open) if format.reasoning else ""
    return [(tools, "", True), (tools, prompt, False)]


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_walk_parses_into_valid_calls(format):
    for tools, prompt, parallel in requests(format):
        schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
        walker = Walker(format, tools, tool_choice="required", prompt=prompt, parallel_tool_calls=parallel)
        for seed in range(WALKS // 2):
            tokens = walker.walk(f"{format.name} {parallel} {seed}")
            parser = unbraid.Parser(format, tools=tools, prompt=prompt)
            message = unbraid.collect([event for token in tokens for event in parser.feed(token)] + parser.finish())
            report = f"seed {seed}, prompt {prompt!r}: {''.join(tokens)!r}"
            assert [problem for problem in message.problems if problem.kind != "repaired"] == [], report
            assert len(message.tool_calls) >= 1 if parallel else len(message.tool_calls) == 1, report
            for call in message.tool_calls:
                errors = jsonschema.Draft202012Validator(schemas[call.name]).iter_errors(json.loads(call.arguments))
                assert [error.message for error in errors] == [], report
