"""The OpenAI wire, as the official client reads it."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk, ChatCompletionMessage

import unbraid
from tests.support import load_cases, render

TWO_CALLS = render("hermes", ("f", {"s": "é🌊"}), ("g", {}), content="Hi", reasoning="Hm")


def chunks_of(pieces, format="hermes", finish_reason="stop", **options):
    parser, wire = unbraid.Parser(format, **options), unbraid.OpenAIStream("m")
    chunks = [chunk for piece in pieces for chunk in wire.feed(parser.feed(piece))]
    chunks += wire.feed(parser.finish(finish_reason)) + wire.finish(finish_reason)
    return [json.loads(json.dumps(chunk, ensure_ascii=False).encode()) for chunk in chunks]


def accumulate(chunks):
    client = ChatCompletionStreamState()
    for chunk in chunks:
        client.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return client.current_completion_snapshot.choices[0]


def deltas_of(chunks):
    return [chunk["choices"][0]["delta"] for chunk in chunks]


@pytest.mark.parametrize("case", load_cases("recorded"), ids=lambda case: case["id"])
def test_a_recorded_stream_reaches_the_client(case):
    options = {key: case[key] for key in ("format", "tools", "prompt", "finish_reason")}
    choice, expected = accumulate(chunks_of(case["deltas"], hold=256, **options)), case["expected"]
    calls = [call.function for call in choice.message.tool_calls or ()]
    assert [{"name": f.name, "arguments": json.loads(f.arguments)} for f in calls] == expected["tool_calls"]
    assert (choice.message.content or "") == expected["content"]
    assert choice.finish_reason == (
        "tool_calls" if calls and case["finish_reason"] == "stop" else case["finish_reason"]
    )


@pytest.mark.parametrize("pieces", [[TWO_CALLS], list(TWO_CALLS)], ids=len)
def test_the_shape_of_deltas(pieces):
    chunks = chunks_of(pieces)
    *deltas, last = deltas_of(chunks)
    assert len({(chunk["id"], chunk["created"], chunk["model"]) for chunk in chunks}) == 1
    assert last == {} and ["role" in delta for delta in deltas] == [True] + [False] * (len(deltas) - 1)
    assert all(delta and all(delta.values()) for delta in deltas)
    seen = set()
    for (entry,) in (delta["tool_calls"] for delta in deltas if "tool_calls" in delta):
        first = entry["index"] not in seen
        seen.add(entry["index"])
        assert set(entry) == ({"index", "id", "type", "function"} if first else {"index", "function"})
        assert set(entry["function"]) == ({"name", "arguments"} if first else {"arguments"})
    assert seen == {0, 1}
    assert accumulate(chunks).message.reasoning_content == "Hm"


def test_a_withdrawn_call_is_not_a_reason_to_finish_and_never_parses():
    choice = accumulate(chunks_of('<tool_call>{"name": "f", "arguments": {"a": 1}</tool_call>'))
    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments) == ("stop", '{"a": 1,]')


def test_surrogates_are_never_split_and_never_break_an_encoder():
    halves = "\ud83c" + "\udf0a"
    text = f'a{halves}\ud800b<tool_call>{{"name": "f", "arguments": {{"s": "{halves}\\ud83c\\udf0a\ud800"}}}}\ud800'
    chunks = chunks_of(text)
    message = accumulate(chunks).message
    assert message.content == "a🌊\ufffdb\ufffd"
    assert json.loads(message.tool_calls[0].function.arguments) == {"s": "🌊🌊\ud800"}
    pieces = [delta["tool_calls"][0]["function"]["arguments"] for delta in deltas_of(chunks) if "tool_calls" in delta]
    assert not any(piece.endswith("\\ud83c") for piece in pieces)
    whole = unbraid.parse(text, "hermes").to_openai()
    assert json.loads(json.dumps(whole, ensure_ascii=False).encode())["content"] == message.content


def test_the_assistant_message():
    message = unbraid.parse(TWO_CALLS, "hermes")
    first = ChatCompletionMessage.model_validate(message.to_openai()).tool_calls[0]
    assert (first.id, first.function.name, first.function.arguments) == (message.tool_calls[0].id, "f", '{"s": "é🌊"}')
    assert message.to_openai(reasoning_field="reasoning")["reasoning"] == "Hm"
    assert unbraid.parse("Hi", "hermes").to_openai() == {"role": "assistant", "content": "Hi"}
    assert unbraid.parse(render("hermes", ("g", {})), "hermes").to_openai()["content"] is None


def test_a_choice_can_be_announced_before_it_has_text():
    wire = unbraid.OpenAIStream(choice=1)
    assert wire.start()[0]["choices"] == [{"index": 1, "delta": {"role": "assistant"}, "finish_reason": None}]
    assert deltas_of(wire.start() + wire.feed([unbraid.Content("a")])) == [{"content": "a"}]
