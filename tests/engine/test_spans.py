"""Where things stood in an output, and whether it kept to its format."""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from tests.oracles import check_spans, layout_of, read_in_pieces
from tests.strategies import damaged_outputs, messages
from tests.support import ALL_FORMATS, calls_of, load_cases, outcome, random_cuts, render, tool

TOOLS = [tool("f", s="string", n={"type": "integer", "minimum": 0}), tool("g")]
TOOLS[0]["function"]["parameters"]["required"] = ["s"]
F = '<tool_call>\n{"name": "f", "arguments": {"s": "x"}}\n</tool_call>'
G = '<tool_call>\n{"name": "g", "arguments": {}}\n</tool_call>'


def pieces(text, format, **options):
    reading = unbraid.read(text, format, tools=TOOLS, **options)
    check_spans(text, reading)
    return [(span.kind, text[span.start : span.end]) for span in reading.spans]


@pytest.mark.parametrize("format", ALL_FORMATS)
@given(data=st.data())
def test_a_calls_span_with_the_wrappers_gives_that_call(format, data):
    message, tools = data.draw(messages(format))
    text = unbraid.get_format(format).render(message)
    reading = unbraid.read(text, format, tools=tools)
    check_spans(text, reading)
    allowed = (
        {"stray_marker"} if message.content.strip() or message.tool_calls else {"empty", "left_open", "stray_marker"}
    )
    assert {fault.code for fault in reading.faults} <= allowed
    calls = [span for span in reading.spans if span.kind == "call"]
    for span, call in zip(calls, calls_of(message), strict=True):
        alone = text[: calls[0].start] + text[span.start : span.end] + text[calls[-1].end :]
        parsed = unbraid.parse(alone, format, tools=tools)
        assert (calls_of(parsed), parsed.problems) == ([call], [])


@pytest.mark.parametrize("format", ALL_FORMATS)
@given(data=st.data(), seed=st.integers(0, 99), reason=st.sampled_from(["stop", "length"]), split=st.booleans())
def test_spans_tile_any_text_alike_in_any_chunking(format, data, seed, reason, split):
    text, tools = data.draw(damaged_outputs(format))
    options = {"tools": tools, "finish_reason": reason, "split_reasoning": split}
    reading = unbraid.read(text, format, **options)
    check_spans(text, reading)
    assert outcome(reading.message) == outcome(unbraid.parse(text, format, **options))
    streamed = read_in_pieces(random_cuts(text, random.Random(seed), 4), format, hold=seed, **options)
    assert layout_of(streamed) == layout_of(reading)


@pytest.mark.parametrize("case", load_cases("slips"), ids=lambda case: case["id"])
def test_spans_of_slips(case):
    text, options = case["output"], {"tools": case.get("tools"), "prompt": case.get("prompt", "")}
    reading = unbraid.read(text, case["format"], **options)
    check_spans(text, reading)
    assert layout_of(read_in_pieces(text, case["format"], **options)) == layout_of(reading)


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        (
            "hermes",
            [
                ("reasoning", "<think>\nHm\n</think>"),
                ("markup", "\n\n"),
                ("content", "Hi"),
                ("markup", "\n"),
                ("call", F),
                ("markup", "\n"),
                ("call", G),
                ("markup", "<|im_end|>"),
            ],
        ),
        ("hermes", [("call", F), ("call", G), ("content", "Done.\n")]),
        ("hermes", [("content", "Hi\n"), ("broken_call", '<tool_call>{"name": 1}</tool_call>'), ("call", F)]),
        ("hermes", [("broken_call", '<tool_call>{"name": "f", "arguments": {"s": "x'), ("markup", "<|im_end|>")]),
        ("hermes", [("content", f"Write `{G}` to call.")]),
        ("hermes", [("reasoning", f"<think>Maybe {G}, or not.</think>"), ("content", "No.")]),
        (
            "qwen3_coder",
            [("markup", "<tool_call>\n"), ("call", "<function=g>\n</function>"), ("markup", "\n</tool_call>")],
        ),
        (
            "qwen3_coder",
            [
                ("markup", "<tool_call>["),
                ("call", '{"name": "g", "arguments": {}}'),
                ("markup", ", "),
                ("call", '{"name": "f", "arguments": {"s": ""}}'),
                ("markup", "]</tool_call>"),
            ],
        ),
        ("pythonic", [("markup", "["), ("call", "g()"), ("markup", ", "), ("call", "f(s='')"), ("markup", "]")]),
        (
            "openai",
            [
                ("reasoning", "<|channel|>analysis<|message|>Hm<|end|>"),
                ("markup", "<|start|>assistant<|channel|>commentary<|message|>"),
                ("content", "Hi"),
                ("markup", "<|end|><|start|>assistant"),
                ("call", "<|channel|>commentary to=functions.g<|message|>{}"),
                ("markup", "<|call|>"),
            ],
        ),
    ],
)
def test_examples(format, expected):
    assert pieces("".join(text for _, text in expected), format) == expected


