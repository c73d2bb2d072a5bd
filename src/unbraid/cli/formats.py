"""`unbraid formats`: list the formats, or show one."""

import sys

import click

from unbraid.cli.options import resolve_format
from unbraid.cli.round_trip import failures
from unbraid.cli.terminal import one_line, printable, warn
from unbraid.declaration import Format
from unbraid.formats import ALL
from unbraid.formats.registry import get_format, list_formats
from unbraid.message import Message, ToolCall

_EVIDENCE = {
    "fixtures": "canitoolcall's public fixtures",
    "template": "a vendor's chat template in trl",
    "recordings": "recordings of a real model",
}


@click.command("formats", short_help="List the formats, or show one.")
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print NAME as a format file, to start your own from.")
def command(name: str | None, as_json: bool) -> None:
    """List the formats, or show the one that NAME means. NAME is a name, an alias or a format file.

    A format file is tried on a few messages, which it has to write and read back.
    """
    if name is None:
        if as_json:
            raise click.ClickException("--json prints one format; name it, as in: unbraid formats hermes --json")
        _list([get_format(name) for name in list_formats()])
    elif as_json:
        # As bytes, because a format file is UTF-8 whatever the locale.
        click.echo(printable(resolve_format(name).to_json()).encode(), nl=False)
    else:
        _describe(resolve_format(name))


def example(format: Format) -> str:
    """An answer and a call, after reasoning where the format has it."""
    reasoning = "I need the forecast." if format.reasoning or format.messages else ""
    call = ToolCall("call_1", "get_weather", '{"city": "Paris", "days": 2}')
    return format.render(Message("Let me check.", reasoning, [call]))


def evidence(format: Format) -> str:
    """What the format was verified against, in words."""
    if format.draft:
        return "nothing: it is a draft, derived from a chat template"
    if format not in ALL:
        return "nothing in this project: it is not built in"  # An edited copy still has the original's `verified`.
    return ", ".join(_EVIDENCE[kind] for kind in format.verified) or "only model-labelled cases"


def _list(formats: list[Format]) -> None:
    rows = [[one_line(cell) for cell in (format.name, format.models, ", ".join(format.aliases))] for format in formats]
    if not sys.stdout.isatty():
        click.echo("\n".join("\t".join(row) for row in rows))
        return
    from rich.console import Console
    from rich.table import Column, Table

    name = Column("Name", style="bold", no_wrap=True)
    table = Table(name, Column("Models"), Column("Aliases", style="dim", overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def _describe(format: Format) -> None:
    facts = {
        "Name": format.name,
        "Aliases": ", ".join(format.aliases),
        "Models": format.models,
        "Stop tokens": " ".join(format.stop),
        "Verified against": evidence(format),
    }
    for label, value in facts.items():
        if value:
            click.echo(click.style(f"{label + ':':<18}", bold=True) + one_line(value))
    click.echo(f"\n{printable(example(format))}")
    if format not in ALL:
        _try_round_trip(format)


def _try_round_trip(format: Format) -> None:
    found = list(failures(format))
    for failure in found:
        warn(f"Round trip fails on {failure}")
    if found:
        raise click.ClickException("the format does not read back all that it writes")
    click.echo("\nIt reads back what it writes.")
