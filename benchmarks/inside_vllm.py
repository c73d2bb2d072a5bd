"""The plugin against vLLM's own parsers, inside vLLM's stream processor: `python -m benchmarks.inside_vllm --help`.

A figure is everything from building a choice's parser to its last `DeltaMessage`, at the default `hold`.
"""

import gc
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec import Struct
from vllm.plugins import load_general_plugins

from benchmarks.families import FAMILIES
from benchmarks.peers.vllm import PARSERS, Peer
from benchmarks.results import json_option, save
from benchmarks.speed import Cost, check
from benchmarks.timing import cpu_seconds, interleaved
from benchmarks.workloads import WORKLOADS, Workload, build

LEAST_LEAD = {("hermes", "file_32k"): 20}
"""Targets above 1: the built-in parser's cost, in multiples of ours."""
_REPEATED_SECONDS = 0.5


class Row(Struct):
    family: str
    workload: str
    tokens: int
    builtin_us: float
    unbraid_us: float
    builtin_note: str | None

    @property
    def lead(self) -> float:
        return self.builtin_us / self.unbraid_us

    @property
    def missed(self) -> bool:
        return self.lead < LEAST_LEAD.get((self.family, self.workload), 1)


def _drivers(workload: Workload) -> tuple[Peer, Peer]:
    """vLLM's parsers, and ours in the same roles."""
    name = f"unbraid_{workload.family.name}"
    _, reasoning_parser = PARSERS[workload.family.name]
    return Peer(workload), Peer(workload, (name, reasoning_parser and name))


def measure(families: Sequence[str], workloads: Sequence[str], rounds: int) -> Iterator[Row]:
    load_general_plugins()
    logging.disable(logging.CRITICAL)
    for family in families:
        for driver in _drivers(build(family, "small_call")):
            check(driver)  # The first use compiles patterns, which a server does only once.
        for workload in filter(None, (build(family, name) for name in workloads)):
            yield _measure_row(workload, rounds)


def _measure_row(workload: Workload, rounds: int) -> Row:
    builtin, ours = _drivers(workload)
    gc.freeze()
    theirs, (streamed, whole) = check(builtin)[0], check(ours)
    if fault := streamed.fault or whole.fault:
        raise click.ClickException(f"unbraid gave a wrong result on {workload.family.name} {workload.name}: {fault}")
    if (workload.family.name, workload.name) in LEAST_LEAD and theirs.capped_at is not None:
        theirs = Cost(cpu_seconds(builtin.stream))  # A lower bound could not show whether the target is met.
    if theirs.capped_at is None and theirs.fault is None and theirs.seconds < _REPEATED_SECONDS:
        best = interleaved({"builtin": builtin.stream, "ours": ours.stream}, rounds)
    else:  # One run against one run.
        best = {"builtin": theirs.seconds, "ours": cpu_seconds(ours.stream)}
    tokens = len(workload.deltas)
    # A capped parser is charged for the tokens that it read. Those that it did not would have cost it more.
    read = theirs.capped_at or tokens
    costs = best["builtin"] / read * 1e6, best["ours"] / tokens * 1e6
    return Row(workload.family.name, workload.name, tokens, *costs, _note(theirs))


def _note(cost: Cost) -> str | None:
    return "capped" if cost.capped_at is not None else cost.fault or (None if cost.streamed else "not streamed")


@click.command()
@click.option("-f", "--family", "families", multiple=True, type=click.Choice(list(FAMILIES)), help="Default: all.")
@click.option("-w", "--workload", "workloads", multiple=True, type=click.Choice(WORKLOADS), help="Default: all.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@json_option
def main(families: Sequence[str], workloads: Sequence[str], rounds: int, output: Path | None) -> None:
    """Print CPU microseconds per token, and the ratio. `!` marks a missed target; a wrong result is an error."""
    click.echo(f"{'':24}tokens  built-in  unbraid     lead")
    rows = []
    for row in measure(families or list(FAMILIES), workloads or WORKLOADS, rounds):
        rows.append(row)
        click.echo(
            f"{row.family:13}{row.workload:11}{row.tokens:6}{row.builtin_us:10.1f}{row.unbraid_us:9.1f}"
            f"{row.lead:8.1f}x{'!' if row.missed else ' '} {row.builtin_note or ''}".rstrip()
        )
    save(rows, output)


if __name__ == "__main__":
    main()
