"""Speed code for `candidates`: brackets and backticks that are plainly text are not tried as the start of calls."""

import re
from collections.abc import Iterable
from typing import Final

from unbraid.declaration.markers import GAP_PATTERN, WHITESPACE
from unbraid.engine.scanning.markers import Unless
from unbraid.engine.scanning.usual_markup import LONGEST_WORD
from unbraid.engine.syntax.styles import CallOpener
from unbraid.limits import Limits
from unbraid.tools.offer import Offer

BETWEEN_JSON_STRINGS: Final = WHITESPACE + r",:0-9.+\-eEtrufalsn"
FARTHEST_LOOK: Final = 512

UNDECIDED_FENCE: Final = re.compile(rf"[`~]{{1,32}}|[`~]{{3,32}}\w{{0,32}}{GAP_PATTERN}")
"""The beginning of a fence, up to where it shows whether it holds calls."""


def ticks_in_text(first_characters: Iterable[str]) -> list[Unless]:
    """They are too few for a fence, or what it holds does not begin with one of the characters, as calls would."""
    other = f"[^{WHITESPACE}{re.escape(''.join(sorted(first_characters)))}]"
    no_calls = rf"[`~]?[^`~]|[`~]{{2,31}}(?![`~])\w{{0,32}}(?!\w){GAP_PATTERN}{other}"
    return [Unless(tick, no_calls, waits=False) for tick in "`~"]


def name_beginnings(offer: Offer) -> str:
    """A pattern for what may begin a Python call."""
    if not offer.is_known:
        return r"\w"
    return "|".join(sorted({rf"{re.escape(name[0])}(?:{re.escape(name[1:2])}|\Z)" for name in offer.by_name()}))


def leave_room_for_shortcuts(limits: Limits) -> bool:
    """Under tighter limits, even the little that a shortcut skips could pass one."""
    return limits.call_length >= FARTHEST_LOOK and limits.name_length >= LONGEST_WORD


def brackets_in_text(brackets: Iterable[str], names: str) -> list[Unless]:
    """What follows them is neither a call nor JSON that holds a string or a container."""
    no_json = rf'[{BETWEEN_JSON_STRINGS}]{{0,32}}[^{BETWEEN_JSON_STRINGS}"\[{{]'
    no_name = rf"(?!\s*(?:{names}))" if names else ""
    opens_nothing = {"{": r"|\{"}
    return [Unless(bracket, no_name + no_json + opens_nothing.get(bracket, ""), waits=True) for bracket in brackets]


def may_begin_calls(bracket: CallOpener, text: str, start: int) -> bool | None:
    """`None` if the text cannot yet tell."""
    as_json = bracket.json_too is not None and bracket.json_too.reader.may_begin(text, start)
    return bracket.style.reader.may_begin(text, start) if as_json is False else as_json
