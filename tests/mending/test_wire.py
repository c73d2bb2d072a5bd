"""Completions and streams as bytes: what keeps them, what waits, and for how long."""

import json
import random

import pytest

from tests.mending.hosts import (
    CALL,
    DONE,
    RUN,
    TOOLS,
    USAGE,
    accumulated,
    added_up,
    chunks_in,
    completion,
    frame,
    frames,
    message,
    outcome,
    through,
)
from tests.support import random_cuts, render
from unbraid.mending import Habits, Mender

LS = '{"command": "ls"}'
LONG = 'def f():\n    return {"a": "\\frac{1}{2}"}  # <tool_call>\n' * 40
HEALTHY = message("Is a < b? Use `<tool_call>`.\nrunning it… 🌊", ("run", LS), ("status", ""), reasoning="Hm. [1] <b>")


def sent_before_the_end(pieces, **options):
    return outcome(added_up(b"".join(through(pieces, **options)[0][: len(pieces) - 3])))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_healthy_stream_keeps_its_bytes_however_they_are_cut(newline):
    events = b": ping\n\n".join([b"\xef\xbb\xbfevent: x\nid: 1\ndata:{}\n\n", *frames(HEALTHY)]).replace(b"\n", newline)
    for end in len(events), events.index(b'"finish_reason": "tool_calls"'), events.index(b"run"):
        out, codes = through(random_cuts(events[:end], random.Random(end), 90))
        assert (b"".join(out), codes) == (events[:end], [])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_leak_is_mended_however_it_is_cut(newline):
    events = b"".join(frames(message(f"<think>é</think>Ok.\n{CALL}"))[:-2]).replace(b"\n", newline).rstrip()
    out, _ = through(random_cuts(events, random.Random(0), 40))
    choice = accumulated(b"".join(out))
    assert (outcome(choice["message"]), choice["finish_reason"]) == (("é", "Ok.", [RUN]), "tool_calls")


@pytest.mark.parametrize(
    "sent",
    [
        message("Some words, and a <tool_call> named. " * 9 + f"\n```\n{CALL}\n```\nDone."),
        message('```json\n{"rows": [' + "1, " * 60 + "2]}\n```\nDone."),
        message("Four.", reasoning=f"Perhaps:\n{CALL}\nNo."),
    ],
)
def test_healthy_text_does_not_wait_for_the_end(sent):
    assert sent_before_the_end(frames(sent)) == outcome(sent)


@pytest.mark.parametrize("format", ["hermes", "openai", "kimi_k3", "cohere_command3", "gemma4"])
def test_reasoning_streams_as_reasoning(format):
    pieces = frames(message(render(format, reasoning="Let me see. " * 9, content="It is so. " * 9)))
    assert sent_before_the_end(pieces)[:2] == (("Let me see. " * 9).strip(), ("It is so. " * 9).strip())
    assert sent_before_the_end(pieces[:35])[0].startswith("Let me see.")


@pytest.mark.parametrize("content", [None, "\n\n", "It ends so:\n<tool_call> and more."])
def test_a_healthy_long_call_still_streams(content):
    arguments = json.dumps({"path": "a", "text": LONG})
    pieces = frames(message(content, ("status", "{}"), ("write", arguments)))
    out, _ = through(pieces)
    assert b"".join(out) == b"".join(pieces)
    assert len(sent_before_the_end(pieces)[2][1][1]) >= len(arguments) - 360


WRITE = {"path": "a", "text": LONG, "force": True}


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("write", json.dumps(WRITE | {"force": "true"}), 1),
        ("write", json.dumps({"force": "true", "path": "a", "text": LONG}), 1),
        ("write", json.dumps(json.dumps(WRITE)), 1),
        ("functions.write", json.dumps(WRITE), 1),
        ("write", json.dumps(WRITE) + json.dumps(WRITE, indent=1), 2),
        ("write", f"{json.dumps(WRITE)}[TOOL_CALLS]write[ARGS]{json.dumps(WRITE)}", 2),
    ],
)
def test_a_long_call_is_mended_at_both_ends(name, arguments, count):
    out, _ = through(frames(message(None, (name, arguments), ("write", json.dumps(WRITE))), size=30))
    assert outcome(added_up(b"".join(out)))[2] == [("write", WRITE)] * (count + 1)


