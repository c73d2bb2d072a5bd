"""Keep a call whole on the Responses and Messages routes.

A parser returns one message for a step, and these routes send its text before its calls. When a step of several tokens
holds the end of a streaming call and the text after it, they close the call early and lose its last arguments. The
wrappers here send those arguments first. They are installed only in a server that has selected unbraid.
"""

import functools
from collections.abc import AsyncIterator
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage


@functools.cache
def repair_routes() -> None:
    # Only the API server has a use for these modules, and they are slow to import.
    from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
    from vllm.entrypoints.openai.responses import serving as responses

    split_delta, convert_stream = responses.split_delta, AnthropicServingMessages.message_stream_converter
    responses.split_delta = lambda delta: [part for piece in _call_end_first(delta) for part in split_delta(piece)]
    AnthropicServingMessages.message_stream_converter = lambda self, chunks: convert_stream(self, _in_order(chunks))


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
        choices = getattr(chunk, "choices", None)  # An error has none.
        pieces = _call_end_first(choices[0].delta) if choices else ()
        if len(pieces) < 2:
            yield chunk
            continue
        for piece in pieces:
            yield chunk.model_copy(update={"choices": [choices[0].model_copy(update={"delta": piece})]})
