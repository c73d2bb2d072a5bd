"""The messages of a chat completion request, checked and brought to the plain shape."""

from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.history import REASONING_PARTS, History, is_attachment
from unbraid.proxy.request import JsonObject
from unbraid.wire.responses import CUSTOM_INPUT


class _Called(Struct):
    name: str
    arguments: Any = None
    input: str = ""


class _Call(Struct):
    type: Literal["function", "custom"] | None = None
    id: str | None = None
    function: _Called | None = None
    custom: _Called | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "reasoning", "thinking"]
    content: str | list[JsonObject] | None = None
    images: list[Any] | None = None
    refusal: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    reasoning_details: list[JsonObject] | None = None
    """OpenRouter's."""
    thinking_blocks: list[JsonObject] | None = None
    """LiteLLM's."""


def add_message(history: History, given: JsonObject, where: str) -> None:
    message = checked(given, _Message, where)
    for field in ("audio", "function_call"):
        if given.get(field):
            raise invalid(f"{where}.{field}", "is not supported")
    text = _text(history, message, where)
    reasoning = _reasoning(history, message)
    if message.role in ("reasoning", "thinking"):
        message.role, reasoning, text = "assistant", reasoning or text, ""
    if message.role == "assistant" and history.messages and _is_only_reasoning(history.messages[-1]):
        # Sent as a message of its own, it belongs to this turn: a template drops the reasoning of an earlier one.
        earlier = history.messages.pop()["reasoning_content"]
        reasoning = earlier if reasoning in ("", earlier) else f"{earlier}\n\n{reasoning}"
    # Members that we do not know stay, since a template may read them.
    members = {name: value for name, value in given.items() if name not in _Message.__struct_fields__}
    optional = {"name": message.name, "tool_call_id": message.tool_call_id, "reasoning_content": reasoning}
    members |= {name: value for name, value in optional.items() if value}
    history.messages.append({**members, "role": message.role, "content": text})
    for position, call in enumerate(message.tool_calls or ()):
        _add_call(history, call, f"{where}.tool_calls[{position}]")


def _is_only_reasoning(message: JsonObject) -> bool:
    says_more = message["content"].strip() or "tool_calls" in message
    return message["role"] == "assistant" and "reasoning_content" in message and not says_more


def _add_call(history: History, call: _Call, where: str) -> None:
    called = call.custom if call.type == "custom" else call.function
    if called is None:
        raise invalid(f"{where}.{call.type or 'function'}", "is required")
    history.add_call(call.id, called.name, {CUSTOM_INPUT: called.input} if call.type == "custom" else called.arguments)


def _reasoning(history: History, message: _Message) -> str:
    """Clients repeat it in several forms, so the first that has any text is taken."""
    if plain := message.reasoning_content or message.reasoning or message.thinking:
        return plain
    content = message.content if isinstance(message.content, list) else []
    parts = [part for part in content if part.get("type") in REASONING_PARTS]
    for pieces in (message.reasoning_details, message.thinking_blocks, parts):
        # Nothing comes between them, as a client may keep each delta of a stream as a piece.
        if text := "".join(map(history.reasoning_in, pieces or ())):
            return text
    return ""


def _text(history: History, message: _Message, where: str) -> str:
    if isinstance(message.content, list):
        said = [(at, part) for at, part in enumerate(message.content) if part.get("type") not in REASONING_PARTS]
        texts = [_text_of(history, part, f"{where}.content[{at}]") for at, part in said]
    else:
        texts = [message.content] if message.content else []
    texts += [history.note_in_place_of("image") for _ in message.images or ()]
    return "\n".join(texts) or message.refusal or ""


def _text_of(history: History, part: JsonObject, where: str) -> str:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return checked(part.get(kind), str, f"{where}.{kind}")
    if isinstance(kind, str) and is_attachment(kind):
        return history.note_in_place_of(kind)
    raise invalid(where, f"has the type {kind!r}, which is not supported")
