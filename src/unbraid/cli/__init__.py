"""The `unbraid` command. Subcommand NAME is `command` in the module NAME, which is imported only when needed.

`--help` imports them all, so a subcommand imports its extra inside its function, after `extras.require`.
"""

import io
import sys
from importlib import import_module
from typing import Any

import click

from unbraid import __version__
from unbraid.builds import running_build
from unbraid.extras import MissingExtraError

_SUBCOMMANDS = ("parse", "doctor", "formats", "detect", "grammar", "serve")
_INTERRUPTED = 130  # What a shell reports for Ctrl-C.


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUBCOMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MissingExtraError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message=f"unbraid %(version)s ({running_build()})")
def main() -> None:
    """Turn the raw text of open-weight models into reasoning, an answer and tool calls."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Markers and model text may not fit the locale's encoding.
