"""Cost per token in nine families, beside the floor and the peers: `python -m benchmarks.speed --help`."""

import functools
import gc
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from time import thread_time
from typing import Any

import click
from msgspec import Struct

from benchmarks.driver import Driver
from benchmarks.families import FAMILIES
from benchmarks.ours import Unbraid, stream_floor
from benchmarks.peers import PEERS, load_peer
from benchmarks.results import json_option, save
from benchmarks.timing import OverCap, cpu_cap, cpu_seconds, interleaved
from benchmarks.workloads import WORKLOADS, Workload, build
from unbraid.builds import Build, running_build

OURS = "unbraid"
CAP_SECONDS = 2.5
ROUNDS = 31


class Target(Struct):
    title: str
    least_lead: float
    """The fastest correct peer's cost, in multiples of ours."""
    most_floors: float = math.inf
    """Our cost, in multiples of the floor's."""


TARGETS = {
    "prose": Target("Prose", 10, 3),
    "markdown": Target("Markdown", 7, 4),
    "reasoning": Target("Reasoning", 10, 3),
    "file_2k": Target("File, 2k", 4, 5),
    "file_8k": Target("File, 8k", 4, 5),
    "file_32k": Target("File, 32k", 4, 5),
    "small_call": Target("Small call", 2),
    "parallel": Target("8 calls", 2),
    "objects": Target("200 objects", 2),
}
"""The other workloads are only for the chart."""
COMPILED_TARGETS = {
    "prose": Target("Prose", 15, 1.8),
    "markdown": Target("Markdown", 12, 2.5),
    "reasoning": Target("Reasoning", 15, 2),
    "file_2k": Target("File, 2k", 12, 2.5),
    "file_8k": Target("File, 8k", 12, 2.5),
    "file_32k": Target("File, 32k", 12, 2.5),
    "small_call": Target("Small call", 4),
    "parallel": Target("8 calls", 4),
    "objects": Target("200 objects", 7),
}
_NO_TARGET = Target("", 0)


class Cost(Struct):
    """One parser on one output."""

    seconds: float
    fault: str | None = None
    streamed: bool = True
    capped_at: int | None = None
    """How many tokens it had read when the CPU cap stopped it. `seconds` is then a lower bound."""


class Row(Struct):
    """Every parser on one output."""

    build: Build
    family: str
    workload: str
    tokens: int
    floor: float
    streamed: dict[str, Cost]
    whole: dict[str, Cost]

    @property
    def target(self) -> Target:
        return (COMPILED_TARGETS if self.build == "compiled" else TARGETS).get(self.workload, _NO_TARGET)

    @property
    def floors(self) -> float:
        return self.streamed[OURS].seconds / self.floor

    @property
    def fault(self) -> str | None:
        """What is wrong with our own results."""
        ours = self.streamed[OURS]
        if ours.capped_at is not None:
            return "over the CPU cap"
        return ours.fault or self.whole[OURS].fault or (None if ours.streamed else "not streamed")

    def microseconds(self, seconds: float) -> float:
        """Per token."""
        return seconds / self.tokens * 1e6


def fastest_peer(costs: Mapping[str, Cost]) -> str | None:
    """The fastest peer with a right result. One that was capped, or that does not stream, counts as right."""
    correct = [name for name, cost in costs.items() if name != OURS and cost.fault is None]
    return min(correct, key=lambda name: costs[name].seconds, default=None)


def lead(costs: Mapping[str, Cost]) -> float | None:
    """How many times as fast as the fastest correct peer we are."""
    peer = fastest_peer(costs)
    return None if peer is None else costs[peer].seconds / costs[OURS].seconds


def whole_lead(rows: Sequence[Row]) -> float | None:
    """The geometric mean over the workloads that have a target, Markdown aside."""
    counted = [row for row in rows if row.workload in TARGETS and row.workload != "markdown"]
    leads = [ratio for row in counted if (ratio := lead(row.whole)) is not None]
    return geometric_mean(leads) if leads else None


def measure(
    families: Sequence[str], workloads: Sequence[str], peers: Sequence[str], rounds: int = ROUNDS
) -> Iterator[Row]:
    kinds = {OURS: Unbraid, **{name: load_peer(name) for name in peers}}
    logging.disable(logging.CRITICAL)  # Some peers log a traceback for each token that they cannot read.
    for family in families:
        present = {name: kind for name, kind in kinds.items() if kind.supports(family)}
        # The first use of a parser compiles patterns and imports modules, which a server does only once.
        for kind in present.values():
            check(kind(build(family, "small_call")))
        for workload in filter(None, (build(family, name) for name in workloads)):
            drivers = {name: kind(workload) for name, kind in present.items()}
            # A full collection of the peers' imports takes longer than most runs, and would land on one of them.
            gc.freeze()
            yield _measure_row(workload, drivers, rounds)


