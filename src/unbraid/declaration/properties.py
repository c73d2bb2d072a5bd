"""What follows from a declaration, and is asked of it in more than one place."""

from collections.abc import Iterator
from typing import Any

import msgspec

from unbraid.declaration.format import Format
from unbraid.declaration.markers import may_be_absent, stripped_spellings
from unbraid.declaration.parts import BodyCall, CallSyntax


def is_bare(format: Format, syntax: CallSyntax) -> bool:
    """Whether such a call can stand with no marker to announce it."""
    if format.section is not None or format.messages is not None or isinstance(syntax, BodyCall):
        return False
    return may_be_absent(syntax.open)


def has_bare_calls(format: Format) -> bool:
    return any(is_bare(format, syntax) for syntax in format.calls)


def writes_json_without_opener(format: Format) -> bool:
    if format.json_without_opener is not None:
        return format.json_without_opener
    outermost = format.section.open if format.section else getattr(format.calls[0], "open", "")
    return stripped_spellings(outermost)[:1] == ("<tool_call>",)


def markup_of(format: Format) -> list[str]:
    """Every string with which a format declares calls, reasoning, answers and messages. Some are words, not markers."""
    parts = format.calls, format.section, format.reasoning, format.answer, format.messages
    return list(_strings(msgspec.to_builtins(parts)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for child in value:
            yield from _strings(child)
