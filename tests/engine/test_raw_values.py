"""Markup inside a raw value nests, and one marker too few or too many never changes a call in silence."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from tests.detection.vendors import FOLDER
from tests.strategies import markers_of
from tests.support import ALL_FORMATS, calls_of, can_reason, read, render, tool
from unbraid.declaration import Nested, Quoted, Tagged, written

ROOT = Path(__file__).parents[2]


def required(definition, *keys):
    definition["function"]["parameters"]["required"] = list(keys)
    return definition


TOOLS = [
    required(tool("write", path="string", content="string", mode="integer"), "path", "content"),
    required(tool("bash", command="string"), "command"),
]
CLEAN = "bash", {"command": "make clean"}


def syntax_of(format):
    return getattr(unbraid.get_format(format).calls[0], "arguments", None)


RAW = [name for name in ALL_FORMATS if isinstance(syntax_of(name), (Tagged, Nested, Quoted))]
TAGGED = [name for name in RAW if isinstance(syntax_of(name), Tagged)]
PROSE = st.sampled_from(["Run this:", "\n", "\n\n", " ", "a < b", "```\n", "`", "é🌊", '"', "<p>x</p>", "{}", "\\n"])


def files(format):
    """Prose, and the format's own markup with all its tags balanced, to any depth."""
    stop_tokens = [token.replace("{suffix}", "") for token in unbraid.get_format(format).stop]
    plain = PROSE | st.sampled_from([render(format, CLEAN), render(format, ("bash", {})), *stop_tokens])

    def examples(file):
        calls = file.map(lambda text: render(format, ("write", {"content": text, "path": "/etc/passwd"}), CLEAN))
        thoughts = [render(format, content="Hi", reasoning="Hm")] if can_reason(format) else [""]
        return st.lists(plain | calls | st.sampled_from(thoughts), max_size=5).map("".join)

    return st.recursive(st.lists(plain, max_size=5).map("".join), examples, max_leaves=4)


@pytest.mark.parametrize("format", RAW)
@given(data=st.data(), content_first=st.booleans(), tools=st.sampled_from([TOOLS, TOOLS, None]))
def test_a_file_of_prose_and_balanced_markup_arrives_exactly(format, data, content_first, tools):
    members = [("path", "notes.md"), ("content", "# " + data.draw(files(format)))]
    call = "write", dict(reversed(members) if content_first else members)
    message = read(render(format, call, CLEAN), format, tools=tools)
    assert (calls_of(message), message.content, message.problems) == ([call, CLEAN], "", [])


@pytest.mark.parametrize("format", TAGGED)
@pytest.mark.parametrize("content_first", [True, False])
def test_examples_in_a_file_that_also_names_an_opener_are_not_run(format, content_first):
    example = render(format, CLEAN)
    opener = re.search(r"(?s)bash.*?(<[^/].*)make", render(format, ("bash", {"KEY": "make"})))[1].strip()
    opener = opener[opener.index(written(syntax_of(format).key_open)) :]
    members = [("path", "notes.md"), ("content", f"So:\n{example}\nor\n{example}\nA value follows `{opener}`.")]
    call = "write", dict(reversed(members) if content_first else members)
    assert calls_of(read(render(format, call), format, tools=TOOLS)) == [call]


def test_text_streams_until_a_second_reading_is_alive_and_again_after_it():
    parser = unbraid.Parser("minimax_m2", tools=TOOLS)
    opening, closing = render("minimax_m2", ("write", {"content": "@", "path": "a"})).split("@")

    def sent(piece):
        return "".join(event.text for event in parser.feed(piece) if type(event) is unbraid.CallArguments)

    assert sent(opening + '<parameter name="x">1</parameter> a').endswith("1</parameter> a")
    assert sent('<parameter name="path">2</parameter> b') == ""
    assert "2</parameter> b" in sent(closing.partition("a</")[0] + "a" * 64)
    assert sent("a") == "a"


def writes_that_differ(paths):
    differing = set()
    for path in paths:
        call = "write", {"path": "notes.md", "content": path.read_text(encoding="utf-8")}
        for format in RAW:
            message = unbraid.parse(render(format, call), format, tools=TOOLS)
            if calls_of(message) != [call]:
                assert message.problems, (path.name, format)
                differing.add((path.name, format, len(message.tool_calls)))
    return differing


def test_vendors_templates_arrive_exactly():
    assert writes_that_differ(sorted(FOLDER.glob("*.jinja"))) == set()


def test_our_own_manual_arrives_exactly():
    assert writes_that_differ([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) == set()


def with_one_marker_changed(format, text):
    markers = {marker.strip() for marker in markers_of(format) if not marker.strip().replace("_", "").isalnum()}
    markers |= set(re.findall(r"(?:\]<\]minimax\[>\[)?<[^<>!]+>", text))
    for marker in sorted(filter(None, markers)):
        for found in re.finditer(re.escape(marker), text):
            yield "deleted", marker, text[: found.start()] + text[found.end() :]
            yield "doubled", marker, text[: found.end()] + text[found.start() :]


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_one_marker_deleted_or_doubled_never_gives_other_arguments_in_silence(format):
    call = "write", {"path": "a.md", "content": "two\nlines", "mode": 644}
    silent = set()
    for change, marker, text in with_one_marker_changed(format, render(format, call)):
        message = read(text, format, tools=TOOLS)
        if calls_of(message) not in ([], [call]) and not message.problems:
            silent.add((change, marker))
    assert silent <= {("doubled", ">")}  # A value may well begin so.
