"""What the benchmarks ask of a parser, ours or a peer's."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from benchmarks.workloads import Result, Workload

Piece = tuple[Literal["content", "reasoning", "name", "arguments"], int, str | None]
"""Part of a message: its kind, the index of its call (0 for text), and its text."""


class Driver(ABC):
    """One parser, set up for one output.

    The constructor does what a server has done before a request's parser exists, and is not timed. `stream` and `whole`
    are timed, and each builds a fresh parser.
    """

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @classmethod
    def supports(cls, family: str) -> bool:
        return True

    @abstractmethod
    def steps(self) -> Iterator[Any]:
        """Stream the output, and yield what the parser returns for each delta."""

    @abstractmethod
    def pieces(self, step: Any) -> Iterator[Piece]:
        """What one of those steps holds for the client."""

    @abstractmethod
    def whole(self) -> Any:
        """Parse the output at once, and return the parser's own kind of result."""

    @abstractmethod
    def whole_result(self, parsed: Any) -> Result: ...

    def stream(self) -> None:
        for _ in self.steps():
            pass

    def streamed_result(self, steps: list[Any]) -> Result:
        """Add up the steps as an OpenAI client does."""
        parts: dict[tuple[str, int], list[str]] = defaultdict(list)
        deliveries = 0
        for step in steps:
            pieces = [piece for piece in self.pieces(step) if piece[2]]
            deliveries += bool(pieces)
            for kind, index, text in pieces:
                parts[kind, index].append(text)
        indices = sorted({index for kind, index in parts if kind in ("name", "arguments")})
        calls = [("".join(parts["name", index]), "".join(parts["arguments", index])) for index in indices]
        return Result("".join(parts["content", 0]), "".join(parts["reasoning", 0]), calls, deliveries)