def test_what_has_been_sent_of_a_call_is_reported_and_not_changed():
    pieces = frames(message(None, ("write", json.dumps({"path": LONG, "force": "true", "text": LONG}))), size=30)
    out, codes = through(pieces)
    assert (b"".join(out), codes) == (b"".join(pieces), ["unfit_arguments"])


@pytest.mark.parametrize("second_id", ["a", "b"])
def test_two_calls_under_one_index(second_id):
    def call(id, name, arguments):
        function = {"name": name, "arguments": arguments}
        return frame({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function, "sign": id}]})

    out, codes = through([call("a", "run", LS), call(second_id, "status", "{}"), frame({}, "tool_calls")])
    reply = accumulated(b"".join(out))["message"]
    assert (outcome(reply)[2], codes) == ([RUN, ("status", {})], ["glued_calls"])
    assert reply["tool_calls"][1]["sign"] == second_id and len({call["id"] for call in reply["tool_calls"]}) == 2


def test_a_mended_stream_keeps_all_else():
    pieces = [
        frame({"role": "assistant", "reasoning": "Hm.", "reasoning_details": [{"text": "Hm."}]}),
        frame({"content": CALL[:20], "citations": [1]}),
        b": ping\n\n",
        frame({"content": CALL[20:]}, "stop", usage=USAGE),
        frame({}, "stop", usage=USAGE),
        DONE,
    ]
    events = b"".join(through(pieces)[0])
    chunks = chunks_in(events)
    assert events.startswith(pieces[0]) and events.endswith(DONE) and pieces[2] in events
    assert chunks[1]["choices"][0]["delta"] == {"citations": [1]} and {chunk["provider"] for chunk in chunks} == {
        "Acme"
    }
    assert [(chunk["choices"][0]["finish_reason"], chunk.get("usage")) for chunk in chunks[2:]] == [
        (None, None),
        *[("tool_calls", USAGE)] * 2,
    ]


def test_a_mended_completion_keeps_all_else():
    sent = message("<think>Hm.</think>", ("run", json.dumps(LS))) | {"reasoning": None, "annotations": []}
    sent["tool_calls"][0]["extra_content"] = {"signature": "\ud83d"}
    expected = json.loads(completion(sent))
    reply = expected["choices"][0]["message"]
    reply |= {"content": None, "reasoning": "Hm."}
    reply["tool_calls"][0]["function"]["arguments"] = LS
    assert json.loads(Mender({"tools": TOOLS}).completion(completion(sent))) == expected


@pytest.mark.parametrize(
    "asked",
    [
        {"n": 2},
        {"logprobs": True},
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "status"}}},
        {"tool_choice": "some"},
        {"tools": None},
        {"tools": [{"type": "function"}]},
        {"tools": 7, "messages": 7},
    ],
)
def test_requests_whose_replies_pass(asked):
    body, pieces = completion(message(CALL)), frames(message(CALL))
    assert Mender({"tools": TOOLS} | asked).completion(body) is body
    assert b"".join(through(pieces, request=asked)[0]) == b"".join(pieces)


def test_a_request_for_one_call_gets_the_first():
    out, codes = through(frames(message(render("hermes", RUN, ("status", {})))), request={"parallel_tool_calls": False})
    assert (outcome(added_up(b"".join(out))), codes) == (("", "", [RUN]), ["call_in_content", "surplus_call"])


@pytest.mark.parametrize(
    "end",
    [b"", DONE, b'data: {"error": {"message": "Overloaded"}}\n\n', b"data: {\n\n", frame({"content": [{"a": 1}]})],
)
def test_a_stream_that_does_not_finish_passes(end):
    pieces = [*frames(message(CALL))[:-3], end]
    assert b"".join(through(pieces)[0]) == b"".join(pieces)


