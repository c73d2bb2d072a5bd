"""`parse --jsonl`: a log of outputs, one record a line, in constant memory."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unbraid.cli.parsing.reading import Input, decoded, lines
from unbraid.cli.parsing.records import Defaults, read_record
from unbraid.cli.parsing.views import Origin, View
from unbraid.cli.terminal import warn
from unbraid.events import CallEnd, Event, Problem
from unbraid.parser import Parser


class _Tally:
    def __init__(self) -> None:
        self.records = self.calls = self.bad_lines = 0
        self.problems: Counter[str] = Counter()

    def counted(self, events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is CallEnd:
                self.calls += 1
            elif type(event) is Problem:
                self.problems[event.kind] += 1
        return events

    def __str__(self) -> str:
        summary = f"{_count(self.records, 'record')}, {_count(self.calls, 'call')}"
        if self.problems:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.problems.most_common())
            summary += f", {_count(self.problems.total(), 'problem')} ({kinds})"
        return f"{summary}; skipped {_count(self.bad_lines, 'bad line')}" if self.bad_lines else summary


def parse_log(source: Input, defaults: Defaults, view_type: type[View], hold: int | None) -> bool:
    """Show every record. Returns whether all lines could be read."""
    tally = _Tally()
    with _progress_bar(source) as update_progress:
        for number, line in enumerate(lines(decoded(source)), start=1):
            if source.interrupted:
                break  # What is left is half a line.
            # Each of several joined files may bring its own byte order mark.
            if not (line := line.removeprefix("\ufeff")).strip():
                continue
            if number == 1 and line.strip() == "[":
                raise ValueError(f"{source.name} is one JSON list, not a record a line; `jq -c '.[]'` converts it")
            try:
                record = read_record(line, defaults)
            except ValueError as error:
                tally.bad_lines += 1
                warn(f"{source.name}, line {number}: {error}")
                continue
            origin: Origin = {"line": number} if record.id is None else {"line": number, "id": record.id}
            view = view_type(origin)
            parser = Parser(record.format, tools=record.tools, prompt=record.prompt, hold=hold)
            events = [event for delta in record.deltas for event in parser.feed(delta)]
            view.show(tally.counted(events + parser.finish(record.ending.for_parser(record.format))))
            view.finish(record.ending.for_client())
            tally.records += 1
            update_progress(tally.records)
    warn(str(tally))
    return not tally.bad_lines


@contextmanager
def _progress_bar(source: Input) -> Iterator[Callable[[int], None]]:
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
        yield lambda records: progress.update(task, completed=source.bytes_read, records=records)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
