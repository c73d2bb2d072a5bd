"""The adapter inside vLLM's parser manager and stream processor."""

import copy
import json
import sys
from importlib.metadata import distribution
from types import SimpleNamespace

import pytest
import vllm
from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser import ParserManager
from vllm.parser.harmony import HarmonyParser
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from tests.engines.plugins.cases import (
    CASES,
    LONG,
    OSLO,
    TOOLS,
    Result,
    case_id,
    cases_of,
    hermes,
    library_result,
)
from tests.engines.plugins.grammars import allows
from tests.engines.plugins.served import CITY, OPEN, spelled
from tests.engines.plugins.vllm_adapter.driving import Driver, load_tokenizer
from unbraid.plugins.settings import forget_settings
from unbraid.plugins.vllm import SUPPORTED, hooks, register, server

TURN = "<|im_start|>assistant\n"
ANSWER = '{"city": "Oslo"}'


@pytest.fixture
def tokenizer(hermes_model):
    return load_tokenizer(hermes_model)


@pytest.fixture
def thinking_tokenizer(tokenizer):
    """Of a model that opens its own reasoning, as its template shows."""
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template += "{# </think> #}"
    return tokenizer


@pytest.fixture
def launched_with(monkeypatch):
    def forget():
        forget_settings()
        server._options.cache_clear()
        server._given_template.cache_clear()

    def launch(*flags, **environment):
        monkeypatch.setattr(sys, "argv", ["vllm", "serve", "model", *map(str, flags)])
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        forget()

    yield launch
    forget()


def results_of(driver, case):
    cut = case["finish_reason"] == "length"
    return driver.results(case["output"], prompt=case["prompt"], cut=cut, tools=case["tools"])


def assert_all(results, expected):
    assert [found.stripped() for found in results] == [expected] * 4


def test_the_version_under_test():
    assert f"vLLM {vllm.__version__}".startswith(SUPPORTED)


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_case(tokenizer, case):
    name = f"unbraid_{case['format']}"
    assert results_of(Driver(tokenizer, name, name), case) == [library_result(case)] * 4


@pytest.mark.parametrize("case", cases_of("hermes") + cases_of("qwen3_coder"), ids=case_id)
def test_the_tool_parser_alone(tokenizer, case):
    driver = Driver(tokenizer, f"unbraid_{case['format']}", None)
    assert results_of(driver, case) == [library_result(case, split_reasoning=False)] * 4


def test_alone_no_call_is_taken_from_reasoning_that_the_prompt_opened(tokenizer):
    reasoning = f"Perhaps {hermes(LONG)}\n</think>"
    results = Driver(tokenizer, "unbraid", None).results(f"{reasoning}\n{hermes(OSLO)}", prompt=TURN + OPEN)
    assert_all(results, Result("", reasoning, (OSLO,)))


def test_the_reasoning_parser_alone(tokenizer):
    results = Driver(tokenizer, None, "unbraid").results(f"<think>Hm.</think>{hermes(OSLO)}", tools=[])
    assert_all(results, Result("Hm.", hermes(OSLO)))


@pytest.mark.parametrize("theirs", ["qwen3", "deepseek_r1"])
def test_beside_their_reasoning_parser(tokenizer, theirs):
    driver, text = Driver(tokenizer, "unbraid", theirs), f"Hm.\n</think>\n\nNow.\n{hermes(OSLO, LONG)}"
    assert_all(driver.results(text, prompt=TURN + OPEN), Result("Hm.", "Now.", (OSLO, LONG)))
    assert_all(
        driver.results(text.partition("A line")[0], prompt=TURN + OPEN, cut=True), Result("Hm.", "Now.", (OSLO,))
    )
    assert_all(driver.results("Hm.</think>a <tool_ca", prompt=TURN + OPEN), Result("Hm.", "a <tool_ca"))


def test_beside_their_reasoning_parser_only_a_natural_stop_settles_a_call(tokenizer):
    driver = Driver(tokenizer, "unbraid_qwen3_coder", "deepseek_r1")
    text = "Hm.</think><tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    assert_all(driver.results(text, prompt=TURN + OPEN), Result("Hm.", "", (OSLO,)))
    assert_all(driver.results(text, prompt=TURN + OPEN, cut=True), Result("Hm."))


