"""The tools that a grammar is built for, in a form that can be the key of a cache."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from unbraid.tools.definitions import index_tools, parameters_of
from unbraid.tools.policy import ToolPolicy

Schemas = tuple[tuple[str, str], ...]
"""The tools that may be called: each one's name, and its schema as JSON."""


def schemas_of(tools: Iterable[Any], policy: ToolPolicy) -> Schemas:
    definitions = index_tools(tools)
    return tuple((name, _as_json(name, parameters_of(definitions[name]))) for name in policy.names)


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
