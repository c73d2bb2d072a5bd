"""Requests as clients send them, through the vendors' own templates."""

import json

import pytest

import unbraid
from tests.detection.vendors import FOLDER
from tests.proxy.rig import CHATML, QUESTION, TOOLS, model_with, named
from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.protocols.messages import Messages
from unbraid.proxy.protocols.responses import Responses
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.dialects import GENERIC, VLLM

FORMATS = {
    "deepseek_r1_distill": "deepseek_v3",
    "deepseekv3": "deepseek_v3",
    "deepseekv4_1_flash": "deepseek_v41",
    "gemma": "hermes",
    "gemma3": "hermes",
    "gemma4": "gemma4",
    "glm4_7": "glm47",
    "gptoss": "openai",
    "inkling": "inkling",
    "lfm2_2_5": "lfm2",
    "llama3_1": "llama3_json",
    "mistral_medium_3_5": "mistral",
    "muse_spark": "muse",
    "nemotron_3_nano": "qwen3_coder",
    "olmo3_think": "olmo3",
    "phi4_mini": "phi4_mini_json",
    "qwen2_5": "hermes",
    "qwen3": "hermes",
    "qwen3_6": "qwen3_coder",
    "smollm2": "tng_r1t2",
}


def call(id, city):
    return {"id": id, "type": "function", "function": {"name": "get_weather", "arguments": json.dumps({"city": city})}}


HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "developer", "content": [{"type": "text", "text": "Use Celsius."}]},
    {"role": "user", "content": [{"type": "text", "text": "Two cities."}, {"type": "text", "text": "Compare them."}]},
    {"role": "assistant", "content": None, "tool_calls": [call("call_1", "Oslo"), call("call_2", "Lima")]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Snowing."},
    {"role": "tool", "tool_call_id": "call_2", "content": [{"type": "text", "text": "Foggy."}]},
    {"role": "assistant", "content": "One more.", "reasoning": "Three is better.", "tool_calls": [call("c", "Rome")]},
    {"role": "tool", "tool_call_id": "c", "content": "Sunny."},
]


def steering_of(source, format, dialect=GENERIC):
    return Steering(model_with(source, format), dialect, always_constrains=True)


def rendered(source, format="hermes", **fields):
    request = Chat().read(json.dumps(fields).encode())
    return request, steering_of(source, format).render(request).text


def source_of(vendor):
    return (FOLDER / f"{vendor}.jinja").read_text(encoding="utf-8")


@pytest.mark.parametrize("vendor", FORMATS)
def test_a_prefilled_call_is_read_after_the_vendors_prompt(vendor):
    format = unbraid.get_format(FORMATS[vendor])
    request, _ = rendered(source_of(vendor), format, messages=QUESTION, tools=TOOLS, tool_choice=named("get_time"))
    (plan,) = steering_of(source_of(vendor), format).plans(request, [])
    text = format.render(unbraid.Message(tool_calls=[unbraid.ToolCall("", "get_time", '{"city": "Oslo"}')]))
    rest = text[next(length for length in range(len(text), 0, -1) if plan.prompt.endswith(text[:length])) :]
    message = unbraid.parse(rest, format, tools=TOOLS, prompt=plan.prompt)
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == [("get_time", {"city": "Oslo"})]
    assert (message.content, message.reasoning, message.problems) == ("", "", [])


@pytest.mark.parametrize("template_opens", [False, True])
@pytest.mark.parametrize(
    "text", ["<think>\n", "<think>\nSo ", "<think>\n\n</think>\n\n", "<think>\nSo.\n</think>\n\nIt is"]
)
def test_a_reply_that_is_begun_with_reasoning_in_tags_has_them_once(template_opens, text):
    messages = [*QUESTION, {"role": "assistant", "content": text}]
    _, prompt = rendered(CHATML, messages=messages, continue_final_message=True, enable_thinking=template_opens)
    assert prompt.partition("assistant\n")[2] == text


@pytest.mark.parametrize("arguments", ["", " ", "null", None, {}])
def test_absent_arguments_are_an_empty_object(arguments):
    message = {"role": "assistant", "tool_calls": [{"function": {"name": "ring_bell", "arguments": arguments}}]}
    assert '{"name": "ring_bell", "arguments": {}}' in rendered(CHATML, messages=[*QUESTION, message])[1]


def with_one_value_replaced(document, value):
    yield value
    members = enumerate(document) if isinstance(document, list) else document.items() if type(document) is dict else ()
    for key, child in members:
        for changed in with_one_value_replaced(child, value):
            copy = document.copy()
            copy[key] = changed
            yield copy


BODIES = {
    "chat": (
        Chat(),
        {"messages": HISTORY[1:6], "tools": TOOLS[:1], "tool_choice": named("get_weather"), "stop": ["x"], "seed": 1},
    ),
    "responses": (
        Responses(),
        {
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image"}]},
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
                {"type": "function_call", "call_id": "a", "name": "f", "namespace": "n", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "Done."},
                {"type": "tool_search_output", "call_id": "a", "tools": [{"type": "custom", "name": "g"}]},
            ],
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]}],
            "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "f", "namespace": "n"}]},
            "text": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        },
    ),
    "messages": (
        Messages(),
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "Hi"}}]},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Done."}]},
                {"role": "system", "content": [{"type": "tool_addition", "tool": {"definition": {"name": "g"}}}]},
            ],
            "tools": [{"name": "f", "input_schema": {"type": "object"}}],
            "tool_choice": {"type": "tool", "name": "f"},
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        },
    ),
}


@pytest.mark.parametrize("value", [None, 7, "", "\ud83d", [], [[]], {}, {"\ud83d": "\ud83d"}], ids=ascii)
@pytest.mark.parametrize("vendor", ["gptoss", "gemma"])
@pytest.mark.parametrize(("protocol", "body"), BODIES.values(), ids=BODIES)
def test_a_wrong_value_anywhere_is_served_or_gets_a_400(protocol, body, vendor, value):
    steering = steering_of(source_of(vendor), FORMATS[vendor], VLLM)
    statuses = set()
    for changed in with_one_value_replaced(body, value):
        try:
            steering.plans(protocol.read(json.dumps(changed).encode()), [])
            statuses.add(200)
        except ApiError as error:
            statuses.add(error.status)
            assert protocol.error_body(error)
    assert statuses == {200, 400}
