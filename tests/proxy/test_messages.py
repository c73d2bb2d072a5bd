"""Anthropic's Messages protocol. Every reply is validated against the official client's types."""

import json

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.proxy.fake_upstream import DIE, DONE, answer, event, piece, refusal
from tests.proxy.rig import CHATML, QUESTION, TOOLS, hermes_call
from unbraid.events import Content
from unbraid.proxy.protocols.messages import Messages, MessagesCount
from unbraid.serving.endings import Ending

PATH = "/v1/messages"
FUNCTIONS = [
    {"name": function["name"], "description": function["description"], "input_schema": function["parameters"]}
    for function in (tool["function"] for tool in TOOLS)
]
BASE = {"model": "any", "max_tokens": 100, "messages": QUESTION}
_EVENT = TypeAdapter(RawMessageStreamEvent)


def reply(proxy, stream=False, **fields):
    """The message as a dict. A stream is added up by the official client."""
    if not stream:
        response = proxy.fetch(path=f"{PATH}?beta=true", body=BASE | fields)
        assert response.status == 200, response.text
        return Message.model_validate_json(response.text).model_dump()
    for each in proxy.named_events(PATH, BASE | fields):
        _EVENT.validate_python(each)
    with proxy.anthropic().messages.stream(**BASE, extra_body=fields) as events:
        return events.get_final_message().model_dump()


def outline(message):
    members = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [(block["type"], block[members[block["type"]]]) for block in message["content"]]


def test_reasoning_answer_and_calls(proxy, upstream, stream):
    upstream.script = f"<think>\nHm.\n</think>\n\nOne moment.\n{hermes_call()}\n{hermes_call('get_time', city='Rome')}"
    message = reply(proxy, stream, tools=FUNCTIONS)
    assert outline(message) == [
        ("thinking", "Hm."),
        ("text", "One moment."),
        ("tool_use", {"city": "Zürich"}),
        ("tool_use", {"city": "Rome"}),
    ]
    assert [block["name"] for block in message["content"][2:]] == ["get_weather", "get_time"]
    assert message["content"][0]["signature"]
    assert (message["stop_reason"], message["model"]) == ("tool_use", "any")
    assert (message["usage"]["input_tokens"], message["usage"]["output_tokens"]) == (7, 5)


def test_a_conversation_gets_the_prompt_that_it_gets_as_chat(proxy, upstream):
    upstream.script = f"<think>\nHm.\n</think>\n\nOne moment.\n{hermes_call()}\n{hermes_call('get_time')}"
    create = proxy.anthropic().messages.create
    content = create(**BASE, tools=FUNCTIONS).content
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.name} for call in content[2:]]
    said = [{"type": "text", "text": "Thanks."}, *results]
    turns = [*QUESTION, {"role": "assistant", "content": content}, {"role": "user", "content": said}]
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cch=1a2b3;", "Be brief.")]
    create(**BASE | {"messages": [*turns, {"role": "system", "content": "Hurry."}]}, system=system, tools=FUNCTIONS)

    message = proxy.choice(tools=TOOLS)["message"]
    answers = [{"role": "tool", "content": call["function"]["name"]} for call in message["tool_calls"]]
    last = [{"role": "user", "content": "Thanks."}, {"role": "system", "content": "Hurry."}]
    first = {"role": "system", "content": "Be brief."}
    proxy.complete(messages=[first, *QUESTION, message, *answers, *last], tools=TOOLS)
    assert upstream.bodies[1]["prompt"] == upstream.body["prompt"]


def test_a_cut_or_broken_call_is_no_block(proxy, upstream, stream):
    call = hermes_call(city="x" * 400)
    upstream.script = answer(f"Now.\n{call[:350]}", "length")
    message = reply(proxy, stream, tools=FUNCTIONS)
    assert (outline(message), message["stop_reason"]) == ([("text", "Now.")], "max_tokens")
    upstream.script = call.replace('"}}', '" x}}')
    message = reply(proxy, stream, tools=FUNCTIONS)
    assert (outline(message), message["stop_reason"]) == ([("text", upstream.script)], "end_turn")


