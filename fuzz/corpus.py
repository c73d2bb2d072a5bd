"""Seeds, a dictionary and a mutator for one format, all derived from its declaration."""

import functools
import random
import re

from msgspec.structs import replace

import unbraid
from benchmarks.markup import Call, can_reason, markers, render
from fuzz.case import TRACER

_PUNCTUATION = (
    *("\n", "\r\n", " ", "\t", "`", "``", "```", "```json\n", "\n```", "~~~", "<", ">", "</", ":", ",", ";", "=", "."),
    *(
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        '"',
        "'",
        '"""',
        "'''",
        "\\",
        '\\"',
        "\\n",
        "\\x4",
        "\\u00e9",
        "\\ud83d",
        "\\ude00",
    ),
    *("\\N{DASH}", "&amp;", "&#x3c;", "&", "<![CDATA[", "]]>", "é", "😀", "\ud83d", "\0", "\xa0", "\u2028", "٣", "#"),
    *("true", "True", "null", "None", "NaN", "Infinity", "-", "0", "007", "1.10", "1e999", "1_0", "0x1f", ".5", "+"),
    *('"name": "f"', '"arguments": ', '"parameters": {}', '"id": "x"', '"type": "function"', '"{\\"n\\": 1}"', "r'"),
)
_CALLS: tuple[list[Call], ...] = (
    [("f", {})],
    [("f", {"s": "x", "n": 1})],
    [("f", {"s": 'a "b"\n\\ <é>', "u": None, "b": True}), ("h", {"k": "1"})],
    [("g", {"l": [{"s": "x", "n": -1.5}, {}], "o": {"k": [[], False]}})],
    [("f", {"n": 1}), ("g", {}), ("f", {"s": ""})],
)


def dictionary(format: str) -> list[str]:
    declared = markers(unbraid.get_format(format))
    return [*declared, *(marker[:-1] for marker in declared if len(marker) > 1), *_PUNCTUATION]


def seeds(name: str) -> list[str]:
    format = unbraid.get_format(name)
    # Only the first way of writing a call is rendered, so each takes a turn at being first.
    dialects = [replace(format, calls=(syntax,)) for syntax in format.calls]
    texts = [render(format, content="Hello.") + "".join(format.stop[:1])]
    for dialect in dialects:
        call = render(dialect, _CALLS[1])
        texts += [render(dialect, calls) for calls in _CALLS]
        texts += [render(dialect, _CALLS[1], content="Hi") + " bye", call + "".join(format.stop[:1])]
        texts += [render(dialect, content=quoted) for quoted in (f"```\n{call}\n```", f"a `{call}` b", f"```\n{call}")]
        texts.append(render(dialect, [("f", {"s": call})]))
        if can_reason(format):
            texts.append(render(dialect, _CALLS[1], content="Hi", reasoning="Hm"))
            texts.append(render(dialect, content="Hi", reasoning=f"Hm {call}"))
            texts.append(render(dialect, reasoning="Hm\0").partition("\0")[0] + call)
    return texts


@functools.cache
def _vocabulary(format: str) -> tuple[re.Pattern[str], list[str], list[str]]:
    declared = markers(unbraid.get_format(format))
    return re.compile("|".join([*map(re.escape, declared), r"\w+", "."]), re.DOTALL), declared, dictionary(format)


def tokens(format: str, text: str) -> list[str]:
    """The text as markers, words and single characters."""
    return _vocabulary(format)[0].findall(text)


def mutate(format: str, text: str, rng: random.Random) -> str:
    """Drop, repeat, add or swap whole markers, as a confused model does. Changes of bytes mostly just break them."""
    parts, (_, declared, words) = tokens(format, text), _vocabulary(format)
    start = rng.randint(0, len(parts))
    end = start + rng.choice((0, 1, 1, 2, rng.randint(0, len(parts))))
    elsewhere = rng.randint(0, len(parts))
    parts[start:end] = rng.choice(
        (
            [],
            parts[start:end] * rng.choices((2, 40, 1100), (30, 2, 1))[0],  # Lookaheads and gaps have bounds to cross.
            [rng.choice(declared or words)],
            [rng.choice(words)],
            [TRACER],
            parts[elsewhere : elsewhere + rng.randint(1, 12)],
        )
    )
    return "".join(parts)
