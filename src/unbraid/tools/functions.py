"""Python functions as tools. transformers reads them, so the parser has the very schema that the prompt showed."""

from importlib import import_module
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from unbraid.extras import MissingExtraError

# A trainer makes a parser for each rollout, and reading a docstring costs far more than the parser does.
_DEFINITIONS: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def definition_of(tool: FunctionType | MethodType) -> dict[str, Any]:
    """The `name`, `description` and `parameters` that a function's signature and docstring give."""
    function = tool.__func__ if isinstance(tool, MethodType) else tool
    if function not in _DEFINITIONS:
        _DEFINITIONS[function] = _read(tool)
    return _DEFINITIONS[function]


def _read(tool: FunctionType | MethodType) -> dict[str, Any]:
    try:
        utilities = import_module("transformers.utils")
    except ImportError as error:
        raise MissingExtraError(
            f"the tool {tool.__name__!r} is a Python function, and reading one needs transformers; "
            "run: pip install transformers",
            name="transformers",
        ) from error
    try:
        definition: dict[str, Any] = utilities.get_json_schema(tool)["function"]
    except Exception as error:  # Besides its own exceptions, it raises whatever evaluating a type hint does.
        raise ValueError(f"the schema of the tool {tool.__name__!r} cannot be found: {error}") from error
    return definition
