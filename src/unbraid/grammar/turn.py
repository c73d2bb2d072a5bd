"""A whole output: reasoning, text and calls in the arrangement that a policy allows, from where the prompt left off."""

from abc import ABC, abstractmethod

from unbraid.declaration import Format
from unbraid.grammar.calls import Calls
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.schema.ebnf import NEVER, Expression, Grammar, Regex, repeat, sequence, text_without
from unbraid.grammar.schema.remainder import remainder
from unbraid.grammar.start import Start
from unbraid.grammar.tools import Schemas
from unbraid.tools.policy import ToolPolicy

_ASIDE_TOKENS = 256
"""Tokens of text before a required call. A model that wants to answer cannot stop, and would go on for ever."""

_QUOTING = ("`", "~~~")
_INLINE_CODE = Regex(r"[ (\n]`[0-9A-Za-z_./:=-]+`")


class TurnGrammar(ABC):
    """What both kinds of output have in common."""

    def __init__(self, format: Format, policy: ToolPolicy, schemas: Schemas, start: Start) -> None:
        self.format, self.policy, self.start = format, policy, start
        self.grammar = grammar = Grammar()
        self.markers = markers = Markers(grammar, format, start.suffix)
        self.calls = Calls(grammar, markers, format, schemas, policy.parallel)
        # An engine stops at tokens that xgrammar may not know as stop tokens, and takes for text.
        self.stops = triggers(format.stop)
        self.ending = sequence(markers.blank, repeat(markers.any(format.stop), 0, 2))

    @abstractmethod
    def output(self) -> Expression: ...

    def source(self) -> str:
        """The grammar's text."""
        whole = self.output()
        self.calls.check_possible()
        return self.grammar.source(whole)

    def text(self, excludes: list[str]) -> Expression:
        """The answer. Around a required call it is short, and cannot open a fence, which would make the call text."""
        if not self.policy.required:
            return text_without(excludes)
        run = text_without([*excludes, *self.stops, *_QUOTING])
        return self.grammar.named("aside", sequence(run, repeat(sequence(_INLINE_CODE, run))), max_tokens=_ASIDE_TOKENS)

    def continuation(self, expression: Expression, begun: str) -> Expression:
        if (rest := remainder(self.grammar, expression, begun)) == NEVER:
            raise ValueError("the prompt ends inside a call or a message that the tools and tool_choice do not allow")
        return rest
