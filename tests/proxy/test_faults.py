"""Upstreams and clients that fail."""

import itertools
import json
import socket
import time
from contextlib import closing

import openai
import pytest
from aiohttp import web

from tests.proxy.fake_upstream import DIE, DONE, HANG, FakeUpstream, answer, event, piece, pieces, refusal
from tests.proxy.rig import PATIENCE, QUESTION, TOOLS, calls_of, hermes_call, wait_until

pytestmark = pytest.mark.usefixtures("without_processes")

# A natural stop here would be repaired into a call about the wrong city.
HALF_CALL = "<tool_call>\n<function=get_weather>\n<parameter=city>\nNew\n</parameter>\n"


def arguments_in(chunks):
    deltas = (choice["delta"] for chunk in chunks for choice in chunk["choices"])
    return "".join(call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ()))


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, '{"error": {"message": "No room.", "type": "BadRequestError", "code": 400}}'),
        (404, '{"object": "error", "message": "No room."}'),
        (422, '{"detail": "No room."}'),
        (403, '{"error": "No room."}'),
        (503, "No room.\n"),
    ],
)
def test_an_error_keeps_its_status_and_message(proxy, upstream, stream, status, body):
    upstream.script = web.Response(status=status, text=body)
    assert proxy.error(status, stream=stream)["message"] == "No room."
    assert len(upstream.bodies) == 1
    assert proxy.metric('unbraid_upstream_errors_total{kind="reported"}') == 1


def test_retry_after_is_passed_on(proxy, upstream):
    upstream.script = refusal(429, "Slow down.", **{"Retry-After": "7"})
    assert proxy.post().headers["Retry-After"] == "7"


def test_an_error_as_the_first_event_gets_a_status(proxy, upstream, stream):
    upstream.script = [event({"error": {"message": "No room.", "code": 400}}), DONE]
    assert proxy.error(400, stream=stream)["message"] == "No room."


