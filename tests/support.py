"""Helpers that many tests share."""

import json
import random
import re
from pathlib import Path

import unbraid
from tests.oracles import check_events

CASES = Path(__file__).parent / "cases"
ALL_FORMATS = unbraid.list_formats()


def load_cases(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def tool(name, /, **properties):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def message_of(*calls, content="", reasoning=""):
    """A message with these (name, arguments) calls."""
    tool_calls = [unbraid.ToolCall("id", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    return unbraid.Message(content, reasoning, tool_calls)


def render(format, *calls, **text):
    return unbraid.get_format(format).render(message_of(*calls, **text))


def can_reason(format):
    format = unbraid.get_format(format)
    return bool(format.reasoning or format.messages)


def random_cuts(text, rng, longest=9):
    pieces, at = [], 0
    while at < len(text):
        size = rng.randint(1, longest)
        pieces.append(text[at : at + size])
        at += size
    return pieces


def cuts_near_markup(text):
    """Offsets on either side of each bracket and quote, and a few seeded others."""
    edges = {at for found in re.finditer(r"[][<>{}()\"]", text) for at in found.span()}
    return sorted(edges | {len(text), *random.Random(0).choices(range(len(text) + 1), k=5)})


def stream(pieces, format, finish_reason="stop", **options):
    """All events of an output, checked against the contract's rules for their order."""
    parser = unbraid.Parser(format, **options)
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish(finish_reason)
    check_events(events, options.get("hold", 0))
    return events


def outcome(message):
    """What must not depend on the chunking or on `hold`."""
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return message.content, message.reasoning, calls, [(p.kind, p.code, p.message, p.text) for p in message.problems]


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def kinds_of(message):
    return [problem.kind for problem in message.problems]


def codes_of(message):
    return [problem.code for problem in message.problems]


def read(text, format, **options):
    """Parse an output, having checked that streaming it by character and by threes gives the same."""
    message = unbraid.parse(text, format, **options)
    for size in (1, 3):
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        assert outcome(unbraid.collect(stream(pieces, format, **options))) == outcome(message)
    return message
