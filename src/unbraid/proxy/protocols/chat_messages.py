"""The messages of a chat completion request, checked and brought to the plain shape."""

from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.history import is_attachment, note_in_place_of, plain_call
from unbraid.proxy.request import JsonObject, Notices


class _Function(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Function
    type: Literal["function"] | None = None
    id: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[JsonObject] | None = None
    images: list[Any] | None = None
    refusal: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None


def plain_messages(messages: list[JsonObject], notices: Notices) -> list[JsonObject]:
    return [_plain(message, f"messages[{position}]", notices) for position, message in enumerate(messages)]


def _plain(original: JsonObject, where: str, notices: Notices) -> JsonObject:
    message = checked(original, _Message, where)
    for field in ("audio", "function_call"):
        if original.get(field):
            raise invalid(f"{where}.{field}", "is not supported")
    texts = _texts(message.content, where, notices)
    texts += [note_in_place_of("image", notices) for _ in message.images or ()]
    calls = message.tool_calls or ()
    # Members that we do not know stay, since a template may read them.
    plain = {name: value for name, value in original.items() if name not in _Message.__struct_fields__}
    plain |= {"role": message.role, "content": "\n".join(texts) or message.refusal or ""}
    optional = {
        "name": message.name,
        "tool_call_id": message.tool_call_id,
        "reasoning_content": message.reasoning_content or message.reasoning or message.thinking,
        "tool_calls": [plain_call(call.id, call.function.name, call.function.arguments, notices) for call in calls],
    }
    return plain | {name: value for name, value in optional.items() if value}


def _texts(content: str | list[JsonObject] | None, where: str, notices: Notices) -> list[str]:
    if not isinstance(content, list):
        return [content] if content else []
    return [_text(part, f"{where}.content[{position}]", notices) for position, part in enumerate(content)]


def _text(part: JsonObject, where: str, notices: Notices) -> str:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return checked(part.get(kind), str, f"{where}.{kind}")
    if isinstance(kind, str) and is_attachment(kind):
        return note_in_place_of(kind, notices)
    raise invalid(where, f"has the type {kind!r}, which is not supported")
