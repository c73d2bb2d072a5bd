"""What random walks through a grammar are made for, and what the parser has to read in each."""

import json
import os

import jsonschema

import unbraid
from tests.grammar.samples import LIMITED, OPEN, TOOLS, TREE, UNIONS, tool
from unbraid.declaration import written
from unbraid.declaration.properties import markup_of
from unbraid.grammar import constraint_note

WALKS = int(os.environ.get("UNBRAID_WALKS", "24"))
"""For each format, through xgrammar. The full run has 200. llama.cpp makes a sixth as many."""


def requests(format):
    named = [*TOOLS, tool("grow", TREE), tool("limit.it-all", LIMITED), tool("either", UNIONS)]
    # A format with a note leaves open only the members that a schema does not name.
    tools = named if constraint_note(format) else [*named, tool("open", OPEN), tool("free")]
    if format.messages:
        prompt = format.messages.start + written(format.messages.reasoning)
    else:
        prompt = written(format.reasoning[-1].open) if format.reasoning else ""
    return [(tools, "", True), (tools, prompt, False)]


def check_walk(format, tools, prompt, parallel, tokens):
    parser = unbraid.Parser(format, tools=tools, prompt=prompt)
    message = unbraid.collect([event for token in tokens for event in parser.feed(token)] + parser.finish())
    report = f"prompt {prompt!r}: {''.join(tokens)!r}"
    assert [problem for problem in message.problems if problem.kind != "repaired"] == [], report
    assert len(message.tool_calls) >= 1 if parallel else len(message.tool_calls) == 1, report
    assert not message.content.strip(), report
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    for call in message.tool_calls:
        errors = jsonschema.Draft202012Validator(schemas[call.name]).iter_errors(json.loads(call.arguments))
        assert [error.message for error in errors if not _is_let_go(error, format, tokens)] == [], report


def _is_let_go(error, format, tokens):
    """What docs/grammar.md says is not enforced."""
    if constraint_note(format) and isinstance(error.instance, list) and error.schema.get("type") != "array":
        return True  # In a large object an optional element can repeat, and the parser makes a list of that.
    if error.validator not in ("pattern", "minLength", "maxLength"):
        return False
    markup_starts = {"<", "]", *(text.strip()[:1] for text in markup_of(format) if not text[:1].isalnum())}
    if markup_starts.intersection(error.instance):
        return True
    has_escapes = any("\\" in token for token in tokens)
    return error.validator != "pattern" and (has_escapes or bool(set("\n&\"'").intersection(error.instance)))
