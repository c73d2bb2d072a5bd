"""Every place at which the plugin attaches to SGLang. Each is checked first, so a changed SGLang stops at its start.

Detectors are told neither the prompt nor how the output ended. SGLang prepares both for its response-template parsers,
so the hooks on its chat handler, from which the Responses handler derives, claim that preparation. They go through
SGLang's hook registry, but their targets are private methods.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec.structs import replace
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
from sglang.srt.entrypoints.openai.serving_base import OpenAIServingBase
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from unbraid.plugins.choice import make_portable
from unbraid.plugins.constraints import listed_spellings
from unbraid.plugins.launch import misfit, parser_names, require, require_use
from unbraid.plugins.request import Asked, past_reasoning, policy_for, prompt_tail
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.sglang import SUPPORTED
from unbraid.plugins.sglang.constraining import Constraining
from unbraid.plugins.sglang.detectors import (
    Detector,
    Exchange,
    UnbraidReasoningDetector,
    UnbraidToolDetector,
    settings_for,
)
from unbraid.plugins.sglang.model import StandIn, stand_in
from unbraid.serving.endings import Ending
from unbraid.tokens.respelling import with_spellings

_PARSERS_BY_CHOICE = ("parser_dict", "reasoning_parser_dict")


@functools.cache
def install() -> None:
    require(FunctionCallParser, "__init__", "tools", "tool_call_parser", "tokenizer", "prefix")
    require(FunctionCallParser, "parse_stream_segments", "finished")
    require(ReasoningParser, "__init__", "model_type", "request", "tokenizer", "prefix", "tool_call_parser_active")
    require_use(XGrammarGrammarBackend.dispatch_structural_tag, "grammar_compiler")
    for request in (ChatCompletionRequest, ResponsesRequest):
        require(request, "_response_parser_prefix")
        require(request, "_inline_reasoning_open")

    for parser in (FunctionCallParser, ReasoningParser):
        _hook(parser, "__init__", HookType.AROUND, _introducing(inspect.signature(parser.__init__)))
    _hook(XGrammarGrammarBackend, "dispatch_structural_tag", HookType.AROUND, _with_listed_spellings, "key_string")
    _hook(OpenAIServingBase, "__init__", HookType.AFTER, _when_a_handler_is_built)
    HookRegistry.apply_hooks()

    # The names come last, so that a server which selects one in a file, where `refuse` does not look, stops too.
    for registry, detector in (
        (FunctionCallParser.ToolCallParserEnum, UnbraidToolDetector),
        (ReasoningParser.DetectorMap, UnbraidReasoningDetector),
    ):
        for name in parser_names():
            registry.setdefault(name, type(detector.__name__, (detector,), {"parser_name": name}))


def _with_listed_spellings(original: Callable[..., Any], backend: Any, key_string: str) -> Any:
    """In the scheduler. A tag that is not ours is left as it is."""
    try:
        spellings = listed_spellings(key_string)
    except ValueError as error:  # A client's tag may have that member too.
        return InvalidGrammarObject(str(error))
    if spellings:
        backend = copy.copy(backend)  # Several threads compile at once.
        cache_bytes = backend.cache_limit_bytes if backend.cache_limit_bytes > 0 else -1
        backend.grammar_compiler = with_spellings(backend.grammar_compiler, spellings, cache_bytes)
    return original(backend, key_string)


def _when_a_handler_is_built(_: None, handler: Any, *__: Any, **___: Any) -> None:
    """Only the HTTP server builds handlers, and it is touched only if it has selected unbraid."""
    if any(_our_names(handler)):
        try:
            _hook_handlers()
        except (ImportError, AttributeError, TypeError) as error:
            raise misfit(SUPPORTED, error) from error
        # A bad setting or an unknown template stops the start, not the first request.
        _settings_of(handler)


@functools.cache
def _hook_handlers() -> None:
    # The scheduler has no use for these modules, and they are slow to import.
    from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
    from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat as Chat
    from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses as Responses

    Chat.tool_call_parser, Chat.reasoning_parser = _ParserName("tool_call_parser"), _ParserName("reasoning_parser")
    _hook(Chat, "_build_chat_encoding_adapter", HookType.AFTER, _check_adapter)
    _hook(Chat, "_encoding_output", HookType.AROUND, _unless_selected)
    _hook(Chat, "_template_turn_grammar", HookType.AROUND, _unless_selected)
    _hook(Chat, "_requires_response_template_detokenization", HookType.AFTER, _claim_request)
    _hook(Chat, "_set_response_parser_context", HookType.AROUND, _prepare_request, "tools", "tool_call_constraint")
    step = ("content", "request", "index", "stream_offsets", "choice_logprobs", "has_tool_calls", *_PARSERS_BY_CHOICE)
    _hook(Chat, "_generate_stream_content", HookType.AROUND, _chat_step, *step)
    _hook(Chat, "_settle_response_template_stop", HookType.BEFORE, _before_last_piece, "finish_reason", "request")
    _hook(Chat, "_build_chat_response", HookType.BEFORE, _before_whole_chat, "request", "ret")
    _hook(Responses, "_make_response_output_items", HookType.BEFORE, _before_whole_response, "output_ids")
    _hook(Responses, "responses_stream_generator_non_harmony", HookType.AROUND, _stream_response, "result_generator")
    _hook(Chat, "_process_tool_call_id", HookType.AFTER, _own_id)
    _hook(AnthropicServing, "_convert_response", HookType.BEFORE, _before_conversion)
    HookRegistry.apply_hooks()


def _hook(owner: type, name: str, kind: HookType, hook: Callable[..., Any], *parameters: str) -> None:
    require(owner, name, *parameters)  # The registry only logs a target that it cannot find.
    HookRegistry.register(f"{owner.__module__}.{owner.__name__}.{name}", hook, kind)


class _ParserName:
    """A handler's attribute for a parser's name. Where it would be one of ours, it holds a `StandIn`."""

    def __init__(self, option: str) -> None:
        self._option = option

    def __set__(self, handler: Any, name: str | None) -> None:
        if name is not None and name in _our_names(handler):
            name = stand_in(self._option, name, _settings_of(handler))
        vars(handler)[self._option] = name


def _unless_selected(original: Callable[..., Any], handler: Any) -> Any:
    """Under a stand-in's name, SGLang would read the output or write the grammar by itself."""
    has_stand_in = isinstance(handler.tool_call_parser, StandIn) or isinstance(handler.reasoning_parser, StandIn)
    return None if has_stand_in else original(handler)