def test_with_a_hold_the_official_client_refuses_a_withdrawn_call(start, upstream):
    upstream.script = answer(hermes_call(city="x" * 400)[:350], "length")
    with pytest.raises(ValueError, match="Unable to parse"):
        reply(start(hold=0), True, tools=FUNCTIONS)


def test_numbers_arrive_as_they_were_written(proxy, upstream):
    upstream.script = hermes_call(city=0).replace("0", "0.10000000000000000000001")
    assert '{"city": 0.10000000000000000000001}' in proxy.fetch(path=PATH, body=BASE | {"tools": FUNCTIONS}).text


@pytest.mark.parametrize(
    ("kind", "stop", "steps", "ending"),
    [
        ("vllm", ["END", "OVER"], answer("Hi", stop_reason="OVER"), ("stop_sequence", "OVER")),
        ("vllm", ["END"], answer("Hi", stop_reason=None), ("end_turn", None)),
        ("llama.cpp", ["END"], answer("HiEND"), ("stop_sequence", "END")),
        ("llama.cpp", ["END", "OVER"], answer("HiOVER"), ("stop_sequence", "OVER")),
        ("llama.cpp", ["END"], answer("Hi<|im_end|>"), ("end_turn", None)),
        ("generic", ["END"], answer("Hi"), ("end_turn", None)),
        ("generic", [], answer("Hi", "content_filter"), ("refusal", None)),
    ],
)
def test_why_it_stopped(start, upstream, stream, kind, stop, steps, ending):
    upstream.script = steps
    message = reply(start(upstream_kind=kind), stream, stop_sequences=stop)
    assert (message["stop_reason"], message["stop_sequence"]) == ending


def test_a_last_turn_of_the_assistant_is_continued(proxy, upstream, stream):
    upstream.script = answer(" sunny.")
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    message = reply(proxy, stream, messages=messages, thinking={"type": "adaptive"})
    assert upstream.body["prompt"].endswith("assistant\n<think>\n\n</think>\n\nIt is")
    assert outline(message) == [("text", " sunny.")]


def test_tool_choice(proxy, upstream):
    upstream.script = hermes_call() + hermes_call("get_time")
    choices = [
        ({"type": "auto"}, 2),
        ({"type": "any", "disable_parallel_tool_use": True}, 1),
        ({"type": "tool", "name": "get_weather"}, 1),
        ({"type": "none"}, 0),
    ]
    for choice, calls in choices:
        kinds = [kind for kind, _ in outline(reply(proxy, tools=FUNCTIONS, tool_choice=choice))]
        assert kinds.count("tool_use") == calls


def test_thinking_and_effort(start, upstream):
    proxy = start(template="effort {{ reasoning_effort }}" + CHATML)
    wishes = [
        ({"thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "max"}}, "high", True),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low", True),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, "", False),
    ]
    for fields, effort, thinks in wishes:
        reply(proxy, **fields)
        prompt = upstream.body["prompt"]
        assert (prompt.startswith(f"effort {effort}<"), prompt.endswith("<think>\n")) == (True, thinks)


def test_an_answer_with_a_schema(start, upstream):
    upstream.script = '{"a": 1}'
    schema = {"type": "object", "required": ["a"]}
    reply(start(upstream_kind="vllm"), output_config={"format": {"type": "json_schema", "schema": schema}})
    assert upstream.body["response_format"]["json_schema"]["schema"] == schema


def test_blocks_that_are_not_text(proxy, upstream, caplog):
    found = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
        {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Plain words."}},
        {"type": "search_result", "title": "Sky", "source": "almanac", "content": [{"type": "text", "text": "Blue."}]},
        {"type": "tool_reference", "tool_name": "get_time"},
    ]
    earlier = [
        {"type": "redacted_thinking", "data": "AAAA"},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "error", "error_code": "AAAA"}},
        {"type": "tool_use", "id": "a", "name": "get_weather", "input": '{"city": "Oslo"}'},
    ]
    result = {"type": "tool_result", "tool_use_id": "a", "content": found, "is_error": True}
    messages = [*QUESTION, {"role": "assistant", "content": earlier}, {"role": "user", "content": [result]}]
    tools = [FUNCTIONS[0], {**FUNCTIONS[1], "defer_loading": True}, {"type": "web_search_20250305", "name": "search"}]
    reply(proxy, messages=messages, tools=tools, metadata={"user_id": "7"}, context_management={"edits": []})
    prompt = upstream.body["prompt"]
    shown = [
        "Error: [A picture",
        "[A file",
        "Notes\nPlain words.",
        "Sky (almanac)\nBlue.",
        "get_time can now be called",
    ]
    assert [text for text in (*shown, hermes_call(city="Oslo")) if text not in prompt] == []
    assert [text for text in ("AAAA", '"search"') if text in prompt] == []
    assert "'web_search_20250305' are left out" in caplog.text


