"""`tool_choice`, `parallel_tool_calls` and `response_format`."""

import json

import pytest
from msgspec.structs import replace

import unbraid
from tests.proxy.fake_upstream import answer, event, refusal
from tests.proxy.rig import CHATML, TOOLS, calls_of, hermes_call, named, tool
from unbraid.grammar import gbnf_for, tag_for
from unbraid.serving.prefill import answer_opening, call_opening, reasoning_closer, reasoning_opener
from unbraid.tools.policy import ToolPolicy, policy_of

pytestmark = pytest.mark.usefixtures("without_processes")

WEATHER = ("get_weather", {"city": "Zürich"})
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
HERMES = unbraid.get_format("hermes")
UNTHINKING = replace(HERMES, reasoning=())
SCHEMA = {"type": "object", "required": ["a"]}
WITH_A = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}


@pytest.mark.parametrize(
    ("fields", "opening"),
    [
        ({"tools": TOOLS, "tool_choice": "required"}, '<tool_call>\n{"name": "'),
        ({"tools": TOOLS[:1], "tool_choice": "required"}, '<tool_call>\n{"name": "get_weather", "arguments":'),
        ({"tools": TOOLS, "tool_choice": named("get_weather")}, '<tool_call>\n{"name": "get_weather", "arguments":'),
        ({"tools": TOOLS, "tool_choice": "required", **THINKING}, '<think>\n\n</think>\n\n<tool_call>\n{"name": "'),
    ],
)
def test_a_call_is_prefilled(proxy, upstream, stream, fields, opening):
    upstream.script = hermes_call()
    choice = proxy.choice(stream, **fields)
    assert upstream.body["prompt"].endswith(f"assistant\n{opening}")
    assert (calls_of(choice), choice["finish_reason"]) == ([WEATHER], "tool_calls")
    assert not choice["message"]["content"]


@pytest.mark.parametrize("name", unbraid.list_formats())
@pytest.mark.parametrize(("chosen", "arguments"), [(None, WEATHER[1]), WEATHER, ("get_weather", {})])
def test_every_format_reads_on_from_its_own_opening(name, chosen, arguments):
    format = unbraid.get_format(name)
    prompt = format.messages.start if format.messages else ""
    opening = call_opening(format, prompt, chosen)
    if name == "muse" and chosen is None:
        assert opening is None  # Its reasoning is addressed to `self` just as a call is to a tool.
        return
    text = format.render(unbraid.Message(tool_calls=[unbraid.ToolCall("", "get_weather", json.dumps(arguments))]))
    if not text.startswith(opening):  # Another spelling of the header, which has no name in it.
        text = text.removeprefix("get_weather")
    assert opening
    assert text.startswith(opening)
    assert (chosen or "") in opening
    message = unbraid.parse(text.removeprefix(opening), format, tools=TOOLS, prompt=prompt + opening)
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == [("get_weather", arguments)]
    assert (message.content, message.problems) == ("", [])


@pytest.mark.parametrize("name", unbraid.list_formats())
def test_every_format_reads_json_after_the_opening_of_its_answer(name):
    format = unbraid.get_format(name)
    prompt = format.messages.start if format.messages else ""
    message = unbraid.parse('{"a": 1}', format, tools=[], prompt=prompt + answer_opening(format, prompt))
    assert (message.content, message.reasoning) == ('{"a": 1}', "")


@pytest.mark.parametrize("name", unbraid.list_formats())
def test_every_format_opens_and_closes_its_reasoning_if_it_has_any(name):
    format = unbraid.get_format(name)
    prompt = format.messages.start if format.messages else ""
    opener = reasoning_opener(format, prompt)
    assert (opener is None) == (not format.reasoning and format.messages is None)
    if opener is not None:
        closer = reasoning_closer(format, prompt + opener)
        text = f"Hm.{closer}{answer_opening(format, prompt + opener + closer)}Yes."
        message = unbraid.parse(text, format, prompt=prompt + opener)
        assert (message.reasoning, message.content) == ("Hm.", "Yes.")


def test_an_answer_that_the_template_opened_is_not_opened_again():
    format, prompt = unbraid.get_format("kimi_k3"), "<|open|>response<|sep|>"
    assert answer_opening(format, prompt) == ""
    assert call_opening(format, prompt, None) == '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="'


def test_a_call_that_no_opening_forces_is_refused(start):
    assert start("muse").error(400, tools=TOOLS, tool_choice="required")["param"] == "tool_choice"


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("tools", "options"),
    [
        (TOOLS, {"tool_choice": "required"}),
        (TOOLS[:1], {"tool_choice": named("get_weather")}),
        (TOOLS, {"parallel_tool_calls": False}),
        ([tool("get_weather", strict=True)], {}),
    ],
)
def test_an_engine_gets_a_structural_tag(proxy, upstream, owner, tools, options):
    upstream.pose_as(owner)
    upstream.script = answer(f"Hm.\n</think>\n\n{hermes_call()}")
    assert calls_of(proxy.choice(tools=tools, **options, **THINKING)) == [WEATHER]
    prompt = upstream.body["prompt"]
    assert prompt.endswith("<think>\n")
    assert upstream.body["response_format"] == unbraid.structural_tag("hermes", tools, **options, prompt=prompt)


