"""Tool definitions, in the shapes that OpenAI Chat, OpenAI Responses, Anthropic and MCP give them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema")


def as_sequence(tools: Iterable[Any] | None) -> Sequence[Any] | None:
    """The tools in a form that can be read more than once."""
    if tools is None or isinstance(tools, (list, tuple)):
        return tools
    if isinstance(tools, (str, bytes, Mapping)) or not isinstance(tools, Iterable):
        raise TypeError(f"tools must be a list of tool definitions, not {type(tools).__name__}")
    return list(tools)


def index_tools(tools: Iterable[Any]) -> dict[str, Any]:
    """Each tool's definition by its name. No schema is looked at."""
    tools = as_sequence(tools) or ()
    try:  # OpenAI Chat's shape, quickly
        definitions = {tool["function"]["name"]: tool["function"] for tool in tools}
        if len(definitions) == len(tools) and all(map(str.__len__, definitions)):
            return definitions
    except (KeyError, TypeError):
        pass
    definitions = {}
    for position, tool in enumerate(tools):
        definition = field(tool, "function") or field(tool, "custom") or tool
        name = field(definition, "name")
        if isinstance(name, str) and name:
            definitions.setdefault(name, definition)
        elif field(tool, "type") in (None, "function"):
            raise ValueError(f"tools[{position}] has no name")
        # Anything else is a hosted tool, such as `web_search`, which the model does not call by name.
    return definitions


def parameters_of(definition: Any) -> Any:
    """The JSON Schema of a tool's arguments, or `None` if it has none."""
    for name in _SCHEMA_FIELDS:
        if (schema := field(definition, name)) is not None:
            return schema.model_dump(by_alias=True, exclude_none=True) if hasattr(schema, "model_dump") else schema
    return None


def field(value: Any, name: str) -> Any:
    """A member of a mapping or an attribute of a model; `None` if there is none."""
    return value.get(name) if type(value) is dict or isinstance(value, Mapping) else getattr(value, name, None)
