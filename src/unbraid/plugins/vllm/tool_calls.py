"""`--tool-call-parser unbraid`, through vLLM's public `ToolParser`."""

from collections.abc import Sequence
from typing import Any

from vllm import envs
from vllm.entrypoints.generate.base.protocol import DeltaMessage, ExtractedToolCallInformation, ToolCall
from vllm.tool_parsers import ToolParser
from xgrammar import StructuralTag

from unbraid.plugins.constraints import calls_tag
from unbraid.plugins.deltas import Deltas
from unbraid.plugins.prompts import past_reasoning
from unbraid.plugins.vllm.adapter import Adapter
from unbraid.plugins.vllm.messages import delta_message, function_calls
from unbraid.plugins.vllm.requests import asked_by, grammar_may_wait, keep_special_tokens
from unbraid.plugins.vllm.server import finish_reason


class UnbraidToolParser(Adapter, ToolParser):
    """`prev_tool_call_arr` stays empty, because vLLM completes a cut call from it."""

    supports_required_and_named = False  # Forced calls are written in the model's format, not as bare JSON.
    structural_tag_model = "unbraid"  # vLLM asks for a tag only if this is set.

    follows_reasoning_parser = False
    """A reasoning parser has taken the reasoning out of the text, and keeps the grammar waiting for its end."""
    finish_reason: str | None = None
    """Set before the last piece of text, by a caller that knows it to be the last."""

    _choice: Deltas | None = None

    @property
    def called(self) -> bool:
        return self._choice is not None and self._choice.called

    def adjust_request(self, request: Any) -> Any:
        # A tool without a name is refused here too, before anything is generated.
        self.settings.check_tools(asked_by(request, "", with_tools=True).tools)
        keep_special_tokens(request)
        return request

    def get_structural_tag(self, request: Any, **_: Any) -> StructuralTag | None:
        """vLLM asks for it beside a reasoning parser of its own, and decides which requests get one."""
        prompt = self._prompt_of_text() if grammar_may_wait(request) else self._prompt()
        asked = asked_by(request, prompt, with_tools=True)
        if not envs.VLLM_ENFORCE_STRICT_TOOL_CALLING or not asked.tools:
            return None
        return StructuralTag.model_validate(calls_tag(self.settings, asked))

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        message = self._new_choice(request).whole(model_output, self.finish_reason or "stop")
        calls = [ToolCall(id=call.id, function=call) for call in function_calls(message)]
        return ExtractedToolCallInformation(tools_called=bool(calls), tool_calls=calls, content=message["content"])

    def extract_tool_calls_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
        request: Any,
    ) -> DeltaMessage | None:
        if self._choice is None:
            self._choice = self._new_choice(request)
        self._latest = request, delta_token_ids
        return delta_message(self._choice.feed(delta_text, self.finish_reason))

    def finish_streaming(self) -> DeltaMessage | None:
        if self._choice is None:
            return None
        reason = finish_reason(self.settings, self.model_tokenizer, None, *self._latest)
        return delta_message(self._choice.feed("", reason))

    def _new_choice(self, request: Any) -> Deltas:
        return Deltas(self.settings, asked_by(request, self._prompt_of_text(), with_tools=True), split_reasoning=False)

    def _prompt_of_text(self) -> str:
        return past_reasoning(self.settings, self._prompt()) if self.follows_reasoning_parser else self._prompt()
