"""The real `vllm serve`, driven by the official clients."""

from collections import Counter

import httpx
import openai
import pydantic
import pytest
from prometheus_client.parser import text_string_to_metric_families

import unbraid
from tests.engines.plugins import served
from tests.engines.plugins.cases import OSLO, STEPS, SYNTAXES, Result, hermes, in_the_sweep, prefilling_model
from tests.engines.plugins.clients import ROUTES, chat, chat_request, openai_client, question, responses
from tests.engines.plugins.grammars import allows
from tests.engines.plugins.served import OPEN, both_ways
from tests.engines.rigs.vllm_server import VllmServer


def flags(name):
    return "--enable-auto-tool-choice", "--tool-call-parser", name, "--reasoning-parser", name


@pytest.fixture(scope="class")
def server(tmp_path_factory, hermes_model):
    with VllmServer(tmp_path_factory.mktemp("vllm"), *flags("unbraid"), model=hermes_model) as server:
        yield server


@pytest.fixture
def logged(server):
    return lambda: server.log


@pytest.fixture(params=[name if name == "gemma4" else pytest.param(name, marks=in_the_sweep) for name in SYNTAXES])
def syntax_server(request, tmp_path):
    """The ways of choosing a format take turns, since each server is slow to start."""
    format, name, env = request.param, "unbraid", {}
    if format == "gemma4":
        unbraid.get_format(format).save(tmp_path / "format.json")
        env = {"UNBRAID_FORMAT": str(tmp_path / "format.json"), "UNBRAID_HOLD": "none"}
    elif format == "kimi_k2":
        env = {"UNBRAID_FORMAT": format}
    else:
        name = f"unbraid_{format}"
    with VllmServer(tmp_path, *flags(name), model=prefilling_model(tmp_path / "model", format), env=env) as server:
        yield format, server


class TestHermes(served.BothParsers):
    def test_the_detected_format_is_logged_once(self, server):
        assert server.log.count("unbraid reads the format hermes, from the chat template") == 1

    def test_problems_are_logged_without_the_text(self, server):
        server.say('<tool_call>\n{"name": "weather", "arguments": {"city": "A secret', cut=True)
        before = len(server.log)
        chat(server, stream=True)
        assert "truncated: " in server.log[before:]
        assert "A secret" not in server.log

    def test_the_replys_id_may_come_from_a_header(self, server):
        server.say(served.UNNOTICED["unfit_arguments"])
        chat_request(server, extra_headers={"X-Request-Id": "mine"})
        assert "reply=chatcmpl-mine]" in server.log

    def test_counters_are_in_vllms_metrics(self, server):
        def counts():
            families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
            samples = (sample for family in families for sample in family.samples if sample.name.endswith("_total"))
            labels = ("kind", "mode", "outcome", "request_type")
            return Counter({(s.name, *filter(None, map(s.labels.get, labels))): s.value for s in samples})

        before = counts()
        assert ("unbraid_problems_total", "limit") in before
        for text in served.UNNOTICED.values():
            server.say(text)
            chat(server, stream=True)
        grown = counts() - before
        assert [grown["unbraid_problems_total", kind] for kind in served.UNNOTICED] == [1, 1, 1]
        assert grown["unbraid_tool_calls_total",] == 1
        steps = "vllm:tool_call_parser_invocations_total", "streaming"
        assert grown[(*steps, "tool_call", "chat_completions")] == 1
        assert grown[(*steps, "no_tool_call", "chat_completions")] > 30

    @both_ways
    def test_hidden_reasoning(self, server, stream):
        server.say(f"Hm.\n</think>\n\nNow.\n{hermes(OSLO)}")
        found = chat(server, stream=stream, prefill=OPEN, extra_body={"include_reasoning": False})
        assert found.stripped() == Result("", "Now.", (OSLO,))

    def test_the_real_model_answers_at_once_beside_a_strict_tool(self, server):
        """Left to itself, Granite would begin this answer with prose."""

        class Weather(pydantic.BaseModel):
            city: str

        class Report(pydantic.BaseModel):
            summary: str

        call = {"id": "a", "type": "function", "function": {"name": "Weather", "arguments": '{"city": "Oslo"}'}}
        server.say()
        reply = openai_client(server.url).chat.completions.parse(
            model=server.model,
            messages=[
                {"role": "system", "content": 'Always reply with JSON of the form {"summary": "..."}.'},
                {"role": "user", "content": "What is the weather in Oslo?"},
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "a", "content": '{"summary": "Rain"}'},
            ],
            tools=[openai.pydantic_function_tool(Weather, description="The weather in a city.")],
            response_format=Report,
            max_tokens=40,
        )
        (choice,) = reply.choices
        print(f"{reply.usage.completion_tokens} tokens: {choice.message.content}")
        assert (choice.finish_reason, choice.message.tool_calls or None) == ("stop", None)
        assert "rain" in choice.message.parsed.summary.lower()

    @pytest.mark.parametrize(("prefill", "opener"), [("", "<think>"), ("<think>", "")])
    def test_reasoning_tokens(self, server, prefill, opener):
        for step in STEPS:
            server.say(f"{opener}one two three four five</think>six seven", step=step)
            whole = chat_request(server, prefill=prefill)
            usage = {"include_usage": True, "continuous_usage_stats": True}
            *_, last = chat_request(server, prefill=prefill, stream=True, stream_options=usage)
            response = openai_client(server.url).responses.create(model=server.model, input=question(prefill))
            assert whole.usage.completion_tokens_details.reasoning_tokens == 5
            assert last.usage.completion_tokens_details.reasoning_tokens == 5
            assert response.usage.output_tokens_details.reasoning_tokens == 5

    def test_a_token_limit_is_a_cut(self, server):
        server.say(hermes(OSLO))
        for stream in (False, True):
            assert chat(server, stream=stream, max_tokens=12) == Result()
            assert responses(server, stream=stream, max_output_tokens=12) == Result()

    @both_ways
    def test_messages_with_a_forced_tool(self, server, stream):
        server.say(hermes(OSLO))
        assert ROUTES["messages"](server, stream=stream, tool_choice={"type": "any"}).calls == (OSLO,)
        assert not allows(server.seen["structural_tag"], "No call.")

    def test_other_routes_are_undisturbed(self, server):
        server.say("<think>\nHm.\n</think>\n\nYes.")
        client, conversation = openai_client(server.url), [{"role": "user", "content": "Go."}]
        batch = client.post("/chat/completions/batch", body={"messages": [conversation]}, cast_to=object)
        assert batch["choices"][0]["message"]["content"] == "Yes."
        assert client.post(f"{server.url}/tokenize", body={"messages": conversation}, cast_to=object)["count"] > 0


class TestEachSyntax(served.EachSyntax):
    pass
