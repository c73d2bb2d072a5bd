"""Write a message as a model would. This is the oracle for round-trip tests, so it shares no code with the readers."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unbraid.declaration.markers import written
from unbraid.declaration.parts import (
    Arguments,
    BodyCall,
    CallSyntax,
    Json,
    JsonCall,
    Messages,
    NamedCall,
    Nested,
    PythonCall,
    Quoted,
    Tagged,
)
from unbraid.message import Message, ToolCall

if TYPE_CHECKING:
    from unbraid.declaration.format import Format


def render(format: Format, message: Message) -> str:
    if format.messages is not None:
        return _messages(format, format.messages, message)
    reasoning = ""
    if message.reasoning:
        if not format.reasoning:
            raise ValueError(f"the format {format.name!r} has no way to write reasoning")
        reasoning = written(format.reasoning[0].open) + message.reasoning + written(format.reasoning[0].close)
    answer, calls = message.content, _calls(format, message.tool_calls)
    if answer and calls:
        calls = format.before_calls + calls
    if (wrapper := format.answer) is not None:
        if wrapper.holds_calls:
            answer, calls = answer + calls, ""
        if answer or wrapper.always:
            answer = written(wrapper.open) + answer + written(wrapper.close)
    return reasoning + answer + calls


def _messages(format: Format, layout: Messages, message: Message) -> str:
    end = written(layout.end)
    parts: list[tuple[str, str]] = []
    if message.reasoning:
        parts.append((written(layout.reasoning) + message.reasoning, end))
    if message.content:
        header = written((message.tool_calls and layout.preamble) or layout.content)
        parts.append((header + message.content, end))
    groups = [[call] for call in message.tool_calls] if layout.names_tools else [list(message.tool_calls)]
    for calls in filter(None, groups):
        header = written(layout.call).replace("{name}", calls[0].name)
        parts.append((header + _calls(format, calls), layout.call_end or end))
    return "".join(text + closer + layout.start for text, closer in parts[:-1]) + (parts[-1][0] if parts else "")


def _calls(format: Format, calls: Sequence[ToolCall]) -> str:
    if not calls:
        return ""
    syntax, section = format.calls[0], format.section
    blocks = [_call(syntax, call, position) for position, call in enumerate(calls)]
    if isinstance(syntax, (JsonCall, PythonCall)):
        if syntax.separator is not None:
            blocks = [syntax.separator.join(blocks)]
        if syntax.brackets is not None:
            blocks = [written(syntax.brackets.open) + block + written(syntax.brackets.close) for block in blocks]
    if not isinstance(syntax, BodyCall):
        blocks = [written(syntax.open) + block + written(syntax.close) for block in blocks]
    if section is not None:
        bodies = blocks if section.each else [format.between_calls.join(blocks)]
        blocks = [written(section.open) + body + written(section.close) for body in bodies]
    return format.between_calls.join(blocks)


def _call(syntax: CallSyntax, call: ToolCall, position: int) -> str:
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments of tool_calls[{position}] are not the text of a JSON object")
    match syntax:
        case JsonCall():
            return _json_call(syntax, call, position)
        case PythonCall():
            literal = repr if syntax.literals == "python" else _json
            return f"{call.name}({', '.join(f'{key}={literal(value)}' for key, value in arguments.items())})"
        case NamedCall():
            name = syntax.name_prefix + call.name
            if syntax.escaped_names:
                name, arguments = _attribute(name), {_attribute(key): value for key, value in arguments.items()}
            if syntax.label is not None and syntax.label.kind != "id":
                counts = syntax.label.kind == "counter"
                name += syntax.label.open + (
                    _number(call, position, syntax.label.open) if counts else str(position + 1)
                )
            return name + written(syntax.name_end) + _arguments(syntax.arguments, arguments, call.arguments)
        case BodyCall():
            return _arguments(syntax.arguments, arguments, call.arguments)


def _json_call(syntax: JsonCall, call: ToolCall, position: int) -> str:
    literal = repr if syntax.literals == "python" else _json
    arguments = repr(json.loads(call.arguments)) if syntax.literals == "python" else call.arguments
    if syntax.name_key is None:
        members = [(call.name, arguments)]
    else:
        members = [(syntax.name_key, literal(call.name)), (written(syntax.arguments_key), arguments)]
    if syntax.id_key is not None:
        members.insert(0, (syntax.id_key, literal(_number(call, position))))
    comma, colon = (",", ":") if syntax.compact else (", ", ": ")
    return "{" + comma.join(literal(key) + colon + value for key, value in members) + "}"


def _number(call: ToolCall, position: int, after: str = "") -> str:
    """Models count their calls across a conversation, so the number in a call's own id is kept."""
    own = call.id.rpartition(after)[2] if after else call.id
    return own if own.isdecimal() and after in call.id else str(position)


def _arguments(syntax: Arguments, arguments: dict[str, Any], as_written: str) -> str:
    match syntax:
        case Json():
            return as_written
        case Tagged():
            return syntax.separator.join(_tagged(syntax, key, value) for key, value in arguments.items())
        case Nested():
            return _nested(syntax, arguments)
        case Quoted():
            return _quoted(syntax, arguments)


def _tagged(syntax: Tagged, key: str, value: Any) -> str:
    text, value_open = value if isinstance(value, str) else _json(value), written(syntax.value_open)
    if (flag := syntax.flag) is not None and flag.rendered:
        word = flag.string if isinstance(value, str) else flag.other or _TYPE_NAMES[type(value)]
        value_open = written(flag.open) + word + written(flag.close)
    if syntax.xml_escapes and any(special in text for special in "<&\n"):
        text = "<![CDATA[" + text.replace("]]>", "]]]]><![CDATA[>") + "]]>"
    return written(syntax.key_open) + key + value_open + text + written(syntax.value_close)


_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", type(None): "null", dict: "object", list: "array"}


def _nested(syntax: Nested, value: Any) -> str:
    if isinstance(value, dict):
        children = list(value.items())
    elif isinstance(value, list):
        children = [(syntax.item, item) for item in value]
    else:
        return value if isinstance(value, str) else _json(value)
    tag = syntax.prefix + "<"
    return "".join(f"{tag}{key}>{_nested(syntax, child)}{tag}/{key}>" for key, child in children)


def _quoted(syntax: Quoted, value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_quoted_key(syntax, key)}:{_quoted(syntax, child)}" for key, child in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_quoted(syntax, item) for item in value) + "]"
    return syntax.quote + value + syntax.quote if isinstance(value, str) else _json(value)


def _quoted_key(syntax: Quoted, key: str) -> str:
    can_be_bare = key and key == key.strip() and not any(special in key for special in ':,{}[]<"\n')
    return key if can_be_bare else syntax.quote + key + syntax.quote


def _attribute(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&quot;")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