@pytest.mark.parametrize(("prompt", "opener"), [(TURN, OPEN), (TURN + OPEN, "")])
def test_beside_their_tool_parser(tokenizer, prompt, opener):
    results = Driver(tokenizer, "hermes", "unbraid").results(f"{opener}Hm.\n</think>\n\n{hermes(OSLO)}", prompt=prompt)
    assert_all(results, Result("Hm.", "", (OSLO,)))


def test_beside_their_parsers_markers_go_by_id_too(tokenizer):
    example = f"Not\n{hermes(LONG)}\nbut"
    text = [*spelled("A <tool_call>."), "</think>", *spelled(example), hermes(OSLO)]
    results = Driver(tokenizer, "unbraid", "deepseek_r1").results(text, prompt=TURN + OPEN)
    assert_all(results, Result("A <tool_call>.", example, (OSLO,)))
    results = Driver(tokenizer, "hermes", "unbraid").results([*spelled("a</think>"), "</think>b"], prompt=TURN + OPEN)
    assert_all(results, Result("a</think>", "b"))


@pytest.mark.parametrize("name", ["unbraid_hermes", "unbraid_seed_oss"])
def test_reasoning_tokens_are_counted_alike_at_once_and_as_they_come(tokenizer, name):
    driver = Driver(tokenizer, name, name)
    opener, closer = driver.parser().reasoning_parser.settings.reasoning
    thought = ["So a < b." + " And so on." * 20, *spelled("</think>"), " It ends." * 20 + " Here"]
    ids = driver.encode([opener, *thought, closer, "The answer. " * 30])
    growing = driver.parser(TURN)
    counts = [growing.count_reasoning_tokens(ids[:end]) for end in range(len(ids) + 1)]
    assert counts[-1] == driver.parser(TURN).count_reasoning_tokens(ids)
    # All of a closer's tokens but its last come while reasoning is open.
    assert counts[-1] == len(driver.encode([*thought, closer])) - 1


def test_the_two_flags_may_name_different_formats(tokenizer):
    driver = Driver(tokenizer, "unbraid_llama3_json", "unbraid_seed_oss")
    text = '<seed:think>Hm.</seed:think>{"name": "weather", "parameters": {"city": "Oslo"}}'
    assert_all(driver.results(text), Result("Hm.", "", (OSLO,)))


def test_gpt_oss_keeps_the_parser_that_its_responses_route_needs(tokenizer):
    driver = Driver(tokenizer, "unbraid_openai", "unbraid_openai", is_harmony=True)
    assert isinstance(driver.parser(), HarmonyParser)
    for case in cases_of("openai"):
        assert results_of(driver, case) == [library_result(case)] * 4


def test_the_tool_parser_through_its_public_methods(tokenizer):
    request = Driver(tokenizer, "unbraid", None).request()
    parser = ToolParserManager.get_tool_parser("unbraid_hermes")(tokenizer, request.tools)
    assert parser.extract_tool_calls(hermes(OSLO), request).tool_calls[0].function.arguments == ANSWER
    assert parser.extract_tool_calls_streaming("", "", "a <tool_ca", [], [], [1], request).content == "a"
    assert parser.finish_streaming().content == " <tool_ca"


def test_an_end_token_from_the_generation_config_is_a_natural_stop(tokenizer):
    driver = Driver(tokenizer, "unbraid", "unbraid")
    config = SimpleNamespace(
        model="two end tokens",
        hf_config=SimpleNamespace(model_type="granite"),
        hf_text_config=SimpleNamespace(model_type="granite"),
        try_get_generation_config=lambda: {"eos_token_id": [tokenizer.eos_token_id, 7]},
    )

    def calls(last_token, **fields):
        parser = driver.parser(TURN + OPEN, model_config=config)
        return len(parser.parse(hermes(OSLO), driver.request(**fields), True, [last_token])[2])

    assert (calls(7), calls(8), calls(7, ignore_eos=True)) == (1, 0, 0)


