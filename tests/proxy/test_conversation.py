"""Histories as clients send them, through the vendors' own templates."""

import json
import re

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
from unbraid.templates.template import ChatTemplate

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
    return request, steering_of(source, format).prompt(request)


def source_of(vendor):
    return (FOLDER / f"{vendor}.jinja").read_text(encoding="utf-8")


@pytest.mark.parametrize("vendor", FORMATS)
def test_nothing_in_a_tool_loop_is_lost(vendor):
    source = source_of(vendor)
    _, prompt = rendered(source, FORMATS[vendor], messages=HISTORY, tools=[*TOOLS, named("ring_bell")])
    said = [
        "Be brief.",
        "Use Celsius.",
        "Two cities.",
        "Compare them.",
        "get_time",
        "ring_bell",
        "Oslo",
        "Lima",
        "Rome",
    ]
    said += ["Snowing.", "Foggy.", "Sunny."] + ["Three is better."] * bool(ChatTemplate(source).history.reasoning_field)
    assert [text for text in said if text not in prompt] == []
    assert [leak for leak in ("None", "{'city'", '\\"city\\"', "'type': 'text'") if leak in prompt] == []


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


@pytest.mark.parametrize("vendor", ["qwen3", "qwen3_6", "gemma4", "glm4_7", "llama3_1"])
def test_a_plain_history_gets_exactly_the_vendors_prompt(vendor):
    as_object = {**call("c", "Rome"), "function": {"name": "get_weather", "arguments": {"city": "Rome"}}}
    messages = [HISTORY[0], *QUESTION, {"role": "assistant", "content": "", "tool_calls": [as_object]}, HISTORY[-1]]
    sent = [*messages[:2], {"role": "assistant", "content": None, "tool_calls": [call("c", "Rome")]}, messages[3]]
    _, prompt = rendered(source_of(vendor), FORMATS[vendor], messages=sent, tools=TOOLS)
    assert prompt == ChatTemplate(source_of(vendor)).render(messages, TOOLS, add_generation_prompt=True)


def test_the_developer_role_is_system_to_a_template_that_does_not_know_it():
    _, prompt = rendered(CHATML, messages=HISTORY[1:3])
    assert prompt.startswith("<|im_start|>system\nUse Celsius.<|im_end|>")


@pytest.mark.parametrize("vendor", ["gptoss", "qwen3_6", "qwen3"])
def test_a_late_system_message_is_kept(vendor):
    assert "Be brief." in rendered(source_of(vendor), FORMATS[vendor], messages=[*QUESTION, HISTORY[0]])[1]


def said(role, word):
    return {"role": role, "content": f"Zq{word}"}


def calling(*ids):
    return {"role": "assistant", "tool_calls": [call(id, f"Zq{id}") for id in ids]}


def result(id):
    return {**said("tool", f"result_{id}"), "tool_call_id": id}


ASKED = said("user", "asked")
ORDERS = {
    "Codex's start": [said("developer", "one"), said("developer", "two"), said("user", "place"), ASKED],
    "Claude Code's": [said("system", "one"), ASKED, said("system", "two"), calling("a"), result("a"), HISTORY[0]],
    "an instruction after an answer": [ASKED, said("assistant", "one"), said("system", "two"), said("user", "more")],
    "words beside results": [ASKED, calling("a"), result("a"), said("user", "more")],
    "a call with no result": [ASKED, calling("a"), said("user", "more")],
    "one result for two calls": [ASKED, calling("a", "b"), result("b")],
    "a result with no call": [ASKED, result("a")],
    "a result with no id": [ASKED, calling("a"), said("tool", "result")],
    "a greeting first": [said("system", "one"), said("assistant", "hello"), ASKED],
    "two replies in a row": [ASKED, said("assistant", "one"), calling("a"), result("a")],
    "a reply that was cut": [ASKED, {"role": "assistant", "content": ""}, said("user", "more")],
    "no user": [said("system", "one")],
}


@pytest.mark.parametrize("vendor", [*FORMATS, "cohere", "mistral", "mistral_v2"])
def test_no_order_of_turns_is_refused_or_loses_text(vendor):
    lost = {}
    for name, messages in ORDERS.items():
        _, prompt = rendered(source_of(vendor), FORMATS.get(vendor, "hermes"), messages=messages, tools=TOOLS)
        lost[name] = [word for word in re.findall(r"Zq\w+", json.dumps(messages)) if word not in prompt]
    assert lost == {name: [] for name in ORDERS}


@pytest.mark.parametrize("vendor", ["gptoss", "qwen3_6", "mistral_medium_3_5"])
def test_a_late_system_message_leaves_the_start_of_the_prompt_as_it_was(vendor):
    history = ORDERS["Claude Code's"]
    _, before = rendered(source_of(vendor), FORMATS[vendor], messages=history[:-1], tools=TOOLS)
    _, after = rendered(source_of(vendor), FORMATS[vendor], messages=history, tools=TOOLS)
    assert after.startswith(before.partition("Zqresult_a")[0])


@pytest.mark.parametrize("vendor", ["gptoss", "gemma4", "muse_spark"])
def test_a_result_with_no_id_answers_the_call_that_has_none(vendor):
    prompts = [
        rendered(
            source_of(vendor), FORMATS[vendor], messages=[ASKED, calling("a", "b"), result("a"), last], tools=TOOLS
        )
        for last in (result("b"), said("tool", "result_b"))
    ]
    assert prompts[0][1] == prompts[1][1]


def test_parallel_calls_become_turns_where_the_template_takes_one():
    _, prompt = rendered(source_of("llama3_1"), "llama3_json", messages=HISTORY, tools=TOOLS)
    assert prompt.index("Oslo") < prompt.index("Snowing.") < prompt.index("Lima") < prompt.index("Foggy.")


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
