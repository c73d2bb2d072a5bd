"""What an upstream is asked: a prompt and its constraint, worded so that the messages' text stays text.

A message may spell one of the model's added tokens, and no server has a switch to read that as plain text. One that has
`/tokenize` gets token ids, made with a gap inside each spelling. Any other gets an invisible character there, which is
taken out again of what the model copies.
"""

import re

from msgspec import Struct

from unbraid.events import CallArguments, CallEnd, Content, Event, Problem, Reasoning
from unbraid.parser import Parser
from unbraid.proxy.request import JsonObject
from unbraid.templates.prompt import Prompt

GAP = "\U0010fdd1"
"""A character for private use, which no vocabulary merges with its neighbours."""
_MOST_CHARACTERS_AS_IDS = 4_000_000
"""More than any context holds. The ids of more would hold up other streams."""
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[^u]|(?P<unfinished>(?:u[0-9a-fA-F]{0,3})?\Z))")


class Wording(Struct, frozen=True):
    text: str
    """For a server that takes only text."""
    invisible: str = ""
    """The character that breaks spellings in `text`, if there are any."""
    gapped: str = ""
    """The prompt with `GAP` inside each spelling. Empty if `text` is all there is to send."""

    def __add__(self, markup: str) -> "Wording":
        return Wording(self.text + markup, self.invisible, self.gapped and self.gapped + markup)


class Plan(Struct, frozen=True):
    """A prompt, with anything prefilled, and the fields that constrain what follows it."""

    prompt: str
    """Its end, as a parser should see it."""
    constraint: JsonObject = {}
    answer_schema: JsonObject | None = None
    """What the constraint holds an answer to."""
    loosened: dict[str, str] = {}
    """The tools whose schemas the constraint does not cover, each with the cause."""
    wording: Wording = Wording("")
    """All of it, as it is sent."""


def wording_of(prompt: Prompt, *, as_ids: bool) -> Wording:
    if not prompt.cuts:
        return Wording(prompt.text)
    has_gaps = as_ids and len(prompt.text) <= _MOST_CHARACTERS_AS_IDS and GAP not in prompt.text
    return Wording(*prompt.broken(), GAP.join(prompt.pieces()) if has_gaps else "")


class Unbreaking:
    """A parser whose events lack the invisible character. The parser sees it, so a copied marker is still text."""

    def __init__(self, parser: Parser, invisible: str) -> None:
        self._parser = parser
        self._invisible = invisible
        self._escaped = f"\\u{ord(invisible):04x}"
        self._unfinished = ""  # An escape in a call's arguments, which may turn out to be that character.

    def feed(self, delta: str) -> list[Event]:
        return self._unbroken(self._parser.feed(delta))

    def finish(self, reason: str = "stop") -> list[Event]:
        return self._unbroken(self._parser.finish(reason))

    def _unbroken(self, events: list[Event]) -> list[Event]:
        kept: list[Event] = []
        for event in events:
            if type(event) is Content or type(event) is Reasoning:
                if text := event.text.replace(self._invisible, ""):
                    kept.append(type(event)(text))
            elif type(event) is CallArguments:
                text, self._unfinished = self._unfinished + event.text, ""
                if text := _ESCAPE.sub(self._kept_of, text).replace(self._invisible, ""):
                    kept.append(CallArguments(event.index, text))
            else:
                if type(event) is CallEnd or type(event) is Problem:
                    self._unfinished = ""
                kept.append(event)
        return kept

    def _kept_of(self, escape: re.Match[str]) -> str:
        if escape["unfinished"] is not None:
            self._unfinished = escape[0]
            return ""
        return "" if escape[0].lower() == self._escaped else escape[0]
