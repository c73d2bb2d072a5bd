"""A whole output: reasoning, text and calls in the arrangement that a policy allows, from where the prompt left off."""

from abc import ABC, abstractmethod

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.grammar.calls import Calls
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.rules.expressions import NEVER, Expression, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.rules.remainder import remainder
from unbraid.grammar.schema.building import rules_for
from unbraid.grammar.schema.values import json_values
from unbraid.grammar.start import Start
from unbraid.grammar.tools import Tool
from unbraid.tools.policy import ToolPolicy


class Demands(Struct, frozen=True):
    """All that a grammar depends on."""

    format: Format
    policy: ToolPolicy
    tools: tuple[Tool, ...]
    start: Start
    answer_schema: str | None
    """As JSON."""


class TurnGrammar(ABC):
    """What both kinds of output have in common."""

    def __init__(self, demands: Demands) -> None:
        self.format = demands.format
        self.policy = demands.policy
        self.start = demands.start
        self._answer_schema = demands.answer_schema
        self.allows_prose = not self.policy.required and demands.answer_schema is None
        """Otherwise only layout may stand around the calls, so a model that would rather talk calls at once."""
        self.grammar = Grammar()
        self.markers = Markers(self.grammar, self.format, self.start.suffix)
        self.calls = Calls(self.grammar, self.markers, self.format, demands.tools, self.policy)
        # An engine stops at tokens that xgrammar may not know as stop tokens, and takes for text.
        self.stops = triggers(self.format.stop)
        self.ending = sequence(self.markers.blank, repeat(self.markers.any(self.format.stop), 0, 2))

    @abstractmethod
    def output(self) -> Expression: ...

    def json_answer(self, closers: list[str]) -> Expression:
        """The answer that a schema asks for, if it is allowed. Its strings cannot hold what would end it early."""
        if self._answer_schema is None or self.policy.required:
            return NEVER
        ends = [*self.stops, *closers]
        values = json_values(self.grammar, lambda quoting: replace(quoting, followers=None).without(ends))
        try:
            (answer,) = rules_for(self.grammar, self._answer_schema, lambda schema: [values.value(schema)])
        except ValueError as error:
            raise ValueError(f"the answer's schema {error}") from None
        if answer is NEVER:
            raise ValueError("the answer's schema allows no value")
        return answer

    def continuation(self, expression: Expression, begun: str) -> Expression:
        rest = remainder(self.grammar, expression, begun)
        if rest is NEVER:
            raise ValueError("the prompt ends inside a call or a message that the tools and tool_choice do not allow")
        return rest
