"""Marks: what the scanner answers with when it is asked for a marker."""

from typing import Final


class Mark:
    """What a marker stands for. Marks are compared by identity, and the name is only for reading a trace."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.name}>"


END: Final = Mark("end of the output")
OTHER: Final = Mark("text that is none of the markers")
TOO_LONG: Final = Mark("no marker within the bound")
