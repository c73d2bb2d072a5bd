"""What one request asks of the parsers, and where its prompt leaves the model, in terms that both plugins share."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from unbraid.declaration import Format, Marker
from unbraid.declaration.markers import SUFFIX, stripped_spellings, without_suffix
from unbraid.grammar.start import Start, start_of
from unbraid.parser import Parser, PromptState
from unbraid.plugins.settings import PluginSettings
from unbraid.tools.policy import ToolChoiceError, ToolPolicy, policy_of

_TAIL_TOKENS = (32, 512, 16384)  # The last is enough for the 16,384 characters that a parser reads.


class Asked(Struct, frozen=True):
    prompt: str = ""
    tools: Sequence[Any] | None = ()
    """Those whose calls are returned. `None`: not known."""
    policy: ToolPolicy = ToolPolicy()
    answer_is_json: bool = False
    """A schema constrains the answer."""
    follows_reasoning: bool = False
    """The engine takes the reasoning out of the text, but not out of the ids."""


def policy_for(tools: Sequence[Any], tool_choice: Any, parallel_tool_calls: bool | None) -> ToolPolicy:
    """The engine has checked `tool_choice`. One that names a hosted tool, which it runs itself, restricts nothing."""
    try:
        return policy_of(tools, tool_choice, parallel_tool_calls)
    except ToolChoiceError:
        if isinstance(tool_choice, str):
            raise
        return policy_of(tools, "auto", parallel_tool_calls)


def prompt_tail(settings: PluginSettings, token_ids: Sequence[int]) -> str:
    """Enough of a prompt to hold the model's open turn. Decoding all of a long one would stall the server."""
    for count in _TAIL_TOKENS:
        tail = settings.decode(token_ids[-count:])
        if count >= len(token_ids) or len(PromptState(settings.format, tail).turn) < len(tail):
            break
    return tail


def leaves_reasoning_open(format: Format, prompt: str) -> bool:
    """Whether the output begins in reasoning that a closing tag ends. Between messages there is a header to write."""
    return bool(format.reasoning) and Parser(format, tools=[], prompt=prompt).in_reasoning


def owed_closer(format: Format, prompt: str) -> str:
    """What closes the reasoning that the prompt has opened, if it has. A format may have several pairs."""
    start = start_of(format, prompt)
    return "" if start.reasoning is None else as_prompt_spells(start.reasoning.close, start)


def as_prompt_spells(marker: Marker, start: Start) -> str:
    return without_suffix(next(iter(stripped_spellings(marker)), "").replace(SUFFIX, start.suffix or ""))


def past_reasoning(settings: PluginSettings, prompt: str) -> str:
    """The prompt of something that starts when the engine has seen the end of the prompt's open reasoning."""
    return prompt + owed_closer(settings.format, prompt)


def may_open_reasoning(settings: PluginSettings, prompt: str) -> bool:
    """Whether the prompt leaves it to the model to open reasoning between a pair of markers."""
    if not settings.may_reason or settings.format.messages is not None:
        return False
    start = start_of(settings.format, prompt)
    return start.reasoning is None and not start.answering and not start.unfinished


def past_any_reasoning(settings: PluginSettings, prompt: str) -> str:
    """The prompt of something that starts after the reasoning, whoever opens that."""
    if settings.reasoning and may_open_reasoning(settings, prompt):
        return prompt + "".join(settings.reasoning)
    return past_reasoning(settings, prompt)
