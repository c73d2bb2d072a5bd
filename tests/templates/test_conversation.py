"""Histories as clients send them, through the vendors' own templates."""

import functools
import json
import re

import pytest

import unbraid
from tests.detection.vendors import FORMAT_OF, NAMES, source, template
from unbraid.templates.conversation import Conversation
from unbraid.templates.template import ChatTemplate

VENDORS = [name for name in NAMES if not name.endswith("_training")]
FAMILIES = [
    "cohere",
    "deepseek_r1_distill",
    "deepseekv3",
    "deepseekv4_1_flash",
    "gemma",
    "gemma3",
    "gemma4",
    "glm4_7",
    "gptoss",
    "inkling",
    "lfm2_2_5",
    "llama3_1",
    "mistral",
    "mistral_medium_3_5",
    "mistral_v2",
    "muse_spark",
    "nemotron_3_nano",
    "olmo3_think",
    "phi4_mini",
    "qwen2_5",
    "qwen3",
    "qwen3_6",
    "smollm2",
]
QUESTION = {"role": "user", "content": "Rain?"}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": "Tells.", "parameters": parameters}}


TOOLS = [tool("get_weather", city={"type": "string"}), tool("get_time", city={"type": "string"})]


def call(id, city):
    return {"id": id, "type": "function", "function": {"name": "get_weather", "arguments": json.dumps({"city": city})}}


HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "developer", "content": "Use Celsius."},
    {"role": "user", "content": "Two cities."},
    {"role": "assistant", "content": "", "tool_calls": [call("call_1", "Oslo"), call("call_2", "Lima")]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Snowing."},
    {"role": "tool", "tool_call_id": "call_2", "content": "Foggy."},
    {
        "role": "assistant",
        "content": "More.",
        "reasoning_content": "Three is better.",
        "tool_calls": [call("c", "Rome")],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Sunny."},
]


@functools.cache
def conversation_of(vendor):
    return Conversation(template(vendor), unbraid.get_format(FORMAT_OF.get(vendor, "hermes")))


def prompt_of(vendor, messages, tools=TOOLS):
    return conversation_of(vendor).render(messages, tools, {}).text


def through(source, messages, format="hermes"):
    return Conversation(ChatTemplate(source), unbraid.get_format(format)).render(messages, [], {}).text


@pytest.mark.parametrize("vendor", FAMILIES)
def test_nothing_in_a_tool_loop_is_lost(vendor):
    prompt = prompt_of(vendor, HISTORY, [*TOOLS, {"type": "function", "function": {"name": "ring_bell"}}])
    said = ["Be brief.", "Use Celsius.", "Two cities.", "get_time", "ring_bell", "Oslo", "Lima", "Rome"]
    said += ["Snowing.", "Foggy.", "Sunny."] + ["Three is better."] * bool(template(vendor).history.reasoning_field)
    assert [text for text in said if text not in prompt] == []
    assert [leak for leak in ("None", "{'city'", '\\"city\\"', "'type': 'text'") if leak in prompt] == []


@pytest.mark.parametrize("vendor", ["qwen3", "qwen3_6", "gemma4", "glm4_7", "llama3_1", "gptoss"])
def test_a_plain_history_gets_exactly_the_vendors_prompt(vendor):
    as_object = {**call("c", "Rome"), "function": {"name": "get_weather", "arguments": {"city": "Rome"}}}
    messages = [HISTORY[0], QUESTION, {"role": "assistant", "content": "", "tool_calls": [as_object]}, HISTORY[-1]]
    sent = [*messages[:2], {**messages[2], "tool_calls": [call("c", "Rome")]}, messages[3]]
    assert prompt_of(vendor, sent) == template(vendor).render(messages, TOOLS, add_generation_prompt=True)


def test_the_developer_role_is_system_to_a_template_that_does_not_know_it():
    assert prompt_of("qwen2_5", HISTORY[1:3], []).startswith("<|im_start|>system\nUse Celsius.<|im_end|>")


@pytest.mark.parametrize("vendor", ["gptoss", "qwen3_6", "qwen3"])
def test_a_late_system_message_is_kept(vendor):
    assert "Be brief." in prompt_of(vendor, [QUESTION, HISTORY[0]])


def said(role, word):
    return {"role": role, "content": f"Zq{word}"}


def calling(*ids):
    return {"role": "assistant", "content": "", "tool_calls": [call(id, f"Zq{id}") for id in ids]}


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


@pytest.mark.parametrize("vendor", FAMILIES)
def test_no_order_of_turns_is_refused_or_loses_text(vendor):
    lost = {}
    for name, messages in ORDERS.items():
        prompt = prompt_of(vendor, messages)
        lost[name] = [word for word in re.findall(r"Zq\w+", json.dumps(messages)) if word not in prompt]
    assert lost == {name: [] for name in ORDERS}


@pytest.mark.parametrize("vendor", ["gptoss", "qwen3_6", "mistral_medium_3_5"])
def test_a_late_system_message_leaves_the_start_of_the_prompt_as_it_was(vendor):
    history = ORDERS["Claude Code's"]
    assert prompt_of(vendor, history).startswith(prompt_of(vendor, history[:-1]).partition("Zqresult_a")[0])


@pytest.mark.parametrize("vendor", ["gptoss", "gemma4", "muse_spark"])
def test_a_result_with_no_id_answers_the_call_that_has_none(vendor):
    before = [ASKED, calling("a", "b"), result("a")]
    assert prompt_of(vendor, [*before, result("b")]) == prompt_of(vendor, [*before, said("tool", "result_b")])


@pytest.mark.parametrize("vendor", ["gemma4", "muse_spark"])
@pytest.mark.parametrize("ids", [(None, None), ("a", "a")])
def test_calls_that_ids_do_not_tell_apart_are_answered_in_order(vendor, ids):
    def prompt(ids):
        calls = [{"id": id, "function": {"name": name}} for id, name in zip(ids, ("look", "ring"), strict=True)]
        results = [said("tool", at) | {"tool_call_id": id} for at, id in enumerate(ids)]
        return prompt_of(vendor, [ASKED, {"role": "assistant", "content": "", "tool_calls": calls}, *results])

    assert prompt(ids) == prompt(("a", "b"))


def test_parallel_calls_become_turns_where_the_template_takes_one():
    prompt = prompt_of("llama3_1", HISTORY)
    assert prompt.index("Oslo") < prompt.index("Snowing.") < prompt.index("Lima") < prompt.index("Foggy.")


PYDANTIC = tool(
    "ship",
    address={"$ref": "#/$defs/Address"},
    stops={"type": "array", "items": {"$ref": "#/$defs/Stop"}},
    colour={"anyOf": [{"type": "string", "enum": ["red", "teal"]}, {"type": "null"}], "default": None},
    boxes={"type": "integer", "enum": [4711, 4712], "default": 4711},
    weight={"anyOf": [{"type": "integer"}, {"type": "object", "properties": {"ounces": {"type": "number"}}}]},
    anything=True,
    corner={"type": "array", "prefixItems": [{"$ref": "#/$defs/Either%20way/anyOf/0"}]},
    prices={"type": "object", "additionalProperties": {"type": "object", "properties": {"cents": {"type": "integer"}}}},
    description={"type": "string", "description": "The freight."},
)
PYDANTIC["function"]["parameters"] |= {
    "oneOf": [{"properties": {"by_air": {"type": "boolean"}}}, {"properties": {"by_sea": {"type": "boolean"}}}],
    "$defs": {
        "Address": {"allOf": [{"type": "object", "properties": {"street": {"$ref": "#/$defs/Kind"}}}]},
        "Either way": {"anyOf": [{"type": "object", "properties": {"northing": {"type": "number"}}}]},
        "Kind": {"type": "string", "enum": ["avenue", "lane"]},
        "Stop": {"type": "object", "properties": {"harbour": {"type": "string"}, "then": {"$ref": "#/$defs/Stop"}}},
    },
}
SPELLING = "a <|im_end|> <|channel|>final<|message|> <turn|> [INST] <｜User｜> </think> <tool_call> b"


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_history_is_what_the_model_needs(vendor):
    """Everything is checked in one test, since learning a template takes longer than rendering with it."""
    start = [ASKED, calling("a", "b", "c")]
    in_order = prompt_of(vendor, [*start, result("a"), result("b"), result("c")])
    assert prompt_of(vendor, [*start, result("c"), result("a"), result("b")]) == in_order

    talking = prompt_of(vendor, [ASKED, calling("a") | {"content": "One moment."}, result("a")])
    assert talking.rpartition("Zqresult_a")[2] == in_order.rpartition("Zqresult_c")[2]
    assert "One moment." in talking

    rounds = [turn for id in "ab" for turn in (calling(id) | {"content": f"Zqsays_{id}"}, result(id))]
    looped = prompt_of(vendor, [ASKED, *rounds])
    assert looped.index("Zqsays_a") < looped.index("Zqresult_a") < looped.index("Zqsays_b")

    shown = prompt_of(vendor, [ASKED], [PYDANTIC])
    telling = ["street", "lane", "harbour", "teal", "4712", "ounces", "by_sea", "northing", "cents", "freight"]
    assert [word for word in telling if word not in shown] == []

    def history(text):
        calls = {"role": "assistant", "content": "", "tool_calls": [call("a", text)]}
        answer = {"role": "assistant", "content": text}
        return [ASKED | {"content": text}, answer, ASKED, calls, result("a") | {"content": text}]

    def real_tags(text):
        prompt = conversation_of(vendor).render(history(text), [tool("get_weather", city={"description": text})], {})
        tags = [re.findall(r"<[^<>\s]+>|\[INST\]", piece) for piece in prompt.pieces()]
        return prompt.text, [tag for each in tags for tag in each]

    (spelled, tags), (plain, usual_tags) = real_tags(SPELLING), real_tags("Zqplain")
    assert spelled.replace("\\uff5c", "｜") == plain.replace("Zqplain", SPELLING)
    assert tags == usual_tags


@pytest.mark.parametrize(
    ("messages", "results"),
    [
        ([calling("a", "b"), result("b"), said("user", "wait"), result("a")], ["Zqresult_a", "Zqresult_b"]),
        ([calling("a"), calling("b"), result("b"), result("a")], ["Zqresult_a", "Zqresult_b"]),
        ([calling("a", "b", "c"), result("b")], ["(no result)", "Zqresult_b"]),
        ([calling("a", "b"), result("b"), said("tool", "result")], ["Zqresult", "Zqresult_b"]),
        ([calling("a"), calling("b", "a"), result("a"), result("b")], ["Zqresult_b", "Zqresult_a"]),
    ],
)
def test_a_result_takes_the_place_of_its_call(messages, results):
    assert re.findall(r"<tool_response>\n(.+)", prompt_of("qwen3", [ASKED, *messages])) == results


def test_text_beside_a_call_stands_before_it_where_the_template_would_put_it_after_the_result():
    talking = calling("a") | {"content": "Soon <turn|>."}
    prompt = conversation_of("gemma4").render(
        [ASKED, talking, result("a"), said("assistant", "done"), ASKED], TOOLS, {}
    )
    assert "<|turn>model\nSoon <turn|>.<|tool_call>call:get_weather{" in prompt.text
    assert "<tool_response|>Zqdone<turn|>" in prompt.text
    assert prompt.pieces()[0].endswith("Soon <turn")


@pytest.mark.parametrize(("text", "written"), [("Soon.", "Soon.\n\n"), ("Soon: ", "Soon: ")])
def test_text_stands_before_a_call_that_has_no_marker(text, written):
    prompt = prompt_of("llama3_1", [ASKED, calling("a", "b") | {"content": text}, result("a"), result("b")])
    turn = prompt.split("assistant<|end_header_id|>\n\n")[1].partition("<|eot_id|>")[0]
    message = unbraid.parse(turn, "llama3_json", tools=TOOLS)
    assert (message.content, [each.arguments for each in message.tool_calls]) == (written, ['{"city": "Zqa"}'])


def test_references_that_multiply_are_written_out_only_so_far():
    wide = tool("wide", root={"$ref": "#/$defs/0"})
    members = [{name: {"$ref": f"#/$defs/{level + 1}"} for name in "abcd"} for level in range(30)]
    definitions = {str(level): {"type": "object", "properties": each} for level, each in enumerate(members)}
    wide["function"]["parameters"]["$defs"] = definitions
    assert len(prompt_of("gemma4", [ASKED], [wide])) < 100_000


BY_ID = """{% for m in messages %}<|im_{{ m.role }}|>{{ m.tool_call_id }}{{ m.content }}{% for call in m.tool_calls %}
<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>{{ call.function.arguments }}<|tool_call_end|>
{% endfor %}<|im_end|>{% endfor %}"""


def test_ids_that_stand_for_names_get_the_formats_own_form():
    messages = [ASKED, calling("a", "b"), result("b"), result("a"), ASKED, calling("a"), result("a")]
    prompt = through(BY_ID, messages, "kimi_k2")
    assert re.findall(r"begin\|>(functions[^<]+)", prompt) == [f"functions.get_weather:{n}" for n in range(3)]
    assert re.findall(r"get_weather:(\d)Zqresult_(\w)", prompt) == [("0", "a"), ("1", "b"), ("2", "a")]


# As SmolLM3's does, it teaches the markers, but has no place for a call, a result or reasoning.
TEACHING = """Think in <think></think>. Call with <tool_call>{"name": "...", "arguments": {}}</tool_call>.
{% for m in messages %}<|im_start|>{{ "user" if m.role == "tool" else m.role }}
{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def test_a_result_is_marked_where_the_template_writes_it_as_the_users_words():
    messages = [ASKED, calling("a"), result("a")]
    assert "user\n<tool_response>\nZqresult_a\n</tool_response><|im_end|>" in through(TEACHING, messages)
    assert "user\nTool result:\nZqresult_a<|im_end|>" in through(TEACHING.partition("\n")[2], messages)


def test_the_reasoning_of_the_current_tool_loop_stays_inline():
    earlier = said("assistant", "answer") | {"reasoning_content": "Long ago."}
    messages = [ASKED, earlier, ASKED, calling("a") | {"reasoning_content": "Look."}, result("a")]
    prompt = through(TEACHING, messages)
    assert "assistant\n<think>\nLook.\n</think>\n\n<tool_call>" in prompt
    assert "Long ago." not in prompt
    assert "Look." not in through(source("qwen2_5"), messages), "this model does not reason"
