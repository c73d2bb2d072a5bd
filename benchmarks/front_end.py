"""What a parser adds to vLLM's front end: `python -m benchmarks.front_end --help`.

Three real `vllm serve` run side by side over the scripted worker: with no parser, with vLLM's own, and with unbraid.
They take turns at the same batch of streamed chat requests, one token a step. A figure is the median processor time of
the API server's process for each token: detokenizing, parsing, serializing and HTTP. The engine core is not counted.
"""

import contextlib
import json
import tempfile
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import click
from msgspec import Struct

from benchmarks.results import json_option, save
from benchmarks.workloads import TOOLS, WORKLOADS, Result, Workload, build
from tests.engines.plugins.families import QWEN3, QWEN3_6
from tests.engines.rigs.vllm_server import VllmServer

MODELS = {"hermes": QWEN3, "qwen3_coder": QWEN3_6}
USUAL_WORKLOADS = ("reasoning", "prose", "file_2k", "parallel")
_FLAGS = "--enable-auto-tool-choice --tool-call-parser {} --reasoning-parser {}"
_TOKENS_A_ROUND = 16_000
_AT_ONCE = 8


class Row(Struct):
    family: str
    workload: str
    none_us: float
    builtin_adds_us: float
    unbraid_adds_us: float


@contextlib.contextmanager
def _servers(family: str) -> Iterator[dict[str, VllmServer]]:
    selections = {"none": None, "builtin": MODELS[family].own_parsers["vllm"], "unbraid": ("unbraid", "unbraid")}
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        model, servers = MODELS[family].build(Path(temporary, "model")), {}
        for name, parsers in selections.items():
            flags = _FLAGS.format(*parsers).split() if parsers else []
            Path(temporary, name).mkdir()
            servers[name] = stack.enter_context(VllmServer(Path(temporary, name), *flags, model=model))
        yield servers


def _ask(server: VllmServer, workload: Workload, *, parses: bool) -> bytes:
    body = {
        "model": server.model,
        "messages": [{"role": "user", "content": "Go."}],
        "tools": TOOLS,
        "tool_choice": "auto" if parses else "none",  # The prompt has the tools either way.
        "chat_template_kwargs": {"enable_thinking": workload.thinking},
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
        return response.read()


def _read(stream: bytes) -> tuple[Result, int]:
    """What a client has at the end, and the number of tokens."""
    *chunks, usage = (json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {"))
    result = Result()
    for chunk in chunks:
        delta = chunk["choices"][0]["delta"]
        result.content += delta.get("content") or ""
        result.reasoning += delta.get("reasoning") or ""
        for call in delta.get("tool_calls", ()):
            if call["index"] == len(result.calls):
                result.calls.append(("", ""))
            (name, arguments), piece = result.calls[call["index"]], call["function"]
            result.calls[call["index"]] = name + (piece.get("name") or ""), arguments + (piece.get("arguments") or "")
    return result, usage["usage"]["completion_tokens"]


def _measure_row(servers: dict[str, VllmServer], workload: Workload, rounds: int) -> Row:
    for name, server in servers.items():
        server.say(workload.text)
        result, tokens = _read(_ask(server, workload, parses=name != "none"))
        if name != "none" and (fault := workload.fault(result)):
            raise click.ClickException(f"{name} gave a wrong result on {workload.family.name} {workload.name}: {fault}")
    requests = max(_TOKENS_A_ROUND // tokens, _AT_ONCE)
    costs: dict[str, list[float]] = {name: [] for name in servers}
    with ThreadPoolExecutor(_AT_ONCE) as clients:
        for _ in range(rounds):
            for name, server in servers.items():
                before = server.front_end_seconds
                for asked in [clients.submit(_ask, server, workload, parses=name != "none") for _ in range(requests)]:
                    asked.result()
                costs[name].append((server.front_end_seconds - before) / (requests * tokens) * 1e6)

    def adds(name: str) -> float:
        return median(cost - none for cost, none in zip(costs[name], costs["none"], strict=True))

    return Row(workload.family.name, workload.name, median(costs["none"]), adds("builtin"), adds("unbraid"))


@click.command()
@click.option("-f", "--family", "families", multiple=True, type=click.Choice(list(MODELS)), help="Default: both.")
@click.option("-w", "--workload", "workloads", multiple=True, type=click.Choice(WORKLOADS), default=USUAL_WORKLOADS)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@json_option
def main(families: Sequence[str], workloads: Sequence[str], rounds: int, output: Path | None) -> None:
    """Print CPU microseconds a token with no parser, and what each parser adds. A wrong result is an error."""
    click.echo(f"{'':24}no parser  built-in   unbraid")
    rows = []
    for family in families or MODELS:
        with _servers(family) as servers:
            for workload in filter(None, (build(family, name) for name in workloads)):
                rows.append(row := _measure_row(servers, workload, rounds))
                added = f"{row.builtin_adds_us:+10.1f}{row.unbraid_adds_us:+10.1f}"
                click.echo(f"{row.family:13}{row.workload:11}{row.none_us:9.1f}{added}")
    save(rows, output)


if __name__ == "__main__":
    main()
