"""OpenAI's Responses protocol. Every reply is validated against the official client's types."""

import json

import openai
import pytest
from openai.types.responses import CompactedResponse, Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.proxy.fake_upstream import DIE, DONE, answer, event, piece, pieces
from tests.proxy.rig import TOOLS, hermes_call
from unbraid.proxy.protocols.responses import Responses

PATH = "/v1/responses"
FUNCTIONS = [{"type": "function", "strict": False, **tool["function"]} for tool in TOOLS]
ASKED = {"role": "user", "content": "What is the weather in Zürich?"}
_EVENT = TypeAdapter(ResponseStreamEvent)


def checked_events(proxy, **fields):
    events = proxy.named_events(PATH, {"model": "any", "input": [ASKED], **fields})
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for each in events:
        _EVENT.validate_python(each)
    return events


def respond(proxy, stream=False, **fields):
    """The response as a dict. What a stream sent piece by piece must add up to it."""
    if not stream:
        reply = proxy.fetch(path=PATH, body={"model": "any", "input": [ASKED], **fields})
        assert reply.status == 200, reply.text
        Response.model_validate_json(reply.text)
        return json.loads(reply.text)
    events = checked_events(proxy, **fields)
    response = events[-1]["response"]
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", f"response.{response['status']}")
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == response["output"]
    for item in response["output"]:
        if item["type"] in ("tool_search_call", "shell_call", "apply_patch_call", "compaction"):
            continue  # Sent whole.
        deltas = [event["delta"] for event in events if "delta" in event and event["item_id"] == item["id"]]
        assert "".join(deltas) == text_of(item)
    return response


def text_of(item):
    return item["content"][0]["text"] if "content" in item else item.get("input", item.get("arguments"))


def outline(response):
    return [(item["type"], text_of(item)) for item in response["output"]]


def test_reasoning_answer_and_calls(proxy, upstream, stream):
    upstream.script = f"<think>\nHm.\n</think>\n\nOne moment.\n{hermes_call()}\n{hermes_call('get_time', city='Rome')}"
    response = respond(proxy, stream, tools=FUNCTIONS, instructions="Be brief.")
    assert outline(response) == [
        ("reasoning", "Hm."),
        ("message", "One moment."),
        ("function_call", '{"city": "Zürich"}'),
        ("function_call", '{"city": "Rome"}'),
    ]
    assert [item.get("name") for item in response["output"][2:]] == ["get_weather", "get_time"]
    assert (response["status"], response["tools"], response["instructions"]) == ("completed", FUNCTIONS, "Be brief.")
    assert [response["usage"][f"{kind}_tokens"] for kind in ("input", "output", "total")] == [7, 5, 12]


def test_a_conversation_gets_the_prompt_that_it_gets_as_chat(proxy, upstream):
    upstream.script = f"<think>\nHm.\n</think>\n\nOne moment.\n{hermes_call()}\n{hermes_call('get_time')}"
    client = proxy.openai()
    with client.responses.stream(model="any", input=[ASKED], tools=FUNCTIONS) as events:
        output = events.get_final_response().output
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": call.name} for call in output[2:]]
    client.responses.create(model="any", instructions="Be brief.", input=[ASKED, *output, *results], tools=FUNCTIONS)

    message = proxy.choice(tools=TOOLS)["message"]
    answers = [{"role": "tool", "content": call["function"]["name"]} for call in message["tool_calls"]]
    proxy.complete(messages=[{"role": "system", "content": "Be brief."}, ASKED, message, *answers], tools=TOOLS)
    assert upstream.bodies[1]["prompt"] == upstream.body["prompt"]


def test_a_cut_or_broken_call_is_no_item(proxy, upstream, stream):
    call = hermes_call(city="x" * 400)
    upstream.script = answer(f"Now.\n{call[:350]}", "length")
    response = respond(proxy, stream, tools=FUNCTIONS)
    assert (outline(response), response["status"]) == ([("message", "Now.")], "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    upstream.script = call.replace('"}}', '" x}}')
    assert outline(respond(proxy, stream, tools=FUNCTIONS)) == [("message", upstream.script)]


def test_with_a_hold_a_withdrawn_call_is_spoiled_and_left_out_of_the_response(start, upstream):
    upstream.script = answer(hermes_call(city="x" * 400)[:350], "length")
    events = checked_events(start(hold=0), tools=FUNCTIONS)
    (item,) = (event["item"] for event in events if event["type"] == "response.output_item.done")
    assert (item["status"], item["arguments"][-4:], events[-1]["response"]["output"]) == ("incomplete", 'x",]', [])


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": list(tools)}


