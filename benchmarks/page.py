"""Write the performance page and its chart from saved figures: `python -m benchmarks.page FIGURES PAGE`."""

import os
import platform
import re
import statistics
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import click
from msgspec import Struct

from benchmarks import chart, scaling, speed, token_ids
from benchmarks.footprint import Footprint, LongArgument
from benchmarks.markup import SYNTAXES
from benchmarks.peers import PEERS
from benchmarks.results import load
from benchmarks.speed import OURS, TARGETS, Cost, Row, fastest_peer, lead, whole_lead

_TITLES = {name: target.title for name, target in TARGETS.items()}
_TARGET_GROUPS = {
    "Prose": ("prose",),
    "Reasoning": ("reasoning",),
    "Markdown": ("markdown",),
    "File write, 2k to 32k tokens": ("file_2k", "file_8k", "file_32k"),
    "One small call, eight calls": ("small_call", "parallel"),
    "200 small objects": ("objects",),
}


class InsideVllm(Struct):
    family: str
    workload: str
    builtin_us: float
    unbraid_us: float
    builtin_note: str | None = None


def number(value: float) -> str:
    """About three digits: two could hide which side of a target a figure is on."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def times(ratio: float | None, missed: bool = False) -> str:
    return "–" if ratio is None else f"**{number(ratio)}×**" if missed else f"{number(ratio)}×"


def span(ratios: Sequence[float]) -> str:
    return f"{number(min(ratios))} to {number(max(ratios))}×"


def verdict(misses: Sequence[bool]) -> str:
    if not any(misses):
        return "met"
    return "**missed**" if len(misses) == 1 else f"**missed** in {sum(misses)} of {len(misses)}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def by_family(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {family: [row for row in rows if row.family == family] for family in (row.family for row in rows)}


def grid(rows: Sequence[Row], cell: Callable[[Row], str], summary: Callable[[list[Row]], str] | None = None) -> str:
    """Families down, workloads across."""
    workloads = [name for name in TARGETS if any(row.workload == name for row in rows)]
    lines = []
    for family, own in by_family(rows).items():
        cells = {row.workload: cell(row) for row in own}
        lines.append(
            [f"`{family}`", *(cells.get(name, "–") for name in workloads), *([summary(own)] if summary else [])]
        )
    return table(["Family", *map(_TITLES.get, workloads), *(["Mean"] if summary else [])], lines)


def misses_lead(row: Row) -> bool:
    return (ratio := lead(row.streamed)) is not None and ratio < row.target.least_lead


def misses_floor(row: Row) -> bool:
    return row.floors > row.target.most_floors


def lead_cell(costs: dict[str, Cost], missed: bool = False) -> str:
    peer = fastest_peer(costs)
    return "≥" * (peer is not None and costs[peer].capped_at is not None) + times(lead(costs), missed)


def against(target: str, ratios: Sequence[float], misses: Sequence[bool]) -> str:
    return f"{span(ratios)}; {target}: {verdict(misses)}"


def speed_targets(pure: Sequence[Row], compiled: Sequence[Row]) -> Iterator[Sequence[str]]:
    def floors(rows: Sequence[Row]) -> str:
        target = f"at most {rows[0].target.most_floors}"
        return against(target, [row.floors for row in rows], list(map(misses_floor, rows)))

    def leads(rows: Sequence[Row]) -> str:
        led = [row for row in rows if lead(row.streamed) is not None]
        target = f"at least {rows[0].target.least_lead}"
        return against(target, [lead(row.streamed) for row in led], list(map(misses_lead, led)))

    for title, workloads in _TARGET_GROUPS.items():
        builds = [[row for row in rows if row.workload in workloads] for rows in (pure, compiled)]
        if builds[0][0].target.most_floors < float("inf"):
            yield title, "Floors", *map(floors, builds)
        yield title, "Lead", *map(leads, builds)
    means = [mean for own in by_family(pure).values() if (mean := whole_lead(own)) is not None]
    cells = [ratio for row in compiled if (ratio := lead(row.whole)) is not None]
    yield (
        "Whole outputs",
        "Lead",
        against("at least 1 in each family's mean", means, [mean < 1 for mean in means]),
        against("at least 1 in every cell", cells, [ratio < 1 for ratio in cells]),
    )


def other_targets(
    footprint: Footprint, growths: Sequence[scaling.Growth], tokens: token_ids.TokenCosts
) -> Iterator[Sequence[str]]:
    def at_most(title: str, most: float, unit: str, values: Sequence[float]) -> Sequence[str]:
        return title, f"at most {most}{unit}", f"{number(max(values))}{unit}", verdict([v > most for v in values])

    long_arguments = [row.growth for row in footprint.long_arguments]
    yield at_most("A token of a 32k string argument, against one of 2k", LongArgument.MOST_GROWTH, "×", long_arguments)
    worst, misses = times(max(growth.ratio for growth in growths)), [growth.failed for growth in growths]
    yield "Ten times a degenerate input", f"at most {scaling.MOST_GROWTH}×", worst, verdict(misses)
    costs = [growth.microseconds for growth in growths]
    yield at_most("A character of a degenerate input", scaling.MOST_MICROSECONDS, " µs", costs)
    yield at_most("`Codec.read`, against `decode` and `parse`", token_ids.MOST_RATIO, "×", [*tokens.ratios.values()])
    yield at_most("An id among 100,000, against one of 10,000", token_ids.MOST_GROWTH, "×", [*tokens.growths.values()])


def places(cases: Iterable[tuple[str, str, str]]) -> str:
    found: dict[str, list[str]] = {}
    for family, workload, figure in cases:
        found.setdefault(workload, []).append(f"`{family}` {figure}")
    return "".join(f"\n  - {title}: {', '.join(found[name])}" for name, title in _TITLES.items() if name in found)


def losses(pure: Sequence[Row], compiled: Sequence[Row], inside: Sequence[InsideVllm]) -> str:
    def slower(rows: Sequence[Row], costs: Callable[[Row], dict[str, Cost]]) -> str:
        leads = ((row, lead(costs(row))) for row in rows)
        return places((row.family, row.workload, times(1 / ratio)) for row, ratio in leads if ratio and ratio < 1)

    def short(rows: Sequence[Row]) -> str:
        floors = [(row.family, row.workload, f"({number(row.floors)} floors)") for row in rows if misses_floor(row)]
        leads = [(row.family, row.workload, f"(lead {number(lead(row.streamed))})") for row in rows if misses_lead(row)]
        return places(floors + leads)

    dearer = [row for row in inside if row.unbraid_us > row.builtin_us and row.workload in TARGETS]
    parts = {
        "Streaming, a correct peer is faster than pure Python": slower(pure, lambda row: row.streamed) or " nowhere.",
        "Streaming targets that pure Python misses": short(pure),
        "Streaming targets that the compiled build misses": short(compiled),
        "On whole outputs, a peer is faster than pure Python": slower(pure, lambda row: row.whole),
        "On whole outputs, a peer is faster than the compiled build": slower(compiled, lambda row: row.whole),
        "Inside vLLM, its own parser is faster than the plugin": places(
            (row.family, row.workload, times(row.unbraid_us / row.builtin_us)) for row in dearer
        ),
    }
    return "\n".join(f"- {title}:{items}" for title, items in parts.items() if items)


def inside_vllm(rows: Sequence[InsideVllm]) -> str:
    def cell(row: InsideVllm) -> str:
        note = f" ({row.builtin_note})" if row.builtin_note else ""
        return f"{number(row.builtin_us)}{note} → {number(row.unbraid_us)}"

    return grid(rows, cell)


def scaling_table(growths: Sequence[scaling.Growth]) -> str:
    lines = []
    for run in dict.fromkeys(growth.run for growth in growths):
        own = [growth for growth in growths if growth.run == run]
        steepest, dearest = max(growth.ratio for growth in own), max(growth.microseconds for growth in own)
        median = statistics.median(growth.ratio for growth in own)
        label = f"`{run}`" if len(run) == 1 else run.capitalize()
        lines.append((label, verdict([g.failed for g in own]), times(median), times(steepest), number(dearest)))
    failed = sorted((growth for growth in growths if growth.failed), key=lambda g: (g.error is None, -g.ratio))
    failures = "".join(f"\n- `{growth}`" for growth in failed[:5])
    header = ("Run", "Target", "Median growth", "Worst growth", "Worst µs per character")
    return table(header, lines, 2) + (f"\n\nThe worst misses:\n{failures}" if failures else "")


def all_figures(rows: Sequence[Row]) -> str:
    def cell(row: Row, cost: Cost | None) -> str:
        if cost is None or cost.fault is not None:
            return "–" if cost is None else cost.fault
        value = row.microseconds(cost.seconds)
        text = number(value) if value >= 0.1 else f"{value:.3f}"
        return "≥" * (cost.capped_at is not None) + text + "†" * (not cost.streamed)

    names = {OURS: OURS, **PEERS}
    header = ["Family", "Workload", "Tokens", *names.values(), *(f"{name}, whole" for name in names.values())]
    lines = (
        [f"`{row.family}`", _TITLES[row.workload], f"{row.tokens:,}"]
        + [cell(row, costs.get(name)) for costs in (row.streamed, row.whole) for name in names]
        for row in rows
    )
    return table(header, lines, 2)


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    packages = {OURS: OURS, **PEERS, "trl": "TRL", "msgspec": "msgspec"}
    return (
        f"Measured on {model[1] if model else platform.processor()} ({platform.machine()}, {os.cpu_count()} cores), "
        f"{platform.system()}, {platform.python_implementation()} {platform.python_version()}, with\n"
        f"{', '.join(f'{name} {version(package)}' for package, name in packages.items())}."
    )


def figures_of(
    rows: list[Row],
    compiled: list[Row],
    inside: list[InsideVllm],
    footprint: Footprint,
    growths: list[scaling.Growth],
    tokens: token_ids.TokenCosts,
) -> dict[str, object]:
    """What the pages' templates are filled with."""
    rows = [row for row in rows if row.workload in TARGETS]
    compiled = [row for row in compiled if row.workload in TARGETS]
    sizes = [growth.characters for growth in growths if growth.characters]
    long_arguments = (
        (SYNTAXES[row.format], f"`{row.format}`", number(row.short), number(row.long), times(row.growth, row.missed))
        for row in footprint.long_arguments
    )
    figures = (
        (
            f"{figure.what} ({figure.detail})" if figure.detail else figure.what,
            f"{number(figure.value)} {figure.unit}".replace(" ×", "×"),
            "" if figure.most is None else f"at most {figure.most:,g}: {verdict([figure.missed])}",
        )
        for figure in footprint.figures
    )
    return dict(  # noqa: C408
        targets=table(("Workload", "Measure", "Pure Python", "Compiled"), speed_targets(rows, compiled), 4),
        other_targets=table(("Cost", "Target", "At worst", "Result"), other_targets(footprint, growths, tokens), 4),
        first_read=number(tokens.first_read),
        floor=number(statistics.median(row.microseconds(row.floor) for row in rows)),
        losses=losses(rows, compiled, inside),
        leads=grid(rows, lambda row: lead_cell(row.streamed, misses_lead(row))),
        floors=grid(rows, lambda row: times(row.floors, misses_floor(row))),
        whole=grid(rows, lambda row: lead_cell(row.whole), lambda own: times(whole_lead(own), whole_lead(own) <= 1)),
        compiled_leads=grid(compiled, lambda row: lead_cell(row.streamed, misses_lead(row))),
        compiled_floors=grid(compiled, lambda row: times(row.floors, misses_floor(row))),
        compiled_whole=grid(compiled, lambda row: lead_cell(row.whole, (lead(row.whole) or 1) < 1)),
        inside_vllm=inside_vllm(inside),
        long_arguments=table(("Syntax", "Format", "2k tokens", "32k tokens", "Growth"), long_arguments, 2),
        footprint=table(("Figure", "Measured", "Target"), figures, 3),
        formats=len({growth.format for growth in growths}),
        delta_length=scaling.DELTA_LENGTH,
        memory_cap=f"{scaling.MEMORY_CAP >> 30} GiB",
        sizes=f"{min(sizes):,} to {max(sizes):,}",
        most_growth=scaling.MOST_GROWTH,
        scaling=scaling_table(growths),
        machine=machine(),
        rounds=speed.ROUNDS,
        cap=speed.CAP_SECONDS,
        all_figures=all_figures(rows),
    )


@click.command()
@click.argument("figures", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("destination", metavar="PAGE", type=click.Path(dir_okay=False, path_type=Path))
def main(figures: Path, destination: Path) -> None:
    """Write PAGE, with its tables and its chart beside it, from the folder FIGURES that benchmarks/run filled."""
    rows = load(figures / "speed.json", list[Row])
    values = figures_of(
        rows,
        load(figures / "compiled.json", list[Row]),
        load(figures / "inside_vllm.json", list[InsideVllm]),
        load(figures / "footprint.json", Footprint),
        load(figures / "scaling.json", list[scaling.Growth]),
        load(figures / "token_ids.json", token_ids.TokenCosts),
    )
    chart.draw(rows, destination.with_name("performance.svg"))
    for template, page in (("page.md.in", destination), ("tables.md.in", destination.with_stem("performance-tables"))):
        text = string.Template(Path(__file__).with_name(template).read_text(encoding="utf-8")).substitute(values)
        page.write_text(text, encoding="utf-8")
        click.echo(f"Wrote {page}")


if __name__ == "__main__":
    main()
