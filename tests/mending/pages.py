"""Real pages about tool calling, given as answers. `python -m tests.mending.pages FOLDER...` tries more of them."""

import re
import sys
from importlib.metadata import distribution
from pathlib import Path

from markdown_it import MarkdownIt

import unbraid

_IS_ABOUT_CALLS = re.compile(r"tool.?call|function.?call|</think>", re.IGNORECASE).search
_NAMES = re.compile(r"""(?:name"?\s*[:=]\s*["']|function=|functions\.|call:|_call>|CALLS\]|\[|def )([A-Za-z_]\w*)""")


def installed_pages():
    """This project's manual, and what the packages that its tests need say on the subject."""
    root = Path(__file__).parents[2]
    yield from (root / "README.md", *sorted((root / "docs").glob("*.md")))
    for name in ("canitoolcall", "openai", "trl"):
        files = distribution(name).files
        yield from (Path(file.locate()) for file in files if file.suffix == ".md" or file.name == "METADATA")


def answers_from(page):
    """The page, each section, each section up to the end of each fence, and each fence alone."""
    lines = page.split("\n")
    tokens = [token for token in MarkdownIt("commonmark").disable("inline").parse(page) if token.map]
    starts = [0, *(token.map[0] for token in tokens if token.type == "heading_open")]
    ranges = [(0, len(lines)), *zip(starts, [*starts[1:], len(lines)], strict=True)]
    for start, end in (token.map for token in tokens if token.type == "fence"):
        ranges += [(max(at for at in starts if at <= start), end), (start, end)]
    return ["\n".join(lines[start:end]) for start, end in dict.fromkeys(ranges)]


def answers_and_tools(paths):
    """Every tool that a page's examples name is on offer, and takes any arguments."""
    for path in paths:
        page = path.read_text(encoding="utf-8", errors="replace")
        if _IS_ABOUT_CALLS(page):
            open_schema = {"type": "object", "additionalProperties": True}
            tools = [{"name": name, "parameters": open_schema} for name in sorted(set(_NAMES.findall(page)))]
            yield from ((path, answer, tools) for answer in answers_from(page))


def main():
    paths = [*installed_pages(), *(path for folder in sys.argv[1:] for path in sorted(Path(folder).rglob("*.md")))]
    pages, answers, changed = set(), 0, 0
    for path, answer, tools in answers_and_tools(paths):
        reply = unbraid.mend({"content": answer}, tools=tools)
        pages.add(path)
        answers += 1
        if reply.tool_calls or reply.content != answer:
            changed += 1
            print(f"{path}: {[problem.code for problem in reply.problems]} {answer[-300:]!r}")
    print(f"{changed} of {answers} answers from {len(pages)} pages were changed")


if __name__ == "__main__":
    main()
