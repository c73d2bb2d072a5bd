"""What vLLM does not pass to a parser: the server's options, a request's demands, and how an output ended."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.renderers.chat_utils import load_chat_template
from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from vllm.tool_parsers.utils import get_function_tools
from vllm.utils.argparse_utils import FlexibleArgumentParser

from unbraid.plugins.launch import options
from unbraid.plugins.request import Asked, policy_for
from unbraid.plugins.settings import PluginSettings, load_settings
from unbraid.plugins.vllm import logger
from unbraid.serving.endings import END_OF_SEQUENCE, UNKNOWN, Ending
from unbraid.tokens.decoder import Decoder
from unbraid.tokens.masking import Mask

_OTHER_GRAMMAR_BACKENDS = ("guidance", "outlines", "lm-format-enforcer")
_end_tokens: dict[str, frozenset[int]] = {}  # by model


def settings_for(names: tuple[str, ...], tokenizer: Any) -> PluginSettings:
    return load_settings(names, tokenizer, _given_template(), logger)


def enforces_structural_tags() -> bool:
    """Only xgrammar does, and vLLM picks it unless told otherwise."""
    told = " ".join(value for name, value in _options().items() if name.startswith("structured-outputs-config"))
    return not any(backend in told for backend in _OTHER_GRAMMAR_BACKENDS)


def new_decoder(settings: PluginSettings) -> Decoder:
    assert settings.vocabulary is not None  # Every tokenizer of vLLM's lists its tokens.
    return Decoder(settings.vocabulary, Mask(settings.vocabulary.spellings))


def finish_reason(settings: PluginSettings, model_config: Any, request: Any, token_ids: Sequence[int]) -> str:
    """How an output ended, from its last tokens. A limit, an abort and a client's stop string are all cuts."""
    if not token_ids or request.ignore_eos:
        return "length"
    last = token_ids[-1]
    configured = () if model_config is None else _configured_end_tokens(model_config)
    if last == settings.model.tokenizer.eos_token_id or last in configured:
        ending = Ending(END_OF_SEQUENCE)
    else:
        ending = Ending(UNKNOWN, settings.decode([last]))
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


class Notes(Struct):
    """The parser that adjusts a request is not the one that reads its output, so these stay with the request."""

    constraint: Any
    """The client's own, which a tag may since have replaced."""
    implied_prompt: str = ""
    """What the grammar takes the prompt to end with, beyond its tokens."""
    reply_id: str = ""
    """A chat completion's, which a header may set. That of a response is the request's own."""


def notes_on(request: Any) -> Notes:
    if "_unbraid_notes" not in vars(request):
        request._unbraid_notes = Notes(request.extract_structured_outputs())
    notes: Notes = request._unbraid_notes
    return notes


def asked_by(request: Any, prompt: str, *, with_tools: bool) -> Asked:
    notes = notes_on(request)
    prompt += notes.implied_prompt
    constraint = notes.constraint
    is_json = constraint is not None and (constraint.json is not None or bool(constraint.json_object))
    if not with_tools or not request.tools or request.tool_choice in (None, "none"):
        return Asked(prompt, answer_is_json=is_json)
    tools = get_function_tools(request.tools)  # They are named as the prompt names them.
    policy = policy_for(tools, request.tool_choice, request.parallel_tool_calls)
    return Asked(prompt, tools, policy, answer_is_json=is_json and not policy.required)


def keep_special_tokens(request: Any) -> None:
    request.skip_special_tokens = False
    request.spaces_between_special_tokens = False


def grammar_may_wait(request: Any) -> bool:
    """Whether vLLM would keep a grammar waiting for the end of open reasoning, and not start it at the first token."""
    return isinstance(request, ResponsesRequest) or not request.resolve_reasoning_ended(None, [])


def strict_level(settings: PluginSettings, given: ToolStrictLevel | None) -> ToolStrictLevel:
    """Whether calls are constrained for a request that does not ask for it. `given` is `--tool-strict-level`."""
    always = settings.constrains_always
    if always is None and given is None:
        # vLLM's parser for Mistral uses the tokenizer's own grammar wherever there is one.
        has_grammar = getattr(settings.model.tokenizer, "supports_grammar", False)
        always = has_grammar or _level_of(settings.counterparts) > ToolStrictLevel.AUTO
    least = ToolStrictLevel.FUNCTION if always and enforces_structural_tags() else ToolStrictLevel.AUTO
    return least if given is None else max(given, least)


@functools.cache
def _level_of(names: tuple[str, ...]) -> ToolStrictLevel:
    registered = ToolParserManager.list_registered()
    parsers = (ToolParserManager.get_tool_parser(name) for name in names if name in registered)
    return next((parser.default_tool_strict_level for parser in parsers), ToolStrictLevel.AUTO)
