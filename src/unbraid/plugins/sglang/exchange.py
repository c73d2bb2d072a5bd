"""What one request's handler and its two detectors tell each other."""

from unbraid.plugins.asked import Asked
from unbraid.plugins.deltas import Deltas, Fields
from unbraid.plugins.settings import PluginSettings


class Exchange:
    """It takes the place of the request's `_response_parser_prefix`, which SGLang hands to both of its parsers.

    SGLang passes each piece of a choice to the reasoning detector and then to the tool detector, before it looks at
    any other piece. So one exchange serves all the choices of a request.
    """

    def __init__(self, settings: PluginSettings, asked: Asked) -> None:
        self.settings = settings
        self.asked = asked
        self.finish_reason: str | None = None
        """How the output ended, if the piece about to be parsed is its last."""
        self.joined = False
        """Our reasoning detector reads the calls too, and leaves them in `parsed` for our tool detector."""
        self.parsed: list[Fields] = []
        self.repeats_steps = False
        """The handler follows a step with an empty one for as long as `has_postponed` is set."""
        self.has_postponed = False

    def new_choice(self, *, with_tools: bool, split_reasoning: bool) -> Deltas:
        asked = self.asked if with_tools else Asked(self.asked.prompt, answer_is_json=self.asked.answer_is_json)
        return Deltas(self.settings, asked, split_reasoning=split_reasoning)

    def take_parsed(self) -> list[Fields]:
        parsed, self.parsed = self.parsed, []
        return parsed
