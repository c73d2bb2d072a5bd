"""What the benchmarks and the fuzzer learn from a format's declaration, so that a new format is covered unasked."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

import unbraid
from unbraid import Format

Call = tuple[str, dict[str, Any]]

SYNTAXES = {
    "hermes": "JSON",
    "llama3_json": "JSON with no marker",
    "kimi_k2": "name, then JSON",
    "mistral": "name, then JSON, with no closer",
    "qwen3_coder": "tagged values",
    "glm47": "tagged keys and values",
    "deepseek_v32": "tagged values with a type flag",
    "minicpm5": "tagged values with CDATA",
    "minimax_m3": "nested tags",
    "pythonic": "Python calls",
    "lfm2": "Python calls with loose quotes",
    "gemma4": "quote tokens",
    "harmony": "header-routed messages",
}
"""One format for each way of writing a call."""

_NOT_MARKUP = {"name", "aliases", "models", "verified", "ids", "literals", "kind"}


def markers(format: Format) -> list[str]:
    """Every literal of the declaration that is more than whitespace, longest first."""
    found = {text.replace("{suffix}", "").strip() for literal in _literals(format) for text in literal.split("{name}")}
    return sorted(found - {""}, key=lambda marker: (-len(marker), marker))


def _literals(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, tuple):
        for child in part:
            yield from _literals(child)
    elif isinstance(part, Struct):
        yield from _literals(tuple(child for field, child in asdict(part).items() if field not in _NOT_MARKUP))


def can_reason(format: Format) -> bool:
    return bool(format.reasoning or format.messages)


def render(format: Format | str, calls: Sequence[Call] = (), *, content: str = "", reasoning: str = "") -> str:
    tool_calls = [unbraid.ToolCall("", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    return unbraid.get_format(format).render(unbraid.Message(content, reasoning, tool_calls))


def object_schema(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def tool(name: str, **properties: Any) -> dict[str, Any]:
    function = {"name": name, "description": name, "parameters": object_schema(**properties)}
    return {"type": "function", "function": function}
