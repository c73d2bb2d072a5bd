"""Keep calls intact on every route. Only a server that has selected unbraid gets these wrappers.

A parser returns one message for a step, and the Responses and Messages routes send its text before its calls. When a
step of several tokens holds the end of a streaming call and the text after it, they close the call early and lose its
last arguments. And the Messages route answers with an error if Python cannot decode and encode a call's arguments. Chat
finishes with `tool_calls` after any piece of a call, even a withdrawn one.
"""

import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage

from unbraid.plugins.portable import make_portable, portable_arguments


@functools.cache
def repair_routes() -> None:
    # Only the API server has a use for these modules, and they are slow to import.
    from vllm.entrypoints.anthropic import serving as messages
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
    from vllm.entrypoints.openai.responses import serving as responses

    handler = messages.AnthropicServingMessages
    convert_stream, convert_whole = handler.message_stream_converter, handler.messages_full_converter
    split_delta, is_json = responses.split_delta, messages._is_json

    responses.split_delta = lambda delta: [part for piece in _call_end_first(delta) for part in split_delta(piece)]
    handler.message_stream_converter = lambda self, chunks: convert_stream(self, _in_order(chunks))
    handler.messages_full_converter = lambda self, response: convert_whole(self, make_portable(response))
    messages._is_json = lambda arguments: is_json(portable_arguments(arguments))
    ChatStreamProcessor.step = _with_true_finish_reason(ChatStreamProcessor.step)


def _with_true_finish_reason(step: Callable[..., Any]) -> Callable[..., Any]:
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
