"""The tools of one request, as a parser asks about them."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from unbraid.tools.definitions import as_sequence, index_tools, parameters_of
from unbraid.tools.json_text import members_of
from unbraid.tools.schema import UNKNOWN, Schema

_FEW_TOOLS: Final = 16


class Tools:
    """`tools` is `None` where they are not known."""

    def __init__(self, tools: Iterable[Any] | None) -> None:
        self._tools: Sequence[Any] = tools if type(tools) is list else as_sequence(tools) or ()
        by_name = index_tools(self._tools) if self._tools else {}
        self.is_known = tools is not None
        self.allows_calls = not self.is_known or bool(by_name)
        # A long list is indexed again when a call needs it, so that an idle parser stays small.
        self._by_name = by_name if len(by_name) <= _FEW_TOOLS else None
        self._last_name = ""
        self._last_schema = UNKNOWN

    def by_name(self) -> dict[str, Any]:
        if self._by_name is None:
            self._by_name = index_tools(self._tools)
        return self._by_name

    def has(self, name: str) -> bool:
        return name in (self._by_name or self.by_name())

    def lacks(self, name: str) -> bool:
        """Whether it is known that no tool has this name."""
        return self.is_known and name not in (self._by_name or self.by_name())

    def accepts(self, name: str, arguments: str) -> bool:
        """The judge of every repair and of every choice between readings.

        The tool is offered, its required keys are there, and its schema allows every key. No key has two values.
        """
        members = members_of(arguments)
        keys = dict(members)
        if len(set(members)) > len(keys):
            return False
        if not self.is_known:
            return True
        schema = self.schema(name)
        return self.has(name) and all(map(schema.allows, keys)) and keys.keys() >= set(schema.required())

    def validates(self, name: str, arguments: str) -> bool:
        """Whether a call that no grammar has held also fits the rest of its schema."""
        return self.accepts(name, arguments) and self.schema(name).admits(arguments)

    def has_name_beginning(self, beginning: str) -> bool:
        for name in self._by_name or self.by_name():  # noqa: SIM110 (a generator costs three times as much)
            if name.startswith(beginning):
                return True
        return False

    def schema(self, name: str) -> Schema:
        if name != self._last_name:
            definition = self.by_name().get(name)
            self._last_schema = UNKNOWN if definition is None else Schema.of(parameters_of(definition))
            self._last_name = name
        return self._last_schema
