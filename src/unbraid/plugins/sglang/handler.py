"""Hooks on SGLang's chat handler, from which its Responses and Messages handlers derive.

Detectors are told neither the prompt nor how the output ended. SGLang prepares both for its response-template parsers,
so these hooks claim that preparation. They go through SGLang's hook registry, but their targets are private methods.
"""

import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec.structs import replace
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from unbraid.plugins.asked import Asked, policy_for
from unbraid.plugins.portable import make_portable
from unbraid.plugins.prompts import decode, past_reasoning, prompt_tail
from unbraid.plugins.sglang import SUPPORTED
from unbraid.plugins.sglang.constraining import Constraining
from unbraid.plugins.sglang.detector import Detector, settings_for
from unbraid.plugins.sglang.exchange import Exchange
from unbraid.serving.endings import Ending

_MODULE = "sglang.srt.entrypoints.openai.serving_chat"
_MESSAGES_CONVERTER = "sglang.srt.entrypoints.anthropic.serving.AnthropicServing._convert_response"
_PARSERS_BY_CHOICE = ("parser_dict", "reasoning_parser_dict")
_hooked = False


def hook_handler() -> None:
    """Called when a detector is built, so that only a server that has selected unbraid is touched."""
    global _hooked
    if _hooked or (handler := getattr(sys.modules.get(_MODULE), "OpenAIServingChat", None)) is None:
        return
    hooks: dict[str, tuple[Callable[..., Any], HookType]] = {
        "_requires_response_template_detokenization": (_claim_request, HookType.AFTER),
        "_set_response_parser_context": (_prepare_request, HookType.AROUND),
        "_generate_stream_content": (_chat_step, HookType.AROUND),
        "_settle_response_template_stop": (_before_last_piece, HookType.BEFORE),
        "_process_tool_call_id": (_own_id, HookType.AFTER),
    }
    if missing := [name for name in hooks if not hasattr(handler, name)]:
        raise RuntimeError(f"unbraid supports SGLang {SUPPORTED}. The installed one's chat handler lacks {missing[0]}.")
    for name, (hook, kind) in hooks.items():
        HookRegistry.register(f"{_MODULE}.OpenAIServingChat.{name}", hook, kind)
    HookRegistry.register(_MESSAGES_CONVERTER, _before_conversion, HookType.BEFORE)
    HookRegistry.apply_hooks()
    _hooked = True


def _our_names(handler: Any) -> tuple[str | None, str | None]:
    """The tool parser's name and the reasoning parser's, each only if it is ours."""

    def ours(registry: dict[str, type], name: str | None) -> str | None:
        return name if name in registry and issubclass(registry[name], Detector) else None

    return (
        ours(FunctionCallParser.ToolCallParserEnum, handler.tool_call_parser),
        ours(ReasoningParser.DetectorMap, handler.reasoning_parser),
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
    choice = request.effective_tool_choice() if hasattr(request, "effective_tool_choice") else request.tool_choice
    policy = policy_for(tools, choice if tools else "auto", request.parallel_tool_calls)
    tool_constraint = given["tool_call_constraint"]
    is_bare_call = tool_constraint is not None and tool_constraint[0] == "json_schema"
    is_json = bool(generation.sampling_params.get("json_schema")) and not is_bare_call
    asked = Asked(prompt, tools, policy, answer_is_json=is_json)
    Constraining(settings, handler, request, generation, asked).apply(
        tool_constraint, reads_reasoning=bool(reasoning_name)
    )

    separated = handler.reasoning_parser and getattr(request, "separate_reasoning", True)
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
    if isinstance(matched, int) and matched in (getattr(request, "stop_token_ids", None) or ()):
        matched = decode(tokenizer, [matched])
    is_clients = isinstance(matched, str) and matched != tokenizer.eos_token
    return Ending(finish["type"], matched if is_clients else None)


def _own_id(_: str, handler: Any, call: Any, *__: Any, **___: Any) -> str | None:
    return getattr(call, "id", None)


def _before_conversion(_: Any, response: Any) -> None:
    make_portable(response)
