"""What `tool_choice` and `parallel_tool_calls` ask for. The grammar and the servers both take it from here."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from unbraid.tools.definitions import as_sequence, field, index_tools, qualified_names

Mode = Literal["none", "auto", "required", "named"]


class ToolChoiceError(ValueError):
    """`field` is the part of the request that is at fault."""

    def __init__(self, message: str, field: str = "tool_choice") -> None:
        super().__init__(message)
        self.field = field


class ToolPolicy(Struct, frozen=True):
    offered: tuple[str, ...] = ()
    """The names of all tools, of which the parser would read a call."""
    mode: Mode = "auto"
    only: tuple[str, ...] | None = None
    """The names to which `tool_choice` narrows the calls, if it does."""
    parallel: bool = True
    """More than one call is allowed. A named function is called exactly once, as at OpenAI."""

    @property
    def required(self) -> bool:
        return self.mode in ("required", "named")

    @property
    def names(self) -> tuple[str, ...]:
        """The offered tools that may be called."""
        return self.offered if self.only is None else self.only

    def rules_out(self, name: str) -> bool:
        return self.only is not None and name not in self.only


def policy_of(tools: Iterable[Any] | None, tool_choice: Any, parallel_tool_calls: bool | None) -> ToolPolicy:
    """`tool_choice` is as OpenAI's two APIs or Anthropic's write it. `None` stands for a field that was left out."""
    definitions = index_tools([] if tools is None else tools)
    offered = tuple(definitions)
    mode, chosen = _read(tool_choice)
    only = None if chosen is None else _names_of(chosen, definitions)
    allows_several = parallel_tool_calls is None or bool(parallel_tool_calls)
    policy = ToolPolicy(offered, mode, only, parallel=allows_several and mode != "named")
    if policy.required and not policy.names:
        raise ToolChoiceError("tool_choice is 'required', but there are no tools to call")
    return policy


def _names_of(chosen: tuple[str, ...], definitions: dict[str, Any]) -> tuple[str, ...]:
    """The chosen names, and then the others that a namespace's function has: the prompt may show any of them."""
    for name in chosen:
        if name not in definitions:
            known = ", ".join(map(repr, definitions)) or "none"
            raise ToolChoiceError(f"tool_choice names the tool {name!r}, which was not offered (tools: {known})")
    identities = {id(definitions[name]) for name in chosen}
    others = [name for name, definition in definitions.items() if id(definition) in identities]
    return tuple(dict.fromkeys([*chosen, *others]))


def _name_in(choice: Any) -> str | None:
    named = field(choice, "function") or field(choice, "custom") or choice
    name = field(named, "name")
    if not isinstance(name, str) or not name:
        return None
    namespace = field(named, "namespace")
    return qualified_names(namespace, name)[0] if isinstance(namespace, str) and namespace else name


def _read(tool_choice: Any) -> tuple[Mode, tuple[str, ...] | None]:
    is_word = isinstance(tool_choice, str)
    kind = tool_choice if is_word else field(tool_choice, "type")
    if tool_choice is None or kind == "auto":
        return "auto", None
    if kind == "none":
        return "none", ()
    if kind in ("required", "any"):
        return "required", None
    if kind == "allowed_tools" and not is_word:
        return _allowed(field(tool_choice, "allowed_tools") or tool_choice)
    at_fault = "tool_choice"
    if kind in ("function", "custom", "tool", None) and not is_word:
        name = _name_in(tool_choice)
        if name is not None:
            return "named", (name,)
        at_fault = "tool_choice.function"
    raise ToolChoiceError(
        "tool_choice must be 'auto', 'none', 'required', a named function such as "
        f"{{'type': 'function', 'function': {{'name': 'f'}}}}, or of type 'allowed_tools', not {tool_choice!r}",
        at_fault,
    )


def _allowed(allowed: Any) -> tuple[Mode, tuple[str, ...]]:
    at_fault = "tool_choice.allowed_tools"
    mode = field(allowed, "mode") or "auto"
    if mode not in ("auto", "required"):
        raise ToolChoiceError(f"the mode of allowed_tools must be 'auto' or 'required', not {mode!r}", at_fault)
    if field(allowed, "tools") is None:
        raise ToolChoiceError("a tool_choice of type allowed_tools needs `tools`", at_fault)
    try:
        return "auto" if mode == "auto" else "required", tuple(_listed(field(allowed, "tools")))
    except (TypeError, ValueError) as error:
        raise ToolChoiceError(f"in allowed_tools, {error}", at_fault) from None


def _listed(tools: Any) -> Iterator[str]:
    for position, tool in enumerate(as_sequence(tools) or ()):
        kind = field(tool, "type")
        name = _name_in(tool)
        if name is None:
            if kind in (None, "function", "namespace"):
                raise ValueError(f"tools[{position}] has no name")
        elif kind == "namespace":
            if field(tool, "tools") is None:
                raise ValueError(f"the namespace {name!r} needs a list in `tools`")
            yield from (qualified_names(name, member)[0] for member in _listed(field(tool, "tools")))
        else:
            yield name
