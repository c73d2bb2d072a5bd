"""The prompt as the parser and the grammar need it.

An engine keeps a grammar waiting until reasoning closes. That is safe only if reasoning is known to be open: a model
that may skip its reasoning would never be constrained. So the grammar waits only when the prompt opens reasoning.
Otherwise it applies from the first token, and itself allows for the reasoning.
"""

from collections.abc import Sequence
from typing import Any

from unbraid.declaration import Format
from unbraid.parser import Parser, PromptState
from unbraid.plugins.settings import PluginSettings

_TAIL_TOKENS = (32, 512, 16384)  # The last is enough for the 16,384 characters that a parser reads.


def decode(tokenizer: Any, token_ids: Sequence[int]) -> str:
    """The text with its special tokens. Prompts with images may hold placeholders that are not tokens."""
    return str(tokenizer.decode([token for token in token_ids if token >= 0], skip_special_tokens=False))


def prompt_tail(format: Format, tokenizer: Any, token_ids: Sequence[int]) -> str:
    """Enough of a prompt to hold the model's open turn. Decoding all of a long one would stall the server."""
    for count in _TAIL_TOKENS:
        tail = decode(tokenizer, token_ids[-count:])
        if count >= len(token_ids) or len(PromptState(format, tail).turn) < len(tail):
            break
    return tail


def leaves_reasoning_open(format: Format, prompt: str) -> bool:
    """Whether the output begins in reasoning that a closing tag ends. Between messages there is a header to write."""
    return bool(format.reasoning) and Parser(format, tools=[], prompt=prompt).in_reasoning


def past_reasoning(settings: PluginSettings, prompt: str) -> str:
    """The prompt of something that starts when the engine has seen the end of the prompt's open reasoning."""
    if settings.reasoning and leaves_reasoning_open(settings.format, prompt):
        return prompt + settings.reasoning[1]
    return prompt
