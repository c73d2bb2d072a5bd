"""Pieces of a stream that can each be encoded: none ends in half a surrogate pair."""

import re

from unbraid.surrogates import encodable_json, encodable_text

_ESCAPE_LENGTH = 6
_ENDS_IN_HIGH_ESCAPE = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\Z")


class Pieces:
    """Keeps back a trailing high surrogate until the next piece shows whether its other half follows."""

    def __init__(self) -> None:
        self.held: dict[str | int, str] = {}  # by text field or call index

    def text(self, field: str, text: str) -> str:
        return encodable_text(self._without_half_pair(field, text))

    def arguments(self, index: int, text: str) -> str:
        return encodable_json(self._without_half_pair(index, text))

    def unfinished_fields(self) -> list[str]:
        """The text fields that end in half a pair, for which a last U+FFFD is owed."""
        return [field for field in self.held if isinstance(field, str)]

    def _without_half_pair(self, field: str | int, text: str) -> str:
        if self.held:
            text = self.held.pop(field, "") + text
        held = 1 if "\ud800" <= text[-1:] <= "\udbff" else 0
        if type(field) is int and text[-6:-4] == "\\u" and _ENDS_IN_HIGH_ESCAPE.search(text[-_ESCAPE_LENGTH:]):
            held = _ESCAPE_LENGTH
        if not held:
            return text
        self.held[field] = text[-held:]
        return text[:-held]
