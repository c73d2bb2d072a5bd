"""The tools of a Responses request as plain functions, which are all that a chat template knows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.fields import Name, function_tool, hosted_tool_notice
from unbraid.proxy.request import JsonObject, Notices
from unbraid.wire.responses import CUSTOM_INPUT, ToolOrigin

TOOL_SEARCH = "tool_search"


class _InputFormat(Struct):
    syntax: str = ""
    definition: str = ""


class _Tool(Struct):
    name: Name
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    format: _InputFormat | None = None
    tools: list[JsonObject] = []


class Toolbox:
    """A conversation can bring more tools, so all of them must be added before any name is asked for."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._declared: dict[tuple[str | None, str], tuple[ToolOrigin, _Tool]] = {}
        self._owners: Counter[str] = Counter()

    def add(self, tools: Sequence[JsonObject], where: str) -> None:
        for origin, tool in self._read(tools, where, None):
            if (origin.namespace, origin.name) not in self._declared:
                self._owners[origin.name] += 1
            self._declared[origin.namespace, origin.name] = origin, tool

    def name_of(self, name: str, namespace: str | None) -> str:
        """What the model calls it. Agents' instructions use a tool's own name, so that stays if it is unique."""
        is_only_one = self._owners[name] == 1 and (namespace, name) in self._declared
        return name if not namespace or is_only_one else f"{namespace}__{name}"

    def origins(self) -> dict[str, ToolOrigin]:
        return {self.name_of(origin.name, origin.namespace): origin for origin, _ in self._declared.values()}

    def functions(self) -> list[JsonObject]:
        return [self._function(name, origin) for name, origin in self.origins().items()]

    def plain_choice(self, tool_choice: Any) -> Any:
        """`tool_choice`, in the names of `functions`."""
        if not isinstance(tool_choice, dict):
            return tool_choice
        if isinstance(allowed := tool_choice.get("tools"), list):
            return {**tool_choice, "tools": [named for tool in allowed for named in self._named_by(tool)]}
        if tool_choice.get("type") in ("function", "custom"):
            return self._named_by(tool_choice)[0]
        return tool_choice

    def _named_by(self, tool: Any) -> list[Any]:
        name = tool.get("name") if isinstance(tool, dict) else None
        if not isinstance(name, str):
            return [tool]
        if tool.get("type") == "namespace":
            return [{"name": known} for known, origin in self.origins().items() if origin.namespace == name]
        return [{"name": self.name_of(name, checked(tool.get("namespace") or "", str, "tool_choice.namespace"))}]

    def _read(
        self, tools: Sequence[JsonObject], where: str, namespace: _Tool | None
    ) -> Iterator[tuple[ToolOrigin, _Tool]]:
        for position, given in enumerate(tools):
            place = f"{where}[{position}]"
            kind = checked(given.get("type", "function"), str, f"{place}.type")
            if kind == "namespace" and namespace is None:
                group = checked(given, _Tool, place)
                yield from self._read(group.tools, f"{place}.tools", group)
            elif kind == TOOL_SEARCH and given.get("execution") == "client":
                yield ToolOrigin("tool_search", TOOL_SEARCH), checked({**given, "name": TOOL_SEARCH}, _Tool, place)
            elif kind in ("function", "custom"):
                tool = checked(given, _Tool, place)
                if namespace is not None and namespace.description and position == 0:
                    tool.description = f"{namespace.description}\n\n{tool.description or ''}".rstrip()
                group_name = None if namespace is None else namespace.name
                yield ToolOrigin("custom" if kind == "custom" else "function", tool.name, group_name), tool
            else:
                self._notices.append(hosted_tool_notice(kind))

    def _function(self, name: str, origin: ToolOrigin) -> JsonObject:
        _, tool = self._declared[origin.namespace, origin.name]
        if origin.kind != "custom":
            return function_tool(name, tool.description, tool.parameters, tool.strict)
        text = {"type": "string", "description": "The tool's whole input, as plain text."}
        if tool.format is not None and tool.format.definition:
            text["description"] += f" It must follow this {tool.format.syntax} grammar:\n{tool.format.definition}"
            self._notices.append("the grammar of a custom tool is shown to the model, but is not enforced")
        parameters = {"properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT], "additionalProperties": False}
        # Strict, so that a call without this one string is never returned.
        return function_tool(name, tool.description, {"type": "object", **parameters}, strict=True)
