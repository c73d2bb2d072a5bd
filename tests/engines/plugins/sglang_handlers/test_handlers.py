"""SGLang's real handlers, driven by the official clients."""

import pytest
from transformers import AutoTokenizer

from tests.engines.plugins import served
from tests.engines.plugins.cases import (
    LONG,
    OSLO,
    SYNTAXES,
    TOOLS,
    Result,
    case_id,
    cases_of,
    hermes,
    in_the_sweep,
    library_result,
    prefilling_model,
)
from tests.engines.plugins.clients import chat, chat_choices, chat_request
from tests.engines.plugins.grammars import allows
from tests.engines.plugins.served import CITY, OPEN, WAYS, both_ways, check_text, every_route
from tests.engines.rigs.sglang_server import SglangServer, load_sglang
from unbraid.plugins.settings import forget_settings


def serve(model, tool_parser, reasoning_parser):
    flags = {"--tool-call-parser": tool_parser, "--reasoning-parser": reasoning_parser}
    return SglangServer(*(word for flag in flags.items() if flag[1] for word in flag), model=model)


@pytest.fixture(scope="class")
def server(request, hermes_model):
    with serve(hermes_model, *request.cls.parsers) as server:
        yield server


@pytest.fixture
def logged(caplog):
    return lambda: caplog.text


@pytest.fixture(params=["tng_r1t2", *(pytest.param(name, marks=in_the_sweep) for name in SYNTAXES)])
def syntax_server(request, tmp_path, hermes_model):
    name, model = request.param, hermes_model  # SGLang takes seconds to load another tokenizer.
    if name != "tng_r1t2":
        name, model = f"unbraid_{name}", prefilling_model(tmp_path, name)
    with serve(model, name, name) as server:
        yield request.param, server


class TestHermes(served.BothParsers):
    parsers = "unbraid", "unbraid"
    routes_that_may_drop_last_reasoning = ("responses",)

    def test_reasoning_in_one_piece(self, server):
        server.say("<think>\nOne two three.\n</think>\n\nYes.")
        chunks = chat_request(server, stream=True, extra_body={"stream_reasoning": False})
        pieces = [getattr(choice.delta, "reasoning_content", None) for chunk in chunks for choice in chunk.choices]
        assert [piece.strip() for piece in pieces if piece] == ["One two three."]

    @both_ways
    def test_reasoning_left_in_content(self, server, stream):
        reasoning = f"<think>\nPerhaps {hermes(LONG)}\n</think>"
        server.say(f"{reasoning}\n{hermes(OSLO)}")
        found = chat(server, stream=stream, extra_body={"separate_reasoning": False})
        assert found.stripped() == Result("", reasoning, (OSLO,))

    def test_a_plain_answer_logs_nothing(self, server, caplog):
        server.say("<think>\nHm.\n</think>\n\nYes.")
        chat(server, stream=False)
        assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


class TestEachSyntax(served.EachSyntax):
    pass


class TestToolParserAlone:
    parsers = "unbraid", None

    @pytest.mark.parametrize("case", cases_of("hermes"), ids=case_id)
    def test_case(self, server, case):
        for stream, step in WAYS:
            server.say(case["output"], step=step, cut=case["finish_reason"] == "length")
            found = chat(server, stream=stream, tools=case["tools"], prefill=case["prompt"])
            assert found == library_result(case, split_reasoning=False)

    @every_route
    def test_no_call_is_taken_from_reasoning(self, server, route):
        reasoning = f"Perhaps {hermes(LONG)}\n</think>"
        check_text(server, route, f"{reasoning}\n{hermes(OSLO)}", Result("", reasoning, (OSLO,)), prefill=OPEN)

    def test_the_grammar_covers_open_reasoning(self, server):
        server.say(f"Hm.\n</think>\n\n{hermes(OSLO)}")
        assert chat(server, stream=False, prefill=OPEN, tool_choice="required").calls == (OSLO,)
        assert allows(server.seen["structural_tag"], f"Hm.\n</think>\n\n{hermes(OSLO)}")
        assert not allows(server.seen["structural_tag"], f"{hermes(OSLO)} Or not.")


