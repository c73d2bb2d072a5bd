"""`unbraid serve` under load, beside a bare relay on the same stack. Linux only, on loopback, with the `serve` extra.

    python -m benchmarks.proxy_load [--streams 200] [--rounds 10]

A scripted upstream takes part, the proxy with its workers or else the relay, and this process as the clients. The
upstream poses as vLLM, so the proxy sends a grammar with every request. The exit status is 1 if any stream came back
wrong.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web
from msgspec.structs import replace

from unbraid import Message, ToolCall, get_format, parse
from unbraid.proxy.server import listening

TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
)
TEMPLATE += "<|im_start|>assistant\n"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
TOOL = {"name": "write_file", "description": "Write a file."}
TOOLS = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
CHUNK_CHARACTERS = 4
# Seconds between a stream's chunks. At 0, the upstream goes round its streams as fast as it can.
PACES = {"paced": 0.02, "flat-out": 0.0}
LIFETIME_SECONDS = 1800


def message_of(stream: str) -> Message:
    """Every part names its stream, so crossed streams cannot go unnoticed."""
    arguments = {"path": f"{stream}.py", "text": f'def greet(name):\n    print("Grüße from {stream},", name)\n' * 12}
    return Message(
        content=" ".join([f"I will write the file for {stream} now."] * 8),
        reasoning=" ".join([f"The user of {stream} wants a file that greets people."] * 12),
        tool_calls=[ToolCall("", "write_file", json.dumps(arguments, ensure_ascii=False))],
    )


def chunks_of(stream: str) -> list[str]:
    text = get_format("hermes").render(message_of(stream))
    return [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]


# The upstream and the relay


def upstream_app() -> web.Application:
    """Writes each chunk by itself, to every stream in turn, as an engine does after each step."""
    active: dict[asyncio.Future[None], tuple[asyncio.Transport, Iterator[bytes]]] = {}
    scripts: dict[str, list[bytes]] = {}
    stepping: list[asyncio.Task[None]] = []

    def frame(text: str, reason: str | None = None) -> bytes:
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": reason, "stop_reason": None}
        chunk = {"id": "cmpl-" + "0" * 32, "object": "text_completion", "created": 0, "model": "m", "choices": [choice]}
        data = f"data: {json.dumps(chunk, ensure_ascii=False, separators=(',', ':'))}\n\n".encode()
        return b"%x\r\n%b\r\n" % (len(data), data)

    async def step(pace: float) -> None:
        while active:
            started = time.monotonic()
            for done, (transport, frames) in list(active.items()):
                if (data := next(frames, None)) is not None and not transport.is_closing():
                    transport.write(data)
                    continue
                del active[done]
                if not done.cancelled():
                    done.set_result(None)
            await asyncio.sleep(max(0, started + pace - time.monotonic()))

    async def complete(request: web.Request) -> web.StreamResponse:
        stream, pace = re.findall(r"I am (\w+) at ([\d.]+)", await request.text())[0]
        if stream not in scripts:
            scripts[stream] = [*map(frame, chunks_of(stream)), frame("", "stop")]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        assert request.transport is not None
        active[done := asyncio.get_running_loop().create_future()] = request.transport, iter(scripts[stream])
        if not stepping or stepping[0].done():
            stepping[:] = [asyncio.create_task(step(float(pace)))]
        await done
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})

    app = web.Application(client_max_size=256 << 20)
    app.router.add_post("/v1/completions", complete)
    app.router.add_get("/v1/models", models)
    return app


def relay_app(upstream: str) -> web.Application:
    """The least that a proxy can do: it copies bytes, and does not even find where an event ends."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_read=300)
    )

    async def relay(request: web.Request) -> web.StreamResponse:
        async with session.post(f"{upstream}/completions", data=await request.read()) as source:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            while received := await source.content.readany():
                await response.write(received)
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", relay)
    return app


async def play(role: str, upstream: str) -> None:
    async with listening(upstream_app() if role == "upstream" else relay_app(upstream), "127.0.0.1", 0) as (_, port):
        print(f"at http://127.0.0.1:{port}/v1", flush=True)
        await asyncio.sleep(LIFETIME_SECONDS)


# The clients


class Server(NamedTuple):
    url: str
    pid: int

    def processes(self) -> list[int]:
        """Itself, and its workers."""
        return [self.pid, *map(int, Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split())]

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.processes()))

    def resident_mib(self) -> float:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.processes())
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Round(NamedTuple):
    per_second: float
    per_cpu_second: float
    resident_mib: float
    wrong: int


@contextmanager
def started(log: Path, *arguments: str) -> Iterator[Server]:
    with (
        log.open("wb") as file,
        subprocess.Popen([sys.executable, "-m", *arguments], stdout=file, stderr=file) as child,
    ):
        try:
            while not (address := re.search(r"at (http://127\.0\.0\.1:\d+/v1)", log.read_text())):
                if child.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            yield Server(address[1], child.pid)
        finally:
            child.kill()


