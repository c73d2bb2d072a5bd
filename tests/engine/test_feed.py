"""Deltas that `feed` sends ahead or lets wait, and markup read in one step, change no result."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from msgspec.structs import replace

import unbraid
from tests.strategies import markers_of
from tests.support import (
    ALL_FORMATS,
    calls_of,
    kinds_of,
    outcome,
    random_cuts,
    read,
    render,
    stream,
    tool,
)
from unbraid.declaration import NamedCall, Tagged

TOOLS = [tool("f", s="string", n="integer", rows="array")]
NESTING_FORMATS = ["hermes", "pythonic", "gemma4"]
REASONS = ["stop", "stop", "length"]
ROUNDS_OF_MARKDOWN = 12 * settings().max_examples
CALL = "f", {"s": 'a "b"\n<c>\\', "n": -12, "rows": [{"id": 1, "x": [1.5, None]}, {"id": 20, "x": "true"}]}


def hermes(arguments):
    return f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


@pytest.mark.parametrize("number", ["0", "-0.5", "1e+30", "9" * 19, "9" * 40 + ".25"])
def test_a_number_passes_as_written_wherever_it_is_cut(number):
    arguments = f'{{"true": {number}, "rows": [{number}, true,{number} ]}}'
    assert read(hermes(arguments), "hermes").tool_calls[0].arguments == arguments


@pytest.mark.parametrize("wrong", ["01", "1.", "1.2.3", "1e", "-", "1true", "1 2", "²", "{1: 2}", "[1 1]", '"a"1'])
def test_a_broken_number_is_not_passed_off_as_a_whole_one(wrong):
    message = read(hermes(f'{{"n": {wrong}, "s": "a"}}'), "hermes")
    assert (message.tool_calls, kinds_of(message)) == ([], ["malformed"])


@pytest.mark.parametrize("format", NESTING_FORMATS)
@pytest.mark.parametrize("levels", range(2, 14))
def test_the_limit_on_depth_holds_at_every_depth(format, levels):
    value = "x"
    for level in range(levels - 1):
        value = [1, value, 2] if level % 3 else {"a": value, "b": "y"}
    text = render(format, ("f", {"rows": value}))
    assert calls_of(read(text, format, limits=unbraid.Limits(depth=levels))) == [("f", {"rows": value})]
    assert kinds_of(read(text, format, limits=unbraid.Limits(depth=levels - 1)))[0] == "limit"


@pytest.mark.parametrize("spaces", [0, 1, 39, 40, 41, 300])
def test_whitespace_of_any_length_after_a_comma(spaces):
    gap = " " * spaces
    message = read(hermes(f'{{"rows": [1,{gap}2,{gap}]}}'), "hermes")
    assert (message.tool_calls[0].arguments, kinds_of(message)) == (f'{{"rows": [1,{gap}2{gap}]}}', ["repaired"])


def test_a_value_that_is_too_deep_costs_only_its_own_call():
    text = "<tool_call>f<arg_key>rows</arg_key><arg_value>[[1]]</arg_value>" + render("glm47", ("f", {"n": 1}))
    message = read(text, "glm47", tools=TOOLS, limits=unbraid.Limits(depth=2))
    assert (calls_of(message), kinds_of(message)) == ([("f", {"n": 1})], ["limit"])


def test_bare_calls_follow_the_tools_of_their_own_request():
    text = render("llama3_json", ("f", {"s": "a"}))
    assert calls_of(read(text, "llama3_json", tools=TOOLS)) == [("f", {"s": "a"})]
    assert read(text, "llama3_json", tools=[tool("fg")]).content == text


def test_a_marker_that_a_longer_one_begins_with_is_not_taken_early():
    call = NamedCall("<call ", ">", Tagged("<p>", "=", "</p>"), "<p>end=</call>")
    format = replace(unbraid.get_format("hermes"), name="ambiguous", aliases=(), calls=(call,))
    message = read("<call f><p>s=a</p><p>end=</call>", format)
    assert (calls_of(message), message.problems) == ([("f", {"s": "a"})], [])


MARKDOWN = [
    *("`", "``", "```", "~~~", "\n```\n", "\n```", "python", "json", "\n", "\n\n", " ", " " * 45, "word", ".py", "_12"),
    *("[", "]", "{", "}", '"', ",", ":", "[f", "(", '{"type": "x", ', '{"type"', '{"a": ', '"name": "f"', '["', "\\"),
]


@pytest.mark.parametrize("format", ["hermes", "llama3_json", "pythonic", "xlam", "qwen3_coder", "minimax_m3", "openai"])
def test_markdown_among_calls_reads_alike_in_every_chunking(format):
    rng = random.Random(0)
    call = render(format, ("f", {"s": "`a"}))
    parts = [*MARKDOWN, *markers_of(format), *[call] * 4, call[:-1], call[1:], call.replace("{", '{"type": "x", ', 1)]
    for _ in range(ROUNDS_OF_MARKDOWN):
        pieces = ["So", *rng.choices(parts, k=rng.randint(1, 12))]
        pieces.insert(rng.randrange(len(pieces)), rng.choice(["", "", "Some < {more} words.\n" * 20]))
        text, options = "".join(pieces), {"tools": rng.choice([TOOLS, None]), "finish_reason": rng.choice(REASONS)}
        expected = outcome(unbraid.parse(text, format, **options))
        for cuts in (list(text), pieces, random_cuts(text, rng, longest=4)):
            assert outcome(unbraid.collect(stream(cuts, format, **options))) == expected, cuts


@pytest.mark.parametrize("between", [" So", " So []", " So `[a]`"])
def test_a_bracket_before_a_late_closer_does_not_cost_the_call(between):
    text = f'<|python_start|>[f(s="a")]{between} <|python_end|> it is.'
    assert calls_of(read(text, "pythonic")) == [("f", {"s": "a"})]


def test_a_closer_that_is_a_bracket_does_not_hide_the_rest_of_a_call():
    assert read('functools[{"name": "f", "arguments": {"s": "x"}}], "n": 1}}]', "phi4_mini_json").tool_calls == []


@pytest.mark.parametrize("format", ["hermes", "pythonic", "qwen3_coder"])
def test_a_call_is_whole_on_either_side_of_a_full_backlog(format):
    start, end = render(format, ("f", {"s": "@"})).split("@")
    for count in (*range(1020, 1030), *range(3270, 3285)):
        words = ["words"] * count
        message = unbraid.collect(stream([*words, "\n" + start, *words, end], format, tools=TOOLS))
        assert (message.content.rstrip(), calls_of(message)) == ("".join(words), [("f", {"s": "".join(words)})])


def test_threads_share_a_compiled_format():
    formats = [*NESTING_FORMATS, "qwen3_coder", "llama3_json"]

    def agrees(seed):
        format = formats[seed % len(formats)]
        text = render(format, CALL, CALL)
        events = stream(random_cuts(text, random.Random(seed), longest=3), format, tools=TOOLS)
        return outcome(unbraid.collect(events)) == outcome(unbraid.parse(text, format, tools=TOOLS))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(agrees, range(200)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("rest", [', "arguments": {"n": 2}}', ', "id": "x", "arguments": {"n": 2}}', "}"])
def test_a_chunk_that_ends_one_call_and_names_the_next_carries_no_state_over(rest):
    pieces = ['<tool_call>{"name": "f", "arguments": {"s": "a', "b", '"}}</tool_call><tool_call>{"name": "f"' + rest]
    expected = [("f", {"s": "ab"}), ("f", {"n": 2} if "arguments" in rest else {})]
    assert calls_of(unbraid.collect(stream([*pieces, "</tool_call>"], "hermes"))) == expected


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_a_string_after_short_arguments_starts_within_a_stride(format):
    """Tags do not count towards the stride, and must not put the string off for longer than that."""
    short = {f"k{number}": "v" for number in range(9)}
    tools = [tool("f", s="string", **dict.fromkeys(short, "string"))]
    text = render(format, ("f", {**short, "s": "x" * 200}))
    parser = unbraid.Parser(format, tools=tools)
    events = [event for char in text[: text.index("x" * 200) + 65] for event in parser.feed(char)]
    assert "".join(event.text for event in events if isinstance(event, unbraid.CallArguments)).endswith("x" * 65)
