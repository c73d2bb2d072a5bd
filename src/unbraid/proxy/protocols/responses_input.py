"""The input items of a Responses request as plain messages."""

from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.history import add_text, assistant_turn, note_in_place_of, omission_notice, plain_call
from unbraid.proxy.protocols.responses_tools import TOOL_SEARCH, Toolbox
from unbraid.proxy.request import JsonObject, Notices
from unbraid.wire.responses import CUSTOM_INPUT

_BRING_TOOLS = ("additional_tools", "tool_search_output")
_REFERENCE_NOTICE = "an `item_reference` is left out, as nothing is stored; with `store: false`, clients send the item"


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part] | None = None


class _Reasoning(Struct):
    content: list[_Part] | None = None
    summary: list[_Part] | None = None


class _Call(Struct):
    name: str
    namespace: str | None = None
    call_id: str | None = None
    arguments: Any = None
    input: str = ""


class _Result(Struct):
    call_id: str | None = None
    output: str | list[_Part] | None = None


class InputReader:
    def __init__(self, toolbox: Toolbox, notices: Notices) -> None:
        self._toolbox = toolbox
        self._notices = notices
        self._messages: list[JsonObject] = []

    def read(self, items: list[JsonObject]) -> list[JsonObject]:
        """Tools that the items bring go into the toolbox."""
        for position, item in enumerate(items):
            if item.get("type") in _BRING_TOOLS:
                where = f"input[{position}].tools"
                self._toolbox.add(checked(item.get("tools"), list[JsonObject], where), where)
        for position, item in enumerate(items):
            self._add(item, f"input[{position}]")
        return self._messages

    def _add(self, item: JsonObject, where: str) -> None:
        untyped = "item_reference" if item.keys() <= {"id", "type"} else "message"
        match checked(item.get("type") or untyped, str, f"{where}.type"):
            case "message":
                self._add_message(checked(item, _Message, where))
            case "reasoning":
                reasoning = checked(item, _Reasoning, where)
                if text := self._text(reasoning.content or reasoning.summary):
                    add_text(assistant_turn(self._messages), "reasoning_content", text)
            case "function_call":
                call = checked(item, _Call, where)
                self._add_call(call, call.arguments)
            case "custom_tool_call":
                call = checked(item, _Call, where)
                self._add_call(call, {CUSTOM_INPUT: call.input})
            case "tool_search_call":
                call = checked({**item, "name": TOOL_SEARCH}, _Call, where)
                self._add_call(call, call.arguments)
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(checked(item, _Result, where))
            case "tool_search_output":
                self._add_result(checked({**item, "output": _found(item["tools"])}, _Result, where))
            case "item_reference":
                self._notices.append(_REFERENCE_NOTICE)
            case "additional_tools":
                pass
            case kind:
                self._notices.append(omission_notice(kind))

    def _add_message(self, message: _Message) -> None:
        text = self._text(message.content)
        if message.role == "assistant":
            add_text(assistant_turn(self._messages), "content", text)
        else:
            self._messages.append({"role": message.role, "content": text})

    def _add_call(self, call: _Call, arguments: Any) -> None:
        name = self._toolbox.name_of(call.name, call.namespace)
        calls = assistant_turn(self._messages).setdefault("tool_calls", [])
        calls.append(plain_call(call.call_id, name, arguments, self._notices))

    def _add_result(self, result: _Result) -> None:
        self._messages.append({"role": "tool", "tool_call_id": result.call_id, "content": self._text(result.output)})

    def _text(self, content: str | list[_Part] | None) -> str:
        if not isinstance(content, list):
            return content or ""
        return "\n".join(map(self._text_of_part, content))

    def _text_of_part(self, part: _Part) -> str:
        text = part.refusal if part.text is None else part.text
        return note_in_place_of(part.type, self._notices) if text is None else text


def _found(tools: list[JsonObject]) -> str:
    members = [member for tool in tools for member in (tool.get("tools", ()) if _is_namespace(tool) else [tool])]
    names = ", ".join(str(member["name"]) for member in members if "name" in member)
    return f"These tools can now be called: {names}" if names else "No tool was found."


def _is_namespace(tool: JsonObject) -> bool:
    return tool.get("type") == "namespace"
