"""The costs that need no peer: long arguments, import, construction, memory. `python -m benchmarks.footprint`."""

import functools
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from msgspec import Struct

import unbraid
from benchmarks.families import FAMILIES, Family
from benchmarks.markup import SYNTAXES, markers, render, tool
from benchmarks.results import json_option, save
from benchmarks.timing import interleaved
from benchmarks.workloads import TOOLS, file_write, prose

TIMING_NOISE = 1.1
"""Two times that should be equal may differ by this factor."""


class Figure(Struct):
    """A measured value, and the most that it may be."""

    what: str
    value: float
    unit: str
    most: float | None = None
    detail: str = ""

    @property
    def missed(self) -> bool:
        return self.most is not None and self.value > self.most


class LongArgument(Struct):
    """Microseconds per token for a string argument of 2k tokens, and for one of 32k."""

    format: str
    short: float
    long: float

    MOST_GROWTH = 1.5

    @property
    def growth(self) -> float:
        return self.long / self.short

    @property
    def missed(self) -> bool:
        return self.growth > self.MOST_GROWTH


class Footprint(Struct):
    long_arguments: list[LongArgument]
    figures: list[Figure]


def long_argument(format: str) -> LongArgument:
    # Formats outside the nine families get a vocabulary in which their own tags are single tokens.
    tags = tuple(marker for marker in markers(unbraid.get_format(format)) if marker[0] in "<[]" and len(marker) > 3)
    family = FAMILIES.get(format) or Family(name=format, markers=tags, control=(), prompt="", stop="")
    deltas = {}
    for tokens in (2_000, 32_000):
        name, arguments = file_write(tokens)
        deltas[tokens] = family.split(render(format, [(name, arguments)]))
        events = list(_events(format, deltas[tokens]))
        if [json.loads(call.arguments) for call in unbraid.collect(events).tool_calls] != [arguments]:
            raise click.ClickException(f"{format} gave a wrong result for a file of {tokens} tokens")
        if sum(isinstance(event, unbraid.CallArguments) for event in events) < tokens // 2:
            raise click.ClickException(f"{format} did not stream a file of {tokens} tokens")
    tasks = {tokens: functools.partial(_stream, format, pieces) for tokens, pieces in deltas.items()}
    timed = interleaved(tasks, rounds=7, sample_seconds=0.02)
    return LongArgument(format, *(timed[tokens] / len(deltas[tokens]) * 1e6 for tokens in deltas))


def _events(format: str, deltas: list[str]) -> Iterator[unbraid.Event]:
    parser = unbraid.Parser(format, tools=TOOLS)
    for delta in deltas:
        yield from parser.feed(delta)
    yield from parser.finish("stop")


def _stream(format: str, deltas: list[str]) -> None:
    parser = unbraid.Parser(format, tools=TOOLS)
    for delta in deltas:
        parser.feed(delta)
    parser.finish("stop")


_START_UP = """
from time import process_time
start = process_time()
import unbraid
imported = process_time()
import msgspec
dependency = process_time()
unbraid.Parser("qwen3_coder").feed("Hello")
print(imported - start, dependency - imported, process_time() - imported)
"""


def start_up() -> Iterator[Figure]:
    # An installed package has its bytecode, which a checkout may lack. The first process writes it.
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", _START_UP], env=environment).split() for _ in range(10)]
    imported, dependency, first = (1000 * statistics.median(map(float, times)) for times in zip(*runs[1:], strict=True))
    yield Figure("`import unbraid`", imported, "ms", 50, "names load on first use")
    share = f"{dependency:.0f} ms of it for msgspec and its imports"
    yield Figure("A process's first parser, which loads the engine and the formats", first, "ms", None, share)


