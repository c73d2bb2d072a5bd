"""What the parsers need to know about the server, and which vLLM does not pass to them."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from vllm.renderers.chat_utils import load_chat_template
from vllm.utils.argparse_utils import FlexibleArgumentParser

from unbraid.plugins.launch import options
from unbraid.plugins.prompts import decode
from unbraid.plugins.settings import PluginSettings, load_settings
from unbraid.plugins.vllm import logger
from unbraid.serving.endings import END_OF_SEQUENCE, UNKNOWN, Ending

_OTHER_GRAMMAR_BACKENDS = ("guidance", "outlines", "lm-format-enforcer")
_end_tokens: dict[str, frozenset[int]] = {}  # by model


def settings_for(names: tuple[str, ...], tokenizer: Any) -> PluginSettings:
    return load_settings(names, tokenizer, _given_template(), logger)


def enforces_structural_tags() -> bool:
    """Only xgrammar does, and vLLM picks it unless told otherwise."""
    told = " ".join(value for name, value in _options().items() if name.startswith("structured-outputs-config"))
    return not any(backend in told for backend in _OTHER_GRAMMAR_BACKENDS)


def finish_reason(
    settings: PluginSettings, tokenizer: Any, model_config: Any, request: Any, token_ids: Sequence[int]
) -> str:
    """How an output ended, from its last tokens. A limit, an abort and a client's stop string are all cuts."""
    if not token_ids or request.ignore_eos:
        return "length"
    last = token_ids[-1]
    if last == tokenizer.eos_token_id or (model_config is not None and last in _configured_end_tokens(model_config)):
        ending = Ending(END_OF_SEQUENCE)
    else:
        ending = Ending(UNKNOWN, decode(tokenizer, [last]))
    return ending.for_parser(settings.format)


def _configured_end_tokens(model_config: Any) -> frozenset[int]:
    if model_config.model not in _end_tokens:
        ids = model_config.try_get_generation_config().get("eos_token_id")
        _end_tokens[model_config.model] = frozenset([ids] if isinstance(ids, int) else ids or ())
    return _end_tokens[model_config.model]


@functools.cache
def _given_template() -> str | None:
    template: str | None = load_chat_template(_options().get("chat-template"))
    return template


@functools.cache
def _options() -> dict[str, str]:
    """The command line, over its `--config` file. It is the one source that all of vLLM's processes share."""
    given = options(sys.argv[1:])
    if "serve" in sys.argv[1:2] and "config" in given:
        return options(FlexibleArgumentParser().load_config_file(given["config"])) | given
    return given