def test_functions_in_namespaces(proxy, upstream, stream):
    tools = [namespace("sky", *FUNCTIONS), namespace("almanac", FUNCTIONS[0])]
    upstream.script = hermes_call("get_time") + hermes_call("almanac__get_weather")
    output = respond(proxy, stream, tools=tools)["output"]
    assert [(item["namespace"], item["name"]) for item in output] == [("sky", "get_time"), ("almanac", "get_weather")]
    assert "About almanac." in upstream.body["prompt"]

    choice = {"type": "function", "namespace": "sky", "name": "get_weather"}
    proxy.fetch(path=PATH, body={"input": [ASKED, *output], "tools": tools, "tool_choice": choice})
    assert hermes_call("almanac__get_weather") in upstream.body["prompt"]
    assert upstream.body["prompt"].endswith('{"name": "sky__get_weather", "arguments":')


def test_a_custom_tool_takes_text(proxy, upstream, stream):
    patch = '*** Begin Patch\n+print("hi")\n'
    tool = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: x"},
    }
    upstream.script = hermes_call("patch", input=7) + hermes_call("patch", input=patch)
    response = respond(proxy, stream, tools=[tool])
    assert outline(response) == [("custom_tool_call", patch)]
    assert "start: x" in upstream.body["prompt"]

    (call,) = response["output"]
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Applied."}
    respond(proxy, input=[ASKED, call, result], tools=[tool])
    assert f"{hermes_call('patch', input=patch)}<|im_end|>\n<|im_start|>tool\nApplied." in upstream.body["prompt"]


def test_tools_that_the_conversation_brings(proxy, upstream, stream):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    upstream.script = hermes_call("tool_search", query="sky")
    (call,) = respond(proxy, stream, tools=[search])["output"]
    assert (call["type"], call["execution"], call["arguments"]) == ("tool_search_call", "client", {"query": "sky"})

    found = {"type": "tool_search_output", "call_id": call["call_id"], "tools": [namespace("sky", FUNCTIONS[0])]}
    more = {"type": "additional_tools", "role": "developer", "tools": FUNCTIONS[1:]}
    upstream.script = hermes_call() + hermes_call("get_time")
    output = respond(proxy, stream, input=[more, ASKED, call, found], tools=[search])["output"]
    assert [(item.get("namespace"), item["name"]) for item in output] == [("sky", "get_weather"), (None, "get_time")]
    assert "can now be called: get_weather" in upstream.body["prompt"]


def read(**fields):
    return Responses().read(json.dumps(fields).encode())


def update(**settings):
    return {"type": "configuration_update", **settings}


WEATHER = {"type": "function", "name": "get_weather"}
SKY = {"type": "namespace", "name": "sky"}


@pytest.mark.parametrize(
    ("changes", "offered"),
    [
        ([{"remove": [WEATHER]}], ["get_time", "shell"]),
        ([{"remove": [SKY, {"type": "shell"}]}], ["get_weather"]),
        ([{"remove": [{"type": "function", "name": "get_time", "namespace": "sky"}]}], ["get_weather", "shell"]),
        ([{"remove": [WEATHER, SKY]}, {"add": [{"reference": SKY}]}], ["get_time", "shell"]),
        ([{"replace": [{"reference": WEATHER}, {"definition": {"name": "new"}}]}], ["get_weather", "new"]),
        ([{"replace": []}, {"add": [{"definition": WEATHER}]}], ["get_weather"]),
    ],
)
def test_an_update_changes_the_tools(changes, offered):
    tools = [FUNCTIONS[0], namespace("sky", FUNCTIONS[1]), {"type": "shell"}]
    request = read(tools=tools, input=[ASKED, *(update(tools=change) for change in changes)])
    assert [tool["function"]["name"] for tool in request.tools] == offered


def test_a_removed_tool_is_not_called(proxy, upstream):
    upstream.script = hermes_call() + hermes_call("get_time")
    output = respond(proxy, tools=FUNCTIONS, input=[ASKED, update(tools={"remove": [WEATHER]})])["output"]
    assert [item["name"] for item in output if item["type"] == "function_call"] == ["get_time"]


def test_an_update_changes_the_effort_and_the_answers_format():
    json_text = {"format": {"type": "json_schema", "name": "a", "schema": {"type": "array"}}}
    items = [update(reasoning={"effort": "low"}), ASKED, update(text=json_text, reasoning={})]
    request = read(input=items, reasoning={"effort": "high"})
    assert (request.reasoning_effort, request.answer_schema) == ("low", {"type": "array"})
    assert read(input=[ASKED, update(text={"format": {"type": "text"}})], text=json_text).answer_schema is None