def test_tools_in_a_namespace_are_known_by_the_name_in_the_prompt(tokenizer):
    function = {"type": "function", "name": "zip", "parameters": {"properties": {"code": {"type": "string"}}}}
    namespace = {"type": "namespace", "name": "post", "description": "", "tools": [function]}
    request = ResponsesRequest(input="Go.", tools=[namespace])
    text = "<tool_call>\n<function=post__zip>\n<parameter=code>\n1234\n</parameter>\n</function>\n</tool_call>"
    (call,) = Driver(tokenizer, "unbraid_qwen3_coder", None).parser().parse(text, request)[2]
    assert json.loads(call.arguments) == {"code": "1234"}


def test_messages_equal_validated_ones(tokenizer):
    text = f"<think>Hm.</think>Now.\n{hermes(OSLO, LONG)}"
    for step in (1, 1000):
        for message in Driver(tokenizer, "unbraid", "unbraid").steps(text, step):
            validated = DeltaMessage(**message.model_dump(exclude_unset=True))
            assert message == validated
            assert message.model_dump_json() == validated.model_dump_json()


class TestNames:
    def test_no_built_in_name_is_replaced(self):
        register()
        for registry in (ToolParserManager.tool_parsers, ReasoningParserManager.reasoning_parsers):
            ours = {name for name, parser in registry.items() if parser.__name__.startswith("Unbraid")}
            assert {name for name in ours if not name.startswith("unbraid_")} == {"unbraid", "tng_r1t2"}

    def test_others_get_what_vllm_composed(self):
        composed = ParserManager.get_parser("hermes", "qwen3", enable_auto_tools=True)
        assert not [base for base in composed.__mro__ if base.__module__.startswith("unbraid")]
        assert ParserManager.get_parser(None, None) is None

    def test_every_built_in_tool_parser_has_a_prefixed_name(self):
        names = set(ToolParserManager.list_registered())
        theirs = {name for name in names if not name.startswith(("unbraid", "tng_r1t2"))}
        # `hf` names no format.
        assert {name for name in theirs if f"unbraid_{name}" not in names} == {"hf"}

    def test_tng_r1t2(self, tokenizer):
        for case in cases_of("tng_r1t2"):
            assert results_of(Driver(tokenizer, "tng_r1t2", "tng_r1t2"), case) == [library_result(case)] * 4


class TestAChangedVllm:
    def test_a_private_field_that_is_gone_stops_the_start(self, launched_with, monkeypatch):
        launched_with("--tool-call-parser", "unbraid")
        monkeypatch.setattr(hooks, "install", hooks.install.__wrapped__)
        monkeypatch.delitem(ResponsesRequest.__private_attributes__, "_parser_structured_outputs")
        with pytest.raises(SystemExit, match="ResponsesRequest has no _parser_structured_outputs"):
            register()

    def test_so_does_a_routes_function(self, tokenizer, monkeypatch):
        monkeypatch.setattr(hooks, "_hook_routes", hooks._hook_routes.__wrapped__)
        monkeypatch.delattr("vllm.entrypoints.anthropic.serving._is_json")
        with pytest.raises(SystemExit, match=f"{SUPPORTED}.*_is_json"):
            Driver(tokenizer, "unbraid", None)


class TestSettings:
    @pytest.mark.parametrize(("hold", "streams"), [("0", (True, True)), ("", (False, True)), ("none", (False, False))])
    def test_hold(self, tokenizer, launched_with, hold, streams):
        launched_with(UNBRAID_HOLD=hold)
        driver = Driver(tokenizer, "unbraid", "unbraid")
        assert tuple(len(list(driver.steps(hermes(call), 1))) > 1 for call in (OSLO, LONG)) == streams

    @pytest.mark.parametrize(
        ("environment", "message"),
        [
            ({"UNBRAID_HOLD": "soon"}, "UNBRAID_HOLD"),
            ({"UNBRAID_FORMAT": "hermez"}, "did you mean 'hermes'"),
            ({"UNBRAID_CONSTRAIN": "yes"}, "UNBRAID_CONSTRAIN must be 'always' or 'requested'"),
        ],
    )
    def test_a_bad_setting_stops_the_start(self, tokenizer, launched_with, environment, message):
        launched_with(**environment)
        with pytest.raises(ValueError, match=message):
            Driver(tokenizer, "unbraid", None)

    @pytest.mark.parametrize("in_config_file", [False, True])
    def test_the_operators_template_is_the_one_detected(self, tokenizer, launched_with, tmp_path, in_config_file):
        template = distribution("trl").locate_file("trl/chat_templates/glm4moe.jinja")
        (tmp_path / "server.yaml").write_text(f"chat_template: {template}\n")
        launched_with(*(("--config", tmp_path / "server.yaml") if in_config_file else ("--chat-template", template)))
        text = "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>"
        assert_all(Driver(tokenizer, "unbraid", "unbraid").results(text), Result(calls=(OSLO,)))