def test_system_turns_add_and_remove_tools(proxy, upstream):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": FUNCTIONS[1]}},
    ]
    reply(proxy, messages=[*QUESTION, {"role": "system", "content": changes}], tools=FUNCTIONS[:1])
    assert [name in upstream.body["prompt"] for name in ("get_weather", "get_time")] == [False, True]


def read(protocol=Messages, **fields):
    return protocol().read(json.dumps(BASE | fields).encode())


def test_a_summary_replaces_the_conversation_and_carries_its_changes_of_tools(proxy, upstream, stream):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}}
    history = [*QUESTION, {"role": "system", "content": [removal]}, {"role": "assistant", "content": "Rain."}]
    fields = {**BASE, "messages": history, "tools": FUNCTIONS}
    compaction = {"type": "summarize", "instructions": "Sum up."}
    upstream.script = "<think>Hm.</think>It rained."
    messages = proxy.anthropic().beta.messages
    if stream:
        with messages.stream(**fields, compaction=compaction) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**fields, compaction=compaction)
    assert upstream.body["prompt"].endswith(
        "Rain.<|im_end|>\n<|im_start|>user\nSum up.<|im_end|>\n<|im_start|>assistant\n"
    )
    (block,) = message.content
    assert (block.type, block.content, message.stop_reason) == ("compaction", "It rained.", "compaction")

    summary = {"role": "assistant", "content": [block.to_dict()]}
    for messages in ([summary], [*history, summary]):
        request = read(system="Be brief.", messages=messages, tools=FUNCTIONS)
        assert [each["content"].rpartition("\n")[2] for each in request.messages] == ["Be brief.", "It rained."]
        assert (request.tools, request.begun_answer) == (TOOLS[1:], "")
        assert request.policy.rules_out("get_weather")


def test_a_system_turn_can_expire_and_can_set_the_effort():
    def passing(text):
        return {"role": "system", "content": text, "clear_at": "next_user_message"}

    effort = {"role": "system", "output_config": {"effort": "low"}}
    messages = [*QUESTION, passing("Old."), effort, *QUESTION, passing("New.")]
    request = read(messages=messages, output_config={"effort": "high"})
    assert request.messages == [*QUESTION, *QUESTION, {"role": "system", "content": "New."}]
    assert request.reasoning_effort == "low"


def test_a_failed_result_a_tools_examples_and_a_budget():
    result = {"type": "tool_result", "tool_use_id": "a", "content": "No such city.", "status": "failed"}
    tool = {**FUNCTIONS[0], "input_examples": [{"city": "Zürich"}]}
    thinking = {"type": "enabled", "budget_tokens": 2000}
    request = read(messages=[{"role": "user", "content": [result]}], tools=[tool], thinking=thinking)
    assert request.messages[0]["content"] == "Error: No such city."
    assert request.tools[0]["function"]["description"] == 'Look.\n\nExamples of its arguments:\n{"city": "Zürich"}'
    assert request.thinking_budget == 2000


def test_omitted_thinking_is_not_shown_but_returns_to_the_model(proxy, upstream, stream):
    upstream.script = answer(f"Hm, Zürich.\n</think>\n\n{hermes_call()}")
    fields = {"tools": FUNCTIONS, "thinking": {"type": "adaptive", "display": "omitted"}}
    message = reply(proxy, stream, **fields)
    assert outline(message) == [("thinking", ""), ("tool_use", {"city": "Zürich"})]
    foreign = {"type": "thinking", "thinking": "", "signature": "unbraid:?"}
    reply(proxy, messages=[*QUESTION, {"role": "assistant", "content": [foreign, *message["content"]]}], **fields)
    assert "<think>\nHm, Zürich.\n</think>" in upstream.body["prompt"]


