"""Cost per token in nine families, beside the floor and the peers: `python -m benchmarks.speed --help`."""

import functools
import gc
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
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
ROUNDS = 11
SERVER_HOLD = 256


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
    in_fours: float
    """Our seconds in deltas of four tokens, as speculative decoding gives."""
    held: float
    """Our seconds with the servers' `hold`."""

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
    ours, deltas = drivers[OURS].stream, workload.deltas
    streams = {
        OURS: ours,
        "floor": functools.partial(stream_floor, deltas),
        "in_fours": functools.partial(ours, ["".join(deltas[at : at + 4]) for at in range(0, len(deltas), 4)]),
        "held": functools.partial(ours, hold=SERVER_HOLD),
    }
    stream_times = interleaved(streams | {name: drivers[name].stream for name in _worth_repeating(streamed)}, rounds)
    whole_times = interleaved({name: drivers[name].whole for name in (OURS, *_worth_repeating(whole))}, rounds)
    floor, in_fours, held = map(stream_times.pop, ("floor", "in_fours", "held"))
    for costs, times in ((streamed, stream_times), (whole, whole_times)):
        for name, seconds in times.items():
            costs[name].seconds = seconds
    return Row(
        running_build(), workload.family.name, workload.name, len(deltas), floor, streamed, whole, in_fours, held
    )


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
    def against_peer(costs: Mapping[str, Cost]) -> str:
        if (peer := fastest_peer(costs)) is None:
            return " " * 30
        return f"{peer:>13} {row.microseconds(costs[peer].seconds):7.2f} {lead(costs):6.1f}x "

    ours = (row.floor, row.held, row.in_fours, row.streamed[OURS].seconds)
    return (
        f"{row.family:13}{row.workload:11}{row.tokens:6}{''.join(f'{row.microseconds(each):9.3f}' for each in ours)}"
        f"{against_peer(row.streamed)}"
        f"{row.microseconds(row.whole[OURS].seconds):8.3f}{against_peer(row.whole)} {row.fault or ''}"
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
    """Print CPU microseconds per token, and the leads. A wrong result is an error."""
    peer_columns = " " * 30 if no_peers else f"{'fastest peer':>13}{'cost':>8}{'lead':>8} "
    columns = f"tokens    floor hold=256 in fours streamed{peer_columns}   whole{peer_columns}"
    click.echo(f"{running_build():24}{columns}".rstrip())
    rows = []
    for row in measure(families or list(FAMILIES), workloads or WORKLOADS, () if no_peers else peers or PEERS, rounds):
        click.echo(_line(row))
        rows.append(row)
    save(rows, output)
    if any(row.fault for row in rows):
        raise click.ClickException("unbraid gave a wrong result")


if __name__ == "__main__":
    main()
