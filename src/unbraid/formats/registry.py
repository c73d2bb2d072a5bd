"""Formats by name: the built-in ones, and those that other packages register."""

import functools
import os
import warnings
from collections.abc import Iterable

from unbraid.declaration import Format
from unbraid.formats import ALL

ENTRY_POINT_GROUP = "unbraid.formats"


def get_format(name: str | Format) -> Format:
    """The format with this name or alias. A `Format` is returned as it is."""
    if isinstance(name, Format):
        return name
    if not isinstance(name, str):
        raise TypeError(f"a format is a name or a Format, not {type(name).__name__}")
    # Reading entry points is slow, so it waits until a name is not built in.
    found = _built_in().get(name) or _registered().get(name)
    if found is None:
        raise ValueError(_unknown_name_message(name))
    return found


def list_formats() -> list[str]:
    """The canonical names, in alphabetical order."""
    return sorted({format.name for format in (*_built_in().values(), *_registered().values())})


def format_from_name_or_file(value: str) -> Format:
    """What `--format` and `UNBRAID_FORMAT` take. A name wins over a file of the same name."""
    if value not in _built_in() and value not in _registered():
        looks_like_path = value.lower().endswith(".json") or os.path.basename(value) != value
        if looks_like_path or os.path.isfile(value):
            return Format.load(value)
    return get_format(value)


@functools.cache
def _built_in() -> dict[str, Format]:
    return {name: format for format in ALL for name in (format.name, *format.aliases)}


@functools.cache
def _registered() -> dict[str, Format]:
    from importlib.metadata import entry_points

    found: dict[str, Format] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            formats = _as_formats(entry.load())
        except Exception as error:  # Someone else's broken package must not take the other formats with it.
            warnings.warn(f"unbraid skipped the entry point {entry.name!r}: {error}", stacklevel=2)
            continue
        for format in formats:
            for name in (format.name, *format.aliases):
                if name not in _built_in() and name not in found:
                    found[name] = format
                    continue
                warnings.warn(f"the entry point {entry.name!r} cannot have the taken name {name!r}", stacklevel=2)
                if name == format.name:
                    break
    return found


def _as_formats(loaded: object) -> list[Format]:
    entries = list(loaded) if isinstance(loaded, Iterable) else [loaded]
    formats = [entry for entry in entries if isinstance(entry, Format)]
    if len(formats) < len(entries):
        raise TypeError("it is neither a Format nor a list of them")
    return formats


def _unknown_name_message(name: str) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), [*_built_in(), *_registered()], n=3, cutoff=0.5)
    hint = f"did you mean {' or '.join(map(repr, nearest))}? " if nearest else ""
    return f"unknown format {name!r}; {hint}`unbraid formats` lists them all"
