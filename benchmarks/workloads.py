"""Seeded model outputs, split into tokens, each with the result that a parser must give for it."""

import argparse
import functools
import importlib.metadata
import inspect
import json
import random
import re
from dataclasses import dataclass, field
from typing import Any

from benchmarks.families import FAMILIES, Family, load_tokenizer
from benchmarks.markup import Call, object_schema, render, tool

FILE_TOKENS = {"file_500": 500, "file_2k": 2000, "file_8k": 8000, "file_32k": 32000}
WORKLOADS = ("prose", "markdown", "reasoning", *FILE_TOKENS, "small_call", "parallel", "objects")


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_ROW = object_schema(id=_INTEGER, name=_STRING, price={"type": "number"}, active={"type": "boolean"})
TOOLS = [
    tool("get_weather", city=_STRING, unit=_STRING, days=_INTEGER),
    tool("write_file", path=_STRING, content=_STRING),
    tool("insert_rows", table=_STRING, rows={"type": "array", "items": _ROW}),
]

_CITIES = (
    *("San Francisco, CA", "Paris, France", "São Paulo, Brazil", "Tokyo, Japan"),
    *("Cape Town", "Reykjavík", "New Delhi, India", "Sydney, Australia"),
)
_VOCABULARY = """
the a of to and in that is for it with as we this be on not by result value function request parser stream token model
answer because however therefore first second consider check weather forecast user wants should would could number
between example different approach probably actually need data
"""
_WORDS = _VOCABULARY.split()


@dataclass
class Result:
    """What a client has at the end of one output."""

    content: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """Each call's name, and its arguments as JSON text."""
    deliveries: int = 1
    """How many deltas brought the client something."""


@dataclass(frozen=True)
class Workload:
    family: Family
    name: str
    text: str
    """The output, without its stop token."""
    deltas: list[str]
    content: str
    reasoning: str
    calls: list[Call]
    long_text_tokens: int
    """The length of the prose, the reasoning or the file."""

    @property
    def thinking(self) -> bool:
        return bool(self.reasoning)

    @property
    def prompt(self) -> str:
        return self.family.thinking_prompt if self.thinking else self.family.prompt

    @property
    def stop_token(self) -> str:
        return (self.calls and self.family.call_stop) or self.family.stop

    def fault(self, result: Result) -> str | None:
        """What is wrong with a result, if anything. Whitespace around the text is not compared."""
        try:
            calls = [(name, json.loads(arguments)) for name, arguments in result.calls]
        except ValueError:
            return "invalid JSON"
        if [name for name, _ in calls] != [name for name, _ in self.calls]:
            return "wrong calls"
        if calls != self.calls:
            return "wrong arguments"
        if result.content.strip() != self.content:
            return "wrong content"
        return None if result.reasoning.strip() == self.reasoning else "wrong reasoning"

    def was_streamed(self, result: Result) -> bool:
        """Long text must arrive at least on every other token, and each call in two pieces or more."""
        return result.deliveries >= max(self.long_text_tokens // 2, 2 * len(self.calls))


def _first_tokens(text: str, count: int) -> str:
    tokenizer = load_tokenizer()
    tokens = tokenizer.encode(text).ids
    if len(tokens) < count:
        raise ValueError(f"the text has {len(tokens)} tokens, and {count} are needed")
    return tokenizer.decode(tokens[:count]).strip()


@functools.cache
def prose(tokens: int, seed: int = 0) -> str:
    rng = random.Random(seed)
    sentences = (
        " ".join(rng.choices(_WORDS, k=rng.randint(6, 18))).capitalize() + rng.choice((". ", ". ", "? ", ".\n\n"))
        for _ in range(tokens // 6)
    )
    return _first_tokens("".join(sentences), tokens)


@functools.cache
def markdown(tokens: int) -> str:
    """The READMEs of three installed packages: inline code, fences, links and lists, as answers have them."""
    texts = (importlib.metadata.metadata(name).get_payload() for name in ("anthropic", "tiktoken", "openai"))
    return _first_tokens("\n\n".join(texts), tokens)


@functools.cache
def source_code(tokens: int) -> str:
    """Python source from the standard library: newlines, quotes, backslashes, `<` and braces."""
    head = 'def tag(n, v):\n    return f"<{n}>{v}</{n}>" if len(v) < 80 else {"skip": \'\\n\'}\n\n'
    return _first_tokens(head + "".join(map(inspect.getsource, (argparse, inspect, re))), tokens)


def file_write(tokens: int) -> Call:
    return "write_file", {"path": "src/app.py", "content": source_code(tokens)}


def build(family_name: str, name: str) -> Workload | None:
    """The workload, or `None` where the family cannot express it."""
    family, rng = FAMILIES[family_name], random.Random(0)
    weather = [("get_weather", {"city": city, "unit": "celsius", "days": rng.randint(1, 9)}) for city in _CITIES]
    content, reasoning, calls, tokens = "", "", [], 0
    match name:
        case "prose":
            content = prose(tokens := 2000)
        case "markdown":
            content = markdown(tokens := 6000)
        case "reasoning" if family.thinking_prompt is None:
            return None
        case "reasoning":
            reasoning, calls = prose(tokens := 4000, seed=1), weather[:1]
        case "small_call":
            calls = weather[:1]
        case "parallel":
            calls = weather
        case "objects":
            calls = [("insert_rows", {"table": "items", "rows": [_row(number, rng) for number in range(200)]})]
        case _:
            calls = [file_write(tokens := FILE_TOKENS[name])]
    text = (family.thought.format(reasoning) if reasoning else "") + render(family.name, calls, content=content)
    return Workload(family, name, text, family.split(text), content, reasoning, calls, tokens)


def _row(number: int, rng: random.Random) -> dict[str, Any]:
    name, cents = rng.choice(_WORDS), rng.randint(100, 9999)
    return {"id": number, "name": name, "price": cents / 100, "active": rng.random() < 0.5}