def _check_adapter(adapter: Any, handler: Any) -> None:
    ours, selected = _our_names(handler), (handler.tool_call_parser, handler.reasoning_parser)
    is_mixed = any(ours) and any(name and not our_name for name, our_name in zip(selected, ours, strict=True))
    if is_mixed and adapter is not None and adapter.output is not None:
        raise ValueError(
            "SGLang's parsers for this model cannot work beside another: "
            "select unbraid for both --tool-call-parser and --reasoning-parser"
        )


def _introducing(signature: inspect.Signature) -> Callable[..., None]:
    """SGLang passes the prefix to its two parsers, and on to no detector but its own response-template ones."""
    name = "model_type" if "model_type" in signature.parameters else "tool_call_parser"

    def build(original: Callable[..., None], parser: Any, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(parser, *args, **kwargs).arguments
        prefix, request = given.get("prefix"), given.get("request")
        if not prefix and request is not None:
            prefix = request._response_parser_prefix
        # A reasoning parser without an exchange is built to help with the prompt, and stays the built-in one.
        if isinstance(chosen := given.get(name), StandIn) and (name != "model_type" or isinstance(prefix, Exchange)):
            given |= {name: chosen.selected, "tokenizer": chosen.tokenizer}
        original(**given)
        if isinstance(detector := parser.detector, Detector):
            if isinstance(prefix, Exchange):
                detector.exchange = prefix
            else:
                asked = Asked(prefix or detector.exchange.asked.prompt, given.get("tools"))
                detector.exchange = Exchange(detector.exchange.settings, asked)

    return build


def _settings_of(handler: Any) -> PluginSettings:
    return settings_for(tuple(filter(None, _our_names(handler))), handler.tokenizer_manager.tokenizer)


def _our_names(handler: Any) -> tuple[str | None, str | None]:
    """The tool parser's name and the reasoning parser's, each only if it is ours."""

    def ours(registry: dict[str, type], option: str) -> str | None:
        name: str | None = handler.tokenizer_manager.config_value(option)
        return name if name in registry and issubclass(registry[name], Detector) else None

    return (
        ours(FunctionCallParser.ToolCallParserEnum, "tool_call_parser"),
        ours(ReasoningParser.DetectorMap, "reasoning_parser"),
    )


def _claim_request(_: bool, handler: Any, request: Any) -> bool | None:
    """SGLang then keeps special tokens, and calls `_set_response_parser_context`."""
    return True if any(_our_names(handler)) else None


def _prepare_request(original: Callable[..., None], handler: Any, request: Any, generation: Any, **given: Any) -> None:
    tool_name, reasoning_name = _our_names(handler)
    if not (tool_name or reasoning_name):
        return original(handler, request, generation, **given)
    settings = _settings_of(handler)
    prompt = generation.text
    if not isinstance(prompt, str):
        prompt = prompt_tail(settings, generation.input_ids or ())

    tools = given["tools"] if tool_name else []
    settings.check_tools(tools)
    is_chat = isinstance(request, ChatCompletionRequest)
    choice = request.tool_choice if is_chat else request.effective_tool_choice()
    policy = policy_for(tools, choice if tools else "auto", request.parallel_tool_calls)
    tool_constraint = given["tool_call_constraint"]
    is_bare_call = tool_constraint is not None and tool_constraint[0] == "json_schema"
    is_json = bool(generation.sampling_params.get("json_schema")) and not is_bare_call
    asked = Asked(prompt, tools, policy, answer_is_json=is_json)
    Constraining(settings, handler, request, generation, asked).apply(
        tool_constraint, reads_reasoning=bool(reasoning_name)
    )

    separated = handler.reasoning_parser and (not is_chat or request.separate_reasoning)
    # Even with no reasoning parser, SGLang keeps Qwen4's reasoning from the tool parser.
    if (separated and not reasoning_name) or (not separated and request._inline_reasoning_open):
        asked = replace(asked, prompt=past_reasoning(settings, prompt), follows_reasoning=True)
    exchange = Exchange(settings, asked)
    exchange.reply_id = "" if is_chat else request.request_id  # A chat completion's comes with its output.
    exchange.joined = bool(tool_name and reasoning_name and separated)
    request._response_parser_prefix = exchange
    return None


def _chat_step(original: Callable[..., AsyncIterator[str]], handler: Any, **given: Any) -> AsyncIterator[str]:
    request, content = given["request"], given["content"]
    if not isinstance(exchange := request._response_parser_prefix, Exchange):
        return original(handler, **given)
    exchange.reply_id = content["meta_info"]["id"]
    exchange.note_step(content, given["index"])
    _note_finish(exchange, request, content["meta_info"].get("finish_reason"))
    exchange.repeats_steps = True

    async def chunks() -> AsyncIterator[str]:
        async for chunk in original(handler, **given):
            yield chunk
        while exchange.has_postponed:
            nothing_new = {"content": {**content, "text": ""}, "stream_offsets": {}, "choice_logprobs": None}
            async for chunk in original(handler, **given | nothing_new):
                yield chunk
        if exchange.finish_reason is not None:
            _forget_withdrawn_calls(given)

    return chunks()


def _forget_withdrawn_calls(step: dict[str, Any]) -> None:
    index = step["index"]
    caller, thinker = (getattr(step[name].get(index), "detector", None) for name in _PARSERS_BY_CHOICE)
    if isinstance(caller, Detector) and not (caller.called or (isinstance(thinker, Detector) and thinker.called)):
        step["has_tool_calls"].pop(index, None)


def _stream_response(
    original: Callable[..., Any], handler: Any, request: Any, sampling: Any, steps: Any, *args: Any, **kwargs: Any
) -> Any:
    async def noted_steps(exchange: Exchange) -> AsyncIterator[Any]:
        async with contextlib.aclosing(steps):
            async for step in steps:
                if output := step if isinstance(step, dict) else step.last_output:
                    exchange.note_step(output)
                yield step

    exchange = request._response_parser_prefix
    noted = noted_steps(exchange) if isinstance(exchange, Exchange) else steps
    return original(handler, request, sampling, noted, *args, **kwargs)


def _before_whole_chat(handler: Any, request: Any, ret: list[dict[str, Any]], *_: Any, **__: Any) -> None:
    if isinstance(exchange := request._response_parser_prefix, Exchange):
        exchange.reply_id = ret[0]["meta_info"]["id"]
        exchange.whole_outputs = [output["output_ids"] for output in ret]


def _before_whole_response(handler: Any, request: Any, *_: Any, output_ids: list[int] | None = None, **__: Any) -> None:
    if isinstance(exchange := request._response_parser_prefix, Exchange):
        exchange.note_whole(output_ids or [])


def _before_last_piece(handler: Any, text: str, finish_reason: dict[str, Any] | None, request: Any, *_: Any) -> None:
    if isinstance(exchange := request._response_parser_prefix, Exchange):
        _note_finish(exchange, request, finish_reason)
        if exchange.whole_outputs:
            exchange.note_whole(exchange.whole_outputs.pop(0))


def _note_finish(exchange: Exchange, request: Any, finish: dict[str, Any] | None) -> None:
    exchange.finish_reason = exchange.stopped_at = None
    if not finish:
        return
    settings = exchange.settings
    exchange.stopped_at = matched = finish.get("matched")
    own_stops = request.stop_token_ids if isinstance(request, ChatCompletionRequest) else None
    if isinstance(matched, int) and matched in (own_stops or ()):
        matched = settings.decode([matched])
    is_clients = isinstance(matched, str) and matched != settings.model.tokenizer.eos_token
    exchange.finish_reason = Ending(finish["type"], matched if is_clients else None).for_parser(settings.format)


def _own_id(_: str, handler: Any, call: Any, *__: Any, **___: Any) -> str | None:
    return getattr(call, "id", None)


def _before_conversion(_: Any, response: Any) -> None:
    make_portable(response)
