"""What comes back when nothing goes wrong."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from aiohttp import web

from tests.proxy.fake_upstream import DONE, USAGE, answer, event, piece, pieces
from tests.proxy.rig import QUESTION, TOOLS, calls_of, hermes_call, tool, wait_until


def test_reasoning_answer_and_calls(proxy, upstream, stream):
    upstream.script = f"<think>\nHm.\n</think>\n\nOne moment.\n{hermes_call()}\n{hermes_call('get_time')}"
    completion = proxy.complete(stream, tools=TOOLS)
    (choice,) = completion["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("Hm.", "One moment.")
    assert calls_of(choice) == [("get_weather", {"city": "Zürich"}), ("get_time", {"city": "Zürich"})]
    assert (choice["finish_reason"], completion["model"]) == ("tool_calls", "any")
    assert completion["usage"].items() >= USAGE.items()


def test_reasoning_that_the_template_opens(proxy, upstream, stream):
    upstream.script = answer("Hm.\n</think>\n\nYes.")
    message = proxy.choice(stream, chat_template_kwargs={"enable_thinking": True})["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Yes.")


@pytest.mark.parametrize("fields", [{}, {"tools": []}, {"tools": TOOLS, "tool_choice": "none"}])
def test_without_tools_markup_is_content(proxy, upstream, stream, fields):
    upstream.script = hermes_call()
    choice = proxy.choice(stream, **fields)
    assert (choice["message"]["content"], calls_of(choice), choice["finish_reason"]) == (hermes_call(), [], "stop")
    assert "get_weather" not in upstream.body["prompt"]


def test_usage_is_streamed_only_when_asked_for(proxy):
    assert all(chunk["choices"] and "usage" not in chunk for chunk in proxy.events()[:-1])
    *chunks, last, _ = proxy.events(stream_options={"include_usage": True})
    assert (last["choices"], last["usage"], last["id"]) == ([], USAGE, chunks[0]["id"])


def test_choices_that_interleave_stay_apart(proxy, upstream, stream):
    both = zip(pieces(hermes_call(city="Oslo"), 0), pieces(hermes_call(city="Rome"), 1), strict=True)
    upstream.script = [*(step for pair in both for step in pair), piece("", "length", 1), piece("", "stop", 0), DONE]
    first, second = proxy.complete(stream, tools=TOOLS, n=2)["choices"]
    assert upstream.body["n"] == 2
    assert (calls_of(first), first["finish_reason"]) == ([("get_weather", {"city": "Oslo"})], "tool_calls")
    assert (calls_of(second), second["finish_reason"]) == ([("get_weather", {"city": "Rome"})], "length")


def test_choices_may_begin_in_any_order(proxy, upstream):
    upstream.script = [piece("Two", "stop", 2), piece("", "stop", 0), piece("One", "stop", 1), DONE]
    messages = [choice["message"] for choice in proxy.complete(True, n=3)["choices"]]
    assert [message["content"] for message in messages] == [None, "One", "Two"]
    assert {message["role"] for message in messages} == {"assistant"}


def test_usage_that_comes_for_each_choice_is_added_up(proxy, upstream):
    ends = [{"choices": [{"index": index, "text": "Hi", "finish_reason": "stop"}], "usage": USAGE} for index in (1, 0)]
    upstream.script = [*map(event, ends), DONE]
    usage = proxy.complete(n=2)["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (7, 10, 17)


def test_an_upstream_that_does_not_stream(proxy, upstream, stream):
    upstream.script = web.json_response({"choices": [{"text": hermes_call(), "finish_reason": "stop"}], "usage": USAGE})
    assert calls_of(proxy.choice(stream, tools=TOOLS)) == [("get_weather", {"city": "Zürich"})]


def test_the_templates_own_stop_token_is_markup(start, upstream):
    upstream.script = "Hello.<|over|>"
    assert start(tokens={"eos_token": "<|over|>"}).choice()["message"]["content"] == "Hello."


@pytest.mark.parametrize(("given", "reported"), [("eos", "stop"), ("repetition", "length"), ("content_filter",) * 2])
def test_finish_reasons_are_openais(proxy, upstream, stream, given, reported):
    upstream.script = answer("Hi", given)
    assert proxy.choice(stream)["finish_reason"] == reported


def test_a_long_call_streams_before_it_ends(proxy, upstream):
    go_on, call = threading.Event(), hermes_call(city="x" * 400)
    upstream.script = [*pieces(call[:350]), go_on, *answer(call[350:])]
    with closing(proxy.begin(stream=True, tools=TOOLS)) as connection:
        response = connection.getresponse()
        assert json.loads(response.readline()[6:])["choices"][0]["delta"]["tool_calls"][0]["function"]["name"]
        go_on.set()
        assert response.read().endswith(DONE)


@pytest.mark.parametrize(
    ("path", "body", "sign"),
    [
        ("/v1/chat/completions", {"messages": QUESTION, "tools": TOOLS}, b": waiting\n"),
        ("/v1/responses", {"input": "Hi", "tools": [{"name": "get_weather"}]}, b"event: response.in_progress\n"),
        ("/v1/messages", {"messages": QUESTION, "tools": [{"name": "get_weather"}]}, b"event: ping\n"),
    ],
    ids=["chat", "responses", "messages"],
)
@pytest.mark.parametrize("sent", [0, 30], ids=["while the prompt is read", "while a call is held"])
def test_a_waiting_stream_is_kept_alive(start, upstream, monkeypatch, path, body, sign, sent):
    monkeypatch.setattr("unbraid.proxy.relay._QUIET_SECONDS", 0.01)
    upstream.script = [*pieces(hermes_call()[:sent]), go_on := threading.Event(), *answer(hermes_call()[sent:])]
    with closing(start(hold=None).send(path=path, body={**body, "stream": True})) as connection:
        response = connection.getresponse()
        assert len(list(itertools.islice(filter(sign.__eq__, response), 3))) == 3
        go_on.set()
        assert "Zürich".encode() in response.read()


def test_with_a_strict_tool_only_whole_calls_stream(proxy, upstream):
    upstream.script = answer(hermes_call(city="x" * 400)[:350], "length")
    assert "tool_calls" not in str(proxy.events(tools=[tool("get_weather", strict=True)]))
    assert "tool_calls" in str(proxy.events(tools=TOOLS))


def test_a_short_broken_call_never_starts(proxy, upstream):
    upstream.script = '<tool_call>\n{"name": "get_weather", "arguments": {"city": Oslo}}\n</tool_call>'
    choice = proxy.choice(True, tools=TOOLS)
    assert (calls_of(choice), choice["message"]["content"]) == ([], upstream.script)


def test_concurrent_streams_do_not_cross(proxy, upstream):
    all_here = threading.Event()
    upstream.script = lambda body: [all_here, *answer(hermes_call(city=body["user"]))]
    with ThreadPoolExecutor(16) as pool:
        choices = pool.map(lambda number: proxy.choice(True, tools=TOOLS, user=str(number)), range(16))
        wait_until(lambda: len(upstream.bodies) == 16)
        all_here.set()
        assert [calls_of(choice) for choice in choices] == [[("get_weather", {"city": str(n)})] for n in range(16)]


def test_metrics_count_calls_and_problems_by_kind(proxy, upstream):
    assert proxy.metric('unbraid_problems_total{kind="malformed"}') == 0
    upstream.script = hermes_call() + hermes_call("other") + "<tool_call>\n{]\n</tool_call>"
    proxy.complete(tools=TOOLS)
    upstream.script = answer(hermes_call()[:40], "length")
    proxy.complete(tools=TOOLS)
    proxy.error(400, n=0)
    expected = {
        "tool_calls_total": 2,
        'problems_total{kind="malformed"}': 1,
        'problems_total{kind="unknown_tool"}': 1,
        'problems_total{kind="truncated"}': 1,
        'choices_total{finish_reason="length"}': 1,
        'requests_total{status="200"}': 2,
        'requests_total{status="400"}': 1,
        'tokens_total{kind="completion"}': 10,
        "requests_in_flight": 0,
    }
    assert {name: proxy.metric(f"unbraid_{name}") for name in expected} == expected


def test_the_small_routes(proxy):
    assert [model.id for model in proxy.openai().models.list()] == ["org/model"]
    assert proxy.openai().models.retrieve("org/model").id == "org/model"
    assert proxy.fetch("GET", "/health").status == 200
    for path, status in {"/v1/models/other": 404, "/v1/embeddings": 404, "/v1/chat/completions": 405}.items():
        response = proxy.fetch("GET", path)
        assert response.status == status
        assert json.loads(response.text)["error"]["message"]


def test_tokens_are_streamed_for_each_choice_even_where_they_give_no_text(start, upstream):
    def token(text, id, index, **more):
        logprobs = {"tokens": [text], "token_logprobs": [-id / 8], "top_logprobs": [{text: -id / 8}]}
        return piece(text, index=index, logprobs=logprobs, token_ids=[id], **more)

    texts = ["<think>", "Hm.", "</think>", "Yes."]
    first = [token(text, id, 0) for id, text in enumerate(texts)]
    ends = [piece("", "stop"), piece("", "stop", index=1), DONE]
    upstream.script = [token("No.", 9, 1, prompt_token_ids=[7, 8]), *first, *ends]
    proxy = start(upstream_kind="vllm")
    fields = {"n": 2, "logprobs": True, "return_token_ids": True}
    choices = proxy.complete(True, **fields)["choices"]
    assert [[each["token"] for each in choice["logprobs"]["content"]] for choice in choices] == [texts, ["No."]]

    *chunks, _ = proxy.events(**fields)
    ids = [
        (choice["index"], id) for chunk in chunks for choice in chunk["choices"] for id in choice.get("token_ids", ())
    ]
    assert ids == [(1, 9), (0, 0), (0, 1), (0, 2), (0, 3)]
    assert [chunk["prompt_token_ids"] for chunk in chunks if "prompt_token_ids" in chunk] == [[7, 8]]