class TestBesideTheirReasoningParser:
    parsers = "unbraid_hermes", "deepseek-r1"

    @every_route
    def test_calls_follow_reasoning(self, server, route):
        text = f"Hm.\n</think>\n\nNow.\n{hermes(OSLO, LONG)}"
        check_text(server, route, text, Result("Hm.", "Now.", (OSLO, LONG)), prefill=OPEN)
        check_text(server, route, text.partition("A line")[0], Result("Hm.", "Now.", (OSLO,)), prefill=OPEN, cut=True)

    @every_route
    def test_markers_go_by_id_after_the_reasoning(self, server, route):
        example = f"Not\n{hermes(LONG)}\nbut"
        text = [*served.spelled("A <tool_call>."), "</think>", *served.spelled(example), hermes(OSLO)]
        check_text(server, route, text, Result("A <tool_call>.", example, (OSLO,)), prefill=OPEN)


class TestBesideTheirToolParser:
    parsers = "qwen", "unbraid"

    def test_calls_follow_reasoning(self, server):
        check_text(server, "chat", f"Hm.\n</think>\n\n{hermes(OSLO)}", Result("Hm.", "", (OSLO,)), prefill=OPEN)


class TestNotSelected:
    parsers = "qwen", "deepseek-r1"

    def test_requests_are_left_alone(self, server):
        server.say("Hm.</think>Yes.")
        # Without tools SGLang strips special tokens, so its own parser never sees the closer.
        assert chat(server, stream=False, tools=[]) == Result("Hm.Yes.")


def test_a_method_that_sglang_no_longer_has_stops_the_start(hermes_model, monkeypatch):
    load_sglang()
    from unbraid.plugins.sglang import hooks

    monkeypatch.setattr(hooks, "_hook_handlers", hooks._hook_handlers.__wrapped__)
    handler = "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat"
    monkeypatch.delattr(f"{handler}._requires_response_template_detokenization")
    with pytest.raises(SystemExit, match="OpenAIServingChat has no _requires_response_template_detokenization"):
        serve(hermes_model, "unbraid", None)


def test_a_bad_setting_stops_the_start_with_the_tool_parser_alone(hermes_model, monkeypatch):
    monkeypatch.setenv("UNBRAID_HOLD", "soon")
    forget_settings()
    with pytest.raises(ValueError, match="UNBRAID_HOLD"):
        serve(hermes_model, "unbraid", None)


def test_the_models_own_ids(hermes_model):
    with serve(hermes_model, "unbraid_kimi_k2", "unbraid_kimi_k2") as server:
        call = '<|tool_call_begin|>functions.weather:4<|tool_call_argument_begin|>{"city": "Oslo"}<|tool_call_end|>'
        server.say(f"<|tool_calls_section_begin|>{call}<|tool_calls_section_end|>")
        expected = [(Result(calls=(OSLO,)), "tool_calls", ["functions.weather:4"])]
        assert chat_choices(server, stream=False) == chat_choices(server, stream=True) == expected


def test_response_format_in_a_format_of_messages(hermes_model):
    text = '<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{"city": "Oslo"}'
    with serve(hermes_model, "unbraid_openai", "unbraid_openai") as server:
        server.say(text)
        found = chat(server, stream=True, tools=[], response_format=CITY, prefill="<|start|>assistant")
        assert found == Result("Hm.", '{"city": "Oslo"}')
        assert allows(server.seen["structural_tag"], text)
        assert not allows(server.seen["structural_tag"], text.replace('"Oslo"', "7"))


def test_the_parsers_outside_a_request(hermes_model):
    """As the scheduler, /separate_reasoning and /parse_function_call use them."""
    load_sglang()
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    tokenizer = AutoTokenizer.from_pretrained(hermes_model)
    detector = ReasoningParser("unbraid", tokenizer=tokenizer).detector
    assert tokenizer.decode(detector.get_self_opened_think_start_token_ids(tokenizer)) == "<think>"
    assert tokenizer.decode(detector.get_think_end_token_ids(tokenizer)) == "</think>"
    assert ReasoningParser("unbraid_hermes", force_reasoning=True).parse_non_stream("Hm.</think>Yes.") == (
        "Hm.",
        "Yes.",
    )

    parser = FunctionCallParser([Tool(**tool) for tool in TOOLS], "unbraid_hermes")
    text, (call,) = parser.parse_non_stream(f"Now.\n{hermes(OSLO)}")
    assert (text, call.name, call.parameters) == ("Now.", "weather", '{"city": "Oslo"}')
