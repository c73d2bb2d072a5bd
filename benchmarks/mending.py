"""What mending costs beside the openai SDK, and that its time is linear: `python -m benchmarks.mending`."""

import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx2
import openai

import unbraid
from benchmarks.timing import interleaved
from unbraid.mending import Mender

MOST_SHARE = 0.2
MOST_GROWTH = 15
SIZE = 4_000
"""Characters in the smaller input."""

_STRINGS = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
_NAMES = ("write", "read", "edit", "bash", "grep", "glob", "task", "fetch", "search", "todo")
TOOLS = [{"type": "function", "function": {"name": name, "parameters": _STRINGS}} for name in _NAMES]
REQUEST: dict[str, Any] = {
    "model": "m",
    "messages": [{"role": "user", "content": "Hi"}],
    "tools": TOOLS,
    "stream": True,
}

_ROOT = Path(__file__).parent.parent
_TOKEN = re.compile(r" ?\w{1,6}|\s+|.{1,2}", re.DOTALL)
_CALL = '<tool_call>\n{"name": "write", "arguments": {"path": "a", "text": "b"}}\n</tool_call>\n'

RUNS = {
    "prose": ("", "Some words. ", ""),
    "whitespace": ("", " \n", "a"),
    "brackets": ("", "<[{", ""),
    "backticks": ("", "` ``\n```", ""),
    "openers": ("", "<tool_call>", ""),
    "mentions": ("", "a <tool_call> b </think> c ", ""),
    "fenced markup": ("```\n", _CALL + "</think>", "```"),
    "reasoning": ("<think>", "Some words. ", "</think>Done."),
    "quoted closers": ("<think>", "`</think>` ", "</think>Done."),
    "stop tokens": ("Done.", "<|im_end|>", ""),
    "a long leak": ('<tool_call>{"name": "write", "arguments": {"text": "', "Some words. ", '"}}</tool_call>'),
    "many leaks": ("", _CALL, ""),
    "names": ("", '.write{"text": ', ""),
    "stripped calls": ("", 'write{"path": "a"}', ""),
    "headers": ("", "<|channel|>analysis<|message|>a<|end|><|start|>assistant", ""),
}
"""Contents, as what comes before, what is repeated, and what comes after."""


def frame(delta: dict[str, Any], reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def text_frames(text: str, field: str = "content") -> list[bytes]:
    return [*(frame({field: token}) for token in _TOKEN.findall(text)), frame({}, "stop"), b"data: [DONE]\n\n"]


def call_frames(arguments: str) -> list[bytes]:
    start = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
    pieces = [{"index": 0, "function": {"arguments": token}} for token in _TOKEN.findall(arguments)]
    return [*(frame({"tool_calls": [call]}) for call in (start, *pieces)), frame({}, "tool_calls"), b"data: [DONE]\n\n"]


def through_mending(frames: list[bytes]) -> bytes:
    stream = Mender(REQUEST).stream()
    return b"".join([*map(stream.feed, frames), stream.finish()])


def through_client(client: openai.OpenAI) -> None:
    for _ in client.chat.completions.create(**REQUEST):
        pass


def client_of(frames: list[bytes]) -> openai.OpenAI:
    def answer(_: object) -> httpx2.Response:
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(frames))

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)


def healthy_streams() -> Iterator[tuple[str, list[bytes]]]:
    prose = " ".join((_ROOT / "LICENSE").read_text(encoding="utf-8").split())[:8000]
    code = (_ROOT / "benchmarks" / "timing.py").read_text(encoding="utf-8")
    yield "Prose", text_frames(prose)
    yield "Markdown", text_frames((_ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8") + f"\n```python\n{code}```")
    yield "Reasoning", text_frames(prose, "reasoning_content")
    yield "A long call", call_frames(json.dumps({"path": "a.py", "text": 3 * code}))


def shares() -> Iterator[bool]:
    print("| Healthy stream | SDK, µs a chunk | Mending | Share | Through `wrap` |\n|---|--:|--:|--:|--:|")
    for name, frames in healthy_streams():
        assert through_mending(frames) == b"".join(frames)
        client = client_of(frames)
        tasks = {
            "sdk": functools.partial(through_client, client),
            "mending": functools.partial(through_mending, frames),
            "wrapped": functools.partial(through_client, unbraid.wrap(client)),
        }
        sdk, mending, wrapped = (seconds / len(frames) * 1e6 for seconds in interleaved(tasks, 15).values())
        print(f"| {name} | {sdk:.1f} | {mending:.1f} | {mending / sdk:.0%} | {wrapped / sdk - 1:+.0%} |")
        yield mending / sdk <= MOST_SHARE


def scaled_tasks() -> Iterator[tuple[str, list[Callable[[], object]]]]:
    for name, (before, run, after) in RUNS.items():
        texts = [before + run * (size // len(run)) + after for size in (SIZE, 10 * SIZE)]
        yield f"{name}, whole", [functools.partial(unbraid.mend, {"content": text}, tools=TOOLS) for text in texts]
        yield f"{name}, streamed", [functools.partial(through_mending, text_frames(text)) for text in texts]
    for name, run in ("a long call", "Some words. "), ("glued calls", '"}{"text": "b'):
        texts = ['{"text": "' + run * (size // len(run)) + '"}' for size in (SIZE, 10 * SIZE)]
        yield f"{name}, streamed", [functools.partial(through_mending, call_frames(text)) for text in texts]


def growths() -> Iterator[bool]:
    print("\n| Input | Time for ten times as much | µs a character |\n|---|--:|--:|")
    for name, tasks in scaled_tasks():
        tasks[0]()  # Formats are compiled on first use.
        small, large = interleaved(dict(enumerate(tasks)), 3).values()
        print(f"| {name} | {large / small:.1f} | {large / SIZE / 10 * 1e6:.2f} |", flush=True)
        yield large / small <= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(not all([*shares(), *growths()]))
