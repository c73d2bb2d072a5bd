"""Write the performance page and its chart from saved figures: `python -m benchmarks.page FIGURES PAGE`."""

import os
import platform
import re
import string
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks import chart, front_end, speed
from benchmarks.peers import PEERS
from benchmarks.results import load
from benchmarks.speed import OURS, Row, lead

_GROUPS = {
    "Prose, reasoning": ("prose", "reasoning"),
    "Markdown": ("markdown",),
    "A file of 2k to 32k tokens": ("file_2k", "file_8k", "file_32k"),
    "One small call, or eight": ("small_call", "parallel"),
    "200 small objects": ("objects",),
}
_OUTPUTS = {"prose": "prose", "reasoning": "reasoning", "file_2k": "a file of 2k tokens", "parallel": "eight calls"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _spread(ratios: Sequence[float | None]) -> str:
    """The least, and the mean over the families."""
    known = [ratio for ratio in ratios if ratio is not None]
    return f"{number(min(known))}× ({number(geometric_mean(known))}×)"


def _lines(pure: Sequence[Row], compiled: Sequence[Row]) -> Iterator[str]:
    for title, workloads in _GROUPS.items():
        rows = [row for row in pure if row.workload in workloads]
        costs = zip(
            *(map(row.microseconds, (row.streamed[OURS].seconds, row.in_fours, row.held)) for row in rows), strict=True
        )
        cells = (
            title,
            _spread([lead(row.streamed) for row in rows]),
            _spread([lead(row.streamed) for row in compiled if row.workload in workloads]),
            _spread([lead(row.whole) for row in rows]),
            " / ".join(number(geometric_mean(each)) for each in costs),
        )
        yield f"| {' | '.join(cells)} |"


def _front_end_line(row: front_end.Row) -> str:
    costs = f"{row.none_us:.0f} | {row.builtin_adds_us:+.1f} | {row.unbraid_adds_us:+.1f}"
    return f"| `{row.family}`, {_OUTPUTS[row.workload]} | {costs} |"


def _machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return (
        f"Measured on {model[1] if model else platform.processor()} ({os.cpu_count()} cores), "
        f"{platform.python_implementation()} {platform.python_version()}, with\n"
        f"{', '.join(f'{name} {version(package)}' for package, name in PEERS.items())}."
    )


@click.command()
@click.argument("figures", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("page", type=click.Path(dir_okay=False, path_type=Path))
def main(figures: Path, page: Path) -> None:
    pure, compiled = (load(figures / f"{name}.json", list[Row]) for name in ("speed", "compiled"))
    served = load(figures / "front_end.json", list[front_end.Row])
    template = string.Template(Path(__file__).with_name("page.md.in").read_text(encoding="utf-8"))
    text = template.substitute(
        front_end="\n".join(map(_front_end_line, served)),
        rows="\n".join(_lines(pure, compiled)),
        machine=_machine(),
        rounds=speed.ROUNDS,
        cap=speed.CAP_SECONDS,
    )
    page.write_text(text, encoding="utf-8")
    chart.draw(pure, page.with_suffix(".svg"))


if __name__ == "__main__":
    main()
