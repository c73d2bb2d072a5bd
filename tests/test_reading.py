"""What makes an output not well formed, and what only looks as if it did."""

import pytest

import unbraid
from tests.support import message_of, render
from unbraid.declaration import written

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"$ref": "#/$defs/days"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"days": {"type": "integer", "maximum": 7}},
}
TOOLS = [{"name": "weather", "parameters": SCHEMA}]
CALL = render("hermes", ("weather", {"city": "Oslo"}))


def codes(text, format="hermes", **options):
    reading = unbraid.read(text, format, tools=TOOLS, **options)
    assert reading.well_formed == (not reading.faults)
    return [fault.code for fault in reading.faults]


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n<|im_end|>",
        "<think>Hm.</think>",
        CALL + "\n<tool_response>\nSunny.\n</tool_response>\nIt is sunny.",
        CALL + "<|im_end|>\n<|im_start|>user\n<tool_response>Sunny.</tool_response>",
        "Hi.<|im_end|>\n<|im_start|>user\nWell done!<|im_end|>",
        "Hi.\n<|im_start|>user\nWell done!",
        "<think>Hm.<|im_start|>user\nGo on.</think>Hi.",
        "Done.</tool_call>",
        "Done. </tool_call>",
        "It is done </tool_call>",
        "Use <think> tags. The result is <tool_response>Sunny.</tool_response> today.",
        "Done.</think>",
        "```\n<tool_response>Sunny.</tool_response>",
        CALL.replace('"Oslo"', '"Oslo",'),
        "\u200b",
        CALL + "\nIt gave: <tool_response> Sunny </tool_response>.",
        CALL + "\n```\n<tool_response>Sunny.</tool_response>\n```",
        CALL + "\n<result>Sunny.</result>",
        CALL + '\n{"sky": "sunny"}',
        CALL + "</think>",
        "Four.\n<think>Two and two.</think>",
        'Done.\n<zyphra_tool_response id="1">Sunny.',
    ],
)
def test_what_a_reward_must_not_let_through(text):
    assert codes(text)


@pytest.mark.parametrize(
    "text",
    [
        "A call ends with `</tool_call>`, and a turn with ``<|im_end|>``.",
        'The tag "<tool_response>" holds a result.',
        "Like so:\n```xml\n<tool_response>\n<|im_start|>user\n```\nThat is all.",
        "Strip all between <think> and </think>. A turn ends with <|im_end|>, as usual.",
        "It would be:\n\n    " + CALL.replace("\n", "") + "\n\nShall I?",
        "Use <div> or <b>, as in a[INDEX] and x <| y |> z.",
        "<think>I get a <tool_response> after </tool_call>.</think>" + CALL,
        CALL + "\nI will wait.",
        CALL + "\nI will wait for the `<tool_response>`.",
        "\n<think>Hm.</think>\n<result>4</result>",
    ],
)
def test_what_only_looks_like_a_fault(text):
    assert codes(text) == []


@pytest.mark.parametrize("name", unbraid.list_formats())
def test_in_every_format(name):
    format = unbraid.get_format(name)
    answer, call = (
        format.render(each) for each in (message_of(content="Done."), message_of(("weather", {"city": "A"})))
    )
    assert (codes(answer, name), codes(call, name), codes("", name)) == ([], [], ["empty"])
    assert codes(call + "\n<tool_response>Sunny.</tool_response>", name)
    assert codes(answer + (*format.stop, "<|end|>")[0] + "user\nThanks.", name)
    closer = written(getattr(format.section or format.calls[0], "close", "")).strip()
    if len(closer) > 3:
        assert codes(answer + closer, name)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("nemotron_nano_v2", "Done.\n<SPECIAL_11>User\nThanks."),
        ("glm47", "Done.<role>HUMAN</role>Thanks."),
        ("glm47", "Done.\n<user>Thanks.</user>"),
        ("longcat", "Done.<longcat_user>Thanks."),
        ("granite_20b_fc", "Done.\nUSER: Thanks."),
        ("openai", "<|channel|>final<|message|>Done.<|end|><|start|>assistant"),
        ("llama3_json", CALL),
        ("llama3_json", '{"name": "tide", "parameters": {"city": "Oslo"}}'),
        ("pythonic", '[tide(city="Oslo")]'),
    ],
)
def test_what_a_reward_must_not_let_through_in_other_formats(format, text):
    assert codes(text, format)


def test_each_fault_has_its_code():
    assert codes("<think>Hm", finish_reason="length")[:2] == ["cut", "left_open"]
    assert codes("Hi <tool_response>") == ["stray_marker"]
    reading = unbraid.read(CALL + CALL.replace('"Oslo"', '"Oslo",'), "hermes")
    assert [(fault.message, fault.call) for fault in reading.faults] == [(reading.message.problems[0].message, 1)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "it lacks city"),
        ({"city": "Oslo", "days": 9}, "the value of days is not allowed"),
        ({"city": "Oslo", "hours": 1}, "it has an argument that is not declared"),
    ],
)
def test_a_misfit_says_why(arguments, cause):
    (fault,) = unbraid.read(CALL + render("hermes", ("weather", arguments)), "hermes", tools=TOOLS).faults
    assert (fault.code, fault.call, fault.message.endswith(cause)) == ("misfit", 1, True)


def test_options_that_leave_markers_in_the_answer():
    assert codes("<think>Hm.</think>Hi.", split_reasoning=False) == []
    assert codes("<think>Hm.</think>Hi.</tool_call>", split_reasoning=False) != []
    assert codes('{"tag": "a </tool_call> b"}', constrained_answer=True) == []
