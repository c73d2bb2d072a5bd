"""What the tool parser and the reasoning parser have in common."""

import functools
from collections.abc import Sequence
from typing import Any

from unbraid.plugins.prompts import prompt_tail
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.server import settings_for


class Adapter:
    """vLLM builds several of these for each request and uses few, so nothing is worked out until it is needed."""

    engine_based_streaming = True  # Deltas rather than cumulative text, and `finish_streaming` at the end.
    parser_name: str
    model_tokenizer: Any
    _prompt_ids: Sequence[int] = ()

    @functools.cached_property
    def settings(self) -> PluginSettings:
        return settings_for((self.parser_name,), self.model_tokenizer)

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def _prompt(self) -> str:
        return prompt_tail(self.settings.format, self.model_tokenizer, self._prompt_ids)
