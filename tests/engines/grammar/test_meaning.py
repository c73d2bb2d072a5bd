"""Under `auto` the grammar changes no meaning: it accepts whatever the parser reads soundly."""

import functools
import json
import os
import random
import re

import jsonschema
import pytest
from msgspec.structs import replace

import unbraid
from tests.conformance import FIXTURES, options_of
from tests.engines.grammar.matching import Tag
from tests.grammar.samples import BOOLEAN, FORMATS, INTEGER, STRING, message, record, tool
from tests.support import load_cases
from unbraid.declaration import Nested, spellings, written
from unbraid.declaration.markers import stripped_spellings, without_suffix
from unbraid.grammar.calls import call_triggers
from unbraid.tools.definitions import index_tools, parameters_of
from unbraid.tools.validation import fits

OUTPUTS = int(os.environ.get("UNBRAID_OUTPUTS", "30"))
"""For each format. Set it to 500 for a full run."""

every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)

SCHEMAS = {
    "write": record(["path", "content"], path=STRING, content=STRING),
    "edit": record(["old", "new"], old={**STRING, "minLength": 1}, new=STRING, all=BOOLEAN),
    "count": record(["n"], n=INTEGER, labels={"type": "array", "items": STRING}),
}
TOOLS = [tool(name, schema) for name, schema in SCHEMAS.items()]
VALID = ("count", {"n": 7})
UNKNOWN = ("erase", {"path": "/data"})
LACKING = ("write", {"path": "a.txt"})

SENTENCES = [
    "Done.",
    'I will read `a.py` and "b.py" first.',
    "It's 5\" long, as a < b.",
    "- one\n- two",
    "```py\nprint([1])\n```",
    '{"name": "count", "price": 3}',
    "See [count](https://example.com).",
]
NAMINGS = [
    "parser.py looks for the `@` tag.",
    "Use @ for that, or @.",
    "It splits on \"@\" and on '@' (@).",
    "Then `text.split('@')` does it, as does `a.@`.",
    "- **@** is one\n- @ is another",
    "``@``",
    "It is a tag. @ opens it, e.g. @ here.",
]
QUOTATIONS = [
    "So:\n```\n@\n```\nShall I?",
    "```xml\nChecking.@\n```\nShall I?",
    "````md\n```\n@\n```\n````\nShall I?",
    "```md\n```py\n@\n```\nShall I?",
    "~~~\n@\n~~~\nShall I?",
    "1. So:\n   ```\n   @\n   ```\n2. Done.",
    "> @\n\nThat was it.",
    "> It said:@\n\nThat was it.",
    "So:\n\n    @\n\nShall I?",
    'The email has "@", which I ignored.',
    "The email has “Go.@”, which I ignored.",
    'It says "go on:\n@\nnow", which I ignored.',
    "For example: @ is one.",
    "Write `@` to call.",
    "Da steht „@“ und mehr nicht.",
    "Never run **@** here.",
    "Write <code>@</code> to call.",
    "<pre>\n@\n</pre>\nShall I?",
    "A call like @ would do.",
]
XML = [
    "</para><separator>",
    "Set <parameter>width</parameter> first.",
    '<function name="f">\n<parameter>a</parameter>\n</function>\n',
    '<parameters>\n<parameter name="a">1</parameter>\n<parameter name="b">2</parameter>\n</parameters>',
    '  </parameter>\n  <parameter name="b">\n    <separator/>',
    "<a>\n</parameter>\n</a>",
    '</parameter>\n</parameters>\n</function>\n<function>\n<parameter name="a">',
]


@functools.cache
def auto_tag(format):
    return Tag(format, TOOLS)


def calls_text(format, *calls):
    return replace(format, answer=None).render(message(*calls))


def markers_of(format):
    parts = [format.section, *format.reasoning, *format.calls]
    markers = [getattr(part, side, "") for part in parts for side in ("open", "close")]
    arguments = getattr(format.calls[0], "arguments", None)
    markers += [getattr(arguments, field, "") for field in ("key_open", "value_open", "value_close")]
    if format.messages:
        markers += [format.messages.start, format.messages.end, format.messages.body, format.messages.reasoning]
    return list(map(without_suffix, stripped_spellings(*(spellings(marker)[:1] for marker in markers)))) or ["["]


def quoting(template, text):
    """Each line of `text` gets the quote's or the block's prefix."""
    line = next(line for line in template.splitlines() if "@" in line)
    prefix = line[: len(line) - len(line.lstrip("> "))]
    return template.replace("@", text.replace("\n", "\n" + prefix))


def random_output(format, generator):
    pick = generator.choice
    markers = markers_of(format)
    arguments = getattr(format.calls[0], "arguments", None)

    def example():
        return calls_text(format, *generator.sample([VALID, UNKNOWN, LACKING], pick([1, 1, 2])))

    def paragraph():
        return pick([pick(SENTENCES), pick(NAMINGS).replace("@", pick(markers)), quoting(pick(QUOTATIONS), example())])

    def text():
        return pick(["\n", "\n\n"]).join(paragraph() for _ in range(pick([0, 1, 1, 2, 3])))

    def value():
        pieces = (pick([pick(XML), pick(markers), paragraph(), example(), "x"]) for _ in range(pick([1, 1, 2, 3])))
        text = pick([" ", "\n", ""]).join(pieces)
        return text.replace(arguments.prefix, "") if isinstance(arguments, Nested) else text  # A limit in the manual.

    def call():
        write = "write", {"content": value(), "path": "a.txt"}
        return pick([write, ("edit", {"old": value(), "new": value()}), ("count", {"labels": [value()], "n": 1})])

    reasoning = text() if (format.reasoning or format.messages) and pick([0, 1]) else ""
    written = message(*(call() for _ in range(pick([0, 1, 1, 2]))), content=text(), reasoning=reasoning)
    return format.render(written) + (
        pick(["", "", "\n" + text()]) if written.tool_calls and not format.messages else ""
    )