def test_a_local_shell_and_patches_are_the_clients_tools(proxy, upstream, stream):
    skill = {"name": "maps", "description": "Draws maps.", "path": "skills/maps"}
    tools = [{"type": "shell", "environment": {"type": "local", "skills": [skill]}}, {"type": "apply_patch"}]
    operation = {"type": "create_file", "path": "a.txt", "diff": "+Hi"}
    calls = [hermes_call("shell", commands=["ls", "sleep 9"]), hermes_call("apply_patch", **operation)]
    upstream.script = hermes_call("shell", command="ls") + "".join(calls)
    shell, patch = respond(proxy, stream, tools=tools)["output"]
    assert (shell["action"], patch["operation"]) == ({"commands": ["ls", "sleep 9"]}, operation)
    assert "skills/maps" in upstream.body["prompt"]

    outputs = [
        {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}},
        {"stdout": "", "stderr": "Killed", "outcome": {"type": "timeout"}},
    ]
    results = [
        {"type": "shell_call_output", "call_id": shell["call_id"], "output": outputs},
        {"type": "apply_patch_call_output", "call_id": patch["call_id"], "status": "failed", "output": "It exists."},
    ]
    shell["action"]["timeout_ms"] = None
    respond(proxy, input=[ASKED, shell, patch, *results], tools=tools)
    shown = [*calls, "a.txt\n[exit code 0]\n\n[stderr]\nKilled\n[timed out]", "Error: the patch failed. It exists."]
    assert [text for text in shown if text not in upstream.body["prompt"]] == []


def test_a_shell_can_be_chosen_unless_it_is_the_vendors():
    assert read(input="Hi", tools=[{"type": "shell"}], tool_choice={"type": "shell"}).policy.only == ("shell",)
    assert not read(input="Hi", tools=[{"type": "shell", "environment": {"type": "container_auto"}}]).tools


def test_text_before_a_call_is_commentary(proxy, upstream, stream):
    for script, phase in ((f"One moment.\n{hermes_call()}", "commentary"), ("Sunny.", "final_answer")):
        upstream.script = script
        assert respond(proxy, stream, tools=FUNCTIONS)["output"][0]["phase"] == phase


def test_instructions_alone_and_reasoning_as_a_part():
    assert read(instructions="Say hi.").messages == [{"role": "system", "content": "Say hi."}]
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "output_text", "text": "Yes."}]
    (message,) = read(input=[{"role": "assistant", "content": parts}]).messages
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Yes.")


def test_a_summary_replaces_the_conversation_but_not_its_settings(proxy, upstream, stream):
    rule = {"role": "developer", "content": "Be brief."}
    items = [rule, update(tools={"remove": [WEATHER]}), ASKED, {"role": "assistant", "content": "Rain at nine."}]
    upstream.script = "<think>\nHm.\n</think>\n\nIt rained."
    (item,) = respond(proxy, stream, input=[*items, {"type": "compaction_trigger"}], tools=FUNCTIONS)["output"]
    assert [text in upstream.body["prompt"] for text in ("Rain at nine.", "summary")] == [True, True]

    summary = {"role": "user", "content": "The conversation so far has been summarized:\n\nIt rained."}
    for earlier, retained in (([], [rule]), (items, [rule, ASKED])):
        request = read(input=[*earlier, item, ASKED], tools=FUNCTIONS)
        assert (request.messages, request.tools) == ([*retained, summary, ASKED], TOOLS[1:])


def test_the_routes_that_compact_and_count(proxy, upstream):
    client = proxy.openai().responses
    upstream.script = "It rained."
    compacted = client.compact(model="any", input=[ASKED, {"role": "assistant", "content": "Rain. " * 100}])
    CompactedResponse.model_validate(compacted.to_dict())
    client.create(model="any", input=[*compacted.output, ASKED])
    assert ["It rained." in upstream.body["prompt"], "Rain. " in upstream.body["prompt"]] == [True, False]
    counts = [client.input_tokens.count(model="any", input=items).input_tokens for items in ([ASKED], [ASKED] * 9)]
    assert 0 < counts[0] < counts[1]


def test_half_a_summary_is_an_error(proxy, upstream):
    upstream.script = answer("It ra", "length")
    failed = proxy.fetch(path=PATH, body={"input": [ASKED, {"type": "compaction_trigger"}]})
    assert (failed.status, json.loads(failed.text)["error"]["code"]) == (502, "compaction_failed")


def test_what_cannot_be_shown_is_left_out_and_logged_once(proxy, upstream, caplog):
    items = [
        {"role": "user", "content": [{"type": "input_image", "image_url": "data:,AAAA"}]},
        {"type": "item_reference", "id": "rs_1"},
        {"id": "rs_2"},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "function_call", "call_id": "a", "name": "get_time", "arguments": '{"city": "Os"]'},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_file", "file_data": "AAAA"}]},
    ]
    hints = {"store": True, "text": {"verbosity": "low"}, "context_management": [], "truncation": "auto"}
    for _ in range(2):
        respond(proxy, input=items, tools=[*FUNCTIONS, {"type": "web_search"}], **hints)
    prompt = upstream.body["prompt"]
    assert [text in prompt for text in ("[A picture", "[A file", "AAAA", "web_search")] == [True, True, False, False]
    logged = ["'web_search' are left out", "'web_search_call'", "`item_reference`", "a picture", "`store`", "verbosity"]
    assert [caplog.text.count(text) for text in logged] == [1] * len(logged)


