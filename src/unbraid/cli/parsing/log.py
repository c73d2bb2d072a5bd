"""`parse --jsonl`: a log of outputs, one record a line, in constant memory."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from unbraid.cli.parsing.reading import Input, decoded, lines
from unbraid.cli.parsing.records import Defaults, Record, read_records
from unbraid.cli.parsing.summary import Summary
from unbraid.cli.parsing.views import Origin, View, reading_fields
from unbraid.cli.terminal import warn


class Display(NamedTuple):
    view_type: type[View]
    hold: int | None
    shows_spans: bool
    counts_well_formed: bool


def parse_log(source: Input, defaults: Defaults, display: Display) -> Summary:
    """Show every record."""
    summary = Summary()
    has_warned = False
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
                if record.lacks_template and not has_warned:
                    has_warned = True
                    warn(f"{source.name}, line {number}: without --model, a prompt of messages is not read")
                reading = record.output.read() if display.shows_spans or display.counts_well_formed else None
                more = reading_fields(reading) if reading and display.shows_spans else {}
                view = display.view_type(_origin(number, record))
                view.show(parsed.events)
                view.finish(parsed.ending.for_client(), more, record.others)
                summary.add(parsed, reading)
            update_progress(summary.records)
    return summary


def _record_lines(source: Input) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines(decoded(source)), start=1):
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
        yield lambda records: progress.update(task, completed=source.position, records=records)
