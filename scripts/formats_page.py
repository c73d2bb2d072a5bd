"""`make docs`: write docs/formats.md from the declarations."""

import re
from collections.abc import Iterable
from pathlib import Path

from unbraid import Format
from unbraid.cli.formats import evidence, example
from unbraid.formats import ALL
from unbraid.grammar import constraint_note

PAGE = Path(__file__).parent.parent / "docs" / "formats.md"

INTRODUCTION = """\
# Formats

<!-- Written by `make docs` (scripts/formats_page.py) from the declarations in src/unbraid/formats/. -->

unbraid reads {formats} formats under {names} names, which include the parser names of vLLM and SGLang. Search this
page for your model or for the name that you use today, or let [`unbraid detect MODEL`](your-own-model.md) choose. For a
model that is not here, [write a format file](your-own-model.md).

The formats have not all had the same checks:

| Verified against | Formats | Meaning |
|---|--:|---|
| fixtures | {fixtures} | The public fixtures of canitoolcall 0.1.1, judged by its own checks. |
| template | {template} | Calls rendered by a vendor's chat template, as trl 1.20.0 ships it, parse back unchanged. |
| recordings | {recordings} | Token streams recorded from a real model. |
| model-labelled cases only | {unverified} | Outputs that another language model wrote and labelled, not real ones. |

Every format also passes the property tests: what it renders parses back, and every chunking gives one result. Each
example below is one message as the format renders it. The parser also reads the dialects that the declaration lists;
`unbraid formats NAME --json` prints them. "Grammar" says how far [the structural tag](grammar.md) holds a call's
arguments to the tool's schema, within the limits that its page gives for all formats.

| Format | Models | Verified against |
|---|---|---|
"""


def page() -> str:
    formats = sorted(ALL, key=lambda format: format.name)
    introduction = INTRODUCTION.format(
        formats=len(formats),
        names=sum(1 + len(format.aliases) for format in formats),
        unverified=sum(not format.verified for format in formats),
        **{kind: sum(kind in format.verified for format in formats) for kind in ("fixtures", "template", "recordings")},
    )
    return introduction + "".join(map(row, formats)) + "".join(map(section, formats))


def row(format: Format) -> str:
    verified = ", ".join(format.verified) or "model-labelled cases only"
    return f"| [`{format.name}`](#{format.name}) | {format.models} | {verified} |\n"


def section(format: Format) -> str:
    facts = {
        "Models": format.models,
        "Aliases": code_list(format.aliases),
        "Stop tokens": code_list(format.stop),
        "Verified against": evidence(format),
        "Grammar": constraint_note(format) or "fully constrained",
    }
    bullets = "".join(f"- {label}: {value}\n" for label, value in facts.items() if value)
    text = example(format).removesuffix("\n")
    # Some formats write fences themselves, so ours must be longer than any of theirs.
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", text)])))
    return f"\n## {format.name}\n\n{bullets}\n{fence}text\n{text}\n{fence}\n"


def code_list(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
