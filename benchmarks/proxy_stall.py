"""How long a costly request holds up another stream of `unbraid serve`. Linux only, with the `serve` extra.

    python -m benchmarks.proxy_stall

One stream gets a chunk every 10 ms. Beside it, each costly request is served. The figure is the most CPU time that the
proxy's own process spent between two of the stream's chunks.
"""

import asyncio
import json
from io import BytesIO
from typing import Any

import aiohttp
import uvloop

from benchmarks.proxy_load import CLIENTS, SCHEMA, TOOL, Server, cpu_seconds, servers

CHAT = CLIENTS["chat"]
PACE = 0.01


def with_tool(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"tools": [{"type": "function", "function": {**TOOL, "parameters": schema, **more}}]}


def doubling(levels: int) -> dict[str, Any]:
    """A small schema that is exponentially large once its references are followed."""
    definitions = {f"d{level}": {"allOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(levels)}
    return {"$defs": {**definitions, f"d{levels}": SCHEMA}, "$ref": "#/$defs/d0"}


def costly_requests() -> dict[str, dict[str, Any]]:
    asked = CHAT.body("costly", PACE)
    pairs = [{"anyOf": [{"required": [f"a{pair}"]}, {"required": [f"b{pair}"]}]} for pair in range(20)]
    many_tools = [{"type": "function", "function": {"name": f"t{each}", "parameters": SCHEMA}} for each in range(5000)]
    changes = {
        "a schema that doubles 30 times": with_tool(doubling(30)),
        "the same, strict": with_tool(doubling(30), strict=True),
        "20 pairs of alternatives": with_tool({**SCHEMA, "allOf": pairs}),
        "5,000 tools, 128 choices": {"tools": many_tools, "n": 128},
        "a schema of 190,000 values": with_tool({**SCHEMA, "examples": [[]] * 190_000}),
        "100,000 messages": {"messages": asked["messages"] * 100_000},
        "a message of 30 MiB": {"messages": [*asked["messages"], {"role": "user", "content": "é\n" * (30 << 18)}]},
        "30 MiB of empty lists": {"metadata": [[]] * (30 << 18)},
    }
    return {title: asked | change for title, change in changes.items()}


async def longest_wait(proxy: Server, costly: bytes) -> float:
    async def serve_costly() -> None:
        async with session.post(url, data=BytesIO(costly)) as response:
            await response.read()

    url = f"{proxy.url}/{CHAT.path}"
    longest = 0.0
    async with aiohttp.ClientSession() as session:
        serving = None
        while serving is None or not serving.done():
            # Without tools, the call's markup is text, and no chunk is held back.
            async with session.post(url, json=CHAT.body("steady", PACE) | {"tools": []}) as steady:
                last = cpu_seconds(proxy.pid)
                serving = serving or asyncio.create_task(serve_costly())
                while await steady.content.readany():
                    now = cpu_seconds(proxy.pid)
                    longest = max(longest, now - last)
                    last = now
        await serving
    return longest


def main() -> None:
    with servers() as (_, proxy):
        for title, body in costly_requests().items():
            seconds = uvloop.run(longest_wait(proxy, json.dumps(body, ensure_ascii=False).encode()))
            print(f"{title:32} {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
