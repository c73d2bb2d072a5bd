"""`unbraid parse --jsonl` on what chat endpoints sent."""

import json

import pytest

from tests.cli.support import CALL, WEATHER, calls_in, json_lines, unbraid

TOOLS = [{"type": "function", "function": WEATHER}]
REQUEST = {"messages": [{"role": "user", "content": "Hot?"}], "tools": TOOLS}
ZURICH = [("get_weather", {"city": "Zürich"})]
LEAK = {"role": "assistant", "content": CALL}
CHUNKS = [
    {"choices": [{"index": 0, "delta": {"content": CALL[:9]}}]},
    {"choices": [{"index": 0, "delta": {"content": CALL[9:]}, "finish_reason": "stop"}]},
]
STREAM = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in CHUNKS) + "data: [DONE]\r\n\r\n"


def completion(*messages, reason="stop"):
    choices = [{"index": index, "message": each, "finish_reason": reason} for index, each in enumerate(messages)]
    return {"id": "chatcmpl-1", "object": "chat.completion", "choices": choices}


def parsed(arguments, id="a"):
    call = {"id": id, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def parse_log(records, *options):
    return unbraid("parse", "--jsonl", *options, stdin="".join(json.dumps(record) + "\n" for record in records))


def codes_of(result):
    return [problem["code"] for problem in result["problems"]]


SHAPES = {
    "a completion": completion(LEAK) | {"tools": TOOLS},
    "an exchange": {"request": REQUEST, "response": completion(LEAK)},
    "an exchange as text": {"request": json.dumps(REQUEST), "response": json.dumps(completion(LEAK))},
    "a stream": {"request": REQUEST | {"stream": True}, "response": STREAM},
    "chunks": {"tools": TOOLS, "response": CHUNKS},
    "a batch's line": {"request": {"body": REQUEST}, "response": {"status_code": 200, "body": completion(LEAK)}},
    "a choice": {"message": LEAK, "finish_reason": "stop", "tools": TOOLS},
    "a message": LEAK | {"tools": TOOLS},
    "with its conversation": completion(LEAK) | {"tools": TOOLS, "messages": [*REQUEST["messages"], LEAK]},
}


@pytest.mark.parametrize("record", SHAPES.values(), ids=list(SHAPES))
def test_a_leak_is_mended_in_every_shape_of_record(record):
    (result,) = json_lines(parse_log([record | {"user": "ann"}]).stdout)
    assert (calls_in(result["message"]), result["finish_reason"]) == (ZURICH, "tool_calls")
    assert (codes_of(result), result["user"]) == (["call_in_content"], "ann")


def test_a_healthy_completion_keeps_its_message():
    message = parsed('{"zip":"8001"}')
    result = parse_log([completion(message, reason="tool_calls")])
    (record,) = json_lines(result.stdout)
    assert (record["id"], record["message"], record["problems"]) == ("chatcmpl-1", message, [])
    assert result.stderr == "1 record, 1 call\n"


def test_the_summary_counts_each_fault_by_its_code(tmp_path):
    records = [
        completion(LEAK, LEAK),
        completion({"content": "<think>Hm.</think>Hi."}),
        completion(parsed(json.dumps('{"zip": "1"}')), reason="tool_calls"),
        completion(parsed("{}", id=None), reason="tool_calls"),
        {"request": REQUEST, "status": 500, "response": "Oops"},
    ]
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    result = parse_log(records, "--tools", tmp_path / "tools.json", "--summary", "-")
    summary = json_lines(result.stdout)[-1]
    others = dict.fromkeys(["reasoning_in_content", "double_encoded", "missing_id", "http_error"], 1)
    assert (summary["records"], summary["codes"]) == (6, {"call_in_content": 2, **others})
    assert "problems by code: 2 call_in_content, 1 reasoning_in_content, " in result.stderr


def test_without_tools_a_leak_is_counted_and_stays_text():
    result = parse_log([completion(LEAK)] * 2)
    assert [(each["message"], len(each["problems"])) for each in json_lines(result.stdout)] == [(LEAK, 1)] * 2
    assert result.stderr.count("give --tools") == 1


@pytest.mark.parametrize(
    "change", [{"tool_choice": "none"}, {"tools": None}, {"messages": [{"role": "user", "content": f"Say {CALL}"}]}]
)
def test_the_request_rules_a_call_out(change):
    (result,) = json_lines(parse_log([{"request": REQUEST | change, "response": completion(LEAK)}]).stdout)
    assert result["message"] == LEAK


@pytest.mark.parametrize("output", ["pretty", "events", "sse"])
def test_every_output_shows_the_mended_call(output):
    result = parse_log([SHAPES["a stream"]], "-o", output)
    assert {"pretty": "└ complete", "events": '"call_end"', "sse": '"finish_reason": "tool_calls"'}[
        output
    ] in result.stdout


def test_a_call_that_a_host_sent_back_in_an_error_is_mended():
    error = {"error": {"message": "Failed to call a function.", "failed_generation": CALL}}
    exchange = {"request": REQUEST, "response": error}
    results = json_lines(parse_log([exchange | {"status": 400}, exchange, error | {"tools": TOOLS}]).stdout)
    assert [calls_in(result["message"]) for result in results] == [ZURICH] * 3
    assert codes_of(results[0]) == ["call_in_content", "http_error"]


@pytest.mark.parametrize("text", ["analysisHm.assistantfinalFour.", "<thought>Hm.</thought>Four."])
def test_reasoning_that_only_mending_reads(text):
    message = json.loads(unbraid("parse", stdin=text).stdout)
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Four.")


def test_only_a_stream_is_cut_for_lacking_a_finish_reason():
    records = [completion(LEAK, reason=None) | {"tools": TOOLS}, {"tools": TOOLS, "response": CHUNKS[:1]}]
    whole, streamed = json_lines(parse_log(records).stdout)
    assert (whole["finish_reason"], streamed["finish_reason"]) == ("tool_calls", "length")
    assert "missing_finish_reason" in set(codes_of(whole)) & set(codes_of(streamed))


def test_a_lone_chunk_is_a_bad_line_that_says_what_to_do():
    result = parse_log(CHUNKS[:1])
    assert (result.exit_code, "one chunk of a stream" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps(completion(LEAK), indent=2), "read as a chat completion"),
        (STREAM, "read as a chat completion"),
        ('get_weather{"zip": "8001"}', "special tokens were lost"),
    ],
    ids=["whole", "streamed", "stripped"],
)
def test_one_reply_of_an_endpoint_needs_no_log(tmp_path, text, said):
    (tmp_path / "request.json").write_text(json.dumps(REQUEST))
    result = unbraid("parse", "--tools", tmp_path / "request.json", stdin=text)
    assert [name for name, _ in calls_in(json.loads(result.stdout))] == ["get_weather"]
    assert said in result.stderr
