"""`unbraid doctor`: the options, the progress and the table."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import msgspec

from unbraid.cli import options
from unbraid.cli.terminal import one_line, printable_json, warn
from unbraid.doctor.endpoint import Endpoint, UnaskableError, base_url, is_local
from unbraid.doctor.examination import MOST_REQUESTS, STEPS, Check, Examination
from unbraid.extras import MissingExtraError, require

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate

_COLOURS = {"pass": "green", "server": "bold red", "model": "yellow", "skipped": "dim"}
_SERVER_AT_FAULT, _CANNOT_ASK = 1, 2


@click.command("doctor", short_help="Say why an endpoint's tool calls are broken, and what to do.")
@click.argument("url")
@click.option("--model", "-m", metavar="NAME", help="The endpoint's name for the model, if it lists several.")
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
@click.option("--save", "save_file", metavar="FILE", help="Write each failing exchange, for `unbraid parse --jsonl`.")
@options.format_option
@click.option("--template", metavar="MODEL", help="The hub id, folder or file of the chat template, for raw text.")
@click.option(
    "--max-tokens", type=click.IntRange(1), default=2048, metavar="N", help="Each request's limit.  [default: 2048]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1_000_000, min_open=True),
    default=300,
    metavar="SECONDS",
    help="How long one request may take.  [default: 300]",
)
def command(
    url: str,
    model: str | None,
    as_json: bool,
    save_file: str | None,
    format_name: str | None,
    template: str | None,
    max_tokens: int,
    timeout: float,
) -> None:
    """Ask the OpenAI-compatible chat endpoint at URL a fixed set of requests, and judge the replies.

    A key is read from UNBRAID_API_KEY. The exit status is 1 if the server is at fault, and 2 if it cannot be asked.

    \b
    Examples:
      unbraid doctor http://127.0.0.1:8000/v1
      unbraid doctor http://127.0.0.1:11434/v1 --model qwen3:8b --save report.jsonl
    """
    try:
        format = None if format_name is None else options.resolve_format(format_name)
        endpoint = Endpoint(url, _key_for(base_url(url)), timeout)
        if save_file is not None:
            _write(save_file, "a", "")  # A path that cannot be written is told before any token is spent.
        examination = Examination(endpoint, model, max_tokens, format, _load_template(template))
        warn(
            f"Asking {endpoint.model} at {endpoint.url}: at most {MOST_REQUESTS} requests, "
            f"each for at most {examination.max_tokens:,} tokens."
        )
        with _progress(STEPS) as on_step:
            report = examination.run(on_step)
        if as_json:
            click.echo(printable_json({"checks": msgspec.to_builtins(report.checks)}, indent=2).encode())
        else:
            _show(report.checks)
        if save_file is not None:
            _write(save_file, "w", "".join(printable_json(record) + "\n" for record in report.failures))
            warn(f"Failing exchanges in {save_file}: {len(report.failures)}. `unbraid parse --jsonl` replays them.")
    except (UnaskableError, MissingExtraError, click.ClickException) as error:
        warn(f"Error: {error}")
        sys.exit(_CANNOT_ASK)  # Status 1 is a verdict.
    if report.broken_off:
        warn(f"Error: {report.broken_off}")
    if any(check.verdict == "server" for check in report.checks):
        sys.exit(_SERVER_AT_FAULT)
    sys.exit(_CANNOT_ASK if report.broken_off else 0)


def _key_for(url: str) -> str | None:
    """The openai SDK's key goes only where the SDK would send it, or to this machine."""
    names = ["UNBRAID_API_KEY", "UNBRAID_UPSTREAM_API_KEY"]
    sdk_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    if is_local(url) or sdk_url.split("/")[:3] == url.split("/")[:3]:
        names.append("OPENAI_API_KEY")
    for name in names:
        if key := os.environ.get(name, "").strip():  # A key that was read from a file often ends in a newline.
            if not (key.isascii() and key.isprintable()):
                raise click.ClickException(f"{name} must be one line of ASCII text")
            return key
    return None


def _load_template(model: str | None) -> "ChatTemplate | None":
    if model is None:
        return None
    require("detect", "jinja2")
    from unbraid.templates.sources import load_template

    with options.one_line_errors():
        return load_template(model)


def _write(path: str, mode: str, text: str) -> None:
    with options.one_line_errors(path), open(path, mode, encoding="utf-8") as file:
        file.write(text)


@contextmanager
def _progress(steps: int) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        numbers = iter(range(1, steps + 1))
        yield lambda step: warn(f"[{next(numbers)}/{steps}] {step}")
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=steps)
        yield lambda step: progress.update(task, advance=1, description=step)


def _show(checks: list[Check]) -> None:
    """Rich reads no markup in a `Text`, so what a model or a server wrote stays text."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 120, highlight=False)
    columns = Column("Check", no_wrap=True), Column("Verdict", no_wrap=True), Column("Detail", overflow="fold")
    table = Table(*columns, box=None, pad_edge=False)
    remedies: dict[str, list[str]] = {}
    for check in checks:
        table.add_row(check.name, Text(check.verdict, _COLOURS[check.verdict]), Text(one_line(check.detail)))
        if check.remedy:
            remedies.setdefault(check.remedy, []).append(check.name)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    counts: Counter[str] = Counter(check.verdict for check in checks)
    print("\n" + ", ".join(f"{counts[verdict]} {verdict}" for verdict in _COLOURS if verdict in counts))
    for remedy, names in remedies.items():
        console.print(Text(f"\nFor {', '.join(names)}:", "bold"))
        for way in remedy.split("\n"):
            print(f"- {one_line(way)}")  # Not wrapped, so that a command can be copied.
