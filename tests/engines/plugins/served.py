"""What must hold through either engine. A test module inherits these tests and provides `server` and `logged`."""

import json
import re

import httpx
import pytest

from tests.engines.plugins.cases import (
    LIMA,
    LONG,
    OSLO,
    STEPS,
    TOOLS,
    Result,
    case_id,
    cases_of,
    hermes,
    library_result,
    tool,
)
from tests.engines.plugins.clients import ROUTES, chat, chat_choices, chat_request, openai_client, responses
from tests.engines.plugins.grammars import allows
from unbraid.wire.withdrawal import spoiler

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
every_route = pytest.mark.parametrize("route", ROUTES)
WAYS = [(False, 1), *((True, step) for step in STEPS)]
OPEN = "<think>\n"
CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": TOOLS[0]["function"]["parameters"]}}
WEATHER = {"type": "function", "strict": False, **TOOLS[0]["function"]}
UNNOTICED = {
    "foreign_markup": '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
    "unfit_arguments": hermes(("weather", {"town": "Oslo"})),
    "call_in_reasoning": f"<think>\n{hermes(OSLO)}\nThat will do.\n</think>\n\nIt rains.",
}
"""Outputs that the parser reads without complaint, by the code with which a server reports them."""


def check_case(server, case, ask=chat):
    """The library's result, whole and at each size of step."""
    for stream, step in WAYS:
        server.say(case["output"], step=step, cut=case["finish_reason"] == "length")
        found = ask(server, stream=stream, tools=case["tools"], prefill=case["prompt"])
        assert found == library_result(case), (stream, step)


def check_text(server, route, text, expected, *, cut=False, **options):
    for stream, step in WAYS:
        server.say(text, step=step, cut=cut)
        assert ROUTES[route](server, stream=stream, **options).stripped() == expected, (stream, step)


def spelled(text):
    """For a script: the text in pieces that hold no marker's token."""
    return re.split(r"(?<=<)", text)


