"""`unbraid serve` under load, beside a bare relay on the same stack. Linux only, on loopback, with the `serve` extra.

    python -m benchmarks.proxy_load [--streams 200] [--rounds 10]

Three processes take part: a scripted upstream, the proxy or the relay, and this one as the clients. The exit status
is 1 if any stream came back wrong.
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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web

from unbraid import Message, ToolCall, get_format
from unbraid.proxy.server import listening

TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
)
TEMPLATE += "<|im_start|>assistant\n"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "write_file", "description": "Write a file.", "parameters": SCHEMA}}]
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

    app = web.Application()
    app.router.add_post("/v1/completions", complete)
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

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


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


def is_right(stream: str, body: bytes, parsed: bool) -> bool:
    *events, done, _ = body.split(b"\n\n")
    choices = [json.loads(event[6:])["choices"][0] for event in events]
    if not parsed:
        return [choice["text"] for choice in choices] == [*chunks_of(stream), ""]
    deltas = [choice["delta"] for choice in choices]
    functions = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]

    def joined(parts: list[dict[str, Any]], field: str) -> str:
        return "".join(part.get(field, "") for part in parts)

    call = ToolCall("", joined(functions, "name"), joined(functions, "arguments"))
    message = Message(joined(deltas, "content"), joined(deltas, "reasoning_content"), [call])
    return (message, choices[-1]["finish_reason"], done) == (message_of(stream), "tool_calls", b"data: [DONE]")


async def one_round(server: Server, streams: list[str], pace: float, parsed: bool) -> Round:
    async def fetch(stream: str) -> bytes:
        body = {"messages": [{"role": "user", "content": f"I am {stream} at {pace}"}], "tools": TOOLS, "stream": True}
        async with session.post(f"{server.url}/chat/completions", json=body, raise_for_status=True) as response:
            return await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        cpu, wall = server.cpu_seconds(), time.perf_counter()
        bodies = await asyncio.gather(*map(fetch, streams))
        cpu, wall = server.cpu_seconds() - cpu, time.perf_counter() - wall
    chunks = sum(len(chunks_of(stream)) for stream in streams)
    wrong = sum(not is_right(stream, body, parsed) for stream, body in zip(streams, bodies, strict=True))
    return Round(chunks / wall, chunks / max(cpu, 0.01), server.resident_mib(), wrong)


def compare(relay: Server, proxy: Server, streams: list[str], rounds: int, pace: float) -> int:
    """Print one pace's figures. Relay and proxy take turns, so that a change in the machine's load meets both."""
    _, *pairs = every = [
        (uvloop.run(one_round(relay, streams, pace, False)), uvloop.run(one_round(proxy, streams, pace, True)))
        for _ in range(1 + rounds)
    ]
    for field, title in (("per_second", "chunks a second"), ("per_cpu_second", "chunks a CPU second")):
        theirs, ours = ([getattr(pair[side], field) for pair in pairs] for side in (0, 1))
        ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
        print(
            f"  {title:20} relay {statistics.median(theirs):9,.0f}   proxy {statistics.median(ours):9,.0f}   "
            f"ratio {statistics.median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
        )
    print("  proxy's resident MiB", " ".join(f"{ours.resident_mib:.1f}" for _, ours in pairs))
    wrong = sum(each.wrong for pair in every for each in pair)
    print(f"  wrong or crossed     {wrong} of {2 * len(every) * len(streams):,} streams", flush=True)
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

    streams, wrong = [f"s{number:04}" for number in range(options.streams)], 0
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, helper = Path(name), ("benchmarks.proxy_load", "--play")
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        upstream = stack.enter_context(started(folder / "upstream", *helper, "upstream", "")).url
        relay = stack.enter_context(started(folder / "relay", *helper, "relay", upstream))
        serve = ("unbraid", "serve", "--upstream", upstream, "--model", name, "--format", "hermes", "--port", "0")
        proxy = stack.enter_context(started(folder / "proxy", *serve))
        print(f"{len(streams)} streams of {len(chunks_of(streams[0]))} chunks; medians of {options.rounds} rounds")
        for title in [options.pace] if options.pace else PACES:
            print(f"{title} (load average {os.getloadavg()[0]:.1f})")
            wrong += compare(relay, proxy, streams, options.rounds, PACES[title])
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