def test_an_upstream_that_is_down(start, stream):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        proxy = start(upstream=f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1")
        assert proxy.error(502, stream=stream)["message"] == "the upstream cannot be reached: Connection refused"
        assert proxy.fetch("GET", "/health").status == 200


@pytest.mark.parametrize(
    ("steps", "status", "code"),
    [([HANG], 504, "stalled"), ([b": hello\n\n", HANG], 504, "stalled"), ([DIE], 502, "disconnected")],
)
def test_a_failure_before_any_text_has_a_status(start, upstream, steps, status, code):
    upstream.script = steps
    proxy = start(timeout=1 if code == "stalled" else PATIENCE)
    assert proxy.error(status, stream=True)["code"] == f"upstream_{code}"


def test_comments_alone_are_a_stall(start, upstream):
    upstream.script = itertools.repeat(b": still here\n\n")
    assert start(timeout=1).error(504)["code"] == "upstream_stalled"
    assert upstream.cancelled.wait(PATIENCE)


@pytest.mark.parametrize(
    ("prompt", "waiting"),
    [
        ("word " * 20_000, [0.7]),
        ("word " * 20_000, [piece(""), 0.7]),
        ("Hi", [step for read in range(7) for step in (b": keepalive %d/7\n\n" % read, 0.1)]),
        ("Hi", [event({"prompt_progress": {"total": 9}}), 0.1] * 7),
    ],
    ids=["in silence", "after one report", "as mlx-lm reports", "as llama-server reports"],
)
def test_a_server_that_is_reading_the_prompt_has_not_stalled(start, upstream, prompt, waiting):
    upstream.script = [*waiting, *answer("Done.")]
    assert start(timeout=0.5).choice(messages=[{"role": "user", "content": prompt}])["message"]["content"] == "Done."


def test_a_long_prompt_does_not_excuse_a_stall_in_the_answer(start, upstream):
    upstream.script = [piece("Hi"), HANG]
    error = start(timeout=0.5).error(504, messages=[{"role": "user", "content": "word " * 200_000}])
    assert error["message"] == "the upstream sent nothing for 0.5 seconds"


@pytest.mark.parametrize("member", ["delta", "message"])
def test_a_reply_with_no_text_field_is_no_success(proxy, upstream, stream, member):
    upstream.script = [event({"choices": [{member: {"content": "Hi"}, "finish_reason": "stop"}]}), DONE]
    assert "no `text` field" in proxy.error(502, stream=stream)["message"]
    upstream.script = answer("")
    assert proxy.choice(stream)["finish_reason"] == "stop"


FAILURES = {
    "dies": ([DIE], 502, "closed the connection"),
    "dies within an event": ([piece("", "stop")[:-2], DIE], 502, "closed the connection"),
    "ends without a reason": ([], 502, "before choice 0 finished"),
    "ends within an event": ([piece("", "stop")[:-1]], 502, "before choice 0 finished"),
    "says done without a reason": ([DONE], 502, "before choice 0 finished"),
    "aborts": ([piece("", "abort"), DONE], 502, "'abort'"),
    "reports": ([event({"error": {"message": "Out of memory.", "code": 500}}), DONE], 500, "Out of memory."),
    "sends no json": ([b"data: <html>\n\n", piece("", "stop")], 502, "not a text completion"),
    "sends another choice": ([piece("x", index=4)], 502, "choice 4"),
    "stalls": ([HANG], 504, "sent nothing for 1 seconds"),
}


@pytest.mark.parametrize(("steps", "status", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_mid_stream_is_an_error_and_completes_no_call(start, upstream, steps, status, message):
    upstream.script = [b"".join(pieces(HALF_CALL)), *steps]
    proxy = start("qwen3_coder", hold=0, timeout=1 if HANG in steps else PATIENCE)
    assert message in proxy.error(status, tools=TOOLS)["message"]

    *chunks, last = proxy.events(tools=TOOLS)
    assert message in last["error"]["message"]
    assert arguments_in(chunks).startswith('{"city"')
    with pytest.raises(ValueError):
        json.loads(arguments_in(chunks))
    assert not any(choice["finish_reason"] for chunk in chunks for choice in chunk["choices"])
    assert proxy.metric('unbraid_problems_total{kind="truncated"}') == 2
    assert proxy.metric(f'unbraid_requests_total{{status="{status}"}}') == 2


def test_the_official_client_raises_mid_stream(proxy, upstream):
    upstream.script = [piece("Hello"), DIE]
    chunks = proxy.openai().chat.completions.create(model="any", messages=QUESTION, stream=True)
    with pytest.raises(openai.APIError, match="closed the connection"):
        list(chunks)


def test_an_upstream_that_ignores_n(proxy):
    assert "choice 1" in proxy.error(502, n=2)["message"]


@pytest.mark.parametrize("ending", [[], [DIE]])
def test_a_finished_answer_needs_no_done(proxy, upstream, stream, ending):
    upstream.script = [piece("Hi", "stop"), *ending]
    assert proxy.choice(stream)["message"]["content"] == "Hi"


@pytest.mark.parametrize(
    ("fields", "text", "evidence", "whole"),
    [
        ({}, "", {}, True),
        ({"stop": " York"}, "", {}, True),
        ({}, "", {"stop_reason": " York"}, False),
        ({}, "", {"matched_stop": " York"}, False),
        ({"stop_token_ids": [9]}, "", {"matched_stop": 2}, True),
        ({"stop_token_ids": [9]}, "", {"stop_reason": None}, True),
        ({"stop_token_ids": [9]}, "", {"stop_reason": 9}, False),
        ({"stop_token_ids": [9]}, "<|im_end|>", {}, True),
        ({"stop_token_ids": [9]}, "", {}, False),
    ],
)
def test_only_the_models_own_stop_completes_a_call(start, upstream, stream, fields, text, evidence, whole):
    upstream.script = answer(HALF_CALL + text, **evidence)
    choice = start("qwen3_coder").choice(stream, tools=TOOLS, **fields)
    expected = ([("get_weather", {"city": "New"})], "tool_calls") if whole else ([], "stop")
    assert (calls_of(choice), choice["finish_reason"]) == expected


@pytest.mark.parametrize(
    ("format", "text"),
    [("hermes", hermes_call()), ("llama3_json", '{"name": "get_weather", "parameters": {"city": "Zürich"}}')],
)
def test_a_whole_call_outlives_a_stop_string(start, upstream, format, text):
    upstream.script = text
    choice = start(format).choice(tools=TOOLS, stop="Observation:")
    assert (calls_of(choice), choice["finish_reason"]) == ([("get_weather", {"city": "Zürich"})], "tool_calls")


def test_a_stream_in_single_bytes_with_crlf_and_comments(proxy, upstream, stream):
    sent = b"\xef\xbb\xbf" + b": hi\r\n".join(answer("Grüße 🚀")).replace(b"\n\n", b"\r\n\r\n")
    upstream.script = [sent[at : at + 1] for at in range(len(sent))]
    assert proxy.choice(stream)["message"]["content"] == "Grüße 🚀"


def test_characters_that_the_upstream_breaks(proxy, upstream, stream):
    texts = [rb"\ud83d", rb"\ude80", b"\xff", rb"\ud83d!"]
    upstream.script = [*(b'data: {"choices": [{"text": "%b"}]}\n\n' % text for text in texts), piece("", "stop")]
    assert proxy.choice(stream)["message"]["content"] == "🚀\ufffd\ufffd!"


def test_a_redirect_is_not_followed(listen, proxy, upstream):
    elsewhere = FakeUpstream()
    location = f"http://127.0.0.1:{listen(lambda: elsewhere.app)}/v1/completions"
    upstream.script = web.Response(status=307, headers={"Location": location})
    assert proxy.error(502)["code"] == "upstream_redirected"
    assert not elsewhere.bodies


@pytest.mark.parametrize("steps", [[HANG], [piece("Hi"), HANG]], ids=["before any text", "mid-stream"])
def test_a_client_that_leaves_cancels_the_upstream(proxy, upstream, stream, steps):
    upstream.script = steps
    with closing(proxy.begin(stream=stream)):
        wait_until(lambda: upstream.bodies and (upstream.bytes_sent or steps == [HANG]))
    assert upstream.cancelled.wait(PATIENCE)
    wait_until(lambda: proxy.metric('unbraid_requests_total{status="499"}') == 1)
    assert proxy.metric("unbraid_requests_in_flight") == 0


def test_a_slow_client_holds_the_upstream_back_and_loses_nothing(proxy, upstream):
    text, count = "x" * 16_000, 4000
    upstream.script = itertools.chain(itertools.repeat(piece(text), count), answer(""))
    with closing(proxy.begin(stream=True)) as connection:
        response, sent = connection.getresponse(), 0
        while sent != (sent := upstream.bytes_sent):
            time.sleep(0.3)
        assert sent < count * len(text) * 0.75  # The system's own buffers take up many megabytes.
        assert response.read().count(text.encode()) == count


def test_a_client_that_never_reads_is_dropped(start, upstream):
    upstream.script = itertools.repeat(piece("x" * 16_000))
    with closing(start(timeout=1).begin(stream=True)):
        assert upstream.cancelled.wait(PATIENCE)


def test_a_body_that_never_arrives(start):
    with closing(start(timeout=0.2).send(body=b"{", headers={"Content-Length": "100"})) as connection:
        assert connection.getresponse().status == 408


def test_a_fault_of_ours_is_a_500_and_logs_no_text(proxy, upstream, monkeypatch, caplog):
    def fail(self, text):
        raise KeyError(text)

    monkeypatch.setattr("unbraid.serving.output.Output.feed", fail)
    upstream.script = [piece("private"), HANG]
    assert proxy.error(500)["type"] == "server_error"
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text
    assert upstream.cancelled.wait(PATIENCE)
