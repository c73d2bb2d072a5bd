"""Strings with backslash escapes."""

import re
from collections.abc import Callable

from unbraid.engine.builder import Repairs
from unbraid.engine.lanes import Move
from unbraid.engine.scanner import END, Broken, Scanner
from unbraid.syntax.literals import NEVER_ENDS, String


class EscapedString(String):
    """`run` matches text that `to_json` can translate, and `unfinished` the beginning of an escape."""

    __slots__ = ("quote", "run", "to_json", "unfinished")

    def __init__(
        self, quote: str, run: re.Pattern[str], unfinished: re.Pattern[str], to_json: Callable[[str], str] = str
    ) -> None:
        super().__init__(quote)
        self.quote = quote
        self.run = run
        self.unfinished = unfinished
        self.to_json = to_json

    def check_newlines(self, run: str, repairs: Repairs) -> None:
        """Note any repair that the newlines in a run need."""

    def read_irregular(self, scan: Scanner, repairs: Repairs) -> str:
        """Consume the character or the escape at which a run has stopped, and return its JSON."""
        raise NotImplementedError

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        while True:
            if scan.pos < scan.end and (run := scan.consume(self.run)):
                if "\n" in run:
                    self.check_newlines(run, repairs)
                out.append(self.to_json(run))
            char = scan.peek()
            if char == self.quote:
                scan.pos += 1
                return True
            if char is END:
                raise Broken(NEVER_ENDS)
            if char is None or scan.waits_for(self.unfinished):
                return False
            out.append(self.read_irregular(scan, repairs))

    def follow(self, text: str) -> Move | None:
        run = self.run.match(text)[0]  # type: ignore[index]
        rest = text[len(run) :]
        if "\n" in run or (rest and not self.unfinished.fullmatch(rest)):
            return None
        return self.to_json(run), run, self.holding(rest)
