"""Whether ten times the input costs at most 15 times the time: `python -m benchmarks.scaling --help`."""

import functools
import gc
import re
import resource
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
from msgspec import Struct

import unbraid
from benchmarks.degenerate import TOOLS, Case, cases
from benchmarks.markup import SYNTAXES
from benchmarks.results import json_option, save
from benchmarks.timing import OverCap, cpu_cap, cpu_seconds, interleaved

MOST_GROWTH = 15
MOST_MICROSECONDS = 10
"""For each character."""
MEMORY_CAP = 1 << 30
CAP_SECONDS = 20
DELTA_LENGTH = 4
SMALLEST, LARGEST = 4_000, 100_000
"""Bounds on the length of the smaller input. It starts beyond every limit that a short text can pass."""


class Growth(Struct):
    """One case at two sizes."""

    format: str
    place: str
    run: str
    mode: str
    characters: int = 0
    """The length of the larger input."""
    seconds: float = 0
    """The time for the larger input."""
    ratio: float = 0
    error: str | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None or self.ratio > MOST_GROWTH

    @property
    def microseconds(self) -> float:
        """Per character."""
        return self.seconds / max(self.characters, 1) * 1e6

    @property
    def is_dear(self) -> bool:
        return self.microseconds > MOST_MICROSECONDS

    def __str__(self) -> str:
        outcome = (
            self.error or f"{self.ratio:.1f}x, {self.microseconds:.2f} µs for each of {self.characters:,} characters"
        )
        return f"{self.format}: {self.run} in {self.place}, {self.mode}: {outcome}"


def _whole(format: unbraid.Format, text: str) -> Callable[[], object]:
    return functools.partial(unbraid.parse, text, format, tools=TOOLS)


def _streamed(format: unbraid.Format, text: str) -> Callable[[], object]:
    deltas = [text[start : start + DELTA_LENGTH] for start in range(0, len(text), DELTA_LENGTH)]

    def stream() -> None:
        parser = unbraid.Parser(format, tools=TOOLS)
        for delta in deltas:
            parser.feed(delta)
        parser.finish("stop")

    return stream


MODES = {"whole": _whole, "streamed": _streamed}


def measure(format: unbraid.Format, case: Case, mode: str, least_seconds: float) -> Growth:
    growth = Growth(format.name, case.place, case.run, mode)
    try:
        with cpu_cap(CAP_SECONDS):
            # A cheap input is made longer, or fixed costs would hide a quadratic term.
            trial = cpu_seconds(MODES[mode](format, case.text(SMALLEST)))
            size = int(min(LARGEST, SMALLEST * max(1, least_seconds / trial)))
            texts = {"small": case.text(size), "large": case.text(10 * size)}
            tasks = {name: MODES[mode](format, text) for name, text in texts.items()}
            # One round is enough to clear most cases. A high ratio may be noise, so it is measured with more care.
            for rounds in (1, 3, 9):
                seconds = interleaved(tasks, rounds, sample_seconds=0)
                growth.characters, growth.seconds = len(texts["large"]), seconds["large"]
                growth.ratio = seconds["large"] / seconds["small"]
                if growth.ratio <= 0.9 * MOST_GROWTH and not (growth.is_dear and rounds == 1):
                    break
    except OverCap:
        growth.error = None if growth.failed else f"took over {CAP_SECONDS} s"
    except Exception as error:
        growth.error = f"raised {type(error).__name__}: {str(error)[:100]}"
    return growth


def measure_all(formats: Sequence[str], deep: bool, only: str, least_seconds: float) -> Iterator[Growth]:
    for format in map(unbraid.get_format, formats):
        unbraid.parse("", format)  # Compiles the format.
        gc.freeze()  # The results so far are not the parser's to walk.
        for case in cases(format, deep=deep):
            if re.search(only, f"{case.run} in {case.place}"):
                yield from (measure(format, case, mode, least_seconds) for mode in MODES)


@click.command()
@click.option("-f", "--format", "formats", multiple=True, help="Default: every format.")
@click.option("--quick", is_flag=True, help="One format for each syntax.")
@click.option("--deep", is_flag=True, help="Many more runs, at every marker of a call. Minutes for each format.")
@click.option("-k", "only", default="", metavar="REGEX", help="Only the cases whose 'RUN in PLACE' matches.")
@click.option(
    "--milliseconds", default=0.5, show_default=True, help="The smaller input grows until it takes this long."
)
@json_option
def main(formats: Sequence[str], quick: bool, deep: bool, only: str, milliseconds: float, output: Path | None) -> None:
    """Time degenerate outputs at two sizes, whole and in small deltas, under a memory cap. Print those that fail."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, resource.getrlimit(resource.RLIMIT_AS)[1]))
    formats = formats or (list(SYNTAXES) if quick else unbraid.list_formats())
    results = []
    for growth in measure_all(formats, deep, only, milliseconds / 1000):
        results.append(growth)
        if growth.failed or growth.is_dear:
            click.echo(f"{'FAILED' if growth.failed else 'DEAR'} {growth}")
    if not results:
        raise click.ClickException(f"no case matches {only!r}")
    failures = sum(growth.failed for growth in results)
    click.echo(f"{len(results):,} measurements, {failures} failed")
    click.echo(f"Steepest: {max(results, key=lambda growth: growth.ratio)}")
    click.echo(f"Dearest:  {max(results, key=lambda growth: growth.microseconds)}")
    save(results, output)


if __name__ == "__main__":
    main()
