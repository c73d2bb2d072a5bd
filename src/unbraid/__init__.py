"""One incremental parser for the reasoning, answers and tool calls of open-weight models."""

from typing import TYPE_CHECKING, Any

from unbraid.declaration import Format
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.limits import Limits
from unbraid.message import Message, ToolCall, collect
from unbraid.parser import Parser, parse
from unbraid.registry import get_format, list_formats
from unbraid.wire import OpenAIStream

if TYPE_CHECKING:
    from unbraid.detection import detect, detect_tokenizer
    from unbraid.grammar import structural_tag

__version__ = "0.1.0"

__all__ = [
    "CallArguments",
    "CallEnd",
    "CallStart",
    "Content",
    "Event",
    "Format",
    "Limits",
    "Message",
    "OpenAIStream",
    "Parser",
    "Problem",
    "Reasoning",
    "ToolCall",
    "collect",
    "detect",
    "detect_tokenizer",
    "get_format",
    "list_formats",
    "parse",
    "structural_tag",
]

# Loaded on first use, so that `import unbraid` stays quick and needs no extra.
_LAZY = {"detect": "detection", "detect_tokenizer": "detection", "structural_tag": "grammar"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"unbraid.{_LAZY[name]}"), name)