def test_a_request_for_no_tokens_fills_the_cache(proxy, upstream, stream):
    message = reply(proxy, stream, max_tokens=0, resumption={"type": "disabled"})
    assert (message["content"], message["stop_reason"], message["usage"]["output_tokens"]) == ([], "max_tokens", 0)
    assert upstream.body["max_tokens"] == 1


def test_a_count_ignores_compaction():
    assert read(MessagesCount, compaction={"type": "summarize"}).messages == QUESTION


def test_a_full_context_and_the_tokens_of_thinking():
    writer = Messages().writer(read(), "any")
    writer.add(0, [Content("It is")], Ending("model_context_window_exceeded"))
    writer.end({"prompt_tokens": 7, "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 3}})
    message = Message.model_validate_json(writer.take())
    assert (message.id, message.stop_reason) == (writer.id, "model_context_window_exceeded")
    assert message.usage.output_tokens_details.thinking_tokens == 3


def test_tokens_are_counted_by_the_upstream_or_else_estimated(start, upstream, caplog):
    fields = {"model": "any", "messages": QUESTION, "tools": FUNCTIONS}
    proxy = start(upstream_kind="llama.cpp")
    reply(proxy, **fields)
    prompt = upstream.body["prompt"]
    upstream.tokenize = lambda question: list(range(len(question["content"].split())))
    assert proxy.anthropic().messages.count_tokens(**fields).input_tokens == len(prompt.split())
    assert len(prompt) / 4 < start().anthropic().messages.count_tokens(**fields).input_tokens < len(prompt) / 2
    assert caplog.text.count("is estimated") == 1
    assert len(upstream.bodies) == 1


def test_cached_tokens_are_not_input_tokens(proxy, upstream, stream):
    usage = {"prompt_tokens": 7, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}
    upstream.script = [piece("Hi", "stop"), event({"choices": [], "usage": usage}), DONE]
    counted = reply(proxy, stream)["usage"]
    assert (counted["input_tokens"], counted["cache_read_input_tokens"]) == (3, 4)


def test_errors_have_anthropics_shape(start, upstream):
    proxy = start(api_key="key")
    upstream.script = refusal(503, "Loading model")
    failures = [
        ("wrong", {}, 401, "authentication_error", "x-api-key"),
        ("key", {}, 503, "overloaded_error", "Loading model"),
        ("key", {"container": "c"}, 400, "invalid_request_error", "`container`"),
        ("key", {"mcp_servers": [{}]}, 400, "invalid_request_error", "`mcp_servers`"),
        ("key", {"messages": [{"role": "tool"}]}, 400, "invalid_request_error", "`messages[0].role`"),
        ("key", {"tool_choice": {"type": "tool"}}, 400, "invalid_request_error", "`tool_choice.name`"),
    ]
    for key, fields, status, kind, words in failures:
        with pytest.raises(anthropic.APIStatusError) as raised:
            proxy.anthropic(key).messages.create(**BASE, extra_body=fields)
        body = raised.value.body
        assert (raised.value.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
        assert words in body["error"]["message"]


def test_a_failure_mid_stream(proxy, upstream):
    upstream.script = [piece("Hello"), DIE]
    events = proxy.named_events(PATH, BASE)
    assert (events[-1]["error"]["type"], "message_stop" in json.dumps(events)) == ("api_error", False)
    with pytest.raises(anthropic.APIStatusError, match="closed the connection"):
        list(proxy.anthropic().messages.create(**BASE, stream=True))


def test_either_header_may_hold_the_key(start):
    proxy = start(api_key="key")
    assert [model.id for model in proxy.anthropic("key").models.list()] == ["org/model"]
    assert (
        proxy.fetch(path=PATH, body=BASE, headers={"x-api-key": "other", "Authorization": "Bearer key"}).status == 200
    )
