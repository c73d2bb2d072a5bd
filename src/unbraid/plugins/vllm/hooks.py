"""Every place at which the plugin attaches to vLLM. `install` checks them, so that a changed vLLM stops at its start.

vLLM has no registry for one parser in both roles. Its tool parsers never see the prompt, its reasoning parsers never
see the tools, and neither learns how the output ended. So `ParserManager.get_parser` is wrapped: for a selection with
one of our names it returns a subclass of what vLLM composed, and for any other exactly what vLLM composed.
"""

import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from vllm import envs
from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser import DelegatingParser, ParserManager
from vllm.parser import metrics as parser_metrics
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from unbraid.plugins.choice import make_portable, portable_arguments
from unbraid.plugins.constraints import listed_spellings
from unbraid.plugins.launch import misfit, parser_names, require, require_use
from unbraid.plugins.vllm import SUPPORTED
from unbraid.plugins.vllm.composed import AfterReasoningParser, BeforeToolParser, HarmonyChat, WholeOutput
from unbraid.plugins.vllm.metrics import counters
from unbraid.plugins.vllm.parsers import UnbraidReasoningParser, UnbraidToolParser
from unbraid.plugins.vllm.server import notes_on
from unbraid.tokens.respelling import with_spellings


@functools.cache  # vLLM may load its plugins more than once.
def install() -> None:
    require(ParserManager, "get_parser", "tool_parser_name", "reasoning_parser_name", "is_harmony", "tokenizer")
    require(DelegatingParser, "parse", "model_output_token_ids")
    require(DelegatingParser, "parse_delta", "delta_token_ids", "prompt_token_ids", "finished")
    require(DelegatingParser, "set_prompt_token_ids", "prompt_token_ids")
    require(XgrammarBackend, "compile_grammar", "request_type", "grammar_spec", "stop_token_ids")
    require_use(XgrammarBackend.compile_grammar, "full_vocab_compiler")
    require(parser_metrics, "_tool_call_parser_invocations")
    require(parser_metrics, "_model_name")
    require(ChatCompletionRequest, "resolve_reasoning_ended")
    require(ChatCompletionRequest, "_grammar_from_parser")
    require(ResponsesRequest, "_grammar_from_parser")
    require(ResponsesRequest, "_parser_structured_outputs")

    for manager, adapter in ((ToolParserManager, UnbraidToolParser), (ReasoningParserManager, UnbraidReasoningParser)):
        taken = set(manager.list_registered())
        for name in parser_names():
            if name not in taken:
                manager.register_module(name, module=type(adapter.__name__, (adapter,), {"parser_name": name}))
    ParserManager.get_parser = staticmethod(_joining(ParserManager.get_parser))
    XgrammarBackend.compile_grammar = _with_listed_spellings(XgrammarBackend.compile_grammar)


def _with_listed_spellings(compile_grammar: Callable[..., Any]) -> Callable[..., Any]:
    """In the engine core. A grammar that is no tag of ours is left as it is."""

    @functools.wraps(compile_grammar)
    def compile_tag(backend: Any, request_type: Any, grammar_spec: str, stop_token_ids: Any = None) -> Any:
        if spellings := listed_spellings(grammar_spec):
            backend = copy.copy(backend)  # Several threads compile at once.
            cache_bytes = envs.VLLM_XGRAMMAR_CACHE_MB * 2**20
            backend.full_vocab_compiler = with_spellings(backend.full_vocab_compiler, spellings, cache_bytes)
        return compile_grammar(backend, request_type, grammar_spec, stop_token_ids)

    return compile_tag


