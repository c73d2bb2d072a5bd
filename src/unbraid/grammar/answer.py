"""`response_format` for a model that reasons before it answers, or that frames its answer as a message."""

from typing import Any

from unbraid.declaration import Format, Messages, spellings, written
from unbraid.grammar.start import Start, start_of

Node = dict[str, Any]
"""A format in xgrammar's structural tags."""

_BLANK: Node = {"type": "regex", "pattern": r"\s{0,4}"}


def answer_tag(
    format: Format,
    reasoning: tuple[str, str] | None,
    answer: Node,
    prompt: str,
    *,
    may_reason: bool,
    grammar_waits: bool,
) -> Node | None:
    """A structural tag for an output whose answer is `answer`. `None` if the answer's own grammar is enough.

    `reasoning` is the opener and the closer as this model spells them, and `may_reason` whether it may write them.
    `grammar_waits`: the engine will start the grammar only when the reasoning that the prompt opened has closed.
    """
    start, layout = start_of(format, prompt), format.messages
    if reasoning is None or start.answering:
        return None
    opener, closer = reasoning
    if layout is not None:
        parts = _messages(layout, start, answer)
    elif start.reasoning is not None and not grammar_waits:
        parts = [_between("", closer), _BLANK, answer]
    elif start.reasoning is None and may_reason and not start.unfinished:
        parts = [_optional(_BLANK, _between(opener, closer), _BLANK), answer]
    else:
        return None
    return {"type": "structural_tag", "format": _sequence(*parts)}


def answer_or_calls(schema: dict[str, Any], opening: str, calls: dict[str, Any]) -> dict[str, Any]:
    """A structural tag for either JSON that follows `opening`, or what the tag `calls` allows."""
    answer = json_answer(schema)
    if opening:
        answer = _sequence(_text(opening), answer)
    return {**calls, "format": {"type": "or", "elements": [answer, calls["format"]]}}


def json_answer(schema: dict[str, Any]) -> Node:
    return {"type": "json_schema", "json_schema": schema}


def _messages(layout: Messages, start: Start, answer: Node) -> list[Node]:
    next_message, end = _text(layout.start), written(layout.end)
    headers = [header for header in spellings(layout.content) if header != layout.preamble] or [layout.preamble]
    return [
        *(() if start.in_header else (_optional(next_message),)),
        {"type": "star", "content": _sequence(_between(written(layout.reasoning), end), next_message)},
        _text(headers[0]),
        answer,
        _optional(_text(end)),
    ]


def _between(opener: str, closer: str) -> Node:
    return {"type": "tag", "begin": opener, "content": {"type": "any_text"}, "end": closer}


def _text(value: str) -> Node:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Node) -> Node:
    return {"type": "sequence", "elements": list(elements)}


def _optional(*elements: Node) -> Node:
    return {"type": "optional", "content": _sequence(*elements)}
