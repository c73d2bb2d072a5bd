"""The tools of a Responses request as plain functions, which are all that a chat template knows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.fields import (
    InputGrammar,
    Name,
    checked,
    closed_object,
    custom_tool,
    function_tool,
    hosted_tool_notice,
)
from unbraid.proxy.request import JsonObject, Notices
from unbraid.wire.responses import ARGUMENTS_MEMBERS, ToolOrigin


class _Tool(Struct):
    name: Name
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    format: InputGrammar | None = None
    tools: list[JsonObject] = []


class _Skill(Struct):
    name: str
    description: str
    path: str


class _Environment(Struct):
    type: str = "local"
    skills: list[_Skill] = []


class _Reference(Struct):
    type: str
    name: str | None = None
    namespace: str | None = None


class _Entry(Struct):
    definition: JsonObject | None = None
    reference: _Reference | None = None


class ToolUpdate(Struct):
    add: list[_Entry] = []
    remove: list[_Reference] = []
    replace: list[_Entry] | None = None


# OpenAI's models know these two tools from their training. Any other must be told, and held to the items' shapes.
_SHELL = _Tool(
    "shell",
    "Run shell commands on the user's machine, one after another. Gives each one's output and exit code.",
    closed_object(
        {
            "commands": {"type": "array", "items": {"type": "string"}},
            "timeout_ms": {"type": "integer", "description": "How long the commands may take, in milliseconds."},
            "max_output_length": {"type": "integer", "description": "The most characters of output for each command."},
        },
        "commands",
    ),
    strict=True,
)
_DIFF = (
    "For create_file, every line of the file, each after `+`. For update_file, hunks: a line `@@`, and then lines that "
    "begin with a space (unchanged), `-` (removed) or `+` (added), with three unchanged lines around each change. "
    "Write no line numbers and no file headers. For delete_file, an empty string."
)
_APPLY_PATCH = _Tool(
    "apply_patch",
    "Create, update or delete one file.",
    closed_object(
        {
            "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
            "path": {"type": "string"},
            "diff": {"type": "string", "description": _DIFF},
        },
        "type",
        "path",
        "diff",
    ),
    strict=True,
)


class Toolbox:
    """A conversation can bring more tools, so all of them must be added before any name is asked for."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._declared: dict[tuple[str | None, str], tuple[ToolOrigin, _Tool]] = {}
        self._owners: Counter[str] = Counter()
        self.removed: set[ToolOrigin] = set()  # They stay declared: earlier calls need their names.

    def add(self, tools: Sequence[JsonObject], where: str) -> None:
        for origin, tool in self._read(tools, where, None):
            if (origin.namespace, origin.name) not in self._declared:
                self._owners[origin.name] += 1
            self._declared[origin.namespace, origin.name] = origin, tool
            self.removed.discard(origin)

    def update(self, update: ToolUpdate, where: str) -> None:
        if update.replace is not None:
            self.removed = {origin for origin, _ in self._declared.values()}
        for reference in update.remove:
            self.removed |= self._selected(reference)
        for member, entries in (("replace", update.replace or []), ("add", update.add)):
            for position, entry in enumerate(entries):
                place = f"{where}.{member}[{position}]"
                if entry.definition is not None:
                    self.add([entry.definition], f"{place}.definition")
                elif entry.reference is not None:
                    self.removed -= self._selected(entry.reference)
                else:
                    raise invalid(place, "needs a `definition` or a `reference`")

    def name_of(self, name: str, namespace: str | None) -> str:
        """What the model calls it. Agents' instructions use a tool's own name, so that stays if it is unique."""
        is_only_one = self._owners[name] == 1 and (namespace, name) in self._declared
        return name if not namespace or is_only_one else f"{namespace}__{name}"

    def origins(self) -> dict[str, ToolOrigin]:
        """Of the tools that are on offer, by what the model calls them."""
        offered = (origin for origin, _ in self._declared.values() if origin not in self.removed)
        return {self.name_of(origin.name, origin.namespace): origin for origin in offered}

    def functions(self) -> list[JsonObject]:
        return [self._function(name, origin) for name, origin in self.origins().items()]

    def plain_choice(self, tool_choice: Any) -> Any:
        """`tool_choice`, in the names of `functions`."""
        if not isinstance(tool_choice, dict):
            return tool_choice
        if isinstance(allowed := tool_choice.get("tools"), list):
            return {**tool_choice, "tools": [named for tool in allowed for named in self._named_by(tool)]}
        if tool_choice.get("type") in ("function", "custom", *ARGUMENTS_MEMBERS):
            return self._named_by(tool_choice)[0]
        return tool_choice

    def _selected(self, reference: _Reference) -> set[ToolOrigin]:
        if reference.type == "namespace":
            return {origin for origin, _ in self._declared.values() if origin.namespace == (reference.name or "")}
        declared = self._declared.get((reference.namespace, reference.name or reference.type))
        return {declared[0]} if declared else set()

    def _named_by(self, tool: Any) -> list[Any]:
        if not isinstance(tool, dict):
            return [tool]
        if tool.get("type") in tuple(ARGUMENTS_MEMBERS) and (None, tool["type"]) in self._declared:
            return [{"name": tool["type"]}]
        name = tool.get("name")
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
            elif kind == "tool_search" and given.get("execution") == "client":
                yield ToolOrigin("tool_search", kind), checked({**given, "name": kind}, _Tool, place)
            elif kind == "apply_patch":
                yield ToolOrigin("apply_patch", kind), _APPLY_PATCH
            elif kind == "shell" and (shell := _local_shell(given, place)):
                yield ToolOrigin("shell", kind), shell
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
        if origin.kind == "custom":
            return custom_tool(name, tool.description, tool.format, self._notices)
        return function_tool(name, tool.description, tool.parameters, tool.strict)


def _local_shell(given: JsonObject, where: str) -> _Tool | None:
    """`None` for a shell in one of the vendor's containers."""
    environment = checked(given.get("environment") or {}, _Environment, f"{where}.environment")
    if environment.type != "local":
        return None
    skills = "".join(f"\n- {skill.name}, in {skill.path}: {skill.description}" for skill in environment.skills)
    advice = skills and f"\n\nBefore you use one of these skills, read the SKILL.md in its folder:{skills}"
    return replace(_SHELL, description=f"{_SHELL.description}{advice}")
