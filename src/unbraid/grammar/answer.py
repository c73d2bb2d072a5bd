"""An answer that a client constrains, in the frame that its model needs: after reasoning, or as a message."""

from typing import Any

from unbraid.declaration import Answer, Messages, spellings, written

Node = dict[str, Any]
"""A format in xgrammar's structural tags."""

_BLANK: Node = {"type": "regex", "pattern": r"\s{0,4}"}


def as_tag(output: Node) -> dict[str, Any]:
    return {"type": "structural_tag", "format": output}


def answer_or_calls(schema: dict[str, Any], opening: str, calls: dict[str, Any]) -> dict[str, Any]:
    """A structural tag for either JSON that follows `opening`, or what the tag `calls` allows."""
    answer = json_answer(schema)
    if opening:
        answer = _sequence(_text(opening), answer)
    return as_tag(either(answer, calls["format"]))


def json_answer(schema: Any) -> Node:
    return {"type": "json_schema", "json_schema": schema}


def either(*outputs: Node) -> Node:
    return {"type": "or", "elements": list(outputs)}


def wrapped(wrapper: Answer | None, answer: Node) -> Node:
    """The answer, with or without the markers that its format puts around one."""
    if wrapper is None:
        return answer
    opener = _optional(_text(written(wrapper.open).strip()), _BLANK)
    return _sequence(opener, answer, _optional(_BLANK, _text(written(wrapper.close).strip()), _BLANK))


def after_reasoning(closer: str, rest: Node) -> Node:
    """The closer may come anywhere in the reasoning, since a thinking budget forces it wherever it runs out."""
    return _sequence(_between("", closer), _BLANK, rest)


def after_any_reasoning(opener: str, closer: str, rest: Node) -> Node:
    """`after_reasoning`, for a model that opens its own reasoning or skips it."""
    return _sequence(_optional(_BLANK, _between(opener, closer), _BLANK), rest)


def ending_reasoning(closer: str, opener: str, calls: Node) -> Node:
    """Open reasoning that is never closed, and that calls end. `calls` is what follows their `opener`."""
    return _sequence({"type": "any_text", "excludes": [closer]}, _text(opener), calls)


def as_message(layout: Messages, answer: Node, *, in_header: bool) -> Node:
    """Any messages of reasoning, and then the answer's. `in_header`: the prompt has opened the first."""
    next_message = _text(layout.start)
    end = written(layout.end)
    headers = [header for header in spellings(layout.content) if header != layout.preamble] or [layout.preamble]
    return _sequence(
        *(() if in_header else (_optional(next_message),)),
        {"type": "star", "content": _sequence(_between(written(layout.reasoning), end), next_message)},
        _text(headers[0]),
        answer,
        _optional(_text(end)),
    )


def _between(opener: str, closer: str) -> Node:
    return {"type": "tag", "begin": opener, "content": {"type": "any_text"}, "end": closer}


def _text(value: str) -> Node:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Node) -> Node:
    return {"type": "sequence", "elements": list(elements)}


def _optional(*elements: Node) -> Node:
    return {"type": "optional", "content": _sequence(*elements)}
