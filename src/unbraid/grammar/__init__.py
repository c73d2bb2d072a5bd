"""The grammar that keeps a model from writing a broken call: a structural tag for xgrammar, or GBNF for llama.cpp.

It is derived from the same declaration that drives the parser. It is plain data, and no engine is imported.

    tools, start     what may be called, and where the prompt leaves the model
    turn, prose      a whole output: reasoning, text and calls, and where a marker in text is a quotation
    calls, markers   the declaration's markup, in the order in which `Format.render` writes it
    arguments        each syntax of values
    answer           the frame around an answer that xgrammar's own reading of a schema constrains
    schema/          a JSON Schema as expressions
    rules/           expressions, and their text for each engine
"""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

from unbraid.declaration import BodyCall, Format, NamedCall, Nested
from unbraid.formats.registry import get_format
from unbraid.grammar.rules.printers import EbnfPrinter, GbnfPrinter, Printer
from unbraid.grammar.start import start_of
from unbraid.grammar.tools import as_json, tools_of
from unbraid.grammar.turn import Demands, MarkedGrammar, RoutedGrammar
from unbraid.tools.definitions import as_sequence
from unbraid.tools.policy import ToolPolicy, policy_of

__all__ = ["constraint_note", "gbnf", "gbnf_for", "log_loosened", "structural_tag", "tag_for"]

OnLoosened = Callable[[str, str], None]
"""Is told a tool's name, and why the grammar does not hold it to its whole schema."""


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
    tools = as_sequence(tools) or ()
    return tag_for(format, tools, policy_of(tools, tool_choice, parallel_tool_calls), prompt)


def gbnf(
    format: str | Format,
    tools: Iterable[Any] | None,
    *,
    tool_choice: Any = "auto",
    parallel_tool_calls: bool | None = True,
    prompt: str = "",
) -> str:
    """The grammar of `structural_tag`, for the `grammar` field of llama.cpp."""
    format = get_format(format)
    tools = as_sequence(tools) or ()
    return gbnf_for(format, tools, policy_of(tools, tool_choice, parallel_tool_calls), prompt)


def tag_for(
    format: Format,
    tools: Iterable[Any] | None,
    policy: ToolPolicy,
    prompt: str,
    *,
    answer_schema: Any = None,
    on_loosened: OnLoosened | None = None,
) -> dict[str, Any]:
    """`structural_tag`, for a server that has read the policy already.

    With `answer_schema`, the output is calls or a JSON answer that fits it, in the model's frame and after any
    reasoning. A policy that requires a call leaves only the calls. A `ValueError` says why that schema has no grammar.

    With `on_loosened`, a tool whose schema has no grammar is no error. It keeps its arguments' names and plain types,
    or else takes any arguments, and is reported each time.
    """
    source = _source(EbnfPrinter, _demands(format, tools, policy, prompt, answer_schema), on_loosened)
    return {"type": "structural_tag", "format": {"type": "grammar", "grammar": source}}


def gbnf_for(
    format: Format,
    tools: Iterable[Any] | None,
    policy: ToolPolicy,
    prompt: str,
    *,
    answer_schema: Any = None,
    on_loosened: OnLoosened | None = None,
) -> str:
    """The grammar of `tag_for`, for llama.cpp."""
    return _source(GbnfPrinter, _demands(format, tools, policy, prompt, answer_schema), on_loosened)


def log_loosened(logger: logging.Logger) -> OnLoosened:
    """An `on_loosened` that warns once for each tool and cause, however many requests bring them."""
    return functools.partial(_warn_once, logger)


@functools.lru_cache(maxsize=1024)
def _warn_once(logger: logging.Logger, name: str, cause: str) -> None:
    logger.warning("The grammar holds the tool %.200r only to its arguments' names and types, or less: %s", name, cause)


def _demands(format: Format, tools: Iterable[Any] | None, policy: ToolPolicy, prompt: str, answer: Any) -> Demands:
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a string, not {type(prompt).__name__}")
    try:
        answer_schema = None if answer is None else as_json(answer)
    except ValueError as error:
        raise ValueError(f"the answer's schema {error}") from None
    return Demands(format, policy, tools_of(tools or (), policy), start_of(format, prompt), answer_schema)


def _source(printer: type[Printer], demands: Demands, on_loosened: OnLoosened | None) -> str:
    source, loosened = _printed(printer, demands)
    for name, fault in loosened:
        if on_loosened is None:
            raise ValueError(f"the schema of the tool {name!r} {fault}")
        on_loosened(name, f"its schema {fault}")
    return source


@functools.lru_cache(maxsize=32)  # An agent sends the same tools with every request.
def _printed(printer: type[Printer], demands: Demands) -> tuple[str, list[tuple[str, str]]]:
    turn = MarkedGrammar(demands) if demands.format.messages is None else RoutedGrammar(demands)
    return printer(turn.grammar).source(turn.output()), turn.calls.loosened


def constraint_note(format: str | Format) -> str:
    """One sentence on what the tag leaves unconstrained in this format's arguments. Empty if there is nothing."""
    for syntax in get_format(format).calls:
        if isinstance(syntax, (NamedCall, BodyCall)) and isinstance(syntax.arguments, Nested):
            return (
                "Where the schema does not name an object's members, closing tags are not held to match their openers."
            )
    return ""
