"""A chat completion in a log. A server has parsed it already, so it is mended, and its wire is checked."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from unbraid.cli.options import checked_tools
from unbraid.declaration import Format
from unbraid.doctor.replies import REASONING_FIELDS, Json, Reply, decoded, is_stream, read_reply
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Reasoning
from unbraid.mending import Fault, guess, mend
from unbraid.message import Message
from unbraid.tools.definitions import index_tools
from unbraid.tools.policy import policy_of

_MOST_CHOICES = 128  # OpenAI's limit


class Chat(NamedTuple):
    reply: Reply
    tools: list[Any] | None
    messages: list[Any]
    hint: Format | None

    def events(self) -> list[Event]:
        reply = self.reply
        if reply.refused_text is not None:
            reply = replace(reply, content=reply.refused_text, finish_reason="stop")
        elif reply.error is not None and not (reply.content or reply.reasoning or reply.calls):
            return [*reply.faults]
        ending = reply.ending
        message = mend(reply.message, tools=self.tools, finish_reason=ending, format=self.hint, messages=self.messages)
        return [*_events_of(message), *reply.faults]


def take_chats(fields: Json, tools: list[Any] | None, hint: Format | None) -> list[Chat]:
    """One for each choice, or none if this is a record of raw text. What is read is taken out of `fields`."""
    found = _take_response(fields, has_format=hint is not None or bool(fields.get("format")))
    if found is None:
        return []
    body, status = found
    request = _as_json(fields.get("request"))
    if isinstance(request, dict):
        del fields["request"]
    else:
        request = {}
    request = request["body"] if isinstance(request.get("body"), dict) else request
    given, messages = (request.get(name, fields.pop(name, None)) for name in ("tools", "messages"))
    if given is not None:
        tools = checked_tools(given)
    elif "messages" in request:
        tools = []  # The whole request is there, and it offers none.
    if tools and "tool_choice" in request:
        definitions = index_tools(tools)
        tools = [definitions[name] for name in policy_of(tools, request["tool_choice"], None).names]
    # A log of conversations has the reply itself as its last message, and a call is no echo of that.
    messages = [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []
    if messages and messages[-1].get("role") == "assistant":
        messages.pop()
    choices = body.get("choices") if isinstance(body, dict) else None
    count = len(choices) if isinstance(choices, list) else request.get("n")
    numbers = range(count if type(count) is int and 0 < count <= _MOST_CHOICES else 1)
    return [Chat(read_reply(body, request, status, choice=number), tools, messages, hint) for number in numbers]


def without_special_tokens(text: str, tools: list[Any] | None, finish_reason: str) -> Chat | None:
    """`f{"city": "Oslo"}` or `analysisHm.assistantfinalYes.`: no format reads these as they stand, and mending does."""
    codes = {problem.code for problem in mend({"content": text}, tools=tools, finish_reason=finish_reason).problems}
    if Fault.STRIPPED_TOKENS in codes or (Fault.REASONING_IN_CONTENT in codes and not guess(text, tools=tools)):
        return Chat(Reply(content=text, finish_reason=finish_reason), tools, [], None)
    return None


def _take_response(fields: Json, *, has_format: bool) -> tuple[Any, int] | None:
    """The body of a response, and its status."""
    if _has_choice(fields, "message"):
        return {"choices": fields.pop("choices")}, 200
    if _has_choice(fields, "delta"):
        raise ValueError("it is one chunk of a stream; put the list of a stream's chunks in `response`")
    if isinstance(fields.get("error"), dict) and "failed_generation" in fields["error"]:
        return {"error": fields.pop("error")}, 200
    response = _as_json(fields.get("response"))
    if isinstance(response, dict) and "status_code" in response:  # The output of OpenAI's batch API
        del fields["response"]
        return response.get("body"), response["status_code"]
    is_error = isinstance(response, dict) and isinstance(response.get("error"), dict)
    is_exchange = isinstance(fields.get("request"), dict) and (is_error or type(fields.get("status")) is int)
    is_exchange = is_exchange or (is_error and "failed_generation" in response["error"])
    is_stream_of_chunks = isinstance(response, list) and any(_has_choice(each, "delta") for each in response)
    if is_exchange or is_stream_of_chunks or _has_choice(response, "message") or _is_event_stream(response):
        fields.pop("response", None)
        return response, fields.pop("status") if type(fields.get("status")) is int else 200
    if isinstance(fields.get("message"), dict) and "output" not in fields:
        return _completion_of(fields.pop("message"), fields), 200
    # With a format, `{"role": "assistant", "content": "..."}` is raw text under one of its other names.
    if fields.get("role") == "assistant" and not (has_format and isinstance(fields.get("content"), str)):
        names = ("role", "content", "tool_calls", *REASONING_FIELDS)
        return _completion_of({name: fields.pop(name, None) for name in names}, fields), 200
    return None


def _as_json(value: Any) -> Any:
    """Loggers often keep a body as the text that it was."""
    return decoded(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


def _has_choice(value: Any, member: str) -> bool:
    choices = value.get("choices") if isinstance(value, dict) else None
    return isinstance(choices, list) and any(isinstance(each, dict) and member in each for each in choices)


def _is_event_stream(value: Any) -> bool:
    return isinstance(value, str) and is_stream(value) and '"delta"' in value


def _completion_of(message: Json, fields: Json) -> Json:
    reason = fields.pop("finish_reason", None) or fields.pop("done_reason", None) or "stop"
    reason = "tool_calls" if reason == "stop" and message.get("tool_calls") else reason
    return {"choices": [{"message": message, "finish_reason": reason}]}


def _events_of(message: Message) -> list[Event]:
    events: list[Event] = [Reasoning(message.reasoning)] if message.reasoning else []
    events += [Content(message.content)] if message.content else []
    for index, call in enumerate(message.tool_calls):
        events += [CallStart(index, call.id, call.name), CallArguments(index, call.arguments), CallEnd(index)]
    return [*events, *message.problems]
