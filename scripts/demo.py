"""`make demo`: replay recordings of a real model, token by token, through the live view of `unbraid parse`."""

import json
import os
import sys
import time
from pathlib import Path

from rich.console import Console

import unbraid
from unbraid.cli.parsing.live import LiveView

RECORDINGS = Path(__file__).parent.parent / "tests" / "cases" / "recorded.jsonl"
SCENES = {
    "granite-parallel": "Three calls, each streamed as it is written",
    "granite-nested": "The model breaks its JSON: no call is made up, and no text is lost",
    "granite-cut-in-second-call": "The token limit cuts the second call: the first is kept",
}
SECONDS_PER_TOKEN = 0.035


def replay(recording: dict, pause: float) -> None:
    parser = unbraid.Parser(recording["format"], tools=recording["tools"], prompt=recording["prompt"])
    view = LiveView({})
    for delta in recording["deltas"]:
        time.sleep(pause)
        view.show(parser.feed(delta))
    view.show(parser.finish(recording["finish_reason"]))
    view.finish(recording["finish_reason"], {}, {})


def reraise() -> None:
    raise BrokenPipeError


def main() -> None:
    recordings = {case["id"]: case for case in map(json.loads, RECORDINGS.read_bytes().splitlines())}
    console = Console(markup=False, emoji=False, highlight=False)
    console.on_broken_pipe = reraise  # Rich would exit with status 1, of which `make` complains.
    for name, title in SCENES.items():
        recording = recordings[name]
        console.rule(title, align="left", style="dim")
        console.print(f"user: {recording['messages'][-1]['content']}", style="dim")
        console.print(f"{recording['model']}: {recording['output']!r}\n", style="dim")
        replay(recording, SECONDS_PER_TOKEN if sys.stdout.isatty() else 0)
        console.print()
    console.print(f"Now your own: {Path(sys.executable).with_name('unbraid')} parse FILE --format hermes")


if __name__ == "__main__":
    try:
        main()
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader has left. Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
