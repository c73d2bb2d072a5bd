"""Strings with backslash escapes."""

import re
from collections.abc import Callable

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Scanner
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.fast_strings import EscapedPath
from unbraid.engine.syntax.literals import String


class EscapedString(String):
    """`run` matches text that `to_json` can translate, and `unfinished` the beginning of an escape."""

    def __init__(
        self, quote: str, run: re.Pattern[str], unfinished: re.Pattern[str], to_json: Callable[[str], str] = str
    ) -> None:
        super().__init__(EscapedPath(quote, run, unfinished, to_json))
        self._quote = quote
        self._run = run
        self._unfinished = unfinished
        self._to_json = to_json

    def check_newlines(self, run: str, repairs: Repairs) -> None:
        """Note any repair that the newlines in a run need."""

    def read_irregular(self, scan: Scanner, repairs: Repairs) -> str:
        """Consume the character or the escape at which a run has stopped, and return its JSON."""
        raise NotImplementedError

    def advance(self, scan: Scanner, out: list[str], repairs: Repairs) -> bool:
        while True:
            run = scan.consume(self._run)
            if run:
                if "\n" in run:
                    self.check_newlines(run, repairs)
                out.append(self._to_json(run))
            char = scan.try_peek()
            if char == self._quote:
                scan.move(1)
                return True
            if char == NO_CHAR:
                raise Broken(Fault.UNCLOSED_STRING)
            if char is None or scan.waits_for(self._unfinished):
                return False
            out.append(self.read_irregular(scan, repairs))
