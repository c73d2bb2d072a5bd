"""Tool definitions, in the shapes that OpenAI Chat, OpenAI Responses, Anthropic, MCP and transformers give them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from types import FunctionType, MethodType
from typing import Any, Final

from unbraid.tools.functions import definition_of

_SCHEMA_FIELDS: Final = ("parameters", "input_schema", "inputSchema")
_SOUNDS_LIKE_A_SCHEMA: Final = r"(?i)(?!_|.*(output|response|return|example)).*(schema|param|arg|input)"

# vLLM shows a namespace's function to the model as `namespace__name`, and SGLang as `namespace.name`.
_SEPARATORS: Final = ("__", ".")


def as_sequence(tools: Iterable[Any] | None) -> Sequence[Any] | None:
    """The tools in a form that can be read more than once."""
    if tools is None or isinstance(tools, (list, tuple)):
        return tools
    if isinstance(tools, (str, bytes, Mapping)) or not isinstance(tools, Iterable):
        raise TypeError(f"tools must be a list of tool definitions, not {type(tools).__name__}")
    return list(tools)


def index_tools(tools: Iterable[Any]) -> dict[str, Any]:
    """Each tool's definition by its name. No schema is looked into.

    A function in a namespace is there under its qualified names, and under its own unless another tool has that too.
    """
    tools = as_sequence(tools) or ()
    definitions: dict[str, Any] = {}
    try:  # OpenAI Chat's shape, quickly
        for tool in tools:
            definition = tool["function"]
            definitions[definition["name"]] = definition
            if "parameters" not in definition:
                _check_no_schema_is_missed(definition["name"], definition)
        if len(definitions) == len(tools) and all(map(str.__len__, definitions)):
            return definitions
    except (KeyError, TypeError):
        pass
    return _index_any_shape(tools, "tools")


def qualified_names(namespace: str, name: str) -> list[str]:
    """The ways in which engines name a namespace's function to the model."""
    return [namespace + separator + name for separator in _SEPARATORS]


def _index_any_shape(tools: Sequence[Any], place: str) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    members: dict[tuple[str, str], Any] = {}
    for position, tool in enumerate(tools):
        if isinstance(tool, (FunctionType, MethodType)):
            tool = definition_of(tool)
        kind = field(tool, "type")
        definition = field(tool, "function") or field(tool, "custom") or tool
        name = field(definition, "name")
        if not isinstance(name, str) or not name:
            if kind in (None, "function", "namespace"):
                raise ValueError(f"{place}[{position}] has no name")
            continue  # A hosted tool, such as `web_search`, which the model does not call by name.
        if kind == "namespace":
            members |= _members_of(name, field(tool, "tools"), f"{place}[{position}].tools")
            continue
        if kind in (None, "function"):
            _check_no_schema_is_missed(name, definition)
        definitions.setdefault(name, definition)
    if members:
        _add_members(definitions, members)
    return definitions


def _members_of(namespace: str, tools: Any, place: str) -> dict[tuple[str, str], Any]:
    if not isinstance(tools, (list, tuple)):
        raise ValueError(f"the namespace {namespace!r} needs a list in `tools`")
    # A function's names are known to belong together by its identity, and two namespaces may list one object.
    return {(namespace, name): copy(definition) for name, definition in _index_any_shape(tools, place).items()}


def _add_members(definitions: dict[str, Any], members: dict[tuple[str, str], Any]) -> None:
    owners = Counter(name for _, name in members)
    for (namespace, name), definition in members.items():
        own = [name] if owners[name] == 1 else []
        for spelling in (*own, *qualified_names(namespace, name)):
            definitions.setdefault(spelling, definition)


def _check_no_schema_is_missed(name: str, definition: Any) -> None:
    """Without its schema, a tool's values would be typed by guessing: the zip code 10115 would come out a number."""
    is_mapping = type(definition) is dict or isinstance(definition, Mapping)
    for known in _SCHEMA_FIELDS:
        if known in definition if is_mapping else hasattr(type(definition), known) or hasattr(definition, known):
            return
    for other in definition if is_mapping else dir(definition):
        if other in ("name", "description") or not re.match(_SOUNDS_LIKE_A_SCHEMA, str(other)):
            continue
        value = field(definition, other)
        if isinstance(value, (Mapping, type)) and value:
            raise ValueError(
                f"the schema of the tool {name!r} cannot be found: it has `{other}`, "
                "but a JSON Schema must be in `parameters`, `input_schema` or `inputSchema`"
            )


def parameters_of(definition: Any) -> Any:
    """The JSON Schema of a tool's arguments, or `None` if it has none."""
    for name in _SCHEMA_FIELDS:
        schema = field(definition, name)
        if hasattr(schema, "model_dump"):
            is_class = isinstance(schema, type)
            return schema.model_json_schema() if is_class else schema.model_dump(by_alias=True, exclude_none=True)
        if schema is not None:
            return schema
    return None


def field(value: Any, name: str) -> Any:
    """A member of a mapping or an attribute of a model; `None` if there is none."""
    return value.get(name) if type(value) is dict or isinstance(value, Mapping) else getattr(value, name, None)
