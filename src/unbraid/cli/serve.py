"""`unbraid serve`."""

from typing import Any, Literal

import click
from click.core import ParameterSource

from unbraid.cli.options import format_option, one_line_errors, resolve_format
from unbraid.extras import require
from unbraid.proxy.settings import DEFAULT_TIMEOUT, ProxySettings
from unbraid.proxy.upstream.dialects import DIALECTS
from unbraid.serving.hold import DEFAULT_HOLD, parse_hold


def _hold(context: click.Context, option: click.Parameter, text: str) -> int | Literal["auto"] | None:
    if text == "auto":
        return "auto"
    try:
        return parse_hold(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _key(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    key = text.strip()  # A key that was read from a file often ends in a newline.
    if not (key and key.isascii() and key.isprintable()):
        raise click.BadParameter("a key is one line of ASCII text, and not empty")
    return key


def _refuse_options_for_raw_text(context: click.Context) -> None:
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in ("model_name", "hold", "constrain", "upstream_kind"):
            advice = "; name the upstream's model with --upstream-model" if option.name == "model_name" else ""
            raise click.UsageError(f"{option.opts[0]} has no use with --mend{advice}")


@click.command("serve")
@click.option("--upstream", required=True, metavar="URL", help="The server that runs the model.")
@click.option(
    "--mend",
    is_flag=True,
    help="Use the upstream's chat route, and mend its replies. It needs no --model, and --format is only a hint.",
)
@click.option(
    "--model",
    "-m",
    "model_name",
    metavar="MODEL",
    help="The hub id, folder, GGUF or other file of the chat template. llama-server needs none.",
)
@format_option
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 picks a free one.  [default: 8000]"
)
@click.option(
    "--hold",
    default="auto",
    callback=_hold,
    metavar="N|none|auto",
    show_default=True,
    help="Characters of a call to keep back before it streams; `none` sends only whole calls. "
    f"`auto` is {DEFAULT_HOLD} for chat completions without strict tools, and otherwise `none`.",
)
@click.option(
    "--constrain",
    type=click.Choice(["always", "requested"]),
    default="always",
    show_default=True,
    help="Send a grammar with every request that has tools, or only where `strict` or `tool_choice` needs one.",
)
@click.option(
    "--api-key",
    envvar="UNBRAID_API_KEY",
    show_envvar=True,
    callback=_key,
    metavar="KEY",
    help="Require this key of clients.",
)
@click.option(
    "--allow-origin",
    multiple=True,
    metavar="ORIGIN",
    help="A web page that may use the server (https://chat.example.com), a reverse proxy's host name, or *. "
    "Can be repeated.",
)
@click.option(
    "--upstream-api-key",
    envvar="UNBRAID_UPSTREAM_API_KEY",
    show_envvar=True,
    callback=_key,
    metavar="KEY",
    help="Send this key to the upstream.",
)
@click.option("--upstream-model", metavar="NAME", help="The upstream's name for the model, if it lists several.")
@click.option("--upstream-kind", type=click.Choice(list(DIALECTS)), help="For a server that a gateway hides.")
@click.option(
    "--max-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="The limit for requests that set none.  [default: the rest of the context]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1_000_000, min_open=True),
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    help=f"How long the upstream or a client may make no progress.  [default: {DEFAULT_TIMEOUT:g}]",
)
@click.option("--log-text", is_flag=True, help="Put the model's text in the log lines of problems.")
def command(
    upstream: str, model_name: str | None, format_name: str | None, allow_origin: list[str], port: int, **settings: Any
) -> None:
    """Serve OpenAI's and Anthropic's APIs with tool calls, in front of a raw-text server or any chat endpoint.

    \b
    unbraid serve --upstream http://127.0.0.1:8080
    unbraid serve --upstream http://127.0.0.1:30000 --model Qwen/Qwen3-8B
    unbraid serve --upstream http://127.0.0.1:1234 --mend
    """
    if settings["mend"]:
        _refuse_options_for_raw_text(click.get_current_context())
    require("serve", "aiohttp", "anyio", "prometheus_client", "jinja2", "huggingface_hub")
    from unbraid.proxy.access import checked_origin
    from unbraid.proxy.model import model_of
    from unbraid.proxy.server import run
    from unbraid.proxy.upstream.connection import base_url
    from unbraid.templates.sources import find_template, generation_config

    with one_line_errors("--upstream"):
        upstream = base_url(upstream)
    with one_line_errors("--allow-origin"):
        origins = tuple(map(checked_origin, allow_origin))
    with one_line_errors():
        format = None if format_name is None else resolve_format(format_name)
        model = None
        if model_name is not None:
            model = model_of(model_name, find_template(model_name), format, generation_config(model_name))
        run(ProxySettings(upstream=upstream, allow_origin=origins, **settings), model, format, port)
