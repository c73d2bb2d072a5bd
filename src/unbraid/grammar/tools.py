"""The tools that a grammar is built for, in a form that can be the key of a cache."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from unbraid.tools.definitions import index_tools, parameters_of
from unbraid.tools.policy import ToolPolicy

_DEEPEST = 800
"""How deep the standard library can go depends on the Python, so the bound is our own."""

Schemas = tuple[tuple[str, str], ...]
"""The tools that may be called: each one's name, and its schema as JSON."""


def schemas_of(tools: Iterable[Any], policy: ToolPolicy) -> Schemas:
    definitions = index_tools(tools)
    return tuple((name, _as_json(name, parameters_of(definitions[name]))) for name in policy.names)


def _as_json(name: str, schema: Any) -> str:
    try:
        text = json.dumps(True if schema is None else schema, ensure_ascii=False, default=_as_dict)
        (name + text).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"the definition of the tool {name!r} is not JSON: {error}") from None
    except RecursionError:
        text = ""
    if not text or _is_too_deep(schema):
        raise ValueError(f"the definition of the tool {name!r} is not JSON of at most {_DEEPEST} levels")
    return text


def _is_too_deep(schema: Any) -> bool:
    level = [schema]
    for _ in range(_DEEPEST):
        containers = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for children in containers if isinstance(children, Iterable) for child in children]
        level = [node for node in level if isinstance(node, (dict, list))]
        if not level:
            return False
    return True


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)