@pytest.mark.parametrize(
    ("kind", "field", "grammar_of"),
    [
        ("vllm", "response_format", unbraid.structural_tag),
        ("sglang", "response_format", unbraid.structural_tag),
        ("llama.cpp", "grammar", unbraid.gbnf),
    ],
)
def test_every_request_with_tools_is_constrained_unless_that_is_turned_off(start, upstream, kind, field, grammar_of):
    always = start(upstream_kind=kind)
    always.complete(tools=TOOLS)
    assert upstream.body[field] == grammar_of("hermes", TOOLS, prompt=upstream.body["prompt"])
    always.complete()
    requested = start(upstream_kind=kind, constrain="requested")
    requested.complete(tools=TOOLS)
    requested.complete(tools=[tool("get_weather", strict=True)])
    assert [field in body for body in upstream.bodies] == [True, False, False, True]


@pytest.mark.parametrize(
    ("kind", "field", "grammar_of"),
    [("vllm", "response_format", unbraid.structural_tag), ("llama.cpp", "grammar", unbraid.gbnf)],
)
def test_under_none_the_prompt_stays_cached_where_a_grammar_forbids_calls(start, upstream, kind, field, grammar_of):
    proxy = start(upstream_kind=kind, constrain="requested")
    upstream.script = hermes_call()
    proxy.complete(tools=TOOLS)
    assert calls_of(proxy.choice(tools=TOOLS, tool_choice="none")) == []
    with_calls, without = upstream.bodies
    assert without["prompt"] == with_calls["prompt"]
    assert without[field] == grammar_of("hermes", TOOLS, tool_choice="none", prompt=without["prompt"])

    upstream.script = lambda body: refusal(400, "No grammars") if field in body else "Hello."
    proxy.complete(tools=TOOLS, tool_choice="none")
    assert "get_weather" not in upstream.body["prompt"]


def test_an_odd_tool_is_loosened_alone_with_one_warning(start, upstream, caplog):
    odd = tool("look_elsewhere", parameters={"properties": {"city": {"$ref": "other.json"}}, "required": ["city"]})
    proxy = start(upstream_kind="llama.cpp")
    for _ in range(2):
        proxy.complete(tools=[*TOOLS, odd])
    assert "look_elsewhere" in upstream.body["grammar"]
    assert caplog.text.count("'look_elsewhere'") == 1


@pytest.mark.parametrize(
    "refused",
    [refusal(500, "Grammar error"), [event({"error": {"message": "Failed to compile", "code": 400}})]],
    ids=["with a 500", "in its first event"],
)
def test_an_engine_that_cannot_take_the_grammar_still_answers(start, upstream, caplog, refused):
    upstream.script = lambda body: refused if "response_format" in body else hermes_call()
    assert calls_of(start(upstream_kind="sglang").choice(tools=TOOLS)) == [WEATHER]
    assert "refused a grammar" in caplog.text


def test_an_old_engine_that_refuses_the_tag_gets_a_prefill(proxy, upstream, stream):
    upstream.pose_as("vllm")
    upstream.script = lambda body: refusal(400, "Field required") if "response_format" in body else hermes_call()
    assert calls_of(proxy.choice(stream, tools=TOOLS, tool_choice="required")) == [WEATHER]
    assert upstream.body["prompt"].endswith('{"name": "')


def test_a_named_tool_is_called_once_and_no_other(proxy, upstream, stream):
    upstream.script = "\n".join([hermes_call(), hermes_call("get_time"), hermes_call(city="Oslo")])
    choice = proxy.choice(stream, tools=TOOLS, tool_choice=named("get_weather"))
    assert calls_of(choice) == [WEATHER]
    assert proxy.metric('unbraid_problems_total{kind="tool_choice"}') == 2


def test_allowed_tools(proxy, upstream, stream):
    upstream.script = f"{hermes_call('get_time')}\n{hermes_call()}"
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("get_weather")]}}
    assert calls_of(proxy.choice(stream, tools=TOOLS, tool_choice=allowed)) == [WEATHER]
    assert "get_time" not in upstream.body["prompt"]


def test_only_the_first_call_without_parallel_tool_calls(proxy, upstream, stream):
    upstream.script = f"{hermes_call()}\n{hermes_call('get_time')}"
    assert calls_of(proxy.choice(stream, tools=TOOLS, parallel_tool_calls=False)) == [WEATHER]


