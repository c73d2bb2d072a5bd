"""The options that subcommands share. A bad value ends the command with one line that names the cause."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from unbraid.cli.terminal import one_line
from unbraid.declaration import Format
from unbraid.formats.registry import format_from_name_or_file
from unbraid.tools.definitions import index_tools

format_option = click.option(
    "--format", "-f", "format_name", metavar="NAME|FILE", help="A format's name (see `unbraid formats`) or file."
)
model_option = click.option(
    "--model", "-m", metavar="MODEL", help="Detect the format from this hub id, model folder or chat template file."
)
tools_option = click.option(
    "--tools", "-t", "tools_file", metavar="FILE", help="The tools offered: a JSON list, or a whole request body."
)


@contextmanager
def one_line_errors(subject: str = "") -> Iterator[None]:
    """End the command with one line and status 1 on an `OSError` or `ValueError`. `subject` goes before the cause."""
    try:
        yield
    except BrokenPipeError:
        raise  # Click ends quietly when the reader has gone.
    except (OSError, ValueError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            subject, cause = subject or str(error.filename or ""), error.strerror
        raise click.ClickException(one_line(f"{subject}: {cause}" if subject else cause)) from None


def resolve_format(format_name: str | None, model: str | None = None) -> Format:
    """The format that `--format` names or, without it, the one that `--model` writes."""
    with one_line_errors():
        if format_name is not None:
            return format_from_name_or_file(format_name)
        if model is None:
            raise ValueError("give --format NAME (`unbraid formats` lists the names) or --model MODEL")
        from unbraid.detection import detect_model

        return detect_model(model)


def load_tools(tools_file: str | None) -> list[Any] | None:
    """The definitions in the `--tools` file; `None` without one."""
    if tools_file is None:
        return None
    with one_line_errors(tools_file):
        try:
            # Given bytes, the standard decoder recognises UTF-16 and byte order marks.
            document = json.loads(Path(tools_file).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"a tools file must be JSON: {error}") from None
        return checked_tools(_tools_in(document))


def checked_tools(tools: Any) -> list[Any]:
    """`tools`, if it is a list of named tool definitions."""
    if not isinstance(tools, list):
        raise ValueError("`tools` must be a list of tool definitions")
    index_tools(tools)
    return tools


def _tools_in(document: Any) -> Any:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        for key in ("tools", "functions"):
            if document.get(key) is not None:
                return document[key]
        if "messages" in document or "input" in document:
            return []  # A request that offers no tools, which is what a server would tell the parser.
        if isinstance(document.get("result"), dict):
            return _tools_in(document["result"])  # An MCP server's reply to `tools/list`.
        if "function" in document or "name" in document:
            return [document]
    raise ValueError("a tools file must hold a list of tool definitions, or a request body with `tools`")
