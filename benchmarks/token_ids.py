"""`Codec.read` against decoding and then parsing: `python -m benchmarks.token_ids`."""

import functools
from pathlib import Path

import click
from msgspec import Struct
from transformers import PreTrainedTokenizerFast

import unbraid
from benchmarks.families import FAMILIES, Family
from benchmarks.results import json_option, save
from benchmarks.timing import cpu_seconds, interleaved
from benchmarks.workloads import TOOLS, build, prose

MOST_RATIO = 2
MOST_GROWTH = 1.5
_WORKLOADS = ("markdown", "reasoning", "file_8k", "small_call", "parallel")


class TokenCosts(Struct):
    ratios: dict[str, float]
    """For each family and workload, `Codec.read` in multiples of `decode` and `parse`."""
    first_read: float
    """The same for a new codec's first reading of the Markdown, in which it learns its tokens."""
    growths: dict[str, float]
    """For each kind of output, the cost of a token among 100,000, in multiples of that among 10,000."""


def _tokenizer(family: Family) -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(tokenizer_object=family.tokenizer, eos_token=family.stop)


def _against_text(family: Family, name: str, is_first: bool = False) -> float | None:
    workload = build(family.name, name)
    if workload is None:
        return None
    tokenizer = _tokenizer(family)
    codec = unbraid.Codec(tokenizer, family.name)
    ids = family.encode(workload.text + workload.stop_token)
    prompt = family.encode(prose(2000) + family.stop + workload.prompt)
    read = functools.partial(codec.read, ids, prompt=prompt, tools=TOOLS)

    def decode_and_parse() -> unbraid.Message:
        return unbraid.parse(tokenizer.decode(ids), family.name, prompt=workload.prompt, tools=TOOLS)

    first = cpu_seconds(read)
    reading = read()
    if not reading.well_formed or len(reading.message.tool_calls) != len(workload.calls):
        raise click.ClickException(f"{family.name} gave a wrong result for {name}")
    seconds = interleaved({"text": decode_and_parse, "ids": read}, rounds=15)
    return (first if is_first else seconds["ids"]) / seconds["text"]


def _growths() -> dict[str, float]:
    family = FAMILIES["hermes"]
    codec = unbraid.Codec(_tokenizer(family), family.name)
    units = {
        "prose": family.encode(prose(2000)),
        "calls": family.encode(build(family.name, "parallel").text + "\n"),
        "split characters": family.encode("🦩𠮷齉"),
        "bytes that are no character": family.encode("🦩")[-1:],
        "spelled markers": [id for char in "<tool_call>" for id in family.encode(char)],
    }
    growths = {}
    for name, unit in units.items():
        tasks = {size: functools.partial(codec.read, (unit * size)[:size], tools=TOOLS) for size in (10_000, 100_000)}
        seconds = interleaved(tasks, rounds=7)
        growths[name] = seconds[100_000] / seconds[10_000] / 10
    return growths


@click.command()
@json_option
def main(output: Path | None) -> None:
    """Print each ratio. `!` marks a missed target."""
    cells = {f"{name}, {work}": _against_text(FAMILIES[name], work) for name in FAMILIES for work in _WORKLOADS}
    first_read = _against_text(FAMILIES["hermes"], "markdown", is_first=True)
    costs = TokenCosts({cell: ratio for cell, ratio in cells.items() if ratio}, first_read, _growths())
    for cell, ratio in costs.ratios.items():
        click.echo(f"{cell}: {ratio:.2f}x decode and parse{'!' * (ratio > MOST_RATIO)}")
    click.echo(f"A codec's first reading: {first_read:.2f}x")
    for name, growth in costs.growths.items():
        click.echo(f"{name}: a token among 100,000 costs {growth:.2f}x one among 10,000{'!' * (growth > MOST_GROWTH)}")
    save(costs, output)


if __name__ == "__main__":
    main()
