"""`--tool-call-parser unbraid`."""

from typing import Any

from msgspec.structs import replace
from pydantic import Field
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem
from xgrammar import StructuralTag

from unbraid.plugins.asked import Asked, policy_for
from unbraid.plugins.constraints import calls_tag
from unbraid.plugins.deltas import Deltas, Fields
from unbraid.plugins.sglang.detector import Detector


class IdentifiedCall(ToolCallItem):
    """Kimi's and Mistral's templates work only with ids of their own kind."""

    id: str | None = Field(default=None, exclude=True)


class UnbraidToolDetector(Detector, BaseFormatDetector):
    """`prev_tool_call_arr` stays empty, because SGLang completes a cut call from it."""

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._start(tokenizer)
        self.eot_token = None  # For some models SGLang makes this a stop string, even if it is empty.
        self._whole: tuple[str, Fields] | None = None

    def has_tool_call(self, text: str) -> bool:
        """Whether parsing changes anything. SGLang sends the text as it is if not."""
        message = self._parse_whole(text)
        return "tool_calls" in message or message["content"] != text

    def detect_and_parse(self, text: str, tools: list[Any]) -> StreamingParseResult:
        self._offer(tools)
        return self._result([self._parse_whole(text)])

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> StreamingParseResult:
        return self._result(self._step(new_text, tools, self.exchange.finish_reason))

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[StreamingParseResult]:
        return [self._result([delta]) for delta in self._step(new_text, tools, self.exchange.finish_reason)]

    def finish(self, tools: list[Any]) -> StreamingParseResult:
        return self._result(self._step("", tools, self.exchange.finish_reason or "stop"))

    def parses_required_natively(self) -> bool:
        return True  # A forced call is never bare JSON, even if no tag can be made.

    def structure_info(self) -> Any:
        raise NotImplementedError("unbraid describes calls with structural tags, not with their legacy form")

    def get_structural_tag(
        self,
        tools: Any = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> StructuralTag:
        """Without the prompt, which a server's handler adds later."""
        asked = Asked("", tools, policy_for(tools, tool_choice, parallel_tool_calls))
        return StructuralTag.model_validate(calls_tag(self.exchange.settings, asked))

    def get_auto_tool_call_structural_tag(
        self, tools: Any = None, thinking_mode: bool = False, parallel_tool_calls: bool = True
    ) -> StructuralTag | None:
        return self.get_structural_tag(tools, parallel_tool_calls=False) if parallel_tool_calls is False else None

    def _offer(self, tools: list[Any]) -> None:
        if self.exchange.asked.tools is None:
            self.exchange.asked = replace(self.exchange.asked, tools=tools)
            self._whole = None

    def _new_choice(self) -> Deltas:
        return self.exchange.new_choice(with_tools=True, split_reasoning=False)

    def _parse_whole(self, text: str) -> Fields:
        """SGLang asks about one text up to three times."""
        if self._whole is None or self._whole[0] is not text:
            if self.exchange.joined:
                (message,) = self.exchange.take_parsed() or [{"content": text}]
            else:
                message = self._new_choice().whole(text, self.exchange.finish_reason or "stop")
            self._whole = text, message
        return self._whole[1]

    def _step(self, text: str, tools: list[Any], finish_reason: str | None) -> list[Fields]:
        if self.exchange.joined:
            return self.exchange.take_parsed()
        if self._choice is None:
            self._offer(tools)
            self._choice = self._new_choice()
        return self._choice.feed(text, finish_reason)

    def _result(self, parts: list[Fields]) -> StreamingParseResult:
        calls = [
            IdentifiedCall(
                tool_index=call.get("index", position),
                id=call.get("id"),
                name=call["function"].get("name"),
                parameters=call["function"]["arguments"],
            )
            for part in parts
            for position, call in enumerate(part.get("tool_calls", ()))
        ]
        return StreamingParseResult(normal_text="".join(part.get("content") or "" for part in parts), calls=calls)