@contextmanager
def servers() -> Iterator[tuple[Server, Server]]:
    """The relay and the proxy, in front of one upstream."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        helper = "benchmarks.proxy_load", "--play"
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        upstream = stack.enter_context(started(folder / "upstream", *helper, "upstream", "")).url
        relay = stack.enter_context(started(folder / "relay", *helper, "relay", upstream))
        serve = ("unbraid", "serve", "--upstream", upstream, "--model", name, "--format", "hermes", "--port", "0")
        yield relay, stack.enter_context(started(folder / "proxy", *serve))


Events = list[dict[str, Any]]


def joined(parts: Events, field: str) -> str:
    return "".join(part.get(field, "") for part in parts)


def relayed_message(events: Events) -> Message | None:
    message = parse(joined([event["choices"][0] for event in events], "text"), "hermes")
    return replace(message, tool_calls=[replace(call, id="") for call in message.tool_calls])


def chat_message(events: Events) -> Message | None:
    deltas = [event["choices"][0]["delta"] for event in events]
    functions = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    call = ToolCall("", joined(functions, "name"), joined(functions, "arguments"))
    message = Message(joined(deltas, "content"), joined(deltas, "reasoning_content"), [call])
    return message if events[-1]["choices"][0]["finish_reason"] == "tool_calls" else None


def responses_message(events: Events) -> Message | None:
    content, reasoning, arguments = (
        joined([event for event in events if event["type"] == f"response.{kind}.delta"], "delta")
        for kind in ("output_text", "reasoning_text", "function_call_arguments")
    )
    call = ToolCall("", joined(events[-1]["response"]["output"], "name"), arguments)
    return Message(content, reasoning, [call]) if events[-1]["type"] == "response.completed" else None


def messages_message(events: Events) -> Message | None:
    deltas = [event.get("delta", {}) for event in events]
    blocks = [event.get("content_block", {}) for event in events]
    call = ToolCall("", joined(blocks, "name"), joined(deltas, "partial_json"))
    message = Message(joined(deltas, "text"), joined(deltas, "thinking"), [call])
    return message if deltas[-2].get("stop_reason") == "tool_use" else None


class Client(NamedTuple):
    path: str
    history_field: str
    tools: list[dict[str, Any]]
    added_up: Callable[[Events], Message | None]
    """`None` for a stream that did not end as it should."""

    def body(self, stream: str, pace: float) -> dict[str, Any]:
        history = [{"role": "user", "content": f"I am {stream} at {pace}"}]
        return {self.history_field: history, "tools": self.tools, "stream": True}

    def is_right(self, stream: str, body: bytes) -> bool:
        events = [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
        return self.added_up(events) == message_of(stream)


RELAY = Client("chat/completions", "messages", TOOLS, relayed_message)
CLIENTS = {
    "chat": Client("chat/completions", "messages", TOOLS, chat_message),
    "responses": Client("responses", "input", [{"type": "function", **TOOL, "parameters": SCHEMA}], responses_message),
    "messages": Client("messages", "messages", [{**TOOL, "input_schema": SCHEMA}], messages_message),
}


async def one_round(server: Server, client: Client, streams: list[str], pace: float) -> Round:
    async def fetch(stream: str) -> bytes:
        async with session.post(f"{server.url}/{client.path}", json=client.body(stream, pace)) as response:
            return await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as session:
        cpu = -server.cpu_seconds()
        wall = -time.perf_counter()
        bodies = await asyncio.gather(*map(fetch, streams))
        cpu += server.cpu_seconds()
        wall += time.perf_counter()
    chunks = sum(len(chunks_of(stream)) for stream in streams)
    wrong = sum(not client.is_right(stream, body) for stream, body in zip(streams, bodies, strict=True))
    return Round(chunks / wall, chunks / max(cpu, 0.01), server.resident_mib(), wrong)


def compare(relay: Server, proxy: Server, streams: list[str], rounds: int, pace: float) -> int:
    """Print one pace's figures. Relay and protocols take turns, so that a change in the machine's load meets all."""
    turns = {"relay": (relay, RELAY)} | {name: (proxy, client) for name, client in CLIENTS.items()}
    every = [
        {name: uvloop.run(one_round(*turn, streams, pace)) for name, turn in turns.items()} for _ in range(1 + rounds)
    ]
    measured = every[1:]
    for field, title in (("per_second", "chunks a second"), ("per_cpu_second", "chunks a CPU second")):
        figures = {name: [getattr(each[name], field) for each in measured] for name in turns}
        print(f"  {title}\n    {'relay':10} {statistics.median(figures['relay']):9,.0f}")
        for name in CLIENTS:
            ratios = [ours / theirs for ours, theirs in zip(figures[name], figures["relay"], strict=True)]
            spread = f"{statistics.median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
            print(f"    {name:10} {statistics.median(figures[name]):9,.0f}   {spread}")
    print("  proxy's resident MiB, with workers:", " ".join(f"{each['chat'].resident_mib:.0f}" for each in measured))
    wrong = sum(turn.wrong for each in every for turn in each.values())
    print(f"  wrong or crossed: {wrong} of {len(turns) * len(every) * len(streams):,} streams", flush=True)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--pace", choices=PACES, help="measure only this one")
    parser.add_argument("--play", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.play:
        return uvloop.run(play(*options.play))

    streams = [f"s{number:04}" for number in range(options.streams)]
    wrong = 0
    with servers() as (relay, proxy):
        print(f"{len(streams)} streams of {len(chunks_of(streams[0]))} chunks; medians of {options.rounds} rounds")
        for title in [options.pace] if options.pace else PACES:
            print(f"{title} (load average {os.getloadavg()[0]:.1f})")
            wrong += compare(relay, proxy, streams, options.rounds, PACES[title])
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
