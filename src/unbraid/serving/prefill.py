"""Text that, put after a prompt, leaves the model at the start of a call or of its answer.

It is cut out of what `Format.render` writes, so any declared format has it.
"""

import json

from unbraid.declaration import (
    CallSyntax,
    Format,
    JsonCall,
    Nested,
    PythonCall,
    Quoted,
    Tagged,
    spellings,
    written,
)
from unbraid.message import Message, ToolCall
from unbraid.parser import Parser

_BLANK, _FIRST_KEY = "Zq9blank", "Zq9key"


def reasoning_opener(format: Format, prompt: str) -> str | None:
    """What opens reasoning after the prompt: nothing if it is open, and `None` if the format has no reasoning."""
    if Parser(format, prompt=prompt).in_reasoning:
        return ""
    if not format.reasoning and format.messages is None:
        return None
    return format.render(Message(reasoning=_BLANK)).partition(_BLANK)[0]


def reasoning_closer(format: Format, prompt: str) -> str:
    """What ends the reasoning that the prompt has opened, if it has."""
    if not Parser(format, prompt=prompt).in_reasoning:
        return ""
    if format.messages is not None:
        return written(format.messages.end) + format.messages.start
    opened = max(format.reasoning, key=lambda tags: prompt.rfind(written(tags.open).strip()))
    return written(opened.close)


def answer_opening(format: Format, prompt: str) -> str:
    """What comes before the answer's first character. The prompt must not be in reasoning."""
    return _not_yet_in(prompt, format, format.render(Message(_BLANK)).partition(_BLANK)[0])


def call_opening(format: Format, prompt: str, name: str | None) -> str | None:
    """A call up to its arguments, or without a `name`, up to where that goes. The prompt must not be in reasoning.

    `None` if a call begins just as other output does, so that no text commits the model to one.
    """
    call = ToolCall("", name or _BLANK, json.dumps({_FIRST_KEY: 0}))
    opening = format.render(Message(tool_calls=[call])).partition(_FIRST_KEY)[0]
    if name is not None:
        opening = _without_arguments(opening, format.calls[0])
    else:
        if format.messages is not None and (nameless := _header_without_name(format)):
            opening = nameless + opening.removeprefix(written(format.messages.call).replace("{name}", _BLANK))
        opening = opening.partition(_BLANK)[0]
        if format.messages is not None and written(format.messages.reasoning).startswith(opening):
            return None
    # Tokens carry their space in front: after a trailing one, a model has only unlikely tokens to go on with.
    return _not_yet_in(prompt, format, opening.rstrip(" "))


def _header_without_name(format: Format) -> str:
    headers = spellings(format.messages.call) if format.messages else ()
    return next((header for header in headers if "{name}" not in header), "")


def _without_arguments(opening: str, syntax: CallSyntax) -> str:
    """Take off what precedes the first argument's name: the call may have no arguments."""
    if isinstance(syntax, PythonCall):
        return opening
    match None if isinstance(syntax, JsonCall) else syntax.arguments:
        case Tagged(key_open=key_open):
            return opening.removesuffix(written(key_open))
        case Nested(prefix=prefix):
            return opening.removesuffix(prefix + "<")
        case Quoted():
            return opening  # Its brace is all that ends the name.
        case _:
            return opening.removesuffix('{"').removesuffix("{'")


def _not_yet_in(prompt: str, format: Format, opening: str) -> str:
    """Some templates open the answer themselves."""
    if format.answer is None or not prompt.rstrip().endswith(written(format.answer.open).rstrip()):
        return opening
    if opening.startswith(written(format.answer.open)):
        return opening.removeprefix(written(format.answer.open))
    return written(format.answer.close) + opening