class BothParsers:
    """`server` has both of our parsers, and a model that writes Hermes."""

    routes_that_may_drop_last_reasoning = ()

    @every_route
    @pytest.mark.parametrize("case", cases_of("hermes"), ids=case_id)
    def test_case(self, server, route, case):
        check_case(server, case, ROUTES[route])

    @every_route
    def test_reasoning_answer_and_calls(self, server, route):
        text = f"<think>\nWhich?\n</think>\n\nBoth.\n{hermes(OSLO, LIMA)}"
        check_text(server, route, text, Result("Which?", "Both.", (OSLO, LIMA)))

    @every_route
    def test_reasoning_that_the_prompt_opened(self, server, route):
        check_text(server, route, "Easy.\n</think>\n\nYes.", Result("Easy.", "Yes."), prefill=OPEN)

    @every_route
    def test_a_call_that_ends_open_reasoning_is_real_only_at_a_natural_stop(self, server, route):
        text = f"Look it up.\n{hermes(OSLO)}"
        check_text(server, route, text, Result("Look it up.", "", (OSLO,)), prefill=OPEN)
        check_text(server, route, text, Result(text), prefill=OPEN, cut=True)

    @every_route
    def test_a_spelled_marker_is_text(self, server, route):
        thought, answer = f"It has </think> and\n{hermes(LIMA)}\nin it.", f"Such as\n{hermes(LIMA)}\nthere."
        text = [OPEN, *spelled(thought), "</think>", *spelled(answer), hermes(OSLO)]
        check_text(server, route, text, Result(thought, answer, (OSLO,)))

    def test_also_while_the_text_waits_for_a_stop_string(self, server):
        text = [*spelled("a</think>"), "</think>", "b", *spelled("<think>"), "c. This is where it stops, and no later."]
        check_text(
            server, "chat", text, Result("a</think>", "b<think>c."), prefill=OPEN, stop=[" This is where it stops"]
        )

    @every_route
    def test_a_spelled_call_that_ends_the_output_is_recovered(self, server, route):
        text = ["Now.\n", *spelled(hermes(OSLO))]
        check_text(server, route, text, Result("", "Now.", (OSLO,)))
        check_text(server, route, text, Result("", "".join(text)), cut=True)

    @both_ways
    def test_each_choice_is_read_by_its_own_ids(self, server, stream):
        server.say("a</think>b", spelled("a</think>b"))
        found = [result for result, _, _ in chat_choices(server, stream=stream, n=2, prefill=OPEN)]
        assert found == [Result("a", "b"), Result("a</think>b")]

    @every_route
    def test_held_text_is_flushed(self, server, route):
        check_text(server, route, "a <tool_ca", Result(content="a <tool_ca"))

    @every_route
    def test_a_cut_call_is_not_completed(self, server, route):
        text = hermes(OSLO, LIMA).partition("ima")[0]
        check_text(server, route, text, Result(calls=(OSLO,)), cut=True)

    def test_a_long_call_streams_and_its_cut_arguments_never_parse(self, server):
        server.say(hermes(LONG).removesuffix('"}}\n</tool_call>'), cut=True)
        ((found, reason, _),) = chat_choices(server, stream=True)
        sent = json.dumps(LONG[1]).removesuffix('"}')
        assert found.calls == (("write", sent + spoiler(sent)),)
        assert reason == "length"

    def test_a_call_that_breaks_while_streaming_is_no_reason_to_finish(self, server):
        broken = hermes(LONG).replace('"}}', '"]}')
        for text, expected in ((broken, "stop"), (hermes(OSLO) + broken, "tool_calls")):
            server.say(text, step=3)
            ((found, reason, _),) = chat_choices(server, stream=True)
            assert (found.calls[-1][0], reason) == ("write", expected)

    @every_route
    def test_text_in_the_step_that_ends_a_streaming_call(self, server, route):
        for step in (14, 16, 19):
            server.say(f"{hermes(LONG)}\nDone.", step=step)
            assert ROUTES[route](server, stream=True).stripped() == Result("", "Done.", (LONG,)), step

    @every_route
    def test_reasoning_in_the_step_that_ends_a_streaming_call(self, server, route):
        for step in (14, 16, 19):
            server.say(f"{hermes(LONG)}<think>Hm.</think>{hermes(OSLO)}", step=step)
            assert ROUTES[route](server, stream=True).stripped() == Result("Hm.", "", (LONG, OSLO)), step
            server.say(f"{hermes(LONG)}<think>Hm.", step=step)
            found = ROUTES[route](server, stream=True)
            assert found.calls == (LONG,)
            assert found.reasoning == "Hm." or route in self.routes_that_may_drop_last_reasoning

    @both_ways
    def test_a_stop_string_is_a_cut(self, server, stream):
        server.say(f"Look it up.\n{hermes(OSLO)} STOP and more")
        assert chat(server, stream=stream, prefill=OPEN, stop=[" STOP"]).calls == ()

    @every_route
    @pytest.mark.parametrize(
        "body",
        [
            '{"name": "write", "arguments": {"text": "\\ud83d"}}',
            '{"name": "\\ud83d", "arguments": {}}',
            '{"name": "", "arguments": {}}',
            '{"name": "write", "arguments": {"text": 1e999}}',
            '{"name": "write", "arguments": {"text": NaN}}',
            '{"name": "write", "arguments": {"text": ' + "[" * 255 + "]" * 255 + "}}",
            '{"name": "write", "arguments": {"text": ' + "9" * 4400 + "}}",
            '{"name": 7, "arguments": []}',
            "</think></tool_call><think>\x00",
        ],
        ids=["half pair", "half pair name", "no name", "overflow", "NaN", "deep", "digits", "types", "markers"],
    )
    @both_ways
    def test_no_output_causes_an_error(self, server, route, body, stream):
        server.say(f"Before.\n<tool_call>\n{body}\n</tool_call>", step=16)
        assert "Before." in raw_response(server, route, stream)

    @every_route
    def test_no_output(self, server, route):
        check_text(server, route, "", Result())

    @both_ways
    @pytest.mark.parametrize("options", [{"tools": []}, {"tool_choice": "none"}], ids=["no tools", "none"])
    def test_call_markup_is_content_when_no_call_is_possible(self, server, stream, options):
        server.say(f"<think>\nHm.\n</think>\n\n{hermes(OSLO)}")
        assert chat(server, stream=stream, **options).stripped() == Result("Hm.", hermes(OSLO))
        assert server.seen["structural_tag"] is None

    @both_ways
    def test_each_choice_has_its_own_parser(self, server, stream):
        server.say(hermes(LONG), "<think>\nNo.\n</think>\n\nNo call.", f"<think>\nYes.\n{hermes(LIMA)}", step=3)
        found = chat_choices(server, stream=stream, n=3)
        assert [(result.stripped(), reason) for result, reason, _ in found] == [
            (Result(calls=(LONG,)), "tool_calls"),
            (Result("No.", "No call."), "stop"),
            (Result("Yes.", "", (LIMA,)), "tool_calls"),
        ]

    def test_auto_is_unconstrained(self, server):
        server.say("Hello.")
        chat(server, stream=False)
        assert not server.seen["constrained"]

    @both_ways
    @pytest.mark.parametrize("ask", [chat, responses])
    def test_required(self, server, ask, stream):
        server.say(hermes(OSLO))
        assert ask(server, stream=stream, tool_choice="required") == Result(calls=(OSLO,))
        tag = server.seen["structural_tag"]
        assert allows(tag, hermes(OSLO, LONG))
        assert allows(tag, f"<think>\nHm.\n</think>\n\n{hermes(OSLO)}")
        assert not allows(tag, "No call.")

    def test_required_after_reasoning_that_the_prompt_opened(self, server):
        server.say(f"Hm.\n</think>\n\n{hermes(OSLO)}")
        assert chat(server, stream=True, tool_choice="required", prefill=OPEN).calls == (OSLO,)
        assert server.refused == []

    @both_ways
    def test_named(self, server, stream):
        server.say(hermes(OSLO))
        for ask, choice in ((chat, {"function": {"name": "weather"}}), (responses, {"name": "weather"})):
            assert ask(server, stream=stream, tool_choice={"type": "function", **choice}) == Result(calls=(OSLO,))
            assert allows(server.seen["structural_tag"], hermes(OSLO))
            assert not allows(server.seen["structural_tag"], hermes(LONG))

    @both_ways
    def test_one_call_at_most(self, server, stream):
        server.say(hermes(OSLO, LIMA))
        assert chat(server, stream=stream, parallel_tool_calls=False).calls == (OSLO,)
        tag = server.seen["structural_tag"]
        assert allows(tag, "No call.") and allows(tag, hermes(OSLO))
        assert not allows(tag, hermes(OSLO, LIMA))

    def test_a_strict_tool(self, server):
        strict = tool("weather", city={"type": "string"})
        strict["function"]["strict"] = True
        server.say(hermes(OSLO))
        assert chat(server, stream=True, tools=[strict]).calls == (OSLO,)
        tag = server.seen["structural_tag"]
        assert allows(tag, "No call.") and allows(tag, hermes(OSLO))
        assert not allows(tag, hermes(("weather", {"city": 7})))

    @both_ways
    @pytest.mark.parametrize(("prefill", "reasoning"), [("", ""), (OPEN, "Hm.\n</think>")])
    def test_response_format_waits_only_for_open_reasoning(self, server, stream, prefill, reasoning):
        server.say(reasoning + '{"city": "Oslo"}')
        assert (
            chat(server, stream=stream, tools=[], response_format=CITY, prefill=prefill).content == '{"city": "Oslo"}'
        )
        assert server.seen["json_schema"]
        assert server.refused == []

    @both_ways
    @pytest.mark.parametrize(("code", "text"), UNNOTICED.items(), ids=UNNOTICED)
    def test_a_fault_is_logged_with_its_code_and_the_replys_id(self, server, logged, code, text, stream):
        server.say(text)
        reply = chat_request(server, stream=stream)
        assert f"[code={code} reply={(list(reply)[-1] if stream else reply).id}]" in logged()
        reply = openai_client(server.url).responses.create(model=server.model, input="Go.", tools=[WEATHER])
        assert f"[code={code} reply={reply.id}]" in logged()

    def test_ids_are_unique(self, server):
        server.say(hermes(OSLO, LIMA))
        ids = [id for stream in (False, True) for id in chat_choices(server, stream=stream)[0][2]]
        assert len(set(ids)) == 4


def raw_response(server, route, stream):
    """The body of a response that must be a success to its end. Clients reject some values that JSON allows."""
    body = {
        "chat": {"messages": [{"role": "user", "content": "Go."}], "tools": TOOLS},
        "responses": {"input": "Go.", "tools": [{"type": "function", **tool["function"]} for tool in TOOLS]},
        "messages": {
            "messages": [{"role": "user", "content": "Go."}],
            "max_tokens": 4096,
            "tools": [{"name": "write", "input_schema": {"type": "object"}}],
        },
    }[route]
    path = "chat/completions" if route == "chat" else route
    response = httpx.post(f"{server.url}/v1/{path}", json={"model": server.model, "stream": stream, **body}, timeout=60)
    assert response.status_code == 200, response.text
    assert '"error":{' not in response.text.replace(" ", "")
    return response.text


class EachSyntax:
    """`syntax_server` is a format's name, and a server that reads it."""

    def test_cases(self, syntax_server):
        format, server = syntax_server
        assert cases_of(format)
        for case in cases_of(format):
            check_case(server, case)
