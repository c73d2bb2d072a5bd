"""What a chat endpoint sends, and what the official client makes of it."""

import json

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import unbraid
from unbraid.mending import Mender


def function(name, required=(), **properties):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    function("run", ["command"], command="string", timeout="integer"),
    function("write", ["path", "text"], path="string", text="string", force="boolean"),
    function("tag", ["names"], names={"type": "array", "items": {"type": "string"}}),
    function("status"),
]
CALL = '<tool_call>\n{"name": "run", "arguments": {"command": "ls"}}\n</tool_call>'
RUN = ("run", {"command": "ls"})
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "m", "provider": "Acme"}
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
DONE = b"data: [DONE]\n\n"


def message(content=None, *calls, reasoning=None):
    """`calls` are names with the text of their arguments."""
    result = {"role": "assistant", "content": content}
    if reasoning:
        result["reasoning_content"] = reasoning
    if calls:
        result["tool_calls"] = [
            {"id": f"call_{at}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for at, (name, arguments) in enumerate(calls)
        ]
    return result


def reason_for(sent, reason=None):
    return reason or ("tool_calls" if sent.get("tool_calls") else "stop")


def completion(sent, reason=None):
    choice = {"index": 0, "message": sent, "finish_reason": reason_for(sent, reason)}
    return json.dumps({**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE}).encode()


def frame(delta, reason=None, **members):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
    chunk = {**ENVELOPE, "object": "chat.completion.chunk", "choices": choices, **members}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def frames(sent, reason=None, size=3):
    def pieces(text):
        return [text[at : at + size] for at in range(0, len(text or ""), size)]

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{name: piece} for name in ("reasoning_content", "content") for piece in pieces(sent.get(name))]
    for index, call in enumerate(sent.get("tool_calls") or ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces(arguments)]
    return [*map(frame, deltas), frame({}, reason_for(sent, reason)), frame(None, usage=USAGE), DONE]


def chunks_in(events):
    lines = events.decode().replace("\r", "\n").split("\n")
    return [json.loads(line[5:]) for line in lines if line.startswith("data:") and "[DONE]" not in line]


def accumulated(events):
    """The choice as the official client adds it up."""
    state = ChatCompletionStreamState()
    for chunk in chunks_in(events):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.current_completion_snapshot.choices[0].model_dump()


def added_up(events):
    """The same message, a hundred times quicker."""
    texts, calls = {"content": "", "reasoning_content": ""}, {}
    for delta in (choice["delta"] for chunk in chunks_in(events) for choice in chunk["choices"]):
        for name in texts:
            texts[name] += delta.get(name) or ""
        for call in delta.get("tool_calls") or ():
            whole = calls.setdefault(call["index"], {"name": "", "arguments": ""})
            for name, piece in call["function"].items():
                whole[name] += piece
    return texts | {"tool_calls": [{"function": calls[index]} for index in range(len(calls))]}


def decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def outcome(reply):
    """Reasoning, answer and calls, of a `Message` or of a message on the wire."""
    if isinstance(reply, unbraid.Message):
        reply = reply.to_openai()
    calls = [
        (call["function"]["name"], decoded(call["function"]["arguments"])) for call in reply.get("tool_calls") or ()
    ]
    return (reply.get("reasoning_content") or "").strip(), (reply.get("content") or "").strip(), calls


def through(pieces, tools=TOOLS, *, request=None, **options):
    """What a stream gives for each piece and at its end, and the codes of its problems."""
    problems = []
    stream = Mender({"tools": tools, **(request or {})}, on_problem=problems.append, **options).stream()
    return [*map(stream.feed, pieces), stream.finish()], [problem.code for problem in problems]


def mended(sent, tools=TOOLS, reason=None, *, messages=(), format=None):
    """`mend`'s result, having checked that a whole completion and streams give the same, or keep their bytes."""
    sent = message(sent) if isinstance(sent, str) else sent
    reply = unbraid.mend(sent, tools=tools, finish_reason=reason_for(sent, reason), messages=messages, format=format)
    request = {"tools": tools, "messages": list(messages)}
    body = completion(sent, reason)
    whole = Mender(request, format=format).completion(body)
    assert outcome(json.loads(whole)["choices"][0]["message"]) == outcome(reply)
    is_changed = any(problem.kind == "repaired" for problem in reply.problems)
    assert (whole is not body) == is_changed
    for size in (1, 10**6):
        pieces = frames(sent, reason, size)
        out, codes = through(pieces, request=request, format=format)
        assert (b"".join(out) != b"".join(pieces)) <= is_changed
        streamed = outcome(added_up(b"".join(out)))
        assert streamed[2] == outcome(reply)[2]
        assert "late_reasoning" in codes or streamed == outcome(reply), size
    return reply


def codes_of(reply):
    return [problem.code for problem in reply.problems]
