"""`unbraid grammar`: the structural tag or the GBNF for a format and some tools."""

import json
from typing import Any

import click

from unbraid.cli import options

_MODES = ("auto", "none", "required")


@click.command("grammar", short_help="Print the grammar of a format and some tools, for xgrammar or llama.cpp.")
@options.format_option
@options.model_option
@options.tools_option
@click.option(
    "--tool-choice",
    default="auto",
    metavar="CHOICE",
    help="auto (the default), none, required, a tool's name, or OpenAI's tool_choice as JSON.",
)
@click.option(
    "--parallel-tool-calls/--no-parallel-tool-calls", default=True, help="Allow more than one call. On by default."
)
@click.option("--prompt", default="", metavar="TEXT", help="The prompt or its end, which may have opened reasoning.")
@click.option("--gbnf", "as_gbnf", is_flag=True, help="Print GBNF for llama.cpp, and not a structural tag.")
def command(
    format_name: str | None,
    model: str | None,
    tools_file: str | None,
    tool_choice: str,
    parallel_tool_calls: bool,
    prompt: str,
    as_gbnf: bool,
) -> None:
    """Print the structural tag that holds a model to its format and to the tools' schemas, as JSON.

    \b
    Examples:
      unbraid grammar --format hermes --tools tools.json --tool-choice required
      unbraid grammar --format qwen3_coder --tools tools.json --tool-choice get_weather --prompt "<think>"
      unbraid grammar --format hermes --tools tools.json --gbnf > calls.gbnf
    """
    from unbraid.grammar import gbnf, structural_tag

    format = options.resolve_format(format_name, model)
    with options.one_line_errors():
        if tools_file is None and tool_choice != "none":
            raise ValueError("give --tools FILE: a JSON list of tool definitions, or a request body")
        build = gbnf if as_gbnf else structural_tag
        grammar = build(
            format,
            options.load_tools(tools_file),
            tool_choice=_tool_choice(tool_choice),
            parallel_tool_calls=parallel_tool_calls,
            prompt=prompt,
        )
    # llama.cpp reads UTF-8, whatever the terminal's encoding is.
    click.echo(grammar.encode() if isinstance(grammar, str) else json.dumps(grammar, indent=2), nl=not as_gbnf)


def _tool_choice(text: str) -> Any:
    if text in _MODES:
        return text
    if not text.lstrip().startswith(("{", '"')):
        return {"type": "function", "name": text}
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"--tool-choice begins like JSON, but is not: {error}") from None
