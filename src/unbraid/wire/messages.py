"""Events as the stream events of Anthropic's Messages API, and as the message that they add up to."""

from typing import Any

import msgspec

from unbraid.wire.blocks import Block, BlockStream, Usage, WireEvent, sealed

CONTEXT_FULL = "model_context_window_exceeded"
COMPACTION = "compaction"

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
# Nothing checks it, but clients leave an unsigned block out of the history.
_SIGNATURE = "unbraid"
_STOP_REASONS = {"stop": "end_turn", "content_filter": "refusal", CONTEXT_FULL: CONTEXT_FULL, COMPACTION: COMPACTION}


class MessagesStream(BlockStream):
    """Hidden reasoning travels in its block's signature, so that the model has it again in the next request."""

    def __init__(self, model: str, *, hides_reasoning: bool = False) -> None:
        super().__init__("msg")
        self._hides_reasoning = hides_reasoning
        self._identity = {"id": self.id, "type": "message", "role": "assistant", "model": model}
        self._index = -1
        self._content: list[dict[str, Any]] = []
        self._called = False

    def start(self) -> None:
        # The upstream counts the prompt only at the end. Clients take that count from `message_delta`.
        message: WireEvent = {**self._identity, "content": [], **_stop(None, None), "usage": _usage(Usage())}
        self.pending.append({"type": "message_start", "message": message})

    def keep_alive(self) -> None:
        self.pending.append({"type": "ping"})

    def add_compaction(self, summary: str, tool_changes: list[dict[str, Any]]) -> None:
        """The protocol sends a summary in one delta."""
        self._index += 1
        block = {"type": COMPACTION, "content": None, "signature": _SIGNATURE, "tool_changes": tool_changes or None}
        delta = {"type": "compaction_delta", "content": summary}
        self.pending.append({"type": "content_block_start", "index": self._index, "content_block": block})
        self.pending.append({"type": "content_block_delta", "index": self._index, "delta": delta})
        self.pending.append({"type": "content_block_stop", "index": self._index})
        self._content.append({**block, "content": summary})

    def finish(self, reason: str, usage: Usage, stop_sequence: str | None = None) -> dict[str, Any]:
        """`reason` is OpenAI's word, `stop_sequence`, `CONTEXT_FULL` or `COMPACTION`. Gives the whole message."""
        self._close_last(is_cut=False)
        if self._called and reason in ("stop", "stop_sequence"):
            stop = _stop("tool_use", None)
        elif reason == "stop_sequence":
            stop = _stop(reason, stop_sequence)
        else:
            stop = _stop(_STOP_REASONS.get(reason, "max_tokens"), None)
        self.pending.append({"type": "message_delta", "delta": stop, "usage": _usage(usage)})
        self.pending.append({"type": "message_stop"})
        return {**self._identity, "content": self._content, **stop, "usage": _usage(usage)}

    def _opened(self, block: Block) -> None:
        self._index += 1
        empty = _content_block(block, "", signature="")
        self.pending.append({"type": "content_block_start", "index": self._index, "content_block": empty})

    def _grew(self, block: Block, text: str) -> None:
        if self._is_hidden(block):
            return
        kind, field = _DELTAS[block.kind]
        self.pending.append({"type": "content_block_delta", "index": self._index, "delta": {"type": kind, field: text}})

    def _closed(self, block: Block, is_whole: bool) -> None:
        text, signature = ("", sealed(block.text)) if self._is_hidden(block) else (block.text, _SIGNATURE)
        if block.kind == "reasoning":
            delta: WireEvent = {"type": "signature_delta", "signature": signature}
            self.pending.append({"type": "content_block_delta", "index": self._index, "delta": delta})
        self.pending.append({"type": "content_block_stop", "index": self._index})
        if is_whole:
            self._content.append(_content_block(block, text, signature))
            self._called |= block.kind == "call"

    def _is_hidden(self, block: Block) -> bool:
        return self._hides_reasoning and block.kind == "reasoning"


def _content_block(block: Block, text: str, signature: str) -> dict[str, Any]:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": signature}
    if block.kind == "text":
        return {"type": "text", "text": text}
    # As the model wrote them: decoding the arguments would round their numbers.
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": msgspec.Raw(text or "{}")}


def _stop(reason: str | None, sequence: str | None) -> dict[str, str | None]:
    return {"stop_reason": reason, "stop_sequence": sequence}


def _usage(usage: Usage) -> dict[str, Any]:
    """Here, unlike at OpenAI, the input does not include what was read from the cache."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