class TestGrammars:
    @pytest.mark.parametrize(
        ("name", "opener", "closer"),
        [("unbraid_hermes", "<think>", "</think>"), ("unbraid_seed_oss", "<seed:think>", "</seed:think>")],
        ids=["one token", "several tokens"],
    )
    def test_the_scheduler_is_told_where_open_reasoning_ends(self, tokenizer, name, opener, closer):
        def encode(text):
            return tokenizer.encode(text, add_special_tokens=False)

        reasoner = ReasoningParserManager.get_reasoning_parser(name)(tokenizer=tokenizer, chat_template_kwargs={})
        assert (reasoner.reasoning_start_str, reasoner.reasoning_end_str) == (opener, closer)
        earlier = f"{TURN}{opener}a{closer}b<|im_end|>{TURN}"
        assert reasoner.is_reasoning_end(encode(earlier))
        assert reasoner.is_reasoning_end(encode(earlier + opener + closer))
        assert not reasoner.is_reasoning_end(encode(earlier + opener))

        prompt, output = encode(earlier + opener), encode(f"> is 2 > 1? {'Well. ' * 30}<b>Yes</b>\n{closer}")
        ends = [
            reasoner.is_reasoning_end_streaming(prompt + output[: at + 1], [token]) for at, token in enumerate(output)
        ]
        assert ends == [False] * (len(output) - 1) + [True]

    def test_a_spelled_closer_starts_no_grammar(self, tokenizer):
        reasoner = ReasoningParserManager.get_reasoning_parser("unbraid_hermes")(tokenizer=tokenizer)
        ids = Driver(tokenizer, None, "unbraid").encode([TURN + OPEN, *spelled("</think>")])
        assert not reasoner.is_reasoning_end_streaming(ids, ids[-4:])

    def test_response_format_lets_a_model_open_its_own_reasoning(self, thinking_tokenizer):
        request = Driver(thinking_tokenizer, "unbraid_hermes", "unbraid_hermes").request(TURN, [], response_format=CITY)
        tag = request.extract_structured_outputs().structural_tag
        assert allows(tag, ANSWER) and allows(tag, f"<think>\nHm.\n</think>\n\n{ANSWER}")
        assert not allows(tag, "Oslo") and not allows(tag, "<think>\nHm.\n</think>\n\nOslo")

    @pytest.mark.parametrize("prefill", [OPEN, "<think>\n\n</think>\n\n"])
    def test_response_format_is_untouched_when_the_prompt_settles_reasoning(self, thinking_tokenizer, prefill):
        driver = Driver(thinking_tokenizer, "unbraid_hermes", "unbraid_hermes")
        assert driver.request(TURN + prefill, [], response_format=CITY).extract_structured_outputs().json

    def test_response_format_is_untouched_for_another_backend(self, thinking_tokenizer, launched_with):
        launched_with("--structured-outputs-config.backend", "guidance")
        driver = Driver(thinking_tokenizer, "unbraid_hermes", "unbraid_hermes")
        assert driver.request(TURN, [], response_format=CITY).extract_structured_outputs().json

    def test_response_format_or_a_strict_call(self, thinking_tokenizer):
        strict = {"type": "function", "function": {"name": "weather", "strict": True, "parameters": {"type": "object"}}}
        driver = Driver(thinking_tokenizer, "unbraid_hermes", "unbraid_hermes")
        tag = driver.request(TURN, [strict], response_format=CITY).structured_outputs.structural_tag
        assert all(allows(tag, f"<think>\nHm.\n</think>\n\n{end}") for end in (ANSWER, hermes(OSLO)))
        assert not allows(tag, "Oslo")

    def test_with_no_reasoning_parser_the_tag_covers_open_reasoning(self, tokenizer):
        request = Driver(tokenizer, "unbraid", None).request(TURN + OPEN, tool_choice="required")
        assert allows(request.structured_outputs.structural_tag, f"Hm.\n</think>\n\n{hermes(OSLO)}")
        assert not allows(request.structured_outputs.structural_tag, f"{hermes(OSLO)} Or not.")

    @pytest.mark.parametrize("shown", [True, False])
    def test_beside_their_reasoning_parser_the_tag_starts_after_the_reasoning(self, tokenizer, shown):
        driver = Driver(tokenizer, "unbraid", "qwen3")
        request = driver.request(TURN + OPEN, tool_choice="required", include_reasoning=shown)
        assert not request.resolve_reasoning_ended(driver.parser(TURN + OPEN), driver.encode(TURN + OPEN))
        assert allows(request.structured_outputs.structural_tag, f"\n\n{hermes(OSLO)}")
        assert not allows(request.structured_outputs.structural_tag, f"Prose.</think>{hermes(OSLO)}")

    def test_the_operator_can_turn_tags_off(self, tokenizer, monkeypatch):
        monkeypatch.setenv("VLLM_ENFORCE_STRICT_TOOL_CALLING", "0")
        assert Driver(tokenizer, "unbraid", None).request(tool_choice="required").structured_outputs is None

    @pytest.mark.parametrize("reasoning_parser", ["unbraid", "qwen3", None])
    @pytest.mark.parametrize(
        ("name", "variable", "level", "constrained"),
        [
            ("hermes", "", None, False),
            ("hermes", "always", None, True),
            ("hermes", "requested", "function", True),
            ("glm47", "", None, True),
            ("glm47", "", "auto", False),
            ("glm47", "requested", None, False),
            ("poolside_v1", "", None, False),
        ],
    )
    def test_who_is_constrained_without_asking(
        self, tokenizer, launched_with, reasoning_parser, name, variable, level, constrained
    ):
        launched_with(UNBRAID_CONSTRAIN=variable)
        driver = Driver(tokenizer, f"unbraid_{name}", reasoning_parser, tool_strict_level=level)
        assert (driver.request(TURN).structured_outputs is not None) is constrained
        assert driver.request(TURN, tool_choice="none").structured_outputs is None

    def test_only_xgrammar_is_given_a_tag_without_asking(self, tokenizer, launched_with):
        launched_with("--structured-outputs-config.backend", "guidance", UNBRAID_CONSTRAIN="always")
        assert Driver(tokenizer, "unbraid_glm47", "unbraid_glm47").request(TURN).structured_outputs is None

    def test_reasoning_may_precede_what_their_tool_parser_asks_for(self, thinking_tokenizer):
        request = Driver(thinking_tokenizer, "hermes", "unbraid_hermes").request(TURN, tool_choice="required")
        assert allows(request.structured_outputs.structural_tag, f"<think>\nHm.\n</think>\n\n{hermes(OSLO)}")
        assert not allows(request.structured_outputs.structural_tag, "<think>\nHm.\n</think>\n\nNo.")

    def test_a_request_that_is_adjusted_again_stays_the_same(self, thinking_tokenizer):
        driver = Driver(thinking_tokenizer, "unbraid_hermes", "unbraid_hermes")
        request = driver.request(TURN, response_format=CITY)
        before = request.model_dump_json()
        assert driver.parser(TURN, request.tools).adjust_request(request).model_dump_json() == before

    def test_a_budget_is_dropped_where_no_reasoning_is_possible(self, tokenizer):
        driver, mention = Driver(tokenizer, "unbraid_hermes", "unbraid_hermes"), "What is <think>?<|im_end|>"
        options = {"response_format": CITY, "thinking_token_budget": 5}
        assert driver.request(mention + TURN, [], **options).thinking_token_budget is None
        assert driver.request(TURN, [], **options).thinking_token_budget == 5

    def test_allowed_tools_and_a_hosted_tool_as_the_choice(self, tokenizer):
        def calls(choice):
            tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
            request = ResponsesRequest(input="Go.", tools=tools, tool_choice=choice)
            parser = Driver(tokenizer, "unbraid", "unbraid").parser(TURN)
            return [call.name for call in parser.parse(hermes(OSLO, LONG), parser.adjust_request(request))[2]]

        allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "write"}]}
        assert calls(allowed) == ["write"]
        assert calls({"type": "web_search_preview"}) == ["weather", "write"]