def test_options_reach_the_upstream(start, upstream):
    upstream.script = answer('{"a": 1}')
    schema = {"type": "object", "required": ["a"]}
    text = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
    proxy = start(upstream_kind="vllm")
    respond(proxy, input="Hi", text=text, max_output_tokens=9, temperature=0, reasoning={"effort": "high"})
    assert upstream.body.items() >= {"max_tokens": 9, "temperature": 0}.items()
    assert upstream.body["response_format"]["json_schema"]["schema"] == schema
    assert upstream.body["prompt"].endswith("user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")


REFUSED = [
    ("previous_response_id", {"previous_response_id": "resp_1"}),
    ("conversation", {"conversation": "conv_1"}),
    ("background", {"background": True}),
    ("prompt", {"prompt": {"id": "pmpt_1"}}),
    ("top_logprobs", {"top_logprobs": 21}),
    ("input", {"input": None}),
    ("input", {"input": []}),
    ("input[0]", {"input": [{"type": "compaction_trigger"}, ASKED]}),
    ("input[0].tools.add[0]", {"input": [{"type": "configuration_update", "tools": {"add": [{}]}}, ASKED]}),
    ("input[0].role", {"input": [{"role": "tool", "content": "Hi"}]}),
    ("tools[0].name", {"tools": [{"type": "function"}]}),
    ("tool_choice", {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}),
]


def test_what_cannot_be_honoured_is_refused_by_name(proxy, upstream):
    errors = []
    for _, fields in REFUSED:
        with pytest.raises(openai.BadRequestError) as raised:
            proxy.openai().responses.create(model="any", input="Hi", extra_body=fields)
        errors.append(raised.value)
    assert [error.param for error in errors] == [param for param, _ in REFUSED]
    assert "send the whole conversation" in errors[0].message
    assert not upstream.bodies


def test_a_failure_mid_stream(proxy, upstream):
    upstream.script = [b"".join(pieces(f"Now.\n{hermes_call()[:-20]}")), DIE]
    *_, error, failed = events = checked_events(proxy, tools=FUNCTIONS)
    assert (error["code"], failed["type"]) == ("upstream_disconnected", "response.failed")
    assert "function_call" not in json.dumps(events)
    with pytest.raises(openai.APIError, match="closed the connection"):
        list(proxy.openai().responses.create(model="any", input="Hi", stream=True))


def test_characters_that_the_upstream_breaks(proxy, upstream, stream):
    texts = [rb"\ud83d", rb"\ude80", rb"\ud83d"]
    upstream.script = [*(b'data: {"choices": [{"text": "%b"}]}\n\n' % text for text in texts), piece("", "stop")]
    assert outline(respond(proxy, stream)) == [("message", "🚀\ufffd")]


def test_cached_tokens(proxy, upstream):
    usage = {"prompt_tokens": 7, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}
    upstream.script = [piece("Hi", "stop"), event({"choices": [], "usage": usage}), DONE]
    assert respond(proxy)["usage"]["input_tokens_details"]["cached_tokens"] == 4


@pytest.mark.parametrize(
    ("tokens", "of_answer"),
    [
        (["<think>", "It", "</think>", "\n\n", "It", " is", " <", "3", " \n", hermes_call()], ["It", " is", " <", "3"]),
        (["</", "x>", " a\n", "\nb"], ["</", "x>", " a\n", "\nb"]),
    ],
)
def test_the_answer_has_the_log_probabilities_of_its_own_tokens(proxy, upstream, stream, tokens, of_answer):
    def sampled(token):
        return piece(token, logprobs={"tokens": [token], "token_logprobs": [-0.5], "top_logprobs": [{token: -0.5}]})

    upstream.script = [*map(sampled, tokens), piece("", "stop"), DONE]
    fields = {"tools": FUNCTIONS, "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    (part,) = next(item for item in respond(proxy, stream, **fields)["output"] if item["type"] == "message")["content"]
    assert ([each["token"] for each in part["logprobs"]], upstream.body["logprobs"]) == (of_answer, 2)
    deltas = [each for each in checked_events(proxy, **fields) if each["type"] == "response.output_text.delta"]
    assert [token for delta in deltas for token in delta["logprobs"]] == part["logprobs"]
