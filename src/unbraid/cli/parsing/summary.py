"""What a log held, in one line or as JSON."""

from collections import Counter
from typing import Any

from unbraid.cli.parsing.outputs import Parsed
from unbraid.events import REPLACED, CallEnd, Problem
from unbraid.reading import Reading


class Summary:
    def __init__(self) -> None:
        self.records = 0
        self.bad_lines = 0
        self._calls = 0
        self._cut = 0
        self._cut_in_reasoning = 0
        self._well_formed: int | None = None
        self._problems: Counter[str] = Counter()

    def add(self, parsed: Parsed, reading: Reading | None) -> None:
        self.records += 1
        self._cut += parsed.is_cut
        self._cut_in_reasoning += parsed.is_cut and parsed.in_reasoning
        if reading is not None:
            self._well_formed = (self._well_formed or 0) + reading.well_formed
        for event in parsed.events:
            if type(event) is CallEnd:
                self._calls += 1
            elif type(event) is Problem and event.message != REPLACED:
                self._problems[event.kind] += 1

    def to_json(self) -> dict[str, Any]:
        return {
            "records": self.records,
            "calls": self._calls,
            "well_formed": self._well_formed or 0,
            "cut": self._cut,
            "cut_in_reasoning": self._cut_in_reasoning,
            "problems": dict(self._problems.most_common()),
            "bad_lines": self.bad_lines,
        }

    def __str__(self) -> str:
        parts = [_count(self.records, "record"), _count(self._calls, "call")]
        if self._problems:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._problems.most_common())
            parts.append(f"{_count(self._problems.total(), 'problem')} ({kinds})")
        if self._cut:
            in_reasoning = f" ({self._cut_in_reasoning:,} in reasoning)" if self._cut_in_reasoning else ""
            parts.append(f"{self._cut:,} cut{in_reasoning}")
        if self._well_formed is not None:
            parts.append(f"{self._well_formed:,} well formed")
        return ", ".join(parts) + (f"; skipped {_count(self.bad_lines, 'bad line')}" if self.bad_lines else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