def test_spans_count_from_the_end_of_the_prompt():
    assert pieces("Hm</think>Hi", "hermes", prompt="<think>\n") == [("reasoning", "Hm</think>"), ("content", "Hi")]
    prompt = f"<|im_start|>assistant\nHi{G}{F[:20]}"
    assert pieces(F[20:] + "Bye", "hermes", prompt=prompt) == [("call", F[20:]), ("content", "Bye")]


def test_a_problem_lies_with_its_span():
    broken, repaired = '<tool_call>{"name": 1}</tool_call>', F.replace('"x"', '"x",')
    reading = unbraid.read(f"{broken}{G}{repaired}", "hermes", tools=TOOLS)
    found = [(span.kind, span.call, [(p.kind, p.index) for p in span.problems]) for span in reading.spans]
    assert found == [("broken_call", None, [("malformed", None)]), ("call", 0, []), ("call", 1, [("repaired", 1)])]


@pytest.mark.parametrize(
    ("format", "text", "reason", "left_open"),
    [
        ("hermes", "<think>Hm", "length", "reasoning"),
        ("hermes", "<think>Hm<|im_end|>", "stop", "reasoning"),
        ("hermes", f"<think>Hm{F}", "stop", "reasoning"),
        ("hermes", "<think>Hm</think>", "length", None),
        ("hermes", "Hi", "length", None),
        ("hermes", F[:30], "length", "call"),
        ("hermes", F[:30], "stop", "call"),
        ("hermes", F.removesuffix("</tool_call>"), "length", "call"),
        ("hermes", F.removesuffix("</tool_call>"), "stop", "call"),
        ("hermes", F, "length", None),
        ("hermes", "<tool_call>?</tool_call>", "stop", None),
        ("glm47", "<tool_call>g", "stop", "call"),
        ("qwen3_coder", "<tool_call>\n<function=g>\n</tool_call>", "stop", None),
        ("openai", "<|channel|>analysis<|message|>Hm", "length", "reasoning"),
        ("openai", "<|channel|>analysis<|message|>Hm<|end|>", "length", None),
        ("openai", "<|channel|>commentary to=functions.g", "length", "call"),
        ("llama3_json", '{"name": "f", "parameters": {"s', "length", "call"),
    ],
)
def test_what_is_left_open(format, text, reason, left_open):
    reading = unbraid.read(text, format, tools=TOOLS, finish_reason=reason)
    assert (reading.left_open, reading.cut, reading.well_formed) == (left_open, reason == "length", False)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("hermes", "<think><think>Hm</think>Hi"),
        ("hermes", "<think>Hm</think></think>Hi"),
        ("hermes", "<think>Hm</think><think>Hm</think>Hi"),
        ("hermes", F + "</tool_call>"),
        ("hermes", F.replace('"x"', "1")),
        ("hermes", F.replace('"s": "x"', "")),
        ("hermes", F.replace('"x"', '"x", "n": -1')),
        ("hermes", G.replace('"g"', '"h"')),
        ("cohere_command3", "<|START_RESPONSE|>Hi<|END_RESPONSE|><|END_RESPONSE|>"),
        ("openai", "<|channel|>analysis<|message|>Hm<|end|><|end|><|start|>assistant<|channel|>final<|message|>Hi"),
        ("openai", "<|channel|>analysis<|channel|>final<|message|>Hi"),
    ],
)
def test_what_is_not_well_formed(format, text):
    assert not unbraid.read(text, format, tools=TOOLS).well_formed


def test_what_is_well_formed():
    assert unbraid.read(f"Hm</think>{F}<|im_end|><|im_end|>", "hermes", tools=TOOLS, prompt="<think>").well_formed
    assert unbraid.read(F.replace('"x"', "1"), "hermes").well_formed
    assert unbraid.read("", "hermes").spans == []


def test_a_reading_can_be_pickled():
    reading = unbraid.read(render("glm47", ("f", {"s": "x"})), "glm47", tools=TOOLS)
    copy = pickle.loads(pickle.dumps(reading))
    assert (copy, copy.well_formed) == (reading, True)


def test_broken_calls_that_touch_have_a_span_each():
    spans = unbraid.read("<tool_call>x</tool_call><tool_call>y</tool_call>", "hermes").spans
    assert [(span.kind, span.start, span.end) for span in spans] == [("broken_call", 0, 24), ("broken_call", 24, 48)]