def construction() -> Iterator[Figure]:
    history = prose(2000) + "\n"
    prompts = {size: (history * (size // len(history) + 1))[-size:] for size in (16 << 10, 1 << 20)}
    small, large = ([tool("act", **{f"p{n}": {"type": "string"} for n in range(count)})] for count in (1, 10_000))
    timed = {}
    for name, family in FAMILIES.items():
        make = functools.partial(unbraid.Parser, name)
        prompted = {
            size: functools.partial(make, tools=TOOLS, prompt=prompts[size] + family.prompt) for size in prompts
        }
        equipped = {"small": functools.partial(make, tools=small), "large": functools.partial(make, tools=large)}
        timed[name] = interleaved(prompted, 25, 0.001) | interleaved(equipped, 25, 0.001)
    times = {name: seconds[16 << 10] * 1e6 for name, seconds in timed.items()}
    yield _worst("Building a parser with three tools and a 16 KB prompt", times, "µs")
    by_prompt = {name: seconds[1 << 20] / seconds[16 << 10] for name, seconds in timed.items()}
    yield _worst("The same with a 1 MB prompt, against 16 KB", by_prompt, "×", TIMING_NOISE)
    by_schema = {name: seconds["large"] / seconds["small"] for name, seconds in timed.items()}
    yield _worst("With a tool of 10,000 parameters, against a tool of one", by_schema, "×", TIMING_NOISE)


def memory() -> Iterator[Figure]:
    idle = {name: _bytes_held(functools.partial(_after_prose, name, 0), copies=50) for name in unbraid.list_formats()}
    yield _worst("An idle parser with three tools", idle, "bytes", 4095)
    # Both have read some prose: what matters is whether the size depends on how much.
    growth = {
        name: _bytes_held(functools.partial(_after_prose, name, 10_000_000))
        - _bytes_held(functools.partial(_after_prose, name, 10_000))
        for name in FAMILIES
    }
    yield _worst("Its growth from 10 KB of prose to 10 MB", growth, "bytes", 0)
    # Many small values are the worst case, for lists of pieces and for the stack of `re` alike.
    table = [("insert_rows", {"rows": [[1] * 200] * 200})]
    peaks = {name: _peak_bytes_per_character(name, render(name, table)) for name in FAMILIES}
    yield _worst("Peak while parsing a whole call with a table of 40,000 numbers", peaks, "bytes a character")


def _peak_bytes_per_character(format: str, text: str) -> float:
    tracemalloc.start()
    unbraid.parse(text, format, tools=TOOLS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / len(text)


def _after_prose(format: str, characters: int) -> unbraid.Parser:
    parser = unbraid.Parser(format, tools=TOOLS)
    if characters:
        parser.feed(render(format, content="Well,"))
        text = prose(2000)[:5000]
        for _ in range(characters // len(text)):
            # Fresh strings, as a server's are: a parser that kept them would be charged for them.
            for start in range(0, len(text), 100):
                parser.feed(text[start : start + 100])
    return parser


def _bytes_held(make: Callable[[], object], copies: int = 1) -> float:
    """What stays allocated for each result of `make`."""
    held: list[object] = [None] * copies
    tracemalloc.start()
    for index in range(copies):
        held[index] = make()
    gc.collect()
    with_them = tracemalloc.get_traced_memory()[0]
    held[:] = [None] * copies
    gc.collect()
    without = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (with_them - without) / copies


def _worst(what: str, by_format: dict[str, float], unit: str, most: float | None = None) -> Figure:
    worst = max(by_format, key=by_format.__getitem__)
    return Figure(what, by_format[worst], unit, most, f"worst of {len(by_format)} formats: `{worst}`")


@click.command()
@json_option
def main(output: Path | None) -> None:
    """Print each figure. `!` marks a missed target."""
    footprint = Footprint([], [])
    for format in SYNTAXES:
        footprint.long_arguments.append(row := long_argument(format))
        missed = "!" * row.missed
        click.echo(f"{format:13} µs per token: {row.short:.2f} at 2k, {row.long:.2f} at 32k: {row.growth:.2f}x{missed}")
    for part in (start_up, construction, memory):
        for figure in part():
            footprint.figures.append(figure)
            click.echo(f"{figure.what}: {figure.value:.2f} {figure.unit}{'!' * figure.missed} {figure.detail}")
    save(footprint, output)


if __name__ == "__main__":
    main()
