"""Structural tags: the grammar with which xgrammar keeps a model from writing a broken call.

A tag is derived from the same declaration that drives the parser. It is plain data, and xgrammar is not imported.

    tools, start                what may be called, and where the prompt leaves the model
    turn, marked, routed        a whole output: reasoning, text and calls
    calls, arguments, markers   the declaration's syntaxes, in the order in which `Format.render` writes them
    answer                      an answer that a schema constrains, in the frame that its model needs
    schema/                     a JSON Schema as expressions, and their text
"""

import functools
from collections.abc import Iterable
from typing import Any

from unbraid.declaration import BodyCall, Format, NamedCall, Nested
from unbraid.formats.registry import get_format
from unbraid.grammar.marked import MarkedGrammar
from unbraid.grammar.routed import RoutedGrammar
from unbraid.grammar.start import Start, start_of
from unbraid.grammar.tools import Schemas, schemas_of
from unbraid.tools.definitions import as_sequence
from unbraid.tools.policy import ToolPolicy, policy_of

__all__ = ["constraint_note", "structural_tag"]


def structural_tag(
    format: str | Format,
    tools: Iterable[Any] | None,
    *,
    tool_choice: Any = "auto",
    parallel_tool_calls: bool | None = True,
    prompt: str = "",
) -> dict[str, Any]:
    """The xgrammar structural tag for one request, as a dict that is ready for JSON.

    `tools` and `prompt` are those of `Parser`. `tool_choice` is `"auto"`, `"none"`, `"required"`, a named function or
    `allowed_tools`, as OpenAI's Chat or Responses API writes it. A `ValueError` names the cause if no output could
    meet the request.
    """
    format = get_format(format)
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a string, not {type(prompt).__name__}")
    tools = as_sequence(tools) or ()
    return tag_for(format, tools, policy_of(tools, tool_choice, parallel_tool_calls), prompt)


def tag_for(format: Format, tools: Iterable[Any], policy: ToolPolicy, prompt: str) -> dict[str, Any]:
    """`structural_tag`, for a server that has read the policy already."""
    source = _source(format, policy, schemas_of(tools, policy), start_of(format, prompt))
    return {"type": "structural_tag", "format": {"type": "grammar", "grammar": source}}


@functools.lru_cache(maxsize=32)  # An agent sends the same tools with every request.
def _source(format: Format, policy: ToolPolicy, schemas: Schemas, start: Start) -> str:
    kind = MarkedGrammar if format.messages is None else RoutedGrammar
    return kind(format, policy, schemas, start).source()


def constraint_note(format: str | Format) -> str:
    """One sentence on what the tag leaves unconstrained in this format's arguments. Empty if there is nothing."""
    for syntax in get_format(format).calls:
        if isinstance(syntax, (NamedCall, BodyCall)) and isinstance(syntax.arguments, Nested):
            return (
                "Where the schema does not name an object's members, closing tags are not held to match their openers."
            )
    return ""
