"""What SGLang asks about the model: the names of its parsers, its switch, and the tokens of strict thinking."""

import functools
import re
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.parser.template_detection import (
    detect_reasoning_parser,
    detect_reasoning_pattern,
    detect_tool_call_parser,
)

from unbraid.declaration.markers import stripped_spellings
from unbraid.declaration.properties import markup_of
from unbraid.plugins.launch import format_name, parser_names
from unbraid.plugins.request import may_open_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.templates.history import THINKING_SWITCHES

_ROLES = {
    "tool_call_parser": (FunctionCallParser.ToolCallParserEnum, detect_tool_call_parser),
    "reasoning_parser": (ReasoningParser.DetectorMap, detect_reasoning_parser),
}
_READS_THINKING = re.compile(r"""(?<![\w.'"])thinking\s+is\s|\b(?:if|not|and|or)\s+thinking\b""")


class StandIn(str):
    """The name of SGLang's own parser for the model, in a handler for which unbraid was selected.

    A handler decides much by its parsers' names: `hunyuan` sets an effort, `muse` keeps namespaces, `ergo` is the only
    name with which Ergo starts. Under the built-in names it writes the built-in's prompts, whatever its next version
    decides by name. A parser that it builds to read an output is still ours, since `hooks` swaps the name there.
    """

    selected: str
    tokenizer: Any


@functools.cache
def stand_in(option: str, selected: str, settings: PluginSettings) -> str:
    """For `--tool-call-parser` or `--reasoning-parser`. If SGLang has no parser for the model, the selected name."""
    registry, detect = _ROLES[option]
    theirs = registry.keys() - parser_names()
    model, format = settings.model, settings.format
    force_reasoning, config = detect_reasoning_pattern(model.source or None)
    aliases = theirs.intersection(format.aliases)
    suggested = detect(model.source or None, model.tokenizer, config, force_reasoning)
    likeliest_first = (
        format_name(selected),  # `unbraid_flint`, which nothing else tells from GLM
        suggested if suggested in aliases else format.name,
        *(aliases if len(aliases) == 1 else ()),
        suggested,  # `qwen3` for the reasoning of Qwen3.6, although as a format that is Hermes
    )
    for name in filter(theirs.__contains__, likeliest_first):
        found = StandIn(name)
        found.selected, found.tokenizer = selected, model.tokenizer
        return found
    return selected


@functools.cache
def switch_of(settings: PluginSettings) -> str:
    """The variable to which Anthropic's `thinking` is written, for a model that SGLang has no reasoning parser for."""
    source = settings.model.source
    reads_thinking = not source or ("enable_thinking" not in source and _READS_THINKING.search(source))
    return "thinking" if reads_thinking else "enable_thinking"


def token_ids(settings: PluginSettings, marker: str) -> list[int]:
    """Mistral's tokenizers never read a control token from text."""
    tokenizer = settings.model.tokenizer
    if marker in settings.model.added_tokens:
        return [tokenizer.convert_tokens_to_ids(marker)]
    return list(tokenizer.encode(marker, add_special_tokens=False))


@functools.cache
def optional_opener(settings: PluginSettings) -> int | None:
    """The token with which the model opens its reasoning, if its prompts leave that to it."""
    if settings.reasoning is None or not _leaves_it_to_the_model(settings):
        return None
    # A word may follow the token, as in Gemma's opener.
    tokens = [token for token in settings.model.added_tokens if settings.reasoning[0].startswith(token)]
    return token_ids(settings, max(tokens, key=len))[0] if tokens else None


def _leaves_it_to_the_model(settings: PluginSettings) -> bool:
    question = {"messages": [{"role": "user", "content": "Hello."}], "add_generation_prompt": True}
    try:
        template = settings.model.template
        prompt = template and template.attempt({**question, **dict.fromkeys(THINKING_SWITCHES, True)})
    except ValueError:  # With a format that is named, a template that only the engine can run is no obstacle.
        return False
    return isinstance(prompt, str) and may_open_reasoning(settings, prompt)


def excluded_tokens(settings: PluginSettings) -> list[int]:
    """The tokens of calls and of the turn's end, which strict thinking keeps out of the reasoning."""
    format, model = settings.format, settings.model
    if format.messages is not None:
        return []
    reasoning = "\n".join(marker for pair in format.reasoning for marker in stripped_spellings(pair.open, pair.close))
    markup = "\n".join([*(() if format.calls_in_reasoning else markup_of(format)), *stripped_spellings(format.stop)])
    markers = (token for token in model.added_tokens if token.strip() and token in markup and token not in reasoning)
    return sorted({model.tokenizer.eos_token_id, *(token_ids(settings, token)[0] for token in markers)} - {None})
