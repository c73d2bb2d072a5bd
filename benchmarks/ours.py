"""Drivers for unbraid, and the floor that it is measured against."""

from collections.abc import Iterator, Sequence

import unbraid
from benchmarks.driver import Driver, Piece
from benchmarks.workloads import TOOLS, Result
from unbraid import Content


class Floor:
    """The least that a streaming parser can do."""

    def feed(self, delta: str) -> list[unbraid.Event]:
        return [Content(delta)]


def stream_floor(deltas: Sequence[str]) -> None:
    feed = Floor().feed
    for delta in deltas:
        feed(delta)


class Unbraid(Driver):
    """`Parser` and `parse`, with their default options."""

    def parser(self, hold: int = 0) -> unbraid.Parser:
        return unbraid.Parser(self.workload.family.name, tools=TOOLS, prompt=self.workload.prompt, hold=hold)

    def steps(self) -> Iterator[list[unbraid.Event]]:
        parser = self.parser()
        yield from map(parser.feed, self.workload.deltas)
        yield parser.finish("stop")

    def stream(self, deltas: Sequence[str] = (), hold: int = 0) -> None:
        # The same bare loop as the floor's: a generator around both would shrink the ratio between them.
        parser = self.parser(hold)
        feed = parser.feed
        for delta in deltas or self.workload.deltas:
            feed(delta)
        parser.finish("stop")

    def pieces(self, step: list[unbraid.Event]) -> Iterator[Piece]:
        for event in step:
            match event:
                case unbraid.Content(text):
                    yield "content", 0, text
                case unbraid.Reasoning(text):
                    yield "reasoning", 0, text
                case unbraid.CallStart(index, _, name):
                    yield "name", index, name
                case unbraid.CallArguments(index, text):
                    yield "arguments", index, text

    def whole(self) -> unbraid.Message:
        return unbraid.parse(self.workload.text, self.workload.family.name, tools=TOOLS, prompt=self.workload.prompt)

    def whole_result(self, parsed: unbraid.Message) -> Result:
        return Result(parsed.content, parsed.reasoning, [(call.name, call.arguments) for call in parsed.tool_calls])
