"""A client's wish for reasoning, as the nearest setting that a template has. Trial renderings show which it has."""

import re
from typing import Any

from unbraid.templates.history import THINKING_SWITCHES
from unbraid.templates.template import ChatTemplate

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
OFF = "none"

_OFF_WORDS = (OFF, "no_think")
_EFFORT_VARIABLES = ("reasoning_effort", "reasoning_strength", "thinking_effort")
# What a model has been trained on, where its template prints any word that it is given.
_USUAL_LEVELS = ("low", "medium", "high")
_NO_LEVEL = "Zq9level"
# Each variable's value for off, and for on.
_SWITCHES: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(THINKING_SWITCHES, (False, True)),
    "thinking_mode": ("chat", "thinking"),
    "thinking_budget": (0, -1),
}

Variables = dict[str, Any]


class Efforts:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._on: Variables = {}
        self._off: Variables = {}
        for name, (off, on) in _SWITCHES.items():
            if self._tells_apart({name: off}, {name: on}):
                self._off[name] = off
                self._on[name] = on
        self._variable = next((name for name in _EFFORT_VARIABLES if re.search(rf"\b{name}\b", template.source)), None)
        self._levels = self._levels_as_flags() if self._variable is None else self._levels_as_words(self._variable)

    def variables(self, effort: str | None, thinking: bool | None, given: Variables) -> Variables:
        """`effort` is a level, `OFF`, or a word of the template's own. `None` leaves the template's default.

        `given` are variables that the client set. They prevail, and one template's switch counts for another's.
        """
        switches = (given[name] for name in THINKING_SWITCHES if isinstance(given.get(name), bool))
        return self._setting(effort, next(switches, thinking)) | given

    def _setting(self, effort: str | None, thinking: bool | None) -> Variables:
        if thinking is False or (thinking is None and effort in _OFF_WORDS):
            return self._least()
        if effort in LEVELS:
            return self._on | self._nearest(effort)
        if effort is not None and self._variable is not None and self._takes(self._variable, effort):
            return self._on | {self._variable: effort}
        if thinking is None and effort is None:
            return {}
        return dict(self._on or self._level_that_turns_on())

    def _least(self) -> Variables:
        word = self._off_word()
        if self._variable is not None and word is not None:
            return self._off | {self._variable: word}
        return dict(self._off or self._nearest(LEVELS[0]))

    def _off_word(self) -> str | None:
        return next((word for word in _OFF_WORDS if self._variable and self._takes(self._variable, word)), None)

    def _level_that_turns_on(self) -> Variables:
        """Without a switch, a template whose default is no reasoning needs a level."""
        is_off_by_default = self._off_word() is not None and self._rendered({}) == self._rendered(self._least())
        return self._nearest("medium") if is_off_by_default else {}

    def _nearest(self, level: str) -> Variables:
        """Of two that are equally near, the higher."""
        wanted = LEVELS.index(level)
        nearest = min(reversed(self._levels), key=lambda known: abs(LEVELS.index(known) - wanted), default=None)
        return {} if nearest is None else self._levels[nearest]

    def _levels_as_words(self, variable: str) -> dict[str, Variables]:
        prints_any = _NO_LEVEL.lower() in (self._rendered(self._on | {variable: _NO_LEVEL}) or "").lower()
        usual = _USUAL_LEVELS if prints_any else ()
        return {level: {variable: level} for level in LEVELS if level in usual or self._takes(variable, level)}

    def _levels_as_flags(self) -> dict[str, Variables]:
        """Such as `low_effort`. With no flag, the effort is high."""
        flags = {level: {f"{level}_effort": True} for level in ("low", "medium")}
        known = {level: flag for level, flag in flags.items() if self._tells_apart(self._on, self._on | flag)}
        return {**known, "high": {}}

    def _takes(self, variable: str, word: str) -> bool:
        is_named = f'"{word}"' in self._template.source or f"'{word}'" in self._template.source
        return is_named and self._rendered(self._on | {variable: word}) is not None

    def _tells_apart(self, one: Variables, other: Variables) -> bool:
        if not all(name in self._template.source for name in other):
            return False
        texts = {self._rendered(one), self._rendered(other)}
        return len(texts) == 2 and None not in texts

    def _rendered(self, variables: Variables) -> str | None:
        messages = self._template.history.adapt([{"role": "user", "content": "Why?"}])
        text = self._template.attempt({**variables, "messages": messages, "add_generation_prompt": True})
        return text if isinstance(text, str) else None
