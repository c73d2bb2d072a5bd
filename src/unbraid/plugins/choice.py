"""One choice of one request: a `Parser` whose results are in OpenAI's shapes, and whose problems are logged."""

from collections.abc import Iterable
from typing import Any

from unbraid.events import CallArguments, CallEnd, Content, Event, Problem, Reasoning
from unbraid.message import collect
from unbraid.parser import Parser
from unbraid.plugins.settings import Settings
from unbraid.serving import log_problem
from unbraid.wire import OpenAIStream

Fields = dict[str, Any]
"""An OpenAI message or delta: `reasoning`, `content` and `tool_calls`, each possibly absent."""


class Choice:
    def __init__(self, settings: Settings, tools: Iterable[Any] | None, prompt: str, *, split_reasoning: bool) -> None:
        self._settings = settings
        self._parser = Parser(
            settings.format, tools=tools, prompt=prompt, hold=settings.hold, split_reasoning=split_reasoning
        )
        self._wire = OpenAIStream(id="", created=0, reasoning_field="reasoning")
        self._finished = self._wire_may_hold = False
        self.called = False
        """A whole call has been sent. The engines take any piece of one as a reason to finish with `tool_calls`."""

    def feed(self, text: str, finish_reason: str | None = None) -> list[Fields]:
        """The deltas for the next piece of text, which is the last if there is a reason.

        Engines flush more than once, so nothing after the end is an error.
        """
        if self._finished:
            return []
        events = self._parser.feed(text)
        if finish_reason is None and len(events) == 1 and (delta := self._plain_delta(events[0])):
            return [delta]
        if not (events := self._settled(events, finish_reason)):
            return []
        self._wire_may_hold = len(events) > 1 or type(events[0]) is Problem or not _is_plain(events[0])
        return [chunk["choices"][0]["delta"] for chunk in self._wire.feed(events)]

    def whole(self, text: str, finish_reason: str) -> Fields:
        """The message for a whole output."""
        events = self._settled(self._parser.feed(text), finish_reason)
        return collect(events).to_openai(reasoning_field="reasoning")

    def _plain_delta(self, event: Event) -> Fields | None:
        """Nearly every token gives one piece of text to which no rule of the wire applies, and which can skip it."""
        if self._wire_may_hold:
            return None
        if type(event) is CallArguments:
            if _is_plain(event):
                return {"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]}
        elif type(event) is Content:
            if event.text.isascii():
                return {"content": event.text}
        elif type(event) is Reasoning and event.text.isascii():
            return {"reasoning": event.text}
        return None

    def _settled(self, events: list[Event], finish_reason: str | None) -> list[Event]:
        """The events with those of the end, if this is it, and with their problems logged."""
        if finish_reason is not None:
            self._finished = True
            events = [*events, *self._parser.finish(finish_reason)]
        for event in events:
            if type(event) is Problem:
                log_problem(self._settings.logger, event, self._settings.logs_text)
            elif type(event) is CallEnd:
                self.called = True
        return events


def _is_plain(event: Event) -> bool:
    """Whether it is free of anything that could be half a surrogate pair."""
    text: str = getattr(event, "text", "")
    return text.isascii() and "\\u" not in text
