"""Fuzz formats side by side, each in a process of its own, and report the findings."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import unbraid
from benchmarks.markup import SYNTAXES
from fuzz.case import Case
from fuzz.oracles import violation

FOLDER = Path("build/fuzz")


def fuzz_format(format: str, seconds: int) -> int:
    """Run a worker, and return its exit status."""
    folder = FOLDER / format
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "findings.jsonl").write_bytes(b"")
    with (folder / "log").open("wb") as log:
        command = [sys.executable, "-m", "fuzz.worker", format, str(seconds), str(folder)]
        return subprocess.run(command, stdout=log, stderr=log).returncode


def outcome(format: str, status: int) -> tuple[int, list[str]]:
    """How many inputs were tried, and what they found. Replays are capped by a signal, so they need the main thread."""
    findings, log = FOLDER / format / "findings.jsonl", FOLDER / format / "log"
    reports = [_report(Case.from_json(line.decode())) for line in findings.read_bytes().splitlines()]
    if status:
        reports.append(f"The fuzzer ran out of memory or failed: see {log}")
    tried = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    return int(tried[1]) if tried else 0, reports


def _report(case: Case) -> str:
    found = violation(case, every_cut=False) or violation(case, every_cut=True)
    return f"{case.to_json()}\n    {found or 'failed in the fuzzer, but not when replayed'}"


@click.command()
@click.option("-f", "--format", "formats", multiple=True, help="Default: every format.")
@click.option("--quick", is_flag=True, help="One format for each syntax.")
@click.option("--seconds", type=click.IntRange(1), default=5, show_default=True, help="For each format.")
@click.option("--jobs", type=click.IntRange(1), default=os.cpu_count() or 1, help="Default: one for each core.")
def main(formats: Sequence[str], quick: bool, seconds: int, jobs: int) -> None:
    """Fuzz the parser. The corpus is kept in build/fuzz, so each run goes on from the last.

    A finding is printed as one line of JSON. Once it is fixed, add that line to tests/fuzz/findings.jsonl.
    """
    try:
        names = [unbraid.get_format(name).name for name in formats or (SYNTAXES if quick else unbraid.list_formats())]
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    total = findings = 0
    with ThreadPoolExecutor(jobs) as pool:
        statuses = pool.map(functools.partial(fuzz_format, seconds=seconds), names)
        for name, status in zip(names, statuses, strict=True):
            tried, reports = outcome(name, status)
            click.echo("\n  ".join([f"{name}: {tried:,} inputs", *reports]))
            total, findings = total + tried, findings + len(reports)
    click.echo(f"{total:,} inputs in {len(names)} formats, {findings} findings")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main(prog_name="fuzz/run")
