"""The tags that both plugins build, for every format that reasons between a pair of markers."""

import functools
import json
import logging
import re

import pytest

import unbraid
from tests.engines.plugins.cases import cases_of
from tests.engines.plugins.constrained import ANSWER, LAX, STRICT, schema
from tests.engines.plugins.grammars import allows
from tests.tokens.tokenizers import tags_in, tokenizer_for, tokenizer_with
from unbraid.declaration import written
from unbraid.declaration.markers import TOKEN_MARK
from unbraid.declaration.properties import has_bare_calls
from unbraid.formats import ALL
from unbraid.grammar.answer import json_answer
from unbraid.plugins.constraints import SPELLINGS, request_tag
from unbraid.plugins.request import Asked, policy_for
from unbraid.plugins.settings import load_settings

every_format = pytest.mark.parametrize("format", [format for format in ALL if format.reasoning], ids=lambda f: f.name)


@functools.cache
def tokenizer_of(format):
    """Each of the format's tags is one token, so the grammars go by id."""
    tokenizer = tokenizer_for(format.name)
    tokenizer.name_or_path = format.name
    return tokenizer


def settings_of(format, tokenizer):
    return load_settings((f"unbraid_{format.name}",), tokenizer, None, logging.getLogger("test"))


def tag(format, prompt, choice="auto", answer=None, has_budget=False, tools=STRICT, tokenizer=None):
    settings = settings_of(format, tokenizer)
    asked = Asked(prompt, tools, policy_for(tools, choice, None))
    return json.dumps(request_tag(settings, asked, answer, with_calls=True, can_wait=True, has_budget=has_budget))


def markers(format, pair=0):
    return written(format.reasoning[pair].open), written(format.reasoning[pair].close).rstrip()


def call(format, key="city"):
    return format.render(unbraid.Message(tool_calls=[unbraid.ToolCall("", "weather", json.dumps({key: "Oslo"}))]))


@every_format
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_only_a_legal_call_ends_open_reasoning(format, choice):
    opener, closer = markers(format)
    found = tag(format, opener, choice, tokenizer=tokenizer_of(format))
    assert allows(found, f"Hm.{closer}{call(format)}")
    illegal = f"Hm.\n{call(format, 'town')}"
    assert not (allows(found, illegal) and unbraid.parse(illegal, format, tools=STRICT, prompt=opener).tool_calls)
    text = f"Hm.\n{call(format)}"
    if unbraid.parse(text, format, tools=STRICT, prompt=opener).tool_calls and not has_bare_calls(format):
        assert allows(found, text)


@every_format
@pytest.mark.parametrize("is_open", [False, True])
def test_json_or_a_call_follows_the_reasoning(format, is_open):
    opener, closer = settings_of(format, tokenizer_of(format)).reasoning
    found = tag(format, opener * is_open, answer=json_answer(schema("a")), tokenizer=tokenizer_of(format))
    reasoning = f"{'' if is_open else opener}Hm.{closer}"
    answer, prose = (format.render(unbraid.Message(text)) for text in (ANSWER, "No."))
    assert [allows(found, reasoning + text) for text in (answer, ANSWER, call(format), prose)] == [True] * 3 + [False]


@every_format
def test_a_budget_may_close_the_reasoning_anywhere_in_a_draft(format):
    opener, closer = markers(format)
    found = tag(format, "", "required", has_budget=True)
    draft = call(format).replace(closer.strip(), "")
    for cut in range(0, len(draft), 7):
        assert allows(found, f"{opener}{draft[:cut]}{closer}{call(format)}"), cut


@pytest.mark.parametrize("format", ALL, ids=lambda format: format.name)
def test_a_forced_call_has_its_tokens_and_not_their_spelling(format):
    found = json.loads(tag(format, "", "required", tokenizer=tokenizer_of(format)))
    assert allows(json.dumps(found), call(format))
    tokens = [spelling.removeprefix(TOKEN_MARK) for spelling in found.pop(SPELLINGS, {}).values()]
    assert allows(json.dumps(found), call(format)) != any(token in call(format) for token in tokens)


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "glm47", "deepseek_v32", "kimi_k2", "gemma4", "openai"])
def test_going_by_id_allows_the_same_outputs(name):
    format = unbraid.get_format(name)
    assert cases_of(name)
    for case in (case for case in cases_of(name) if case["tools"]):
        options = {"prompt": case["prompt"], "tools": case["tools"]}
        by_text, by_id = tag(format, **options), tag(format, **options, tokenizer=tokenizer_of(format))
        assert allows(by_id, case["output"]) == allows(by_text, case["output"]), case["id"]


def test_a_clients_own_tag_keeps_the_tokens_that_it_may_mean():
    format = unbraid.get_format("hermes")

    def listed(value):
        found = tag(format, "", answer={"type": "const_string", "value": value}, tokenizer=tokenizer_of(format))
        return {spelling.removeprefix(TOKEN_MARK) for spelling in json.loads(found).get(SPELLINGS, {}).values()}

    assert (listed("<tool_call>"), listed("</think>")) == ({"<think>", "</think>"}, set())


def test_the_closer_is_that_of_the_pair_which_the_prompt_opened():
    format = unbraid.get_format("k2_horizon")
    opener, closer = markers(format, 1)
    assert allows(tag(format, opener, answer=json_answer(schema("a"))), f"Hm.{closer}{ANSWER}")


def test_markers_have_the_suffix_that_the_prompt_shows():
    format = unbraid.get_format("hy_v3")
    suffixed = re.sub(r"(</?\w+)>", r"\1:v2>", call(format))
    tokenizer = tokenizer_with(tags_in(f"<think:v2></think:v2>{suffixed}"))
    found = tag(format, "<think:v2>", answer=json_answer(schema("a")), tokenizer=tokenizer)
    assert all(
        allows(found, text) for text in (f"Hm.</think:v2>{ANSWER}", f"Hm.</think:v2>{suffixed}", f"Hm.{suffixed}")
    )


def test_only_a_request_that_asks_for_a_grammar_fails_for_want_of_one(caplog):
    format = unbraid.get_format("glm47")
    prefill = "<|assistant|></think><tool_call>unoffered<arg_key>"
    assert tag(format, prefill, tools=LAX) == "null"
    assert "asked for no grammar" in caplog.text
    with pytest.raises(ValueError, match="the prompt ends inside a call"):
        tag(format, prefill)
