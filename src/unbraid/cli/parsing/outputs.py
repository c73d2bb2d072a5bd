"""One recorded output, as text or as token ids, with all that is needed to parse it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from unbraid.declaration import Format
from unbraid.events import Event
from unbraid.parser import Parser
from unbraid.reading import Reading, read
from unbraid.serving.endings import Ending

if TYPE_CHECKING:
    from unbraid.tokens.codec import Codec


class Parsed(NamedTuple):
    events: list[Event]
    ending: Ending
    is_cut: bool
    in_reasoning: bool


class TextOutput(NamedTuple):
    deltas: list[str]
    format: Format
    tools: list[Any] | None
    prompt: str
    ending: Ending

    def parse(self, hold: int | None) -> Parsed:
        parser = Parser(self.format, tools=self.tools, prompt=self.prompt, hold=hold)
        reason = self.ending.for_parser(self.format)
        events = [event for delta in self.deltas for event in parser.feed(delta)] + parser.finish(reason)
        return Parsed(events, self.ending, reason != "stop", parser.in_reasoning)

    def read(self) -> Reading:
        reason = self.ending.for_parser(self.format)
        return read("".join(self.deltas), self.format, tools=self.tools, prompt=self.prompt, finish_reason=reason)


class TokenOutput(NamedTuple):
    ids: list[int]
    codec: "Codec"
    tools: list[Any] | None
    prompt: str | list[int]
    ending: Ending | None
    """`None` where only the last id tells."""

    def parse(self, hold: int | None) -> Parsed:
        ending = self.ending or Ending("length" if self.read().cut else "stop")
        parser = self.codec.parser(tools=self.tools, prompt=self.prompt, hold=hold)
        reason = ending.for_parser(self.codec.format)
        events = parser.feed(self.ids) + parser.finish(reason)
        return Parsed(events, ending, reason != "stop", parser.in_reasoning)

    def read(self) -> Reading:
        reason = None if self.ending is None else self.ending.for_parser(self.codec.format)
        return self.codec.read(self.ids, tools=self.tools, prompt=self.prompt, finish_reason=reason)


Output = TextOutput | TokenOutput
