"""What one request's handler and its two detectors tell each other."""

from collections.abc import Iterable
from typing import Any

from unbraid.plugins.deltas import Deltas, Fields
from unbraid.plugins.settings import PluginSettings


class Exchange:
    """It takes the place of the request's `_response_parser_prefix`, which SGLang hands to both of its parsers.

    SGLang passes each piece of a choice to the reasoning detector and then to the tool detector, before it looks at
    any other piece. So one exchange serves all the choices of a request.
    """

    def __init__(
        self,
        settings: PluginSettings,
        prompt: str = "",
        tools: Iterable[Any] | None = None,
        *,
        single_call: bool = False,
    ) -> None:
        self.settings, self.prompt, self.tools, self.single_call = settings, prompt, tools, single_call
        self.finish_reason: str | None = None
        """How the output ended, if the piece about to be parsed is its last."""
        self.joined = False
        """Our reasoning detector reads the calls too, and leaves them in `parsed` for our tool detector."""
        self.parsed: list[Fields] = []
        self.repeats_steps = False
        """The handler follows a step with an empty one for as long as `has_postponed` is set."""
        self.has_postponed = False

    def new_choice(self, *, with_tools: bool, split_reasoning: bool) -> Deltas:
        return Deltas(self.settings, self.tools if with_tools else [], self.prompt, split_reasoning=split_reasoning)

    def take_parsed(self) -> list[Fields]:
        parsed, self.parsed = self.parsed, []
        return parsed