def _joining(get_parser: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(get_parser)

    @functools.wraps(get_parser)
    def get_joined_parser(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        tool_name, reasoning_name = given.get("tool_parser_name"), given.get("reasoning_parser_name")
        ours = (
            _our_name(ToolParserManager.tool_parsers, tool_name if given.get("enable_auto_tools") else None),
            _our_name(ReasoningParserManager.reasoning_parsers, reasoning_name),
        )
        if not any(ours):
            return get_parser(*args, **kwargs)

        if given.get("is_harmony"):
            given.update(tool_parser_name=tool_name and "openai", reasoning_parser_name="openai_gptoss")
        composed = get_parser(**given)
        role = HarmonyChat if given.get("is_harmony") else _role(composed, *ours)
        joined = type("UnbraidParser", (role, composed), {"parser_names": tuple(filter(None, ours))})
        if (tokenizer := given.get("tokenizer")) is not None:
            joined(tokenizer)  # A bad setting or an unknown template stops the start, not the first request.
        try:
            _hook_routes()
        except (ImportError, AttributeError, TypeError) as error:
            raise misfit(SUPPORTED, error) from error
        counters()  # So that `/metrics` has them at zero.
        return joined

    return get_joined_parser


def _our_name(registry: dict[str, type], name: str | None) -> str | None:
    return (
        name if name in registry and issubclass(registry[name], (UnbraidToolParser, UnbraidReasoningParser)) else None
    )


def _role(composed: Any, our_tool_name: str | None, our_reasoning_name: str | None) -> type:
    if composed.reasoning_parser_cls and not our_reasoning_name:
        return AfterReasoningParser
    if composed.tool_parser_cls and not our_tool_name:
        return BeforeToolParser
    return WholeOutput


@functools.cache
def _hook_routes() -> None:
    """Keep calls intact on every route. Only a server that has selected unbraid gets these wrappers."""
    # Only the API server has a use for these modules, and they are slow to import.
    from vllm.entrypoints.anthropic import serving as messages
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
    from vllm.entrypoints.openai.responses import serving as responses

    handler = messages.AnthropicServingMessages
    convert_stream, convert_whole = handler.message_stream_converter, handler.messages_full_converter
    split_delta, is_json = responses.split_delta, messages._is_json

    # A step of several tokens may hold the end of a streaming call and the text after it. These two routes send a
    # step's text first, which closes the call early and loses its last arguments.
    responses.split_delta = lambda delta: [part for piece in _call_end_first(delta) for part in split_delta(piece)]
    handler.message_stream_converter = lambda self, chunks: convert_stream(self, _in_order(chunks))
    # The Messages route answers with an error if Python cannot decode and encode a call's arguments, such as `1e999`.
    handler.messages_full_converter = lambda self, response: convert_whole(self, make_portable(response))
    messages._is_json = lambda arguments: is_json(portable_arguments(arguments))
    for name in ("chat_completion_stream_generator_raw", "chat_completion_full_generator"):
        require(OpenAIServingChat, name, "request", "result_generator", "request_id")
        setattr(OpenAIServingChat, name, _noting_reply_id(getattr(OpenAIServingChat, name)))
    ChatStreamProcessor.step = _with_true_finish_reason(ChatStreamProcessor.step)


def _noting_reply_id(generate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(generate)
    def noting(handler: Any, request: Any, result_generator: Any, request_id: str, *args: Any, **kwargs: Any) -> Any:
        notes_on(request).reply_id = request_id
        return generate(handler, request, result_generator, request_id, *args, **kwargs)

    return noting


def _with_true_finish_reason(step: Callable[..., Any]) -> Callable[..., Any]:
    """Chat finishes with `tool_calls` after any piece of a call, even a withdrawn one."""

    def checked_step(processor: Any, *args: Any, **kwargs: Any) -> Any:
        result = step(processor, *args, **kwargs)
        if result.finish_reason == "tool_calls" and getattr(processor.parser, "sent_no_whole_call", False):
            return result._replace(finish_reason="stop")
        return result

    return checked_step


def _call_end_first(delta: DeltaMessage) -> list[DeltaMessage]:
    continues_call = delta.tool_calls and delta.tool_calls[0].id is None
    if not (continues_call and (delta.content or delta.reasoning)):
        return [delta]
    return [
        DeltaMessage(tool_calls=delta.tool_calls[:1]),
        delta.model_copy(update={"tool_calls": delta.tool_calls[1:]}),
    ]


async def _in_order(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for chunk in chunks:
        choices = getattr(chunk, "choices", [])  # An error has none.
        pieces = _call_end_first(choices[0].delta) if choices else ()
        if len(pieces) < 2:
            yield chunk
            continue
        for piece in pieces:
            yield chunk.model_copy(update={"choices": [choices[0].model_copy(update={"delta": piece})]})
