"""Markers that a model has spelled in ordinary tokens, hidden from the parser.

The parser knows markers by their text alone. So the last character of a spelled marker is replaced by a stand-in from a
private use area, and put back in whatever the parser returns. No length changes, and no text has to wait.
"""

import re
from collections.abc import Iterable
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from unbraid.message import Message

_Value = TypeVar("_Value", bound=Struct)

_STAND_INS: Final = range(0x10B000, 0x10FFFE)
STAND_IN: Final = re.compile(f"[{chr(_STAND_INS[0])}-{chr(_STAND_INS[-1])}]")
_TEXT_FIELDS: Final = ("text", "name", "id", "arguments", "content", "reasoning")


def any_text(options: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the longest of these, to the letter."""
    return re.compile("|".join(map(re.escape, sorted(options, key=len, reverse=True))) or "(?!)")


class Spellings:
    """The markers that are single tokens, each with a stand-in of its own. For one tokenizer and format."""

    def __init__(self, markers: Iterable[str]) -> None:
        self.stand_ins = {marker: chr(code) for marker, code in zip(markers, _STAND_INS, strict=False)}
        self.markers = {stand_in: marker for marker, stand_in in self.stand_ins.items()}
        self.ascii_stand_ins = {chr(code): chr(_STAND_INS[len(self.markers) + code]) for code in range(128)}
        """For the last character of a marker that is no token, where that has to be hidden too."""
        self.originals = {ord(stand_in): marker[-1] for stand_in, marker in self.markers.items()}
        self.originals |= {ord(stand_in): char for char, stand_in in self.ascii_stand_ins.items()}
        self.first_chars = frozenset(marker[0] for marker in self.stand_ins)
        self.needs_a_look = re.compile(f"[{re.escape(''.join(self.first_chars))}{STAND_IN.pattern[1:]}").search
        """Finds nothing in text that `Mask.hide` would leave alone, unless a marker has begun before it."""
        self.longest = max(map(len, self.stand_ins), default=1)
        self.pattern = any_text(self.stand_ins)
        self.marker_or_stand_in = any_text([*self.stand_ins, *self.markers])
        beginnings = {marker[:end] for marker in self.stand_ins for end in range(1, len(marker))}
        self.unfinished = re.compile(rf"(?:{any_text(beginnings).pattern})\Z")


class Mask:
    """For one output."""

    def __init__(self, spellings: Spellings) -> None:
        self.spellings = spellings
        self._originals = dict(spellings.originals)
        self._escapes: dict[str, str] = {}
        self.begun = ""
        """The end of the text so far, if a marker begins like that."""

    def hide(self, text: str) -> str:
        """The next text of ordinary tokens, as the parser is to see it."""
        spellings, begun = self.spellings, self.begun
        if not text.isascii():
            text = STAND_IN.sub(self._escape, text)
        masked = spellings.pattern.sub(self._hide_marker, begun + text)
        unfinished = spellings.unfinished.search(masked, max(len(masked) - spellings.longest, 0))
        self.begun = unfinished[0] if unfinished else ""
        return masked[len(begun) :]

    def marker_came(self) -> None:
        self.begun = ""

    def _hide_marker(self, found: re.Match[str]) -> str:
        return found[0][:-1] + self.spellings.stand_ins[found[0]]

    def _escape(self, found: re.Match[str]) -> str:
        """The model's own use of a stand-in's character gets another, so that it comes back too."""
        char = found[0]
        if char not in self._escapes and len(self._originals) < len(_STAND_INS):
            code = _STAND_INS[len(self._originals)]
            self._escapes[char] = chr(code)
            self._originals[code] = char
        return self._escapes.get(char, "\ufffd")

    def restored_text(self, text: str) -> str:
        return text.translate(self._originals)

    def restored(self, value: _Value) -> _Value:
        """An event, a call or a message, with the text that the model wrote."""
        changes: dict[str, object] = {
            name: self.restored_text(getattr(value, name)) for name in _TEXT_FIELDS if hasattr(value, name)
        }
        if isinstance(value, Message):
            changes["tool_calls"] = [*map(self.restored, value.tool_calls)]
            changes["problems"] = [*map(self.restored, value.problems)]
        return replace(value, **changes)
