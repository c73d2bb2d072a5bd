"""`unbraid parse`: one output as it arrives, or a log of outputs."""

import gzip
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import click

from unbraid.cli import options
from unbraid.cli.parsing.chats import take_chats, without_special_tokens
from unbraid.cli.parsing.log import Display, parse_log
from unbraid.cli.parsing.records import ChatOutput, Defaults, Model, ModelError, TextOutput, guessed_output
from unbraid.cli.parsing.source import Source
from unbraid.cli.parsing.views import EventsView, MessageView, SseView, View, reading_fields
from unbraid.cli.terminal import warn
from unbraid.parser import Parser
from unbraid.serving.endings import Ending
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
@click.option(
    "--jsonl",
    is_flag=True,
    help='FILE is a log with one record a line, such as {"output": "..."} or a chat completion.',
)
@click.option("--spans", is_flag=True, help="Add spans, cut, left_open and well_formed to the message output.")
@click.option(
    "--summary", "summary_file", metavar="FILE", help="Also write a log's summary as JSON; - is standard output."
)
@click.option("--prefer-ids", is_flag=True, help="Read a record's token ids even if it has text too. Needs --model.")
@click.option("--keep-crlf", is_flag=True, help="Do not read CRLF or CR as LF: the line ends are the model's own.")
def command(
    file: str,
    format_name: str | None,
    model: str | None,
    tools_file: str | None,
    prompt: str,
    finish_reason: str | None,
    output: str | None,
    hold: str | None,
    jsonl: bool,
    spans: bool,
    summary_file: str | None,
    prefer_ids: bool,
    keep_crlf: bool,
) -> None:
    """Parse a model's raw output from FILE or standard input, as it arrives.

    With no --format and no --model, the format is guessed from the whole text.

    \b
    Examples:
      unbraid parse reply.txt
      unbraid parse output.txt --format hermes --tools request.json
      unbraid parse log.jsonl --jsonl --format qwen3_coder > parsed.jsonl
    """
    output = output or ("pretty" if sys.stdout.isatty() and not spans else "message")
    if spans and output != "message":
        raise click.UsageError("--spans goes with --output message")
    if (summary_file or prefer_ids) and not jsonl:
        raise click.UsageError("--summary and --prefer-ids go with --jsonl")
    if summary_file not in (None, "-") and os.path.realpath(summary_file or "") == os.path.realpath(file):
        raise click.UsageError("--summary would overwrite the log")
    tools = options.load_tools(tools_file)
    with options.one_line_errors(), _opened(file) as source:
        held = parse_hold(hold) if hold is not None else DEFAULT_HOLD if output == "sse" else 0
        display = Display(_prepare_view(output), held, spans, counts_well_formed=summary_file is not None)
        format = None if format_name is None and model is None else options.resolve_format(format_name, model)
        all_read = True
        if jsonl:
            defaults = Defaults(
                format, None if model is None else Model(model), tools, prompt, finish_reason, prefer_ids
            )
            all_read = _parse_log(source, defaults, display, summary_file)
        else:
            if file.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
                warn(f"{file} is taken as one output; add --jsonl if it is a log")
            pieces, ending = source.pieces(keep_crlf=keep_crlf), Ending(finish_reason or "stop")
            if format is None:
                _parse_unknown(source, "".join(pieces), tools, prompt, ending, display)
            else:
                _parse_output(source, pieces, TextOutput([], format, tools, prompt, ending), display)
    if source.interrupted:
        raise KeyboardInterrupt
    if not all_read:
        sys.exit(1)


def _parse_log(source: Source, defaults: Defaults, display: Display, summary_file: str | None) -> bool:
    """Returns whether all lines could be read."""
    with click.open_file(summary_file, "w") if summary_file else nullcontext() as destination:
        try:
            summary = parse_log(source, defaults, display)
        except ModelError as error:
            raise ValueError(str(error)) from None
        for line in summary.lines():
            warn(line)
        if destination is not None:
            click.echo(json.dumps(summary.to_json()), destination)
    return not summary.bad_lines


def _parse_unknown(
    source: Source, text: str, tools: list[Any] | None, prompt: str, ending: Ending, display: Display
) -> None:
    """A text of no named format: a model's output, or what an endpoint made of one."""
    ending = Ending("abort") if source.interrupted else ending
    if responses := take_chats({"response": text}, tools, None):
        chat, said = responses[0], "read as a chat completion, and mended"
        said += f"; this is the first of {len(responses)} choices, and --jsonl gives all" if responses[1:] else ""
    elif stripped := without_special_tokens(text, tools, ending.reason):
        chat, said = stripped, "read as markup whose special tokens were lost or respelled"
    else:
        guessed = guessed_output([text], tools, prompt, ending)
        warn(f"{source.name}: {_said_of_guess(guessed.guessed or ())}")
        _parse_output(source, [text], guessed._replace(deltas=[]), display)
        return
    warn(f"{source.name}: {said}{'; there are no spans' if display.shows_spans else ''}")
    parsed, view = ChatOutput(chat).parse(display.hold), display.view_type({})
    view.show(parsed.events)
    view.finish(parsed.ending.for_client(), {}, {})


def _said_of_guess(names: tuple[str, ...]) -> str:
    if not names:
        return "no format's markup was found; --format names the format"
    rivals = f" ({' and '.join(names[1:])} would fit too, with other arguments)" if names[1:] else ""
    return f"guessed the format {names[0]}{rivals}; --format names another"


def _parse_output(source: Source, pieces: Iterable[str], output: TextOutput, display: Display) -> None:
    """`output` has no text yet."""
    parser = Parser(output.format, tools=output.tools, prompt=output.prompt, hold=display.hold)
    view = display.view_type({})
    for piece in pieces:
        view.show(parser.feed(piece))
        if display.shows_spans:
            output.deltas.append(piece)
    if source.interrupted:
        output = output._replace(ending=Ending("abort"))
    view.show(parser.finish(output.ending.reason))
    view.finish(output.ending.reason, reading_fields(output.read()) if display.shows_spans else {}, {})


@contextmanager
def _opened(file: str) -> Iterator[Source]:
    if file == "-" and sys.stdin is None:
        raise ValueError("standard input is closed; name a file")
    with gzip.open(file) if file.lower().endswith(".gz") else click.open_file(file, "rb") as stream:
        yield Source(cast(io.BufferedIOBase, stream), "standard input" if file == "-" else file)


def _prepare_view(output: str) -> type[View]:
    if output == "pretty":
        from unbraid.cli.parsing.live import LiveView

        return LiveView
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # JSON is UTF-8 whatever the locale.
    return _JSON_VIEWS[output]
