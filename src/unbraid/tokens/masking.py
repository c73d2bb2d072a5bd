"""Markers that a model has spelled in ordinary tokens, hidden from the parser.

The parser and its fast paths know markers by their text alone. So the last character of a spelled marker is replaced by
one for private use, and put back in whatever the parser returns. No length changes, and no text has to wait.
"""

import re
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from unbraid.message import Message

_Value = TypeVar("_Value", bound=Struct)

_STAND_INS: Final = range(0x10B000, 0x10FFFE)
_STAND_IN: Final = re.compile(f"[{chr(_STAND_INS[0])}-{chr(_STAND_INS[-1])}]")
_TEXT_FIELDS: Final = ("text", "name", "id", "arguments", "content", "reasoning")


class Spellings:
    def __init__(self, markers: list[str]) -> None:
        self.pattern = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.longest = max(map(len, markers), default=1)


class Mask:
    """For one output."""

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        self._before = ""  # the end of the text since the last token that was a marker
        self._stand_ins: dict[str, str] = {}
        self.originals: dict[int, str] = {}

    def hide(self, text: str) -> str:
        """The next text of ordinary tokens, as the parser is to see it."""
        if not text.isascii():  # The model's own use of these characters must come back too.
            text = _STAND_IN.sub(self._hide_last, text)
        before = self._before
        masked = self._spellings.pattern.sub(self._hide_last, before + text)
        self._before = masked[-self._spellings.longest :]
        return masked[len(before) :]

    def marker_came(self) -> None:
        self._before = ""

    def _hide_last(self, found: re.Match[str]) -> str:
        last = found[0][-1]
        if last not in self._stand_ins and len(self.originals) < len(_STAND_INS):
            code = _STAND_INS[len(self.originals)]
            self._stand_ins[last] = chr(code)
            self.originals[code] = last
        return found[0][:-1] + self._stand_ins.get(last, last)

    def restored(self, value: _Value) -> _Value:
        """An event, a call or a message, with the text that the model wrote."""
        changes: dict[str, object] = {
            name: getattr(value, name).translate(self.originals) for name in _TEXT_FIELDS if hasattr(value, name)
        }
        if isinstance(value, Message):
            changes["tool_calls"] = [*map(self.restored, value.tool_calls)]
            changes["problems"] = [*map(self.restored, value.problems)]
        return replace(value, **changes)
