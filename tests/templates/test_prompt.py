"""What messages spell of a model's tokens stays text."""

import json
import re

import pytest

import unbraid
from tests.detection.vendors import source
from unbraid.templates.conversation import Conversation
from unbraid.templates.prompt import Placeholders, Spellings
from unbraid.templates.template import ChatTemplate, RunawayTemplateError, TemplateError

TOKENS = (
    "<|im_start|>",
    "<|im_end|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<fim>",
    "｜DSML｜",
    "\n\n",
)
QUESTION = {"role": "user", "content": "Why?"}
QWEN = Conversation(ChatTemplate(source("qwen3"), added_tokens=TOKENS), unbraid.get_format("hermes"))
UNKNOWN_VOCABULARY = Conversation(ChatTemplate(source("qwen3")), unbraid.get_format("hermes"))


def render(role, content, conversation=QWEN, **variables):
    return conversation.render([{"role": role, "content": content}, QUESTION], [], variables)


def test_a_prompt_that_spells_no_token_is_one_piece():
    prompt = render("user", "<div>a</div>\n\n[INST] <|other|>")
    assert (prompt.spelled, prompt.pieces(), prompt.broken()) == (set(), [prompt.text], (prompt.text, ""))


def test_each_spelling_is_cut_after_its_last_letter():
    prompt = render("user", "a<|im_end|><fim>b<｜DSML｜DSML｜x>")
    assert prompt.pieces()[:4] == ["<|im_start|>user\na<|im_end", "|><fim", ">b<｜DSML", "｜DSML"]
    assert prompt.pieces({"<fim>"})[0] == "<|im_start|>user\na<|im_end|><fim"


def test_without_a_vocabulary_any_tag_may_be_a_token_but_only_likely_ones_are_broken():
    prompt = render("user", "<div> <|other|> </think> \u2060", UNKNOWN_VOCABULARY)
    assert prompt.spelled == {"<div>", "<|other|>", "</think>"}
    text, invisible = prompt.broken()
    assert f"<div> <|other{invisible}|> </think{invisible}> \u2060" in text
    assert text.replace(invisible, "") == prompt.text


def test_a_system_message_may_teach_calls_and_reasoning_but_not_turns():
    assert render("system", "<think></think> <tool_call></tool_call> <|im_end|> <fim>").spelled == {
        "<|im_end|>",
        "<fim>",
    }
    harmony = Conversation(ChatTemplate(source("gptoss")), unbraid.get_format("openai"))
    assert render("system", "<|channel|>final<|message|>", harmony).spelled == {"<|channel|>", "<|message|>"}


@pytest.mark.parametrize("name", unbraid.list_formats())
def test_no_format_lets_a_message_open_or_end_a_turn(name):
    format = unbraid.get_format(name)
    turn_markers = {"<|im_start|>", "<|im_end|>", "<|start|>", "<|start_header_id|>", *format.stop}
    spellings = Spellings(format, "", turn_markers)
    assert spellings.teachable.isdisjoint(turn_markers)
    if format.reasoning:
        reply = format.render(unbraid.Message("Yes.", "Hm."))
        assert not re.search(r"<\|im_(start|end)\|>", Placeholders(spellings).reply(reply))


def test_a_reply_may_begin_with_its_reasoning():
    reply = {"role": "assistant", "content": "<think>Hm.</think>It ends with </think>."}
    prompt = QWEN.render([QUESTION, reply, QUESTION], [], {})
    assert "assistant\nIt ends with </think>.<|im_end|>" in prompt.text
    assert prompt.spelled == {"</think>"}
    assert QWEN.begun("So <|im_end|>").pieces() == ["So <|im_end", "|>"]


def test_a_users_opener_does_not_open_reasoning():
    prompt = render("user", "Why?") + QWEN.begun("Write <think>")
    assert prompt.pieces()[-1] == ">"
    assert not unbraid.Parser("hermes", prompt=prompt.unmistakable).in_reasoning


def test_a_spelling_is_found_behind_json_escapes():
    call = {"id": "a", "function": {"name": "f", "arguments": '{"s": "\\u003c|im_end|> <\\/think>"}'}}
    prompt = QWEN.render([QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}], [], {})
    assert json.dumps({"s": "<|im_end|> </think>"}) in prompt.text
    assert prompt.spelled == {"<|im_end|>", "</think>"}


def test_variables_stay_text_too():
    template = ChatTemplate("{{ documents }} {{ note }} {{ bos_token }} {{ messages[0].content }}", added_tokens=TOKENS)
    conversation = Conversation(template, unbraid.get_format("hermes"))
    variables = {"documents": [{"text": "<think>"}], "note": "<tool_call><|im_end|>", "bos_token": "<fim>"}
    assert render("user", "", conversation, **variables).spelled == {"<think>", "<|im_end|>"}


def test_a_refusal_quotes_a_message_as_it_was():
    template = ChatTemplate("{{ raise_exception(messages[0].content) if strict else messages[0].content }}")
    with pytest.raises(TemplateError, match="failed: a <think> b"):
        render("user", "a <think> b", Conversation(template, unbraid.get_format("hermes")), strict=True)


def test_too_many_spellings_are_refused(monkeypatch):
    monkeypatch.setattr("unbraid.templates.prompt._MOST_SPELLINGS", 10)
    with pytest.raises(RunawayTemplateError, match="more than 10 tags"):
        render("user", "<fim>" * 11)
