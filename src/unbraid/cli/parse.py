"""`unbraid parse`: one output as it arrives, or a log of outputs."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import click

from unbraid.cli import options
from unbraid.cli.parsing.log import parse_log
from unbraid.cli.parsing.reading import Input, decoded, with_replacements, without_saved_crlf
from unbraid.cli.parsing.records import Defaults
from unbraid.cli.parsing.views import EventsView, MessageView, SseView, View
from unbraid.cli.terminal import warn
from unbraid.parser import Parser
from unbraid.serving.hold import DEFAULT_HOLD, parse_hold

_JSON_VIEWS: dict[str, type[View]] = {"message": MessageView, "events": EventsView, "sse": SseView}


@click.command("parse", short_help="Parse a model's output, or a log of outputs.")
@click.argument("file", default="-")
@options.format_option
@options.model_option
@options.tools_option
@click.option("--prompt", default="", metavar="TEXT", help="The prompt or its end, which may have opened reasoning.")
@click.option(
    "--finish-reason",
    type=click.Choice(["stop", "length", "abort"]),
    default="stop",
    help="Why the output ends. All but stop, the default, mean that it was cut.",
)
@click.option(
    "--output",
    "-o",
    type=click.Choice(["pretty", *_JSON_VIEWS]),
    help="What to write. The default is pretty on a terminal, and message otherwise.",
)
@click.option(
    "--hold",
    metavar="N|none",
    help=f"Characters of a call to read before it streams. The default is {DEFAULT_HOLD} for sse, and 0 otherwise.",
)
@click.option("--jsonl", is_flag=True, help='FILE is a log with one record a line, such as {"output": "..."}.')
@click.option("--keep-crlf", is_flag=True, help="Do not read CRLF as LF in a text whose first line ends in CRLF.")
def command(
    file: str,
    format_name: str | None,
    model: str | None,
    tools_file: str | None,
    prompt: str,
    finish_reason: str,
    output: str | None,
    hold: str | None,
    jsonl: bool,
    keep_crlf: bool,
) -> None:
    """Parse a model's raw output from FILE or standard input, as it arrives.

    \b
    Examples:
      unbraid parse output.txt --format hermes --tools request.json
      unbraid parse log.jsonl --jsonl --format qwen3_coder > parsed.jsonl
    """
    output = output or ("pretty" if sys.stdout.isatty() else "message")
    tools = options.load_tools(tools_file)
    with options.one_line_errors(), _opened(file) as source:
        held = parse_hold(hold) if hold is not None else DEFAULT_HOLD if output == "sse" else 0
        view_type = _prepare_view(output)
        all_read = True
        if jsonl:
            format = None if format_name is None and model is None else options.resolve_format(format_name, model)
            all_read = parse_log(source, Defaults(format, tools, prompt, finish_reason), view_type, held)
        else:
            if file.lower().endswith((".jsonl", ".ndjson")):
                warn(f"{file} is taken as one output; add --jsonl if it is a log")
            parser = Parser(options.resolve_format(format_name, model), tools=tools, prompt=prompt, hold=held)
            _parse_output(source, parser, view_type({}), finish_reason, keep_crlf)
    if source.interrupted:
        raise KeyboardInterrupt
    if not all_read:
        sys.exit(1)


def _parse_output(source: Input, parser: Parser, view: View, finish_reason: str, keep_crlf: bool) -> None:
    def note(text: str) -> None:
        warn(f"{source.name}: {text}")

    pieces = with_replacements(decoded(source), note)
    for piece in pieces if keep_crlf else without_saved_crlf(pieces, note):
        view.show(parser.feed(piece))
    if source.interrupted:
        finish_reason = "abort"
    view.show(parser.finish(finish_reason))
    view.finish(finish_reason)


@contextmanager
def _opened(file: str) -> Iterator[Input]:
    if file == "-" and sys.stdin is None:
        raise ValueError("standard input is closed; name a file")
    with click.open_file(file, "rb") as stream:
        yield Input(cast(io.BufferedIOBase, stream), "standard input" if file == "-" else file)


def _prepare_view(output: str) -> type[View]:
    if output == "pretty":
        from unbraid.cli.parsing.live import LiveView

        return LiveView
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # JSON is UTF-8 whatever the locale.
    return _JSON_VIEWS[output]
