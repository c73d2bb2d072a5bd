"""transformers: `ResponseParser`, with the response templates that TRL ships."""

import json
from collections.abc import Iterator
from typing import Any

from transformers.utils.chat_parsing.response_parser import ResponseParser
from transformers.utils.chat_parsing.response_templates import load_response_template
from trl import chat_template_utils

from benchmarks.driver import Driver, Piece
from benchmarks.workloads import TOOLS, Result, Workload

TEMPLATES = {
    "hermes": "qwen3_template",
    "llama3_json": "llama3_template",
    "qwen3_coder": "qwen3_5_template",
    "glm47": "glm4moe_template",
    "gemma4": "gemma4_template",
    "harmony": "gptoss_template",
}
_TEXT_FIELDS = {"content": "content", "reasoning_content": "reasoning", "thinking": "reasoning"}


class Peer(Driver):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.template = load_response_template(getattr(chat_template_utils, TEMPLATES[workload.family.name]))
        # The templates end their regions at the stop token.
        self.deltas = [*workload.deltas, workload.stop_token]
        self.text = workload.text + workload.stop_token

    @classmethod
    def supports(cls, family: str) -> bool:
        return family in TEMPLATES

    def parser(self) -> ResponseParser:
        return ResponseParser(self.template, prefix=self.workload.prompt, tools=TOOLS)

    def steps(self) -> Iterator[Any]:
        parser = self.parser()
        yield from map(parser.feed, self.deltas)
        yield parser.finalize()[0]

    def pieces(self, step: Any) -> Iterator[Piece]:
        """Only text: inside a call the events carry raw markup, not arguments."""
        for event in step:
            if event["type"] == "region_chunk" and event["field"] in _TEXT_FIELDS:
                yield _TEXT_FIELDS[event["field"]], 0, event["text"]

    def streamed_result(self, steps: list[Any]) -> Result:
        *events, message = steps
        result = self.whole_result(message)
        result.deliveries = super().streamed_result(events).deliveries + len(result.calls)
        return result

    def whole(self) -> dict[str, Any]:
        parser = self.parser()
        parser.feed(self.text)
        return parser.finalize()[0]

    def whole_result(self, parsed: dict[str, Any]) -> Result:
        functions = [call["function"] for call in parsed.get("tool_calls", ())]
        calls = [(function["name"], json.dumps(function["arguments"])) for function in functions]
        return Result(parsed.get("content", ""), parsed.get("reasoning_content") or parsed.get("thinking") or "", calls)
