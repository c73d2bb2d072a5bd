"""The tags that both plugins build, for every format that reasons between a pair of markers."""

import json
import logging
import re

import pytest

import unbraid
from tests.engines.plugins.constrained import ANSWER, LAX, STRICT, schema
from tests.engines.plugins.grammars import allows
from unbraid.declaration import written
from unbraid.declaration.properties import has_bare_calls
from unbraid.formats import ALL
from unbraid.grammar.answer import json_answer
from unbraid.plugins.constraints import Constraints
from unbraid.plugins.request import Asked, policy_for
from unbraid.plugins.settings import load_settings

every_format = pytest.mark.parametrize("format", [format for format in ALL if format.reasoning], ids=lambda f: f.name)


def tag(format, prompt, choice="auto", answer=None, has_budget=False, tools=STRICT):
    settings = load_settings((f"unbraid_{format.name}",), None, None, logging.getLogger("test"))
    asked = Asked(prompt, tools, policy_for(tools, choice, None))
    return json.dumps(Constraints(settings, asked, has_budget=has_budget).tag(answer, with_calls=True, can_wait=True))


def markers(format, pair=0):
    return written(format.reasoning[pair].open), written(format.reasoning[pair].close).rstrip()


def call(format, key="city"):
    return format.render(unbraid.Message(tool_calls=[unbraid.ToolCall("", "weather", json.dumps({key: "Oslo"}))]))


@every_format
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_only_a_legal_call_ends_open_reasoning(format, choice):
    opener, closer = markers(format)
    found = tag(format, opener, choice)
    assert allows(found, f"Hm.{closer}{call(format)}")
    assert not allows(found, f"Hm.\n{call(format, 'town')}")
    text = f"Hm.\n{call(format)}"
    if unbraid.parse(text, format, tools=STRICT, prompt=opener).tool_calls and not has_bare_calls(format):
        assert allows(found, text)


@every_format
@pytest.mark.parametrize("is_open", [False, True])
def test_json_or_a_call_follows_the_reasoning(format, is_open):
    opener, closer = markers(format)
    found = tag(format, opener * is_open, answer=json_answer(schema("a")))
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


def test_the_closer_is_that_of_the_pair_which_the_prompt_opened():
    format = unbraid.get_format("k2_horizon")
    opener, closer = markers(format, 1)
    assert allows(tag(format, opener, answer=json_answer(schema("a"))), f"Hm.{closer}{ANSWER}")


def test_markers_have_the_suffix_that_the_prompt_shows():
    format = unbraid.get_format("hy_v3")
    suffixed = re.sub(r"(</?\w+)>", r"\1:v2>", call(format))
    found = tag(format, "<think:v2>", answer=json_answer(schema("a")))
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
