"""`--reasoning-parser unbraid`. The scheduler builds one too, for the tokens of its markers."""

from typing import Any

from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector, StreamingParseResult

from unbraid.plugins.asked import Asked
from unbraid.plugins.deltas import Deltas, Fields
from unbraid.plugins.sglang import logger, thinking
from unbraid.plugins.sglang.detector import Detector


class UnbraidReasoningDetector(Detector, BaseReasoningFormatDetector):
    def __init__(
        self,
        stream_reasoning: bool = True,
        force_reasoning: bool = False,
        tokenizer: Any = None,
        tool_call_parser_active: bool = False,
        force_nonempty_content: bool = False,
        **options: Any,
    ) -> None:
        self._start(tokenizer)
        settings = self.exchange.settings
        opener, closer = settings.reasoning or ("", "")
        switch = thinking.switch_of(settings)
        super().__init__(opener, closer, stream_reasoning=stream_reasoning, reasoning_default=switch)
        if force_reasoning:
            self.exchange.asked = Asked(opener)  # SGLang's guess, which the real prompt replaces in a server.
        self._stand_in: list[str] | None = [] if force_nonempty_content else None
        """The reasoning so far, while it may have to stand in for an answer."""
        self._calls_follow = tool_call_parser_active
        self._unsent: list[str] = []
        self._postponed: list[Fields] = []

    def get_self_opened_think_start_token_ids(self, tokenizer: Any) -> list[int] | None:
        return thinking.token_ids(self.exchange.settings, self.think_start_token) or None

    def get_think_end_token_ids(self, tokenizer: Any) -> list[int]:
        return thinking.token_ids(self.exchange.settings, self.think_end_token)

    def get_optional_think_start_token_id(self, tokenizer: Any) -> int | None:
        return thinking.optional_opener(self.exchange.settings)

    def get_think_excluded_token_ids(self, tokenizer: Any) -> list[int]:
        return thinking.excluded_tokens(self.exchange.settings)

    def detect_and_parse(self, text: str) -> StreamingParseResult:
        message = self._new_choice().whole(text, self.exchange.finish_reason or "stop")
        content = message["content"]
        if self._joined and "tool_calls" in message:
            self.exchange.parsed, content = [message], text
        if self._stand_in is not None and not content and "tool_calls" not in message:
            return StreamingParseResult(message.get("reasoning"))
        return StreamingParseResult(content, message.get("reasoning"))

    def parse_streaming_increment(self, new_text: str) -> StreamingParseResult:
        return self._step(new_text, self.exchange.finish_reason)

    def finish(self) -> StreamingParseResult:
        return self._step("", self.exchange.finish_reason or "stop")

    @property
    def _joined(self) -> bool:
        return self.exchange.joined and self._calls_follow

    def _new_choice(self) -> Deltas:
        return self.exchange.new_choice(with_tools=self._joined, split_reasoning=True)

    def _step(self, text: str, finish_reason: str | None) -> StreamingParseResult:
        if self._choice is None:
            self._choice = self._new_choice()
        last = finish_reason is not None
        deltas = self._due(self._never_empty(self._choice.feed(text, finish_reason), last=last), last=last)
        answer = [delta for delta in deltas if "reasoning" not in delta]
        reasoning = self._releasable(deltas, ended=bool(answer) or last)
        if not self._joined:
            return StreamingParseResult("".join(delta["content"] for delta in answer), reasoning)
        # The tool detector ignores the text, but SGLang may not call it without any.
        self.exchange.parsed += answer
        return StreamingParseResult((text or " ") if answer else "", reasoning)

    def _never_empty(self, deltas: list[Fields], *, last: bool) -> list[Fields]:
        """With `force_nonempty_content`, an output of reasoning alone has that as its content too."""
        if self._stand_in is None:
            return deltas
        if any("reasoning" not in delta for delta in deltas):
            self._stand_in = None
            return deltas
        self._stand_in += (delta["reasoning"] for delta in deltas)
        if not (last and self._stand_in):
            return deltas
        content = "".join(self._stand_in)
        self._stand_in = None
        return [*deltas, {"content": content}]

    def _due(self, deltas: list[Fields], *, last: bool) -> list[Fields]:
        """Postpone reasoning that follows the end of a streaming call.

        SGLang sends a step's reasoning before its calls, and its Responses and Messages routes would cut the call.
        """
        deltas, self._postponed = self._postponed + deltas, []
        first = next(iter(self.exchange.parsed or deltas), {})
        if "tool_calls" in first and "id" not in first["tool_calls"][0]:
            at = next((at for at, delta in enumerate(deltas) if "reasoning" in delta), len(deltas))
            deltas, self._postponed = deltas[:at], deltas[at:]
        if self._postponed and last and not self.exchange.repeats_steps:
            logger.warning("reasoning after a call in the last step was left out, to keep the call whole")
            deltas += (delta for delta in self._postponed if "reasoning" not in delta)
            self._postponed = []
        self.exchange.has_postponed = bool(self._postponed)
        return deltas

    def _releasable(self, deltas: list[Fields], *, ended: bool) -> str:
        """A request with `stream_reasoning=false` gets its reasoning in one piece."""
        self._unsent += (delta["reasoning"] for delta in deltas if "reasoning" in delta)
        if not (self.stream_reasoning or ended):
            return ""
        reasoning, self._unsent = "".join(self._unsent), []
        return reasoning
