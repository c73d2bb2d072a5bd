"""What the running build makes of seeded outputs and of misuse, one line each.

`python -m tests.transcript [OUTPUTS_FOR_EACH_FORMAT]`. Two builds, or two checkouts, should print the same.
"""

import collections
import functools
import json
import random
import re
import sys
import types

import unbraid
from tests.strategies import markers_of
from tests.support import ALL_FORMATS, can_reason, load_cases, random_cuts, render, tool

TOOLS = [tool("f", s="string", n="integer", rows="array")]
CALL = "f", {"s": 'a "b"\n<c>\\ é🌊', "n": -12, "rows": [{"id": 10**30, "x": [1.5, None, True]}, {}]}
FRAGMENTS = [*"\"'\\\n <>{}[](),:=`\x00", "\n```\n", "\ud83d", "&#99;", "1e999"]
LIMITS = [
    unbraid.Limits(),
    unbraid.Limits(depth=2, name_length=9, call_length=60, calls=1),
    unbraid.Limits(depth=10**30, name_length=10**30, call_length=10**30, calls=10**30),
]


class Text(str):
    pass


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    Text("string"),
    b"x",
    (),
    [[]],
    ["x", 1],
    {},
    {1: 2},
    {"x": None},
]
SCHEMA_KEYWORDS = [
    *("type", "properties", "required", "items", "prefixItems", "additionalProperties", "patternProperties"),
    *("enum", "const", "anyOf", "oneOf", "allOf", "$ref", "$defs", "nullable", "default"),
]


def everything(pieces, format, finish_reason="stop", **options):
    parser = unbraid.Parser(format, **options)
    events = [parser.feed(piece) for piece in pieces], parser.finish(finish_reason)
    reading = unbraid.read("".join(pieces), format, finish_reason=finish_reason, **options)
    return events, reading.message, reading.spans, reading.left_open, reading.well_formed


def outputs(rng, count):
    for case in load_cases("slips") + load_cases("reported") + load_cases("formats"):
        options = {name: case[name] for name in ("tools", "prompt", "finish_reason")}
        yield functools.partial(everything, random_cuts(case["output"], rng), case["format"], **options)
    for format in ALL_FORMATS:
        whole = render(format, CALL, CALL, content="So `x`.", reasoning="Hm." * can_reason(format))
        fragments = markers_of(format) + FRAGMENTS
        for _ in range(count):
            text = whole
            for _ in range(rng.randrange(4)):
                at = rng.randrange(len(text) + 1)
                text = text[:at] + rng.choice(fragments) + text[at + rng.randrange(12) :]
            at = rng.choice([0, 0, rng.randrange(len(text))])
            yield functools.partial(
                everything,
                random_cuts(text[at:], rng),
                format,
                rng.choice(["stop", "stop", "length"]),
                prompt=text[:at],
                tools=rng.choice([TOOLS, TOOLS, None, []]),
                hold=rng.choice([0, 20, None, 10**30]),
                limits=rng.choice(LIMITS),
            )


def misuses():
    for format in ("hermes", "qwen3_coder", "pythonic", "minimax_m3", "harmony"):
        text = render(format, CALL)
        run = functools.partial(everything, [text], format)
        for odd in ODD_VALUES:
            for option in ("tools", "prompt", "hold", "split_reasoning", "constrained_answer", "finish_reason"):
                yield functools.partial(run, **{option: odd})
            for at in range(0, len(text), 9):
                yield functools.partial(everything, [text[:at], odd, text[at:]], format)
            for definition in (odd, {"name": odd}, {"function": odd}, {"name": "f", "strict": odd}):
                yield functools.partial(run, tools=[definition])
            for keyword in SCHEMA_KEYWORDS:
                part = {keyword: odd}
                for schema in (part, {"properties": dict.fromkeys(CALL[1], part)}):
                    yield functools.partial(run, tools=[{"name": "f", "parameters": schema, "strict": True}])
        for mapping in (collections.OrderedDict, types.MappingProxyType, collections.UserDict):
            yield functools.partial(run, tools=json.loads(json.dumps(TOOLS), object_hook=mapping))
        yield functools.partial(everything, list(map(Text, text)), format, tools=TOOLS)


def transcript(count=40):
    for attempt in (*outputs(random.Random(0), count), *misuses()):
        try:
            result = attempt()
        except Exception as error:
            result = error
        yield re.sub(r"\bid='[^']*'", "id", ascii(result))


if __name__ == "__main__":
    print(*transcript(*map(int, sys.argv[1:])), sep="\n")