def test_a_required_call_that_the_model_breaks_is_counted_and_not_invented(proxy, upstream):
    upstream.script = answer(" I would rather not.")
    choice = proxy.choice(tools=TOOLS, tool_choice=named("get_weather"))
    assert (calls_of(choice), choice["finish_reason"]) == ([], "stop")
    assert proxy.metric('unbraid_problems_total{kind="tool_choice"}') == 1


def test_strict_tools_without_a_grammar_warn_once(proxy, caplog):
    for _ in range(2):
        proxy.complete(tools=[tool("get_weather", strict=True)])
    assert caplog.text.count("schemas are not enforced") == 1


def test_a_strict_tools_call_that_does_not_fit_is_left_out(proxy, upstream, stream):
    upstream.script = hermes_call(town="x" * 400) + hermes_call()
    assert calls_of(proxy.choice(stream, tools=[tool("get_weather", strict=True)])) == [WEATHER]


def test_json_answers(start, upstream):
    upstream.script = answer('{"a": 1}')
    choice = start(upstream_kind="vllm").choice(response_format=WITH_A, **THINKING)
    assert (choice["message"]["content"], upstream.body["response_format"]) == ('{"a": 1}', WITH_A)
    assert upstream.body["prompt"].endswith("</think>\n\n")
    start(upstream_kind="llama.cpp").choice(response_format=WITH_A)
    assert upstream.body["grammar"] == gbnf_for(UNTHINKING, [], ToolPolicy(), "", answer_schema=SCHEMA)


def test_a_model_whose_template_knows_no_reasoning_cannot_escape_into_it(start, upstream):
    upstream.script = hermes_call()
    proxy = start(template=CHATML.replace("think>", "aside>"), upstream_kind="llama.cpp")
    proxy.complete(tools=TOOLS, tool_choice="required")
    assert upstream.body["grammar"] == unbraid.gbnf(UNTHINKING, TOOLS, tool_choice="required")


@pytest.mark.parametrize(
    ("kind", "field", "grammar_for"), [("vllm", "response_format", tag_for), ("llama.cpp", "grammar", gbnf_for)]
)
def test_a_json_answer_or_a_call(start, upstream, kind, field, grammar_for):
    proxy = start(upstream_kind=kind)
    upstream.script = answer('Hm.\n</think>\n\n{"a": 1}')
    assert proxy.choice(response_format=WITH_A, tools=TOOLS, **THINKING)["message"]["content"] == '{"a": 1}'
    policy = policy_of(TOOLS, "auto", True)
    assert upstream.body[field] == grammar_for(HERMES, TOOLS, policy, upstream.body["prompt"], answer_schema=SCHEMA)
    upstream.script = hermes_call()
    assert calls_of(proxy.choice(response_format=WITH_A, tools=TOOLS)) == [WEATHER]


def test_markers_in_a_json_answer_are_data(start, upstream, stream):
    upstream.script = json.dumps({"a": f"use <think> or {hermes_call()}"})
    choice = start(upstream_kind="vllm").choice(stream, response_format=WITH_A, tools=TOOLS)
    assert (choice["message"]["content"], calls_of(choice)) == (upstream.script, [])


def test_without_a_grammar_a_json_answer_cannot_be_combined_with_tools(start):
    assert start(upstream_kind="generic").error(400, response_format=WITH_A, tools=TOOLS)["param"] == "response_format"


def test_an_output_that_ignored_its_grammar_is_an_error(start, upstream):
    proxy = start(upstream_kind="llama.cpp")
    ignored = [
        ({"response_format": WITH_A}, "It is one."),
        ({"response_format": WITH_A}, '{"b": 1}'),
        ({"response_format": WITH_A, "tools": TOOLS}, "It is one."),
        ({"tools": TOOLS, "tool_choice": "required"}, "No."),
        ({"tools": [tool("get_weather", strict=True)]}, hermes_call(town="Oslo")),
    ]
    for fields, upstream.script in ignored:
        assert proxy.error(502, **fields)["code"] == "upstream_unconstrained"
    upstream.script = "It is one."
    *chunks, last = proxy.events(response_format=WITH_A)
    assert last["error"]["code"] == "upstream_unconstrained"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)

    upstream.script = answer('{"a": ', "length")
    assert proxy.choice(response_format=WITH_A)["finish_reason"] == "length"


def test_a_clients_own_grammar_holds_the_answer(start, upstream):
    proxy = start(upstream_kind="llama.cpp")
    grammar = 'root ::= "Hello."'
    message = proxy.choice(grammar=grammar, enable_thinking=True)["message"]
    assert (message["content"], upstream.body["grammar"]) == ("Hello.", grammar)
    assert upstream.body["prompt"].rstrip().endswith("</think>")
    assert proxy.error(400, grammar=grammar, tools=TOOLS)["param"] == "grammar"
