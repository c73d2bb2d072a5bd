"""`parse --jsonl`: a log of outputs, one record a line, in constant memory, and its summary."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from unbraid.cli.parsing.records import ChatOutput, Defaults, Parsed, Record, TextOutput, read_records
from unbraid.cli.parsing.source import Source
from unbraid.cli.parsing.views import Origin, View, reading_fields
from unbraid.cli.terminal import warn
from unbraid.events import REPLACED, CallEnd, Problem
from unbraid.reading import Reading


class Display(NamedTuple):
    view_type: type[View]
    hold: int | None
    shows_spans: bool
    counts_well_formed: bool


class Summary:
    def __init__(self) -> None:
        self.records = 0
        self.bad_lines = 0
        self._calls = 0
        self._cut = 0
        self._cut_in_reasoning = 0
        self._well_formed: int | None = None
        self._problems: Counter[str] = Counter()
        self._codes: Counter[str] = Counter()
        self._guessed: Counter[str] = Counter()

    def add(self, parsed: Parsed, reading: Reading | None, guessed: str | None) -> None:
        self.records += 1
        if guessed is not None:
            self._guessed[guessed] += 1
        self._cut += parsed.is_cut
        self._cut_in_reasoning += parsed.is_cut and parsed.in_reasoning
        if reading is not None:
            self._well_formed = (self._well_formed or 0) + reading.well_formed
        for event in parsed.events:
            if type(event) is CallEnd:
                self._calls += 1
            elif type(event) is Problem and event.message != REPLACED:
                self._problems[event.kind] += 1
                self._codes[event.code or event.kind] += 1

    def to_json(self) -> dict[str, Any]:
        return {
            "records": self.records,
            "calls": self._calls,
            "well_formed": self._well_formed or 0,
            "cut": self._cut,
            "cut_in_reasoning": self._cut_in_reasoning,
            "problems": dict(self._problems.most_common()),
            "codes": dict(self._codes.most_common()),
            "guessed_formats": dict(self._guessed.most_common()),
            "bad_lines": self.bad_lines,
        }

    def lines(self) -> Iterator[str]:
        yield self._totals()
        if self._codes:
            yield f"problems by code: {_listed(self._codes)}"
        if self._guessed:
            yield f"guessed formats: {_listed(self._guessed)}"

    def _totals(self) -> str:
        parts = [_count(self.records, "record"), _count(self._calls, "call")]
        if self._problems:
            parts.append(f"{_count(self._problems.total(), 'problem')} ({_listed(self._problems)})")
        if self._cut:
            in_reasoning = f" ({self._cut_in_reasoning:,} in reasoning)" if self._cut_in_reasoning else ""
            parts.append(f"{self._cut:,} cut{in_reasoning}")
        if self._well_formed is not None:
            parts.append(f"{self._well_formed:,} well formed")
        return ", ".join(parts) + (f"; skipped {_count(self.bad_lines, 'bad line')}" if self.bad_lines else "")


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def parse_log(source: Source, defaults: Defaults, display: Display) -> Summary:
    """Show every record."""
    summary = Summary()
    notes: set[str] = set()
    with _progress_bar(source) as update_progress:
        for number, line in _record_lines(source):
            try:
                records = read_records(line, defaults)
                outcomes = [record.output.parse(display.hold) for record in records]
            except ValueError as error:
                summary.bad_lines += 1
                warn(f"{source.name}, line {number}: {error}")
                continue
            for record, parsed in zip(records, outcomes, strict=True):
                if (note := _note(record, parsed)) and note not in notes:
                    notes.add(note)
                    warn(f"{source.name}, line {number}: {note}")
                reading = record.output.read() if display.shows_spans or display.counts_well_formed else None
                more = reading_fields(reading) if reading and display.shows_spans else {}
                guessed = record.output.guessed if isinstance(record.output, TextOutput) else None
                more |= {"guessed_format": guessed[0]} if guessed else {}
                view = display.view_type(_origin(number, record))
                view.show(parsed.events)
                view.finish(parsed.ending.for_client(), more, record.others)
                summary.add(parsed, reading, guessed[0] if guessed else None)
            update_progress(summary.records)
    return summary


def _note(record: Record, parsed: Parsed) -> str | None:
    """What the command line lacks for this record."""
    if record.lacks_template:
        return "without --model, a prompt of messages is not read"
    lacks_tools = isinstance(record.output, ChatOutput) and record.output.chat.tools is None
    if lacks_tools and any(type(event) is Problem and event.kind == "unknown_tool" for event in parsed.events):
        return "the record has no `tools`, so a leaked call stays text; give --tools"
    return None


def _record_lines(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source.lines(), start=1):
        if source.interrupted:
            break  # What is left is half a line.
        line = line.removeprefix("\ufeff")  # Each of several joined files may bring its own byte order mark.
        if number == 1 and line.strip() == "[":
            raise ValueError(f"{source.name} is one JSON list, not a record a line; `jq -c '.[]'` converts it")
        if line.strip():
            yield number, line


def _origin(line: int, record: Record) -> Origin:
    places = {"line": line, "id": record.id, "choice": record.choice}
    return {name: place for name, place in places.items() if place is not None}


@contextmanager
def _progress_bar(source: Source) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda records: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = BarColumn(), TaskProgressColumn(), "{task.fields[records]:,} records", TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    # Results on the same terminal go through Rich, which writes them above the bar.
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task("", total=source.size, records=0)
        yield lambda records: progress.update(task, completed=source.position, records=records)
