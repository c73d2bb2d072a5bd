"""The starting state that a prompt leaves."""

import pytest

import unbraid
from tests.support import ALL_FORMATS, calls_of, can_reason, outcome, read, render, tool

TURN = "<|im_start|>assistant\n"
TOOLS = [tool("f", s="string")]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_an_output_can_be_prefilled_up_to_any_point_of_its_call(format):
    call = ("f", {"s": "abc"})
    text = render(format, call, content="Sure.", reasoning="Hm." * can_reason(format))
    for split in range(text.index("Sure.") + 5, text.index("abc") + 3):
        message = unbraid.parse(text[split:], format, tools=TOOLS, prompt=TURN + text[:split])
        assert outcome(message)[:2] == ("", "") and calls_of(message) == [call] and not message.problems, text[:split]


@pytest.mark.parametrize("format", [name for name in ALL_FORMATS if can_reason(name)])
def test_prefilled_reasoning_goes_on(format):
    before, after = render(format, reasoning="Let@ me see.", content="Hi").split("@")
    assert unbraid.Parser(format, prompt=TURN + before).in_reasoning
    assert read(after, format, prompt=TURN + before) == unbraid.Message("Hi", " me see.")


@pytest.mark.parametrize(
    ("format", "prompt"),
    [
        ("hermes", f"<|im_start|>user\nWhat is <think>? ``` <tool_call>{{<|im_end|>\n{TURN}"),
        ("hermes", "<think> `<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>"),
        ("hermes", "User: what is <think>?\nAssistant:"),
        ("hermes", "Write calls in <tool_call> tags.\n"),
        ("hermes", "<think>" + "x" * 20_000),
        ("mistral", "[INST]What is [THINK]?[/INST]"),
        ("deepseek_v3", "<｜User｜>What is <think>?<｜Assistant｜>"),
        ("gemma4", "<|turn>model\n<|channel>thought\nhm<|tool_response>r<tool_response|>"),
        ("minimax_m3", "]~b]user\n<mm:think>[e~[\n]~b]ai\n"),
        ("openai", "<|start|>assistant<|channel|>analysis<|message|>hm<|end|><|start|>assistant"),
    ],
)
def test_markers_in_earlier_turns_do_not_count(format, prompt):
    message = read(render(format, ("f", {}), content="Hi"), format, prompt=prompt)
    assert (message.content, message.reasoning, calls_of(message), message.problems) == ("Hi", "", [("f", {})], [])


@pytest.mark.parametrize("prompt", ["<think>", "an open fence\n```\n<think>\n", "x" * 10**6 + "<think>\n"], ids=len)
def test_a_prompt_that_ends_by_opening_reasoning(prompt):
    assert read("\na</think>b", "hermes", prompt=prompt) == unbraid.Message("b", "a")


def test_the_prompts_own_text_and_whole_calls_never_come_out():
    assert read('"city": 1}', "llama3_json", prompt=TURN + "{") == unbraid.Message('"city": 1}')
    assert read(" 3", "hermes", prompt=TURN + "2 <") == unbraid.Message(" 3")
    parser = unbraid.Parser("hermes", prompt=TURN + render("hermes", ("g", {})) + '<tool_call>{"name": "f"')
    (start,) = parser.feed("")
    assert (start.index, start.name) == (0, "f")


@pytest.mark.parametrize(("length", "is_seen"), [(16_384 - len("<think>"), True), (16_384, False)])
def test_the_last_16384_characters_are_read(length, is_seen):
    assert unbraid.Parser("hermes", prompt="<think>" + "a" * length).in_reasoning is is_seen


def test_a_call_that_the_prompt_begins_with_a_slip_starts_in_the_output():
    prompt = "<|im_start|>assistant\n<tool_call>f<arg_key>s</arg_key><arg_value>a</tool_call>\n<tool_call>"
    message = read("b</arg_value></tool_call>", "glm47", prompt=prompt, tools=[tool("f", s="string")])
    assert calls_of(message) == [("f", {"s": "a</tool_call>\n<tool_call>b"})]
