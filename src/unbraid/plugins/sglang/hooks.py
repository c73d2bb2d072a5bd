"""Every place at which the plugin attaches to SGLang. Each is checked first, so a changed SGLang stops at its start.

Detectors are told neither the prompt nor how the output ended. SGLang prepares both for its response-template parsers,
so the hooks on its chat handler, from which the Responses handler derives, claim that preparation. They go through
SGLang's hook registry, but their targets are private methods.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec.structs import replace
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
from sglang.srt.entrypoints.openai.serving_base import OpenAIServingBase
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from unbraid.plugins.choice import make_portable
from unbraid.plugins.launch import misfit, parser_names, require
from unbraid.plugins.request import Asked, decode, past_reasoning, policy_for, prompt_tail
from unbraid.plugins.sglang import SUPPORTED
from unbraid.plugins.sglang.constraining import Constraining
from unbraid.plugins.sglang.detectors import (
    Detector,
    Exchange,
    UnbraidReasoningDetector,
    UnbraidToolDetector,
    settings_for,
)
from unbraid.serving.endings import Ending

_PARSERS_BY_CHOICE = ("parser_dict", "reasoning_parser_dict")


@functools.cache
def install() -> None:
    require(FunctionCallParser, "__init__", "tools", "tokenizer", "prefix")
    require(FunctionCallParser, "parse_stream_segments", "finished")
    require(ReasoningParser, "__init__", "request", "tokenizer", "prefix", "tool_call_parser_active")
    require(ChatCompletionRequest, "_response_parser_prefix")
    require(ResponsesRequest, "_response_parser_prefix")

    for parser, registry, detector in (
        (FunctionCallParser, FunctionCallParser.ToolCallParserEnum, UnbraidToolDetector),
        (ReasoningParser, ReasoningParser.DetectorMap, UnbraidReasoningDetector),
    ):
        for name in parser_names():
            registry.setdefault(name, type(detector.__name__, (detector,), {"parser_name": name}))
        _hook(parser, "__init__", HookType.AFTER, _introducing(inspect.signature(parser.__init__)))
    _hook(OpenAIServingBase, "__init__", HookType.AFTER, _when_a_handler_is_built)
    HookRegistry.apply_hooks()


def _when_a_handler_is_built(_: None, handler: Any, *__: Any, **___: Any) -> None:
    """Only the HTTP server builds handlers, and it is touched only if it has selected unbraid."""
    if any(names := _our_names(handler)):
        try:
            _hook_handlers()
        except (ImportError, AttributeError, TypeError) as error:
            raise misfit(SUPPORTED, error) from error
        # A bad setting or an unknown template stops the start, not the first request.
        settings_for(tuple(filter(None, names)), handler.tokenizer_manager.tokenizer)


@functools.cache
def _hook_handlers() -> None:
    # The scheduler has no use for these modules, and they are slow to import.
    from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
    from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat as Chat

    _hook(Chat, "_requires_response_template_detokenization", HookType.AFTER, _claim_request)
    _hook(Chat, "_set_response_parser_context", HookType.AROUND, _prepare_request, "tools", "tool_call_constraint")
    step = ("content", "request", "index", "stream_offsets", "choice_logprobs", "has_tool_calls", *_PARSERS_BY_CHOICE)
    _hook(Chat, "_generate_stream_content", HookType.AROUND, _chat_step, *step)
    _hook(Chat, "_settle_response_template_stop", HookType.BEFORE, _before_last_piece, "finish_reason", "request")
    _hook(Chat, "_process_tool_call_id", HookType.AFTER, _own_id)
    _hook(AnthropicServing, "_convert_response", HookType.BEFORE, _before_conversion)
    HookRegistry.apply_hooks()


def _hook(owner: type, name: str, kind: HookType, hook: Callable[..., Any], *parameters: str) -> None:
    require(owner, name, *parameters)  # The registry only logs a target that it cannot find.
    HookRegistry.register(f"{owner.__module__}.{owner.__name__}.{name}", hook, kind)


def _introducing(signature: inspect.Signature) -> Callable[..., None]:
    """SGLang passes the prefix to its two parsers, and on to no detector but its own response-template ones."""

    def introduce(_: None, parser: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(detector := parser.detector, Detector):
            given = signature.bind(parser, *args, **kwargs).arguments
            prefix, request = given.get("prefix"), given.get("request")
            if not prefix and request is not None:
                prefix = request._response_parser_prefix
            if isinstance(prefix, Exchange):
                detector.exchange = prefix
            else:
                asked = Asked(prefix or detector.exchange.asked.prompt, given.get("tools"))
                detector.exchange = Exchange(detector.exchange.settings, asked)

    return introduce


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
    tokenizer = handler.tokenizer_manager.tokenizer
    settings = settings_for(tuple(filter(None, (tool_name, reasoning_name))), tokenizer)
    prompt = generation.text
    if not isinstance(prompt, str):
        prompt = prompt_tail(settings.format, tokenizer, generation.input_ids or ())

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
    if separated and not reasoning_name:
        asked = replace(asked, prompt=past_reasoning(settings, prompt))
    exchange = Exchange(settings, asked)
    exchange.joined = bool(tool_name and reasoning_name and separated)
    request._response_parser_prefix = exchange
    return None


def _chat_step(original: Callable[..., AsyncIterator[str]], handler: Any, **given: Any) -> AsyncIterator[str]:
    request, content = given["request"], given["content"]
    if not isinstance(exchange := request._response_parser_prefix, Exchange):
        return original(handler, **given)
    _note_finish(handler, request, content["meta_info"].get("finish_reason"))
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


def _before_last_piece(handler: Any, text: str, finish_reason: dict[str, Any] | None, request: Any, *_: Any) -> None:
    _note_finish(handler, request, finish_reason)


def _note_finish(handler: Any, request: Any, finish: dict[str, Any] | None) -> None:
    exchange = request._response_parser_prefix
    if not isinstance(exchange, Exchange):
        return
    exchange.finish_reason = None
    if finish:
        ending = _ending(handler.tokenizer_manager.tokenizer, request, finish)
        exchange.finish_reason = ending.for_parser(exchange.settings.format)


def _ending(tokenizer: Any, request: Any, finish: dict[str, Any]) -> Ending:
    matched = finish.get("matched")
    own_stops = request.stop_token_ids if isinstance(request, ChatCompletionRequest) else None
    if isinstance(matched, int) and matched in (own_stops or ()):
        matched = decode(tokenizer, [matched])
    is_clients = isinstance(matched, str) and matched != tokenizer.eos_token
    return Ending(finish["type"], matched if is_clients else None)


def _own_id(_: str, handler: Any, call: Any, *__: Any, **___: Any) -> str | None:
    return getattr(call, "id", None)


def _before_conversion(_: Any, response: Any) -> None:
    make_portable(response)
