"""What the routes call. Each class is mixed into the one that vLLM composed for the operator's two flags."""

import functools
import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage, FunctionCall
from vllm.parser import DelegatingParser
from vllm.parser.metrics import record_tool_parser_invocation
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

from unbraid.declaration import Format
from unbraid.declaration.markers import stripped_spellings
from unbraid.declaration.properties import markup_of
from unbraid.parser import Parser
from unbraid.plugins.choice import Choice
from unbraid.plugins.constraints import listing
from unbraid.plugins.request import Asked, prompt_tail
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.constraining import Constraining
from unbraid.plugins.vllm.metrics import CountingWitness, step_counters
from unbraid.plugins.vllm.parsers import Adapter, UnbraidToolParser, delta_message, function_calls
from unbraid.plugins.vllm.server import (
    asked_by,
    finish_reason,
    keep_special_tokens,
    new_decoder,
    notes_on,
    settings_for,
    strict_level,
)
from unbraid.tokens.masking import any_text

Parsed = tuple[str | None, str | None, list[FunctionCall] | None]  # reasoning, content, calls
_MARKER_TOKENS = 24  # More than any marker is written with.


class _Composed(DelegatingParser):
    always_adjust_request = True  # Markers that are special tokens matter without tools too.
    parser_names: tuple[str, ...]
    tool_strict_level: ToolStrictLevel | None

    def __init__(self, tokenizer: Any, *args: Any, model_config: Any = None, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, model_config=model_config, **kwargs)
        self._settings = settings_for(self.parser_names, tokenizer)
        self._model_config = model_config
        self._prompt_ids: Sequence[int] = ()
        self._asked: Asked | None = None
        self._counter: _ReasoningCounter | None = None
        for adapter in (self.tool_parser, self.reasoning_parser):
            if isinstance(adapter, Adapter):
                adapter.settings = self._settings
        if isinstance(self.tool_parser, UnbraidToolParser):
            self.tool_parser.follows_reasoning_parser = self.reasoning_parser is not None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        super().set_prompt_token_ids(prompt_token_ids)
        self._prompt_ids, self._counter = prompt_token_ids, None
        if isinstance(self.tool_parser, UnbraidToolParser):
            self.tool_parser.set_prompt_token_ids(prompt_token_ids)

    @property
    def sent_no_whole_call(self) -> bool:
        """False also where another tool parser reads the calls."""
        return isinstance(self.tool_parser, UnbraidToolParser) and not self.tool_parser.called

    def _prompt(self) -> str:
        return prompt_tail(self._settings, self._prompt_ids)

    def _adjust_as_vllm_does(self, request: Any) -> Any:
        notes_on(request)  # vLLM may replace the client's constraint.
        keep_special_tokens(request)
        self.tool_strict_level = strict_level(self._settings, self.tool_strict_level)
        return super().adjust_request(request)

    def _finish_reason(self, request: Any, token_ids: Sequence[int]) -> str:
        return finish_reason(self._settings, self._model_config, request, token_ids)

    def _whole_finish_reason(self, request: Any, token_ids: Sequence[int]) -> str:
        """A caller that gives a whole text without its tokens knows of no cut."""
        return self._finish_reason(request, token_ids) if token_ids else "stop"


class _ReadsReasoning(_Composed):
    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if self.reasoning_parser is None or self._settings.reasoning is None:
            return 0
        if self._counter is None:
            self._counter = _ReasoningCounter(self._settings, self._asked or Asked(self._prompt()))
        return self._counter.count(token_ids)


class WholeOutput(_ReadsReasoning):
    """No other parser is selected: one `Parser` sees the prompt, the tools, all the text and how it ended."""

    _choice: Choice | None = None
    _has_tools = False
    _step_counters: dict[bool, Any] | None = None

    @property
    def sent_no_whole_call(self) -> bool:
        return self._choice is None or not self._choice.called

    def adjust_request(self, request: Any) -> Any:
        keep_special_tokens(request)
        notes = notes_on(request)
        notes.implied_prompt = ""  # The Responses route adjusts a request again for each turn.
        asked = asked_by(request, self._prompt(), with_tools=self.tool_parser is not None)
        self._settings.check_tools(asked.tools)
        always = bool(asked.tools) and strict_level(self._settings, self.tool_strict_level) > ToolStrictLevel.AUTO
        constraining = Constraining(self._settings, request, asked, notes.constraint, self._prompt_ids)
        constraining.apply(always=always, splits_reasoning=self.reasoning_parser is not None)
        return request

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> Parsed:
        reason = self._whole_finish_reason(request, model_output_token_ids)
        message = self._new_choice(request).whole(model_output, model_output_token_ids, reason)
        calls = function_calls(message)
        if self._has_tools:
            record_tool_parser_invocation(is_tool_called=bool(calls), is_streaming=False, request=request)
        return message.get("reasoning"), message["content"] or None, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        if self._choice is None:
            if prompt_token_ids is not None:
                self.set_prompt_token_ids(prompt_token_ids)
            self._choice = self._new_choice(request)
            self._step_counters = step_counters(request) if self._has_tools else None
        reason = self._finish_reason(request, delta_token_ids) if finished else None
        deltas = self._choice.feed(delta_text, delta_token_ids, reason)
        message = delta_message(deltas, with_reasoning=request.include_reasoning) if deltas else None
        if self._step_counters is None or (message is not None and message.reasoning and not message.tool_calls):
            return message  # vLLM's tool parsers are not called for reasoning.
        self._step_counters[message is not None and bool(message.tool_calls)].inc()
        return message

    def _new_choice(self, request: Any) -> Choice:
        self._asked = asked_by(request, self._prompt(), with_tools=self.tool_parser is not None)
        self._has_tools = bool(self._asked.tools)
        self._counter = None
        witness = CountingWitness(self._settings, request)
        return Choice(self._settings, self._asked, witness, split_reasoning=self.reasoning_parser is not None)


