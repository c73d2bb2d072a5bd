"""What `tool_choice` and `parallel_tool_calls` ask for. This is all of the policy: no format has any of its own."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from unbraid.tools import field, index_tools, parameters_of


class Policy(Struct, frozen=True):
    offered: tuple[str, ...]
    """The names of all tools, of which the parser would read a call."""
    schemas: tuple[tuple[str, str], ...]
    """The tools that may be called: each one's name, and its schema as JSON."""
    required: bool
    parallel: bool

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.schemas]


def policy_of(tools: Iterable[Any] | None, tool_choice: Any, parallel_tool_calls: bool | None) -> Policy:
    offered = index_tools([] if tools is None else tools)
    mode, names = _read(tool_choice, list(offered))
    for name in names:
        if name not in offered:
            known = ", ".join(map(repr, offered)) or "none"
            raise ValueError(f"tool_choice names the tool {name!r}, which was not offered (tools: {known})")
    if mode == "required" and not names:
        raise ValueError("tool_choice is 'required', but there are no tools to call")
    return Policy(
        offered=tuple(offered),
        schemas=tuple((name, _as_json(name, parameters_of(offered[name]))) for name in names),
        required=mode in ("required", "named"),
        # A request that leaves the field out has None here. A named function is called exactly once.
        parallel=mode != "named" and (parallel_tool_calls is None or bool(parallel_tool_calls)),
    )


def _as_json(name: str, schema: Any) -> str:
    try:
        text = json.dumps(True if schema is None else schema, ensure_ascii=False, default=_as_dict)
        (name + text).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the definition of the tool {name!r} is not JSON: {error}") from None
    return text


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)


def _read(tool_choice: Any, offered: list[str]) -> tuple[str, list[str]]:
    """The mode, and the names that it applies to."""
    if tool_choice is None:
        return "auto", offered
    kind = tool_choice if isinstance(tool_choice, str) else field(tool_choice, "type")
    if kind == "none":
        return "none", []
    if kind == "auto":
        return "auto", offered
    if kind in ("required", "any"):
        return "required", offered
    if not isinstance(tool_choice, str):
        if kind == "allowed_tools":
            return _allowed(field(tool_choice, "allowed_tools") or tool_choice)
        if kind in ("function", "custom", "tool", None):
            name = field(field(tool_choice, "function") or field(tool_choice, "custom") or tool_choice, "name")
            if isinstance(name, str) and name:
                return "named", [name]
    raise ValueError(
        "tool_choice must be 'auto', 'none', 'required', a named function such as "
        f"{{'type': 'function', 'function': {{'name': 'f'}}}}, or of type 'allowed_tools', not {tool_choice!r}"
    )


def _allowed(allowed: Any) -> tuple[str, list[str]]:
    mode = field(allowed, "mode") or "auto"
    if mode not in ("auto", "required"):
        raise ValueError(f"the mode of allowed_tools must be 'auto' or 'required', not {mode!r}")
    if field(allowed, "tools") is None:
        raise ValueError("a tool_choice of type allowed_tools needs `tools`")
    try:
        return mode, list(index_tools(field(allowed, "tools")))
    except (TypeError, ValueError) as error:
        raise ValueError(f"in allowed_tools, {error}") from None