def test_reasoning_that_breaks_off_loses_nothing():
    out, codes = through(frames(message(f"<think>Hm.</think>Ok.\n{CALL}"))[:-3])
    assert (outcome(added_up(b"".join(out))), codes) == (("Hm.", f"Ok.\n{CALL}", []), ["reasoning_in_content"])


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"choices": [null]}',
        completion({"content": {}}),
        b'{"choices": [{"message": 1}]}',
        b"[" * 10**4,
    ],
)
def test_a_body_that_is_no_completion_passes(body):
    mender = Mender({"tools": TOOLS})
    assert mender.completion(body) is body and mender.error(body) is None


@pytest.mark.parametrize("is_relayed", [False, True])
def test_an_error_in_a_stream_that_holds_the_call(is_relayed):
    error = {"error": {"failed_generation": f"<function=run>{LS}</function>"}}
    error = {"error": {"metadata": {"raw": json.dumps(error)}}} if is_relayed else error
    out, codes = through([frame({"role": "assistant"}), f"event: error\ndata: {json.dumps(error)}\n\n".encode(), DONE])
    assert outcome(accumulated(b"".join(out))["message"]) == ("", "", [RUN])
    assert codes[0] == "call_in_error" and b"".join(out).count(DONE) == 1


def test_an_error_that_holds_the_call_and_came_as_a_success():
    body = Mender({"tools": TOOLS}).completion(json.dumps({"error": {"failed_generation": CALL}}).encode())
    assert outcome(json.loads(body)["choices"][0]["message"]) == ("", "", [RUN])


@pytest.mark.parametrize("size", [30, 10**6])
def test_past_the_bound_a_stream_is_released_as_it_came(size):
    events = b"".join(frames(message(render("hermes", ("write", WRITE))), size=size))
    problems, out = [], b""
    stream = Mender({"tools": TOOLS}, hold=2000, on_problem=problems.append).stream()
    for at in range(0, len(events), 100):
        out += stream.feed(events[at : at + 100])
        assert at - len(out) < 2400
    assert (out + stream.finish(), [problem.code for problem in problems]) == (events, ["hold_exceeded"])


def test_holding():
    stream = Mender({"tools": TOOLS}).stream()
    pieces = frame({"content": "Looking.\n"}), frame({"content": CALL}), frame({}, "stop")
    assert [(bool(stream.feed(piece)), stream.holding) for piece in pieces] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_a_model_that_begins_in_reasoning_is_remembered():
    habits = Habits()

    def streamed(text):
        out, codes = through(frames(message(text)), habits=habits)
        return outcome(added_up(b"".join(out)))[:2], codes

    assert streamed("Easy.</think>Four.") == (("", "Easy.</think>Four."), ["late_reasoning"])
    assert streamed("Easy.</think>Four.") == (("Easy.", "Four."), ["reasoning_in_content"])
    assert streamed("Five.") == (("", "Five."), [])
    assert not habits.expects_closer("")


def test_shuffled_markup_gives_the_same_calls_streamed_and_whole():
    rng = random.Random(0)
    parts = [CALL, render("mistral", RUN), render("openai", RUN), f"run{LS}", "Ok. ", "\n", "```\n", "`", "\ud83d"]
    parts += ["<think>", "</think>", "<|im_end|>", "<tool_call>", "analysis", "<|channel|>final<|message|>", "{", " "]
    called = 0
    for _ in range(150):
        sent = message("".join(rng.choices(parts, k=rng.randint(1, 5))))
        whole = json.loads(Mender({"tools": TOOLS}).completion(completion(sent)))["choices"][0]["message"]
        out, _ = through(frames(sent, size=rng.randint(1, 12)))
        assert outcome(added_up(b"".join(out)))[2] == outcome(whole)[2], sent
        called += "tool_calls" in whole
    assert called > 10