class HarmonyChat(WholeOutput):
    """gpt-oss, whose Responses route works only with vLLM's `HarmonyParser`. That also keeps making the grammars."""

    def adjust_request(self, request: Any) -> Any:
        return self._adjust_as_vllm_does(request)


class AfterReasoningParser(_Composed):
    """Our tool parser reads what another reasoning parser leaves, and is told how the output ended."""

    def adjust_request(self, request: Any) -> Any:
        request = self._adjust_as_vllm_does(request)
        if self.tool_parser.spellings:
            constraint = request.structured_outputs
            tag = listing(self.tool_parser.spellings, json.loads(constraint.structural_tag))
            constraint.structural_tag = json.dumps(tag)
        return request

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> Parsed:
        reasoning, content = self.extract_reasoning(model_output, request)
        self.tool_parser.finish_reason = self._whole_finish_reason(request, model_output_token_ids)
        self.tool_parser.note_ids(model_output_token_ids)
        found = self.extract_tool_calls(content or "", request)
        return reasoning, found.content or None, [call.function for call in found.tool_calls]

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        self.tool_parser.note_ids(delta_token_ids)
        if finished:
            self.tool_parser.finish_reason = self._finish_reason(request, delta_token_ids)
        return super().parse_delta(delta_text, delta_token_ids, request, prompt_token_ids, finished=finished)


class BeforeToolParser(_ReadsReasoning):
    """Our reasoning parser hands the answer to another tool parser."""

    def adjust_request(self, request: Any) -> Any:
        """Whatever constraint the client or that parser sets, reasoning may come before it."""
        notes_on(request)  # That parser may replace the client's constraint.
        request = super().adjust_request(request)
        if not request._grammar_from_parser:
            asked = asked_by(request, self._prompt(), with_tools=False)
            constraint = request.extract_structured_outputs()
            Constraining(self._settings, request, asked, constraint, self._prompt_ids).apply(
                always=False, splits_reasoning=True
            )
        return request

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> Parsed:
        self.reasoning_parser.note_ids(model_output_token_ids)
        parsed: Parsed = super().parse(model_output, request, enable_auto_tools, model_output_token_ids)
        return parsed

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        if prompt_token_ids is not None and not self._prompt_ids:
            self.set_prompt_token_ids(prompt_token_ids)
        self.reasoning_parser.request = request
        # Shown a prompt that opens no reasoning, vLLM would skip the reasoning that the model opens itself.
        return super().parse_delta(delta_text, delta_token_ids, request, None, finished=finished)


class _ReasoningCounter:
    """The reasoning tokens of `usage`. It has a parser of its own, so the count does not depend on the size of a step.

    Reasoning opens or closes only shortly after the first character of one of its markers. There the tokens are fed one
    at a time, and elsewhere a whole run is fed at once.
    """

    def __init__(self, settings: PluginSettings, asked: Asked) -> None:
        self._parser = Parser(
            settings.format, tools=asked.tools, prompt=asked.prompt, constrained_answer=asked.answer_is_json, hold=None
        )
        self._decoder = new_decoder(settings)
        self._near_marker = _first_chars_of_reasoning(settings.format)
        self._read = self._count = 0
        self._singly = _MARKER_TOKENS  # The prompt may end inside a marker.

    def count(self, token_ids: Sequence[int]) -> int:
        """The tokens between reasoning markers, in an output that may have grown since the last call."""
        text, starts = self._decoder.decode(list(token_ids[self._read :])), self._decoder.offsets()
        self._read = len(token_ids)
        position, total, was_reasoning = 0, len(starts) - 1, self._parser.in_reasoning
        near = -1  # The next token with such a character.
        while position < total:
            if near < position:
                found = self._near_marker.search(text, starts[position])
                near = total if found is None else bisect_right(starts, found.start()) - 1
            self._singly = _MARKER_TOKENS if position == near else max(self._singly - 1, 0)
            end = position + 1 if self._singly else near
            self._parser.feed(text[starts[position] : starts[end]])
            is_reasoning = self._parser.in_reasoning
            self._count += (end - position) * (was_reasoning and is_reasoning)
            position, was_reasoning = end, is_reasoning
        return self._count


@functools.cache
def _first_chars_of_reasoning(format: Format) -> re.Pattern[str]:
    markers = [marker for pair in format.reasoning for marker in (pair.open, pair.close)]
    spellings = markup_of(format) if format.messages else stripped_spellings(*markers)
    return any_text({spelling.strip()[:1] for spelling in spellings} - {""})
