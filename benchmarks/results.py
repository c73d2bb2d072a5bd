"""How a benchmark hands its figures to the performance page."""

from pathlib import Path
from typing import TypeVar

import click
import msgspec

T = TypeVar("T")

json_option = click.option(
    "--json", "output", type=click.Path(dir_okay=False, path_type=Path), help="Save the figures here."
)


def save(figures: object, path: Path | None) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(figures))


def load(path: Path, kind: type[T]) -> T:
    return msgspec.json.decode(path.read_bytes(), type=kind)
