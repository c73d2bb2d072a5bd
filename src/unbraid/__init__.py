"""One incremental parser for the reasoning, answers and tool calls of open-weight models.

Names load on first use. Every process of an engine imports this package for its plugin, whether or not it parses.
"""

TYPE_CHECKING = False  # Type checkers know this name, and importing `typing` would be most of the cost.
if TYPE_CHECKING:
    from unbraid.declaration import Format as Format
    from unbraid.detection import detect as detect
    from unbraid.detection import detect_tokenizer as detect_tokenizer
    from unbraid.events import CallArguments as CallArguments
    from unbraid.events import CallEnd as CallEnd
    from unbraid.events import CallStart as CallStart
    from unbraid.events import Content as Content
    from unbraid.events import Event as Event
    from unbraid.events import Problem as Problem
    from unbraid.events import Reasoning as Reasoning
    from unbraid.formats.registry import get_format as get_format
    from unbraid.formats.registry import list_formats as list_formats
    from unbraid.grammar import gbnf as gbnf
    from unbraid.grammar import structural_tag as structural_tag
    from unbraid.limits import Limits as Limits
    from unbraid.mending import mend as mend
    from unbraid.mending import wrap as wrap
    from unbraid.message import Message as Message
    from unbraid.message import ToolCall as ToolCall
    from unbraid.message import collect as collect
    from unbraid.parser import Parser as Parser
    from unbraid.parser import parse as parse
    from unbraid.reading import Reading as Reading
    from unbraid.reading import Span as Span
    from unbraid.reading import read as read
    from unbraid.tokens.codec import Codec as Codec
    from unbraid.wire.chat import OpenAIStream as OpenAIStream

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "declaration": ("Format",),
    "detection": ("detect", "detect_tokenizer"),
    "events": ("CallArguments", "CallEnd", "CallStart", "Content", "Event", "Problem", "Reasoning"),
    "formats.registry": ("get_format", "list_formats"),
    "grammar": ("gbnf", "structural_tag"),
    "limits": ("Limits",),
    "mending": ("mend", "wrap"),
    "message": ("Message", "ToolCall", "collect"),
    "parser": ("Parser", "parse"),
    "reading": ("Reading", "Span", "read"),
    "tokens.codec": ("Codec",),
    "wire": ("OpenAIStream",),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"unbraid.{module}"), name))
        raise AttributeError(f"module 'unbraid' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
