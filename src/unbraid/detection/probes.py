"""The replies that are put through a template. Their words are ones that no template has of its own."""

import json
from typing import Any

from msgspec import Struct

from unbraid.message import Message, ToolCall

ANSWER, THOUGHT = "Aq7answer", "Rq7thought"
NAME, OTHER_NAME = "fq7first", "fq7second"
# In alphabetical order, since some templates sort them.
KEY, OTHER_KEY = "kq7a", "kq7b"
VALUE, OTHER_VALUE, NUMBER = "Vq7one", "Vq7two", 7395

_FOR_PEOPLE = {NAME: "f", OTHER_NAME: "g", KEY: "a", OTHER_KEY: "b", VALUE: "x", OTHER_VALUE: "y"}
_FOR_PEOPLE |= {ANSWER: "Answer.", THOUGHT: "Thought."}

Call = tuple[str, dict[str, Any]]


class Probe(Struct, frozen=True):
    """An assistant's message. `about` says what it tests, for people to read."""

    about: str
    calls: tuple[Call, ...] = ()
    content: str = ""
    reasoning: str = ""

    def message(self) -> Message:
        calls = [ToolCall("", name, json.dumps(arguments)) for name, arguments in self.calls]
        return Message(self.content, self.reasoning, calls)

    def tools(self) -> list[dict[str, Any]]:
        """Definitions that the calls conform to."""
        arguments: dict[str, dict[str, Any]] = {} if self.calls else {NAME: {}}
        for name, given in self.calls:
            arguments.setdefault(name, {}).update(given)
        return [
            {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _schema(given)}}
            for name, given in arguments.items()
        ]


def quoted(text: str) -> str:
    """A render as a message shows it: with ordinary words, not too long, and as a JSON string."""
    for word, ordinary in _FOR_PEOPLE.items():
        text = text.replace(word, ordinary)
    return json.dumps(text if len(text) <= 400 else text[:400] + "…", ensure_ascii=False)


_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def _schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: {**_schema(member), "description": "A value."} for key, member in value.items()}
        return {"type": "object", "properties": properties, "required": []}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0] if value else "")}
    return {"type": _TYPES[type(value)]}


def _call_with(about: str, *values: Any) -> Probe:
    return Probe(about, (("look_up_2", {f"arg_{number}": value for number, value in enumerate(values)}),))


_ARGUMENTS = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}

ONE_CALL = Probe("a call", ((NAME, _ARGUMENTS),))
TWO_CALLS = Probe("two calls", ((NAME, _ARGUMENTS), (OTHER_NAME, _ARGUMENTS)))
TYPED_CALL = Probe("a number and a list", ((NAME, {KEY: NUMBER, OTHER_KEY: [NUMBER]}),))
PLAIN_ANSWER = Probe("an answer", content=ANSWER)
REASONED_ANSWER = Probe("reasoning, then an answer", content=ANSWER, reasoning=THOUGHT)
REASONED_CALL = Probe("reasoning, then a call", ONE_CALL.calls, reasoning=THOUGHT)
ANNOUNCED_CALL = Probe("text with a call", ONE_CALL.calls, content=ANSWER)

BASIC = (ONE_CALL, TWO_CALLS, TYPED_CALL, PLAIN_ANSWER, REASONED_ANSWER, REASONED_CALL, ANNOUNCED_CALL)
"""Drafts are derived from these."""

HARD = (
    Probe("no arguments", (("get_time", {}),)),
    Probe("parallel calls", (("add", {"x": 1}), ("add", {"x": 2}))),
    Probe("parallel calls, one without arguments", (("get_time", {}), ("add", {"x": 1}))),
    Probe("reasoning, text and a call", (("add", {"x": 1}),), "First, a sum.\n\nThen more.", "Is 1 < 2?\nIt is."),
    # A marker that was cut too short, down to its punctuation, shows here.
    Probe("punctuation in an answer", content="Note:\n1. (a) [b] {c} <d> #e *f* @g; h|i, 'j' = k/l.\n\nEnd:\nYes."),
    _call_with("scalars", -3, 2.5, True, False, None),
    _call_with("nested values", {"a": [1, 2], "b": {"c": "d e", "f": True}}, [{"g": "h"}, {"g": "i"}], [], {}),
    _call_with("strings that look like other types", "007", "true", "null", '{"a": 1}', ""),
    _call_with("quotes", 'say "hi"', "it's", "a \"b\", 'c') and {d}]"),
    _call_with("backslashes", r"C:\new\table \d \\", "end"),
    _call_with("newlines", "one\n\ttwo\n\nthree", "end"),
    _call_with("whitespace at a value's edges", "\nline\n", "  indented ", "\n\ntwice\n\n"),
    _call_with("angle brackets and ampersands", "<b>1 < 2 &amp; 3 > 2 & 4</b>"),
    _call_with("non-ASCII text", "Zürich 東京 🙂", ["é"]),
)
"""Nothing is derived from these: they only judge."""