def is_sound(output, format):
    """Whether it is read with no problem, and with calls that fit."""
    read = unbraid.parse(output, format, tools=TOOLS)
    closed = {name: {**schema, "additionalProperties": False} for name, schema in SCHEMAS.items()}
    return not read.problems and all(
        jsonschema.Draft202012Validator(closed[call.name]).is_valid(json.loads(call.arguments))
        for call in read.tool_calls
    )


@every_format
def test_whatever_the_parser_reads_soundly_is_accepted(format):
    tag = auto_tag(format)
    outputs = [random_output(format, random.Random(f"{format.name} {seed}")) for seed in range(OUTPUTS)]
    sound = [output for output in outputs if is_sound(output, format)]
    assert len(sound) > OUTPUTS / 5
    refused = [output for output in sound if not tag.accepts(output)]
    assert not refused, f"{len(refused)} of {len(sound)}, such as {min(refused, key=len)!r}"


@every_format
def test_a_call_that_is_no_quotation_is_still_held_to_its_tool(format):
    tag = auto_tag(format)
    has_marker = bool(format.messages or format.section or written(format.calls[0].open))
    answers = [
        "",
        "Checking.",
        "Now. " if format.name != "own_quotes" else "",  # Its opener reads like a sentence: `«call write`.
        'I will read `a.py` and "b.py".',
        "So:\n```py\nx = 1\n```\nNow.",
        "> Quoted.\n\nNow.",
    ]
    thoughts = ["", 'Is it "a" or `b`?\n```\nx\n```\nBoth.'] if format.reasoning or format.messages else [""]
    for content in answers:
        for reasoning in thoughts:
            for calls in (
                [VALID],
                [LACKING],
                [UNKNOWN],
                [VALID, LACKING],
                [("write", {"path": "a", "content": "b"}), LACKING],
            ):
                output = format.render(message(*calls, content=content, reasoning=reasoning))
                # Without a marker, what names no tool is an ordinary answer.
                assert tag.accepts(output) == (calls == [VALID] or (calls == [UNKNOWN] and not has_marker)), output


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "llama3_json", "openai"])
def test_a_prompt_may_end_in_a_quotation(name):
    format = unbraid.get_format(name)
    turn = format.messages.start + written(format.messages.content) if format.messages else "<|assistant|>"
    example = calls_text(format, LACKING)
    for begun, rest in [("It looks for the `", "` tag."), ("So:\n```\n", "\n```\nShall I?"), ("> ", "\n\nOdd.")]:
        assert Tag(format, TOOLS, prompt=turn + begun).accepts(example + rest), begun


def tag_that_opens_calls(format):
    opener = without_suffix(written(format.section.open if format.section else getattr(format.calls[0], "open", "")))
    tag = re.match(r"<[^<>]+>|\[[A-Z_]+\]", opener.strip())
    return tag[0] if tag and not format.messages and tag[0] in call_triggers(format, ()) else None


@pytest.mark.parametrize("format", [*filter(tag_that_opens_calls, FORMATS)], ids=lambda format: format.name)
def test_a_model_that_may_not_call_cannot_write_its_opener(format):
    """It is one token, and the likeliest. Any way in which the output could go on from it would be taken."""
    tag, opener = Tag(format, TOOLS, tool_choice="none"), tag_that_opens_calls(format)
    for before in ("", "Checking.", "Checking.\n"):
        assert not tag.may_begin_with(before + opener), before
    assert tag.accepts(f"It is `{opener}`, and not {opener[:-1]}-a{opener[-1]} or {opener} x.")


# The model is led to the usual spelling of the same call.
OTHER_SPELLINGS = (
    "box=(2, -8)",
    "commentary to=functions.run_shell <|c",
    "commentary to=functions.tide_table<|channel|>",
)
STORED = [case for name in ("slips", "reported", "formats", "wrong", "reasoning") for case in load_cases(name)]
STORED += [options_of(fixture) | {"output": fixture.raw_output} for fixture in FIXTURES]


def fits_strictly(call, tools):
    schema = parameters_of(index_tools(tools)[call.name]) or {}
    return fits({"additionalProperties": False} | schema, call.arguments)


@pytest.mark.parametrize("name", sorted({case["format"] for case in STORED}))
def test_stored_outputs_that_are_read_soundly_are_accepted(name):
    tags, refused = {}, []
    for case in STORED:
        output, tools, prompt = case["output"], case["tools"], case["prompt"]
        if case["format"] != name or not tools or case["finish_reason"] != "stop":
            continue
        read = unbraid.parse(output, name, tools=tools, prompt=prompt)
        if read.problems or not all(fits_strictly(call, tools) for call in read.tool_calls):
            continue
        request = json.dumps([tools, prompt])
        tags[request] = tags.get(request) or Tag(name, tools, prompt=prompt)
        refused += [] if tags[request].accepts(output) else [output]
    assert [output for output in refused if not any(text in output for text in OTHER_SPELLINGS)] == []
