"""Real files as values, and real prose as answers, under default settings: `python -m tests.sweep [FOLDER ...]`.

The text is that of the installed packages, or of the folders given. With the engines' environment, that includes the
source of many other parsers, which is full of every format's markup.
"""

import json
import random
import re
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import unbraid
from tests.support import calls_of, outcome, random_cuts, render, stream, tool

MARKUP = {
    "hermes": r"</?tool_call>",
    "qwen3_coder": r"</?tool_call>|<function=|</function>|<parameter=|</parameter>",
    "glm47": r"</?tool_call>|</?arg_key>|</?arg_value>",
    "deepseek_v31": r"<｜tool▁",
    "deepseek_v4": r"[｜|]DSML[｜|]",
    "kimi_k2": r"<\|tool_calls?_",
    "kimi_k3": r"<\|(?:open|close|sep)\|>",
    "minimax_m2": r"</?minimax:tool_call>|</?invoke|</?parameter[ >]",
    "minimax_m3": r"\]<\]minimax\[>\[",
    "gemma4": r'<\|tool_call>|<tool_call\|>|<\|"\|>',
    "openai": r"<\|(?:channel|message|start|end|call|return)\|>",
    "mistral": r"\[TOOL_CALLS\]|\[ARGS\]",
}
RAW = ("qwen3_coder", "glm47", "deepseek_v4", "kimi_k3", "minimax_m2", "minimax_m3", "gemma4")
ABOUT_MARKUP = re.compile(
    r"tool_pars|function_call|parser|reasoning|chat_templ|chat_pars|canitoolcall|structural|\.jinja"
)
KINDS = (".py", ".jinja", ".xml", ".md", ".json", ".rst")
LONGEST = 200_000


def requiring(definition, *keys):
    definition["function"]["parameters"]["required"] = list(keys)
    return definition


TOOLS = [
    requiring(tool("write", path="string", content="string"), "path", "content"),
    requiring(tool("edit", path="string", old="string", new="string", everywhere="boolean"), "path", "old", "new"),
    requiring(tool("bash", command="string", timeout="integer"), "command"),
    tool("get_weather", city="string", location="string", unit="string"),
]


def corpus(roots=()):
    """The files that may hold markup, and the pages of prose."""
    files, pages = set(), set()
    for root in roots or [sysconfig.get_paths()["purelib"]]:
        for path in Path(root).rglob("*"):
            is_page = path.suffix in (".md", ".rst") or path.name == "METADATA"
            is_file = path.suffix in KINDS and ABOUT_MARKUP.search(str(path.relative_to(root)))
            if (is_page or is_file) and "unbraid" not in str(path.relative_to(root)) and path.stat().st_size < LONGEST:
                (pages if is_page else files).add(path.read_bytes().decode(errors="replace"))
    return sorted(files | pages), sorted(pages)


def fragment(rng, text, at):
    """Whole lines around an offset, as an edit tool quotes them. One in four is cut inside its lines."""
    start, end = text.rfind("\n", 0, at) + 1, at
    for _ in range(rng.choice((0, 0, 1, 2, 4))):
        start = text.rfind("\n", 0, max(start - 1, 0)) + 1
    for _ in range(rng.choice((1, 1, 2, 3, 6))):
        end = text.find("\n", end) + 1 or len(text)
    piece = text[max(start, at - 1500) : min(end, at + 1500)]
    if rng.random() < 0.25:
        return piece[rng.randrange(len(piece) // 3 + 1) : len(piece) - rng.randrange(len(piece) // 3 + 1)]
    return piece if rng.random() < 0.3 else piece.removesuffix("\n")


def edit_of(rng, old):
    lines = old.split("\n")
    lines.insert(rng.randrange(len(lines) + 1), "    # changed")
    return "edit", {"path": "a.txt", "old": old, "new": "\n".join(lines)}


def verdict(rng, format, text, calls):
    message = unbraid.parse(text, format, tools=TOOLS)
    streamed = unbraid.collect(stream(random_cuts(text, rng, 9 if len(text) < 3000 else 200), format, tools=TOOLS))
    if outcome(streamed) != outcome(message):
        return "streamed otherwise"
    if calls_of(message) == calls:
        return "exact"
    return "wrong" if message.tool_calls else "lost"


def sweep(format, files, pages, seed=1, files_each=60, fragments_each=300):
    """How often each kind of text has each verdict."""
    rng = random.Random(seed)
    markup = re.compile(MARKUP[format])
    own = [text for text in files if markup.search(text)]
    counts = Counter()
    for text in rng.sample(own, min(len(own), files_each)):
        call = "write", {"path": "a.txt", "content": text}
        counts["file", verdict(rng, format, render(format, call), [call])] += 1
    for text in rng.choices(own, k=fragments_each) if own else ():
        call = edit_of(rng, fragment(rng, text, rng.choice([found.start() for found in markup.finditer(text)])))
        counts["fragment", verdict(rng, format, render(format, call), [call])] += 1
    # The model writes a stop token that the file holds as the token itself, so the output ends there.
    begun = render(format, ("write", {"path": "a.txt", "content": "@"})).partition("@")[0]
    for text in own if format in RAW else ():
        ends = [text.find(stop) + len(stop) for stop in unbraid.get_format(format).stop[:2] if stop in text]
        if ends and markup.search(text, 0, min(ends)):
            counts["stopped", verdict(rng, format, begun + text[: min(ends)], [])] += 1
    for page in filter(markup.search, pages):
        counts["page", verdict(rng, format, render(format, content=page), [])] += 1
    return counts


if __name__ == "__main__":
    texts = corpus(sys.argv[1:])
    for name in MARKUP:
        print(name, json.dumps({" ".join(key): count for key, count in sorted(sweep(name, *texts).items())}))
