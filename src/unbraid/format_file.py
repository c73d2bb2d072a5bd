"""Formats as versioned JSON files."""

import json

import msgspec

from unbraid.declaration import Format

VERSION = 1


def encode(format: Format) -> str:
    return json.dumps({"version": VERSION, **msgspec.to_builtins(format)}, ensure_ascii=False, indent=2) + "\n"


def decode(text: str | bytes) -> Format:
    try:
        # Given bytes, the standard decoder recognises UTF-16 and byte order marks.
        fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"a format file must be JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("a format file must hold one JSON object")
    if "version" not in fields:
        raise ValueError(f"the field `version` is missing; this release reads version {VERSION}")
    version = fields.pop("version")
    if type(version) is not int or version != VERSION:
        raise ValueError(f"`version` is {version!r}, but this release reads version {VERSION}")
    try:
        return msgspec.convert(fields, Format)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