def _measure_row(workload: Workload, drivers: Mapping[str, Driver], rounds: int) -> Row:
    streamed, whole = {}, {}
    for name, driver in drivers.items():
        streamed[name], whole[name] = check(driver)
    # Ours is listed first, so that every ratio is taken against it within a round.
    streams = {OURS: drivers[OURS].stream, "floor": functools.partial(stream_floor, workload.deltas)}
    stream_times = interleaved(streams | {name: drivers[name].stream for name in _worth_repeating(streamed)}, rounds)
    whole_times = interleaved({name: drivers[name].whole for name in (OURS, *_worth_repeating(whole))}, rounds)
    floor = stream_times.pop("floor")
    for costs, times in ((streamed, stream_times), (whole, whole_times)):
        for name, seconds in times.items():
            costs[name].seconds = seconds
    return Row(running_build(), workload.family.name, workload.name, len(workload.deltas), floor, streamed, whole)


def _worth_repeating(costs: Mapping[str, Cost]) -> list[str]:
    """The peers to time again. A long run that is far from being the fastest keeps the time of its check."""
    peer = fastest_peer(costs)
    longest = max(0.2, 1.5 * costs[peer].seconds if peer else 0)
    finished = {name: cost for name, cost in costs.items() if cost.capped_at is None and cost.fault is None}
    return [name for name, cost in finished.items() if name != OURS and cost.seconds <= longest]


def check(driver: Driver) -> tuple[Cost, Cost]:
    """Run a parser once in each mode, under the cap, and judge its results."""
    workload, steps, parsed = driver.workload, [], []
    streamed = _attempt(lambda: steps.extend(driver.steps()), steps)
    if streamed.fault is None and streamed.capped_at is None:
        result = driver.streamed_result(steps)
        streamed.fault, streamed.streamed = workload.fault(result), workload.was_streamed(result)
    whole = _attempt(lambda: parsed.append(driver.whole()), parsed)
    if parsed:
        whole.fault = workload.fault(driver.whole_result(parsed[0]))
    return streamed, whole


def _attempt(task: Callable[[], None], progress: list[Any]) -> Cost:
    start = thread_time()
    gc.disable()  # The steps are kept only for the check, so walking them is not the parser's cost.
    try:
        with cpu_cap(CAP_SECONDS):
            return Cost(cpu_seconds(task))
    except OverCap:
        return Cost(thread_time() - start, capped_at=len(progress))
    except Exception as error:
        return Cost(thread_time() - start, fault=f"raised {type(error).__name__}")
    finally:
        gc.enable()


def _line(row: Row) -> str:
    def against_peer(costs: Mapping[str, Cost], least: float) -> str:
        if (peer := fastest_peer(costs)) is None:
            return " " * 30
        cost, ratio = row.microseconds(costs[peer].seconds), lead(costs)
        return f"{peer:>13} {cost:7.2f} {ratio:6.1f}x{'!' if ratio < least else ' '}"

    target, least_whole = row.target, 1 if row.build == "compiled" else 0
    missed = "!" if row.floors > target.most_floors else " "
    return (
        f"{row.family:13}{row.workload:11}{row.tokens:6}{row.microseconds(row.floor):7.3f}"
        f"{row.microseconds(row.streamed[OURS].seconds):9.3f}{row.floors:7.1f}x{missed}"
        f"{against_peer(row.streamed, target.least_lead)}"
        f"{row.microseconds(row.whole[OURS].seconds):8.3f}{against_peer(row.whole, least_whole)} {row.fault or ''}"
    ).rstrip()


@click.command()
@click.option("-f", "--family", "families", multiple=True, type=click.Choice(list(FAMILIES)), help="Default: all.")
@click.option("-w", "--workload", "workloads", multiple=True, type=click.Choice(WORKLOADS), help="Default: all.")
@click.option("-p", "--peer", "peers", multiple=True, type=click.Choice(list(PEERS)), help="Default: all.")
@click.option("--no-peers", is_flag=True, help="Only unbraid and the floor. No engine need be installed.")
@click.option("--rounds", type=click.IntRange(1), default=ROUNDS, show_default=True)
@json_option
def main(
    families: Sequence[str],
    workloads: Sequence[str],
    peers: Sequence[str],
    no_peers: bool,
    rounds: int,
    output: Path | None,
) -> None:
    """Print CPU microseconds per token, and the ratios. `!` marks a missed target; a wrong result is an error."""
    peer_columns = " " * 30 if no_peers else f"{'fastest peer':>13}{'cost':>8}{'lead':>8} "
    click.echo(f"{running_build():24}tokens  floor streamed  floors {peer_columns}   whole{peer_columns}".rstrip())
    rows = []
    for row in measure(families or list(FAMILIES), workloads or WORKLOADS, () if no_peers else peers or PEERS, rounds):
        click.echo(_line(row))
        rows.append(row)
    for family in dict.fromkeys(row.family for row in rows):
        if (ratio := whole_lead([row for row in rows if row.family == family])) is not None:
            click.echo(f"{family:13}whole outputs, lead in geometric mean: {ratio:.2f}x{'!' if ratio <= 1 else ''}")
    save(rows, output)
    if any(row.fault for row in rows):
        raise click.ClickException("unbraid gave a wrong result")


if __name__ == "__main__":
    main()
