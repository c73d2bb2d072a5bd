"""The two keywords of JSON Schema that the parser and the grammar must read alike: `type` and `$ref`."""

from typing import Any

TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")

# Besides JSON Schema's own names, the ones that hand-written and converted schemas use.
_OTHER_NAMES = {
    "string": ("str", "text"),
    "number": ("float", "double"),
    "integer": ("int", "long"),
    "boolean": ("bool",),
    "null": ("none",),
    "array": ("list", "tuple"),
    "object": ("dict",),
}
_TYPE_BY_NAME = {name: type for type in TYPES for name in (type, *_OTHER_NAMES[type])}


def standard_type(name: object) -> str | None:
    """The one of `TYPES` that a name means, if it means any."""
    return _TYPE_BY_NAME.get(name.lower()) if isinstance(name, str) else None


def resolve(reference: str, root: Any) -> Any:
    """What a `$ref` points to. A `ValueError` says why it points to nothing."""
    if reference != "#" and not reference.startswith("#/"):
        raise ValueError(f"the $ref {reference!r} is not a pointer into the schema itself, such as '#/$defs/name'")
    from urllib.parse import unquote  # Few schemas need it, and it is slow to import.

    target = root
    for step in unquote(reference).split("/")[1:]:
        try:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the $ref {reference!r} points to nothing") from None
    return target
