"""The families under SGLang's real handlers and its real grammar backend."""

import pytest

from tests.engines.plugins import constrained, differential, families
from tests.engines.plugins.cases import OSLO, Result
from tests.engines.plugins.clients import messages
from tests.engines.plugins.constrained import ANSWER, FORMAT, LAX, CallsByIds, ask
from tests.engines.plugins.families import THOUGHT
from tests.engines.plugins.served import both_ways
from tests.engines.rigs.sglang_server import SglangServer, load_tokenizer
from unbraid.plugins.settings import forget_settings


@pytest.fixture(scope="session")
def launch(folder_of):
    def launch(family, tool_parser="unbraid", reasoning_parser="unbraid", *flags):
        parsers = "--tool-call-parser", tool_parser, "--reasoning-parser", reasoning_parser
        return SglangServer(*parsers, *flags, model=folder_of(family))

    return launch


class Sglang(constrained.OneCommand):
    engine = "sglang"

    @staticmethod
    def own_constraint(kind, text):
        return {"ebnf" if kind == "grammar" else kind: text}


class StrictThinking:
    @pytest.fixture(scope="class")
    def strict(self, family, launch):
        with launch(family, "unbraid", "unbraid", "--enable-strict-thinking") as server:
            yield server

    @pytest.mark.parametrize(
        "options", [{}, {"tools": LAX, "tool_choice": "required"}, {"response_format": FORMAT}], ids=str
    )
    def test_a_budget_ends_the_reasoning(self, strict, family, options):
        rest = family.call() if "tools" in options else ANSWER
        text = f"{family.opener}one two three four five six seven eight nine ten{family.closer}{rest}"
        found = ask(strict, family, text, extra={"custom_params": {"thinking_budget": 6}}, **options)
        assert found.reasoning.startswith("one two three") and "seven" not in found.reasoning
        assert found[1:] == (("", (OSLO,)) if "tools" in options else (ANSWER, ()))

    @pytest.mark.parametrize("ending", ["call", "stop"])
    def test_reasoning_has_to_be_closed(self, strict, family, ending):
        text = family.opener + THOUGHT + (family.call().strip() if ending == "call" else "")
        found = ask(strict, family, text, family.closer.strip() + family.call(), tools=LAX)
        assert (found.calls, len(strict.refused)) == ((OSLO,), 1)


class TestQwen3(Sglang, CallsByIds, constrained.OpenedByTheModel, StrictThinking, differential.BesideTheirParsers):
    family = families.QWEN3

    @staticmethod
    def respell(text):
        return text.replace('"name": ', '"name":').replace('"arguments": ', '"arguments":')

    def test_strict_thinking_lets_a_model_skip_its_reasoning(self, strict, family):
        assert (ask(strict, family, family.call(), tools=LAX).calls, strict.refused) == ((OSLO,), [])


class TestQwen36(Sglang, CallsByIds, constrained.OpenedByThePrompt, StrictThinking, differential.BesideTheirParsers):
    family = families.QWEN3_6

    @both_ways
    def test_force_nonempty_content(self, ours, family, stream):
        options = {"extra": {"chat_template_kwargs": {"force_nonempty_content": True}}, "stream": stream, "tools": LAX}
        assert ask(ours, family, THOUGHT, **options).content == THOUGHT
        assert ask(ours, family, family.reasoning, **options).content == THOUGHT
        assert ask(ours, family, family.reasoning + "Yes.", **options) == Result(THOUGHT, "Yes.")
        assert ask(ours, family, family.reasoning + family.call(), **options) == Result(THOUGHT, "", (OSLO,))

    @pytest.mark.parametrize(("value", "constrained"), [("", False), ("always", True)])
    def test_the_operator_can_constrain_every_request(self, ours, family, constrain, value, constrained):
        constrain(value)
        found = ask(
            ours, family, family.reasoning + family.call("whether"), family.reasoning + family.call(), tools=LAX
        )
        assert (found.calls == (OSLO,)) is constrained


class TestGlm(Sglang, constrained.OpenedByThePrompt, differential.InTheSweep):
    family = families.GLM

    @pytest.mark.parametrize(("value", "constrained"), [("", True), ("requested", False)])
    def test_it_is_constrained_without_being_asked_as_with_its_own_parser(
        self, ours, family, constrain, value, constrained
    ):
        constrain(value)
        found = ask(
            ours, family, family.reasoning + family.call("whether"), family.reasoning + family.call(), tools=LAX
        )
        assert (found.calls == (OSLO,)) is constrained


@pytest.fixture
def constrain(monkeypatch):
    def set_variable(value):
        monkeypatch.setenv("UNBRAID_CONSTRAIN", value)
        forget_settings()

    yield set_variable
    forget_settings()


class TestGemma4(Sglang, constrained.OpenedByTheModel, StrictThinking):
    family = families.GEMMA4


class AnthropicThinking:
    @pytest.mark.parametrize("enabled", [True, False])
    def test_anthropics_thinking_reaches_the_prompt(self, ours, family, enabled):
        ours.say(family.reasoning * enabled + family.answer("Yes.") if enabled else "Yes.")
        thinking = {"type": "enabled", "budget_tokens": 1024} if enabled else {"type": "disabled"}
        found = messages(ours, stream=False, tools=[], thinking=thinking)
        assert found.stripped() == Result(THOUGHT * enabled, "Yes.")


class TestDeepSeekV32(Sglang, constrained.OpenedByThePrompt, AnthropicThinking):
    family = families.DEEPSEEK_V32


def test_deepseek_v4_is_detected(folder_of):
    """Its handlers need DeepSeek's own renderer, which is not installed."""
    tokenizer = load_tokenizer(str(folder_of(families.DEEPSEEK_V4)))
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    detector = ReasoningParser("unbraid", tokenizer=tokenizer).detector
    assert detector.exchange.settings.format.name == "deepseek_v4"
    assert detector.reasoning_default in ("thinking", "explicit_thinking")


class TestKimiK3(Sglang, AnthropicThinking):
    family = families.KIMI_K3


class TestLlama4(Sglang):
    family = families.LLAMA4


class TestMistral(Sglang):
    family = families.MISTRAL


class TestErgo(Sglang, AnthropicThinking):
    family = families.ERGO

    @both_ways
    def test_a_stop_string_cuts_the_text_that_is_made_from_its_ids(self, ours, family, stream):
        found = ask(ours, family, family.reasoning + "Hello. More", stop=[". Mo"], stream=stream)
        assert found == Result(THOUGHT, "Hello")

    def test_beside_its_own_reasoning_parser_it_says_what_to_select(self, family, launch):
        with pytest.raises(ValueError, match="select unbraid for both"):
            launch(family, "unbraid", "ergo")


class TestGptOss(Sglang):
    family = families.GPT_OSS


class TestGemma3(constrained.NoCalls):
    family = families.GEMMA3
