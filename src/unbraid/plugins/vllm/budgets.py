"""`thinking_token_budget`. When it runs out vLLM forces the closer, and fails the request if the grammar refuses it."""

from collections.abc import Sequence

from unbraid.plugins.settings import PluginSettings


def is_counting(settings: PluginSettings, prompt_ids: Sequence[int]) -> bool:
    """vLLM counts from the last opener that no closer follows, even one that a user's message only mentions."""
    if settings.reasoning is None:
        return False
    tokenizer = settings.model.tokenizer
    opener, closer = (tokenizer.encode(marker, add_special_tokens=False) for marker in settings.reasoning)
    for start in reversed(range(len(prompt_ids))):
        for marker in (opener, closer):
            if prompt_ids[start] == marker[0] and list(prompt_ids[start : start + len(marker)]) == marker:
                return marker is opener
    return False
