"""`--reasoning-parser unbraid`, through vLLM's public `ReasoningParser`. The engine core builds one too."""

from collections.abc import Iterable, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.reasoning import ReasoningParser

from unbraid.plugins.asked import Asked
from unbraid.plugins.deltas import Deltas
from unbraid.plugins.prompts import decode, leaves_reasoning_open, prompt_tail
from unbraid.plugins.vllm.adapter import Adapter
from unbraid.plugins.vllm.messages import delta_message
from unbraid.plugins.vllm.requests import asked_by, keep_special_tokens

_CLOSER_TOKENS = 32  # More than any closer is spelled with.


class UnbraidReasoningParser(Adapter, ReasoningParser):
    request: Any = None
    """The request being read, which vLLM does not pass while streaming."""

    _choice: Deltas | None = None
    _answering = False

    @property
    def reasoning_start_str(self) -> str | None:
        return self.settings.reasoning and self.settings.reasoning[0]

    @property
    def reasoning_end_str(self) -> str | None:
        return self.settings.reasoning and self.settings.reasoning[1]

    def adjust_request(self, request: Any) -> Any:
        keep_special_tokens(request)
        return request

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether a grammar may start after these tokens."""
        format = self.settings.format
        return not leaves_reasoning_open(format, prompt_tail(format, self.model_tokenizer, input_ids))

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether open reasoning ends in the last tokens. The scheduler asks at each step, and may take steps back."""
        if self.settings.reasoning is None:
            return True
        closer, delta = self.settings.reasoning[1], list(delta_ids)
        if closer[-1] not in (new := decode(self.model_tokenizer, delta)):
            return False
        recent = decode(self.model_tokenizer, input_ids[-_CLOSER_TOKENS - len(delta) :])
        return closer in recent[1 - len(closer) - len(new) :]

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """The tokens of the step at which the answer begins, without those of the reasoning."""
        closer = self.reasoning_end_str
        for end in range(len(input_ids), 0, -1):
            if closer and decode(self.model_tokenizer, input_ids[:end]).endswith(closer):
                return input_ids[end:]
        return input_ids

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        self.request = request
        message = self._new_choice().whole(model_output, "stop")
        return message.get("reasoning"), message["content"] or None

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        if self._choice is None:
            self._choice = self._new_choice()
        message = delta_message(self._choice.feed(delta_text))
        self._answering = self._answering or bool(message and message.content)
        return message

    def has_engine_confirmed_reasoning_end(self) -> bool:
        return self._answering

    def finish_streaming(self) -> DeltaMessage | None:
        return self._choice and delta_message(self._choice.feed("", "length"))

    def _new_choice(self) -> Deltas:
        """With no tools, call markup stays content for whichever tool parser follows."""
        prompt = self._prompt()
        asked = Asked(prompt) if self.request is None else asked_by(self.request, prompt, with_tools=False)
        return Deltas(self.settings, asked, split_reasoning=True)
