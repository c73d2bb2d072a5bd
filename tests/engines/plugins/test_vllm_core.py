"""The families under vLLM's real engine core: its scheduler, its grammars and its thinking budget."""

import pytest

from tests.engines.plugins import constrained, differential, families
from tests.engines.plugins.cases import OSLO, Result
from tests.engines.plugins.constrained import ANSWER, FORMAT, LAX, NAMED, STRICT, ask, ask_about
from tests.engines.rigs.vllm_server import VllmServer


@pytest.fixture(scope="session")
def launch(tmp_path_factory, folder_of):
    def launch(family, tool_parser="unbraid", reasoning_parser="unbraid", env=None):
        flags = ["--enable-auto-tool-choice", "--tool-call-parser", tool_parser, "--reasoning-parser", reasoning_parser]
        flags += ["--trust-remote-code"] if family is families.KIMI_K3 else []
        return VllmServer(tmp_path_factory.mktemp("vllm"), *flags, model=folder_of(family), env=env)

    return launch


class Vllm(constrained.OneCommand):
    engine = "vllm"

    @staticmethod
    def own_constraint(kind, text):
        return {"structured_outputs": {kind: text}}

    def test_the_format_is_logged(self, ours, family):
        assert f"unbraid reads the format {family.format}, from the " in ours.log


class Budgets:
    @pytest.mark.parametrize("budget", [0, 3, 8, 12])
    def test_a_budget_may_end_in_a_drafted_call(self, ours, family, budget):
        text = f"{family.opener}So {family.call(value='one two three four five six')}{family.closer}{family.call()}"
        options = {"tools": LAX, "tool_choice": "required", "extra": {"thinking_token_budget": budget}}
        assert ask(ours, family, text, family.closer.strip() + family.call(), **options).calls == (OSLO,)
        assert len(ours.refused) == 1

    @pytest.mark.parametrize("budget", [0, 12, 100])
    def test_a_budget_when_the_user_mentions_the_opener(self, ours, family, budget):
        extra = {"thinking_token_budget": budget, "chat_template_kwargs": family.thinking}
        question = f"What does {family.opener or '<think>'} mean?"
        for reasoning in {family.reasoning, "" if family.opener else family.reasoning}:
            ours.say(reasoning + ANSWER, fallback=family.closer.strip() + ANSWER)
            assert ask_about(ours, question, response_format=FORMAT, extra_body=extra).content == ANSWER


class TestQwen3(Vllm, constrained.CallsByIds, constrained.OpenedByTheModel, Budgets, differential.BesideTheirParsers):
    family = families.QWEN3

    @pytest.mark.parametrize("offered", [[], STRICT], ids=["no tools", "strict"])
    def test_a_special_token_stays_out_of_a_json_answer_and_its_text_does_not(self, ours, family, offered):
        pieces = [family.reasoning, '{"a": "x', "<|im_start|>", "<|im_", "start|>", '"}']
        found = ask(ours, family, pieces, tools=offered, response_format=FORMAT)
        assert (found.content, ours.refused) == ('{"a": "x<|im_start|>"}', ["<|im_start|>"])

    def test_one_odd_tool_is_loosened_alone_with_one_warning(self, ours, family):
        odd = {"type": "function", "function": {"name": "odd", "parameters": {"$ref": "#/nowhere"}}}
        for _ in range(2):
            wanted, legal = family.call(key="town"), family.call()
            assert ask(ours, family, wanted, legal, tools=[*STRICT, odd]).calls == (OSLO,)
        assert ours.log.count("the tool 'odd'") == 1


class TestQwen36(Vllm, constrained.CallsByIds, constrained.OpenedByThePrompt, Budgets, differential.BesideTheirParsers):
    family = families.QWEN3_6

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({"tools": LAX, "tool_choice": NAMED}, Result(calls=(OSLO,))),
            ({"response_format": FORMAT}, Result("", ANSWER)),
        ],
    )
    def test_hidden_reasoning_is_not_constrained(self, ours, family, options, expected):
        text = family.reasoning + (expected.content or family.call())
        assert ask(ours, family, text, extra={"include_reasoning": False}, **options) == expected
        assert not "".join(ours.refused).strip()


class TestGlm(Vllm, constrained.OpenedByThePrompt, differential.InTheSweep):
    family = families.GLM

    def test_it_is_constrained_without_being_asked_as_with_its_own_parser(self, ours, family):
        text = family.reasoning + family.call("whether")
        assert ask(ours, family, text, family.reasoning + family.call(), tools=LAX).calls == (OSLO,)


class TestGemma4(Vllm, constrained.OpenedByTheModel, Budgets):
    family = families.GEMMA4


class TestDeepSeekV32(Vllm, constrained.OpenedByThePrompt):
    family = families.DEEPSEEK_V32


class TestDeepSeekV4(Vllm):
    family = families.DEEPSEEK_V4


class TestKimiK3(Vllm):
    family = families.KIMI_K3


class TestLlama4(Vllm):
    family = families.LLAMA4


class TestMistral(Vllm):
    family = families.MISTRAL


class TestErgo(Vllm):
    family = families.ERGO


class TestGptOss(Vllm):
    family = families.GPT_OSS

    def test_a_schema_is_enforced_after_the_reasoning(self, ours, family):
        """The grammar is vLLM's own, which wants the body's type in the header."""
        start = family.reasoning + "<|channel|>final <|constrain|>json<|message|>"
        found = ask(ours, family, start + "No.", start + ANSWER, response_format=FORMAT)
        assert found == constrained.reasoned(family, ANSWER)


class TestGemma3(constrained.NoCalls):
    family = families.GEMMA3

    def test_it_starts_with_a_warning(self, ours):
        assert "unbraid will refuse requests with tools" in ours.log
