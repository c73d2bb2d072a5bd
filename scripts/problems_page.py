"""`make docs`: write docs/problems.md from the engine's enumerations."""

from pathlib import Path

from unbraid.engine.slips import Fault, Slip

PAGE = Path(__file__).parent.parent / "docs" / "problems.md"

TEMPLATE = """\
# Problem codes

<!-- Written by `make docs` (scripts/problems_page.py) from src/unbraid/engine/slips.py. -->

A `Problem`'s `code` stays the same in later releases. Its message may be reworded. [Mending](mending.md),
[`Codec`](training.md) and the servers add codes of their own.

## Slips

These have the kind `repaired`: only one thing can have been meant, and that is what you get.
[The reading rules](reading-rules.md#slips) say when a repair counts.

| Code | Meaning |
|---|---|
{slips}
## Faults

Only `unknown_tool` comes with a call. The code `replaced` withdraws a started call whose repair follows under the
next index.

| Code | Kind | Meaning |
|---|---|---|
{faults}"""


def page() -> str:
    return TEMPLATE.format(
        slips="".join(f"| `{slip.name.lower()}` | {slip.value} |\n" for slip in Slip),
        faults="".join(f"| `{fault.name.lower()}` | {fault.kind} | {fault.value} |\n" for fault in Fault),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
