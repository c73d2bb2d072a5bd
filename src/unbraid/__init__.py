"""One incremental parser for the reasoning, answers and tool calls of open-weight models."""

from unbraid.declaration import Format
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.limits import Limits
from unbraid.message import Message, ToolCall, collect
from unbraid.parser import Parser, parse
from unbraid.registry import get_format, list_formats
from unbraid.wire import OpenAIStream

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
    "get_format",
    "list_formats",
    "parse",
]
