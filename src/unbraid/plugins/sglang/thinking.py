"""What SGLang asks a reasoning detector about its model: its switch, and the tokens of strict thinking."""

import functools
import re

from sglang.srt.parser.reasoning_parser import ReasoningParser

from unbraid.declaration.markers import stripped_spellings
from unbraid.declaration.properties import markup_of
from unbraid.plugins.launch import parser_names
from unbraid.plugins.request import may_open_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.templates.history import THINKING_SWITCHES

_READS_THINKING = re.compile(r"""(?<![\w.'"])thinking\s+is\s|\b(?:if|not|and|or)\s+thinking\b""")


@functools.cache
def switch_of(settings: PluginSettings) -> str:
    """The detector's `reasoning_default`: the variable to which Anthropic's `thinking` is written, or a mode."""
    source = settings.model.source
    if source:
        return "thinking" if "enable_thinking" not in source and _READS_THINKING.search(source) else "enable_thinking"
    # Where SGLang writes the prompt in code, its own detector knows. DeepSeek's go by other names, and take `thinking`.
    for name in settings.counterparts:
        if name in ReasoningParser.DetectorMap and name not in parser_names():
            return str(ReasoningParser(name).detector.reasoning_default)
    return "thinking"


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
