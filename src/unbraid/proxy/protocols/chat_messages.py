"""A request's messages, checked and brought to one plain shape: text content, and arguments as JSON text."""

import json
from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.request import JsonObject


class _Function(Struct):
    name: str
    arguments: str | JsonObject | None = None


class _Call(Struct):
    type: Literal["function"] | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[JsonObject] | None = None
    refusal: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None


def plain_messages(messages: list[JsonObject]) -> list[JsonObject]:
    return [_plain(message, f"messages[{position}]") for position, message in enumerate(messages)]


def _plain(original: JsonObject, where: str) -> JsonObject:
    message = checked(original, _Message, where)
    for field in ("audio", "images", "function_call"):
        if original.get(field):
            raise invalid(f"{where}.{field}", "is not supported")
    # Members that we do not know stay, since a template may read them.
    plain = {name: value for name, value in original.items() if name not in _Message.__struct_fields__}
    plain |= {"role": message.role, "content": _text(message.content, where) or message.refusal or ""}
    optional = {
        "name": message.name,
        "tool_call_id": message.tool_call_id,
        "reasoning_content": message.reasoning_content or message.reasoning or message.thinking,
        "tool_calls": [_call(call, f"{where}.tool_calls[{at}]") for at, call in enumerate(message.tool_calls or ())],
    }
    return plain | {name: value for name, value in optional.items() if value}


def _text(content: str | list[JsonObject] | None, where: str) -> str | None:
    if not isinstance(content, list):
        return content
    texts = []
    for position, part in enumerate(content):
        kind = part.get("type")
        if kind not in ("text", "refusal"):
            raise invalid(f"{where}.content[{position}]", f"has the type {kind!r}, but only text is supported")
        texts.append(checked(part.get(kind), str, f"{where}.content[{position}].{kind}"))
    return "\n".join(texts)


def _call(call: _Call, where: str) -> JsonObject:
    if call.function is None:
        raise invalid(f"{where}.function", "is required")
    function = {"name": call.function.name, "arguments": _arguments(call.function.arguments, where)}
    return {**({"id": call.id} if call.id else {}), "type": "function", "function": function}


def _arguments(arguments: Any, where: str) -> str:
    if not isinstance(arguments, str):
        return json.dumps(arguments or {}, ensure_ascii=False)
    if arguments.strip() in ("", "null"):
        return "{}"
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
        cause = "it is another JSON value"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise invalid(f"{where}.function.arguments", f"must be a JSON object: {cause}")
