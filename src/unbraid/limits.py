"""Bounds on what one output may make the parser hold."""

from msgspec import Struct


class Limits(Struct, frozen=True, kw_only=True):
    """Past any of these a call is refused with a `limit` problem, and its text is kept as content."""

    depth: int = 256
    """Levels of nesting in a call's arguments. The arguments object is level one."""
    name_length: int = 1024
    """Characters in a tool's name, or in an argument's name where markup delimits it."""
    call_length: int = 16 * 1024 * 1024
    """Raw characters in one call."""
    calls: int = 4096
    """Calls in one output."""

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            value = getattr(self, field)
            if type(value) is not int or value < 1:
                raise ValueError(f"Limits.{field} must be a positive integer, not {value!r}")
