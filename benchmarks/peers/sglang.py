"""SGLang: `ReasoningParser`, then `FunctionCallParser`, in the order of its chat server."""

import json
from collections.abc import Iterator
from typing import Any

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.function_call.core_types import ToolCallItem
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

from benchmarks.driver import Driver, Piece
from benchmarks.peers._shared import MESSAGES, transformers_tokenizer
from benchmarks.workloads import TOOLS, Result, Workload

PARSERS = {
    "hermes": ("qwen", "qwen3"),
    "llama3_json": ("llama3", None),
    "qwen3_coder": ("qwen3_coder", "qwen3"),
    "glm47": ("glm47", "glm45"),
    "kimi_k2": ("kimi_k2", "kimi_k2"),
    "deepseek_v32": ("deepseekv32", "deepseek-v3"),
    "pythonic": ("pythonic", None),
    "gemma4": ("gemma4", "gemma4"),
    "harmony": ("gpt-oss", "gpt-oss"),
}
"""Each family's `--tool-call-parser` and `--reasoning-parser`."""

_KEPT_STOP_TOKEN = "<|call|>"  # SGLang's detokenizer drops every other one.
_STOP = {"type": "stop"}


class Peer(Driver):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.tokenizer = transformers_tokenizer(workload.family)
        self.request = ChatCompletionRequest(model="model", messages=MESSAGES, tools=TOOLS)
        kept = _KEPT_STOP_TOKEN if workload.stop_token == _KEPT_STOP_TOKEN else ""
        self.text = workload.text + kept
        self.chunks = [(delta, None) for delta in workload.deltas[:-1]] + [(workload.deltas[-1] + kept, _STOP)]

    def parsers(self, *, stream: bool) -> tuple[ReasoningParser | None, FunctionCallParser]:
        tool, reasoning = PARSERS[self.workload.family.name]
        request, tokenizer = self.request, self.tokenizer
        thinker = reasoning and ReasoningParser(
            reasoning, stream, self.workload.thinking, request, tokenizer=tokenizer, tool_call_parser_active=True
        )
        return thinker, FunctionCallParser(request.tools, tool, tokenizer=tokenizer)

    def steps(self) -> Iterator[Any]:
        thinker, caller = self.parsers(stream=True)
        for text, finish in self.chunks:
            thought = None
            if thinker:
                thought, text = thinker.parse_stream_chunk(text)
                if finish:
                    last_thought, last_text = thinker.parse_stream_end()
                    thought, text = (thought or "") + (last_thought or ""), (text or "") + (last_text or "")
            yield thought, caller.parse_stream_segments(text, finished=finish is not None, finish_reason=finish)
        yield None, [("", _unsent_arguments(caller.detector))]

    def pieces(self, step: Any) -> Iterator[Piece]:
        thought, segments = step
        yield "reasoning", 0, thought
        for text, calls in segments:
            yield "content", 0, text
            for call in calls:
                yield "name", call.tool_index, call.name
                yield "arguments", call.tool_index, call.parameters

    def whole(self) -> Any:
        thinker, caller = self.parsers(stream=False)
        thought, text = thinker.parse_non_stream(self.text) if thinker else ("", self.text)
        calls = []
        if caller.has_tool_call(text):
            text, calls = caller.parse_non_stream(text)
            caller.raise_for_unparsed_call(_STOP)
        return thought, text, calls

    def whole_result(self, parsed: Any) -> Result:
        thought, text, calls = parsed
        return Result(text or "", thought or "", [(call.name, call.parameters) for call in calls])


def _unsent_arguments(detector: Any) -> list[ToolCallItem]:
    """At the end of a stream, the server sends whatever the last call's arguments still lack."""
    seen = getattr(detector, "prev_tool_call_arr", None) or ()
    sent = getattr(detector, "streamed_args_for_tool", None) or ()
    last = len(seen) - 1
    if not 0 <= last < len(sent) or last in getattr(detector, "incomplete_tool_call_indices", ()):
        return []
    arguments = seen[last].get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    rest = text[len(sent[last]) :] if text.startswith(sent[last]) else ""
    return [ToolCallItem(tool_index=last, parameters=rest)] if rest else []
