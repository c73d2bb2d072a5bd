"""One choice of one request: a `Parser` whose results are in OpenAI's shapes, and whose problems are logged."""

from collections.abc import Iterable
from typing import Any

from unbraid.events import Event, Problem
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
        self._finished = False

    def feed(self, text: str, finish_reason: str | None = None) -> list[Fields]:
        """The deltas for the next piece of text, which is the last if there is a reason.

        Engines flush more than once, so nothing after the end is an error.
        """
        if self._finished:
            return []
        events = self._events(text, finish_reason)
        return [chunk["choices"][0]["delta"] for chunk in self._wire.feed(events)] if events else []

    def whole(self, text: str, finish_reason: str) -> Fields:
        """The message for a whole output."""
        return collect(self._events(text, finish_reason)).to_openai(reasoning_field="reasoning")

    def _events(self, text: str, finish_reason: str | None) -> list[Event]:
        events = self._parser.feed(text)
        if finish_reason is not None:
            self._finished = True
            events = [*events, *self._parser.finish(finish_reason)]
        for event in events:
            if type(event) is Problem:
                log_problem(self._settings.logger, event, self._settings.logs_text)
        return events
