"""Outputs that degenerate models write, in any format and at any size: a run of something, at some place."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.markup import can_reason, markers, render, tool
from unbraid import Format

TOOLS = [tool("act", text={"type": "string"}, count={"type": "integer"}, rows={"type": "array"})]

_ARGUMENTS = {"text": "STRING", "count": 7654321, "rows": [{"cell": "CELL"}]}
_CALL = ("act", _ARGUMENTS)

Run = Callable[[int], str]
"""Makes text of about the given length."""


@dataclass(frozen=True)
class Case:
    place: str
    run: str
    before: str
    make: Run
    after: str = ""

    def text(self, size: int) -> str:
        return self.before + self.make(size) + self.after


def repeat(unit: str, head: str = "") -> Run:
    return lambda size: head + unit * max(1, size // len(unit))


def then(first: Run, second: Run) -> Run:
    return lambda size: first(size // 2) + second(size // 2)


def cases(format: Format, *, deep: bool = False) -> Iterator[Case]:
    """`deep` adds rarer runs, and more places to put them."""
    runs = _common_runs(format) | (_rare_runs(format) if deep else {})
    places = _common_places(format) | (_rare_places(format) if deep else {})
    for place, (before, after) in places.items():
        for name, run in runs.items():
            yield Case(place, name, before, run, after)
    for name, run in _large_calls(format).items():
        yield Case("whole output", name, "", run)
    yield _repeated_closer(format)


def _repeated_closer(format: Format) -> Case:
    """The last marker of a call, again and again where the next call would begin."""
    one_call = render(format, [_CALL])
    first = os.path.commonprefix([one_call, render(format, [_CALL] * 2)])  # noqa: RUF071
    closer = [*re.finditer("|".join([*map(re.escape, markers(format)), "[})]"]), first)][-1]
    return Case("a list of calls", "closers", first[: closer.end()], repeat(closer[0]), one_call[closer.end() :])


def _around(text: str, part: str) -> tuple[str, str]:
    before, found, after = text.partition(part)
    if not found:
        raise ValueError(f"{part!r} is not in {text!r}")
    return before, after


def _common_places(format: Format) -> dict[str, tuple[str, str]]:
    call = render(format, [_CALL])
    before_content, after_content = _around(render(format, content="CONTENT"), "CONTENT")
    places = {
        "content": (before_content + "Well, ", after_content),
        "a string argument": _around(call, "STRING"),
        "a number argument": _around(call, "7654321"),
    }
    if can_reason(format):
        places["reasoning"] = _around(render(format, content="Done.", reasoning="THOUGHT"), "THOUGHT")
    return places


def _rare_places(format: Format) -> dict[str, tuple[str, str]]:
    call = render(format, [_CALL])
    in_content = _around(render(format, content="CONTENT"), "CONTENT")[0]
    places = {
        "the start": ("", call),
        "a fence": (in_content + "```json\n", call),
        "inline code": (in_content + "See `", call),
        "a key": _around(call, "count"),
        "a nested string": _around(call, "CELL"),
        "a cut string": (_around(call, "STRING")[0], ""),
        "a call in a fence": (in_content + "```\n" + _around(call, "STRING")[0], _around(call, "STRING")[1]),
    }
    if can_reason(format):
        thinking = _around(render(format, reasoning="THOUGHT"), "THOUGHT")[0]
        places["open reasoning"] = (thinking, call)
        places["after a call in reasoning"] = (thinking + call, "")
    two_calls = render(format, [("act", {"text": "x"})] * 2)
    boundaries = re.finditer("|".join([*map(re.escape, markers(format)), "act", r"[{}()\[\]]"]), two_calls)
    for number, found in enumerate(boundaries):
        places[f"after {found[0]} ({number})"] = (two_calls[: found.end()], two_calls[found.end() :])
    return places


def _first_marker(format: Format, text: str) -> str:
    """The text up to the end of its first marker or quote."""
    found = re.search("|".join([*map(re.escape, markers(format)), "[\"']"]), text)
    return text[: found.end()] if found else ""


def _common_runs(format: Format) -> dict[str, Run]:
    call = render(format, [_CALL])
    before_string, after_string = _around(call, "STRING")
    return {
        "<": repeat("<"),
        "{": repeat("{"),
        "whitespace": repeat(" \n\t "),
        "backticks": repeat("`"),
        "backslashes": repeat("\\"),
        "digits": repeat("1234567890"),
        "nested brackets": repeat('[{"a":'),
        "unclosed openers": repeat(call[: call.index("act")] or "act"),
        "unclosed calls": repeat(before_string),
        "nested openers": then(repeat(before_string + "\n"), repeat(after_string)),
        "values without closers": repeat(before_string + after_string[len(_first_marker(format, after_string)) :]),
        "marker prefixes": repeat("".join(marker[:-1] for marker in markers(format))),
    }


def _rare_runs(format: Format) -> dict[str, Run]:
    call = render(format, [_CALL])
    units = (
        *(" ", "\n", "\r\n", "[", "(", "]", "}", '"', "'", ",", ";", ":", "-", "&", "a", "é", "\ud83d", "\x00"),
        *("[]", "{}", "[a(", "a.", "a=", "` ", "```\n", "~~~", "`\n", "\\u", "\\ud83d", "\\N{", "\\n", "&amp;", "]]>"),
        *('", ', "', ", "')", '""', "1,", "1e", '{"name": ', '{"a":1,', '"a":1,', "<a>", "<![CDATA["),
    )
    runs = {repr(unit): repeat(unit) for unit in units}
    runs["a hexadecimal number"] = repeat("f", head="0x")
    runs["balanced brackets"] = then(repeat("["), repeat("]"))
    runs["longer and longer backticks"] = lambda size: " ".join("`" * n for n in range(1, int((2 * size) ** 0.5)))
    runs["whitespace, then <"] = then(repeat(" "), repeat("<"))
    runs["calls"] = repeat(call)
    runs["calls between words"] = repeat(call + " and ")
    runs["calls without their end"] = repeat(call[:-1])
    runs["calls broken at a value"] = repeat("@ @".join(_around(call, "7654321")))
    for marker in markers(format):
        runs[marker] = repeat(marker)
        runs[f"{marker}, then whitespace"] = repeat(" \n", head=marker)
        runs[f"{marker}, then a word"] = repeat("a", head=marker)
        runs[f"{marker} between words"] = repeat(marker + "\na\n")
        runs[f"{marker} cut, then a suffix"] = repeat("a", head=marker[:-1] + ":")
    return runs


def _large_calls(format: Format) -> dict[str, Run]:
    def many(size: int, build: Callable[[int], str]) -> str:
        return build(max(1, size // (len(build(2)) - len(build(1)))))

    builders: dict[str, Callable[[int], str]] = {
        "many arguments": lambda count: render(format, [("act", {f"k{n:06}": 1 for n in range(count)})]),
        "a long list": lambda count: render(format, [("act", {"rows": [{"cell": 1}] * count})]),
        "a wide row": lambda count: render(
            format, [("act", {"rows": [{f"k{n:06}": 1 for n in range(count)} | {"last": [[[1]]]}]})]
        ),
    }
    return {
        # At least 400 calls against 4,000, whatever their length.
        "thousands of calls": lambda size: render(format, [("act", {"count": 1})] * (size // 10)),
        **{name: functools.partial(many, build=build) for name, build in builders.items()},
    }
