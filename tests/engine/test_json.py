"""JSON calls: what passes through, what is mended, and what is refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unbraid
from tests.strategies import VALUES
from tests.support import calls_of, kinds_of, read, render, stream, tool

GOOD = render("hermes", ("g", {"n": 2}))


def hermes(arguments):
    return f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>'


@pytest.mark.parametrize(
    "arguments",
    [
        '{ "b" :1.10,\n\t"a":[ 1E+5 , -0.0,{} ] , "b": 123456789012345678901234567890 }',
        r'{"s": "é日🌊 \u00e9 \ud83c\udf0a \ud800 \/ \\u12"}',
        '{"n": ' + "9" * 5000 + "}",
        '{"s": "' + "long \\n" * 2000 + '", "rows": [' + ", ".join(['{"a": [1]}'] * 1100) + "]}",
    ],
    ids=["layout", "escapes", "big integer", "long"],
)
def test_valid_arguments_pass_through_as_written(arguments):
    message = read(hermes(arguments), "hermes")
    assert ([call.arguments for call in message.tool_calls], message.problems) == ([arguments], [])


@settings(max_examples=300)
@given(value=VALUES, indent=st.sampled_from([None, 1]), at=st.integers(0, 60), junk=st.text(',:]}[{" 0.e-', max_size=2))
def test_arguments_pass_unmended_exactly_when_the_standard_library_accepts_them(value, indent, at, junk):
    inner = json.dumps(value, indent=indent)
    arguments = f'{{"v": [{inner[:at]}{junk}{inner[at + 1 :]}]}}'
    try:
        valid = isinstance(json.loads(arguments), dict)
    except ValueError:
        valid = False
    message = read(hermes(arguments), "hermes")
    assert ([call.arguments for call in message.tool_calls] == [arguments] and not message.problems) == valid


@pytest.mark.parametrize(
    ("arguments", "mended"),
    [
        ('{"s": "a\n\tb\x01"}', {"s": "a\n\tb\x01"}),
        (r'{"s": "\d \' \u12x \\d"}', {"s": r"\d \' \u12x \d"}),
        ('{"a": [1 , ], "b": {"c": 2,},\n}', {"a": [1], "b": {"c": 2}}),
        ('{"a": [True, False, None], "s": "True"}', {"a": [True, False, None], "s": "True"}),
        (json.dumps('{"s": "é \\"q\\" 🌊"}'), {"s": 'é "q" 🌊'}),
        ('""', {}),
        ('{"a": 1},', {"a": 1}),
        ('{"a": 1}, "parameters": {"a": 1}', {"a": 1}),
        ('{"a": 1}}', {"a": 1}),
    ],
)
def test_a_mistake_with_one_reading_is_mended_and_reported(arguments, mended):
    message = read(hermes(arguments), "hermes")
    assert (message.content, calls_of(message)) == ("", [("f", mended)])
    assert [(problem.kind, problem.index) for problem in message.problems] == [("repaired", 0)]


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "f"}',
        '{"name": "f", "arguments": null}',
        '{"arguments": {}, "name": "f"}',
        '{"type": "function", "id": 7, "na\\u006de": "f", "parameters": {}}',
        '[{"name": "f"}]',
    ],
)
def test_other_shapes_of_a_normal_call(body):
    message = read(f"<tool_call>{body}</tool_call>", "hermes")
    assert (calls_of(message), message.problems) == ([("f", {})], [])


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "f", "arguments": {"a": 1}',
        '{"name": "f", "arguments": {"a": 12"}}',
        '{"name": "f", "arguments": {"a": NaN}}',
        '{"name": "f", "arguments": {"a": 01}}',
        '{"name": "f", "arguments": {"a": [1,,]}}',
        '{"name": "f", "arguments": {,}}',
        '{"name": "f", "arguments": [1]}',
        '{"name": "f", "arguments": "{\\"a\\": 1"}',
        '{"name": "f", "arguments": "words"}',
        '{"name": "f", "name": "g"}',
        '{"name": "f", "arguments": {"a": 1}, "parameters": {"a": 2}}',
        '{"name": "f", "arguments": {"a": 1}, "may_be_an_argument": 2}',
        '{"name": "f", "args": {"a": 1}}',
        "{'name': 'f'}",
        '{"name": 3}',
        '{"name": ""}',
        '{"arguments": {}}',
        "a lone ` and words",
        "",
    ],
)
def test_any_other_broken_call_is_content_and_its_neighbours_are_kept(body):
    broken = f"<tool_call>\n{body}\n</tool_call>"
    message = read(GOOD + broken + GOOD, "hermes")
    assert (message.content, calls_of(message)) == (broken, [("g", {"n": 2})] * 2)
    assert [(problem.kind, problem.text) for problem in message.problems] == [("malformed", broken)]


def test_a_broken_call_with_no_closer_runs_to_the_next_opener():
    message = read('Hi\n<tool_call>{"name": "f", oops' + GOOD, "hermes")
    assert (message.content, calls_of(message)) == ('Hi\n<tool_call>{"name": "f", oops', [("g", {"n": 2})])


@pytest.mark.parametrize(
    ("after", "content"), [("", ""), ("<|im_end|>", ""), ("\nWait.", "Wait."), (" Wait.</tool_call>", "Wait.")]
)
def test_a_missing_closer_is_reported(after, content):
    message = read('<tool_call>{"name": "f"}' + after, "hermes")
    assert (message.content, calls_of(message), kinds_of(message)) == (content, [("f", {})], ["repaired"])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "f"}',
        '{"name": "f", "parameters": null}',
        '{"name": "f", "age": 3}',
        '{"type": "object", "properties": {}}',
        '{"example": {"name": "f", "parameters": {}}, "b": [{"name": "f", "parameters": {}}]}',
        '{"note": "say \\"<|python_tag|>\\" \\\\", "b": {"name": "f", "parameters": {}}}',
        "[]",
    ],
)
def test_bare_json_without_a_calls_shape_is_an_answer(text):
    assert read(text, "llama3_json", tools=[tool("f")]) == unbraid.Message(content=text)


def test_a_bare_object_whose_extra_key_comes_last_is_withdrawn():
    text = '{"name": "f", "parameters": {}, "extra": 1}'
    message = read(text, "llama3_json")
    assert (message.content, message.tool_calls) == (text, [])
    assert [event.index for event in stream([text], "llama3_json") if type(event) is unbraid.Problem] == [0]


def test_bare_calls_on_lines_of_their_own_and_after_a_broken_one():
    call = render("llama3_json", ("f", {"s": "é"}))
    message = read(f"A {{b}}\n{call}; {call}\nThen\n{call[:-1]}\n{call}\nEnd", "llama3_json")
    assert (message.content, len(message.tool_calls)) == (f"A {{b}}\n\nThen\n{call[:-1]}\n\nEnd", 3)


@pytest.mark.parametrize("number", [7, 0, -1, 1.5, 1e30])
def test_a_wide_row_that_ends_in_a_list_does_not_send_a_pattern_through_every_combination(number):
    arguments = json.dumps({"rows": [{f"k{column}": number for column in range(100)} | {"last": [[[]]]}]})
    message = unbraid.parse(hermes(arguments), "hermes")
    assert message.tool_calls[0].arguments == arguments
