"""What random walks through a grammar are made for, and what the parser has to read in each."""

import itertools
import json
import os
import re

import jsonschema

import unbraid
from tests.grammar.samples import BOOK, LIMITED, OPEN, TOOLS, TREE, UNIONS, record, tool
from unbraid.declaration import PythonCall, Tagged, written
from unbraid.declaration.properties import markup_of
from unbraid.grammar import constraint_note

WALKS = int(os.environ.get("UNBRAID_WALKS", "24"))
"""For each format, through xgrammar. The full run has 200. llama.cpp makes a sixth as many."""


def requests(format):
    large = [tool("book", BOOK), tool("limit.it-all", LIMITED)]
    if any(isinstance(getattr(syntax, "arguments", syntax), (Tagged, PythonCall)) for syntax in format.calls):
        # In a large object an optional member can repeat. Outside JSON, the parser takes that for damage.
        large = [*_halves("book", BOOK), *_halves("limit.it-all", LIMITED)]
    named = [*large, *TOOLS[1:], tool("grow", TREE), tool("either", UNIONS)]
    # A format with a note leaves open only the members that a schema does not name.
    tools = named if constraint_note(format) else [*named, tool("open", OPEN), tool("free")]
    if format.messages:
        prompt = format.messages.start + written(format.messages.reasoning)
    else:
        prompt = written(format.reasoning[-1].open) if format.reasoning else ""
    return [(tools, "", True), (tools, prompt, False)]


def _halves(name, schema):
    members = list(schema["properties"].items())
    for number, half in enumerate(map(dict, (members[::2], members[1::2]))):
        yield tool(f"{name}{number}", record([key for key in schema["required"] if key in half], **half))


def check_walk(format, tools, prompt, parallel, tokens):
    tokens = _without_quotes_in_reasoning(format, prompt, tokens)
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


def _without_quotes_in_reasoning(format, prompt, tokens):
    """To the parser a quoted closer is text. A grammar that has to lead to a call cannot wait to see."""
    output = "".join(tokens)
    pairs = [pair for pair in format.reasoning if (prompt + output).lstrip().startswith(written(pair.open).strip())]
    if not pairs or format.calls_in_reasoning:
        return tokens
    end = output.find(written(pairs[0].close).strip())
    starts = itertools.accumulate(map(len, tokens), initial=0)
    return [re.sub("[\"'`~]", "_", token) if next(starts) < end else token for token in tokens]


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
