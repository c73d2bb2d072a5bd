"""`--tool-call-parser unbraid` and `--reasoning-parser unbraid`, through vLLM's public classes.

These read the output only beside one of vLLM's own parsers; otherwise `composed.WholeOutput` does. The engine core
builds the reasoning parser too, to learn when a grammar may start.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel
from vllm import envs
from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    ExtractedToolCallInformation,
    FunctionCall,
    ToolCall,
)
from vllm.reasoning import ReasoningParser
from vllm.tool_parsers import ToolParser
from xgrammar import StructuralTag

from unbraid.plugins.choice import Choice, Fields
from unbraid.plugins.constraints import by_ids, calls_tag
from unbraid.plugins.request import Asked, leaves_reasoning_open, past_reasoning, prompt_tail
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.constraining import answer_of
from unbraid.plugins.vllm.metrics import CountingWitness
from unbraid.plugins.vllm.server import (
    asked_by,
    finish_reason,
    grammar_may_wait,
    keep_special_tokens,
    new_decoder,
    notes_on,
    settings_for,
)

_CLOSER_TOKENS = 32  # More than any closer is spelled with.
_set_values, _set_given, _set_extras, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class Adapter:
    """vLLM builds several of these for each request and uses few, so nothing is worked out until it is needed."""

    engine_based_streaming = True  # Choice rather than cumulative text, and `finish_streaming` at the end.
    parser_name: str
    model_tokenizer: Any
    _prompt_ids: Sequence[int] = ()
    _unread_ids: list[int] | None = None

    @functools.cached_property
    def settings(self) -> PluginSettings:
        return settings_for((self.parser_name,), self.model_tokenizer)

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def note_ids(self, token_ids: Sequence[int]) -> None:
        """Ids of the output. vLLM passes none with a whole text, and after reasoning it may drop some."""
        self._unread_ids = self._unread_ids or []
        self._unread_ids += token_ids

    def _take_ids(self) -> Sequence[int]:
        ids, self._unread_ids = self._unread_ids, None
        return ids or ()

    def _prompt(self) -> str:
        return prompt_tail(self.settings, self._prompt_ids)


class UnbraidReasoningParser(Adapter, ReasoningParser):
    request: Any = None
    """The request being read, which vLLM does not pass while streaming."""

    _choice: Choice | None = None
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
        return not leaves_reasoning_open(self.settings.format, prompt_tail(self.settings, input_ids))

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether open reasoning ends in the last tokens. The scheduler asks at each step, and may take steps back."""
        if self.settings.reasoning is None:
            return True
        closer, delta = self.settings.reasoning[1], list(delta_ids)
        if closer in self.settings.marker_ids:
            return self.settings.marker_ids[closer] in delta
        if closer[-1] not in (new := self.settings.decode(delta)):
            return False
        recent = self._masked(input_ids[-_CLOSER_TOKENS - len(delta) :])
        return closer in recent[1 - len(closer) - len(new) :]

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        """The tokens of the step at which the answer begins, without those of the reasoning."""
        closer = self.reasoning_end_str
        for end in range(len(input_ids), 0, -1):
            if closer and self._masked(input_ids[:end]).endswith(closer):
                return input_ids[end:]
        return input_ids

    def _masked(self, token_ids: Sequence[int]) -> str:
        """Text in which no spelled marker is found."""
        return new_decoder(self.settings).decode([token for token in token_ids if token >= 0])

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        self.request = request
        message = self._new_choice().whole(model_output, self._take_ids(), "stop")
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
        message = delta_message(self._choice.feed(delta_text, delta_token_ids))
        self._answering = self._answering or bool(message and message.content)
        return message

    def has_engine_confirmed_reasoning_end(self) -> bool:
        return self._answering

    def finish_streaming(self) -> DeltaMessage | None:
        return self._choice and delta_message(self._choice.feed("", (), "length"))

    def _new_choice(self) -> Choice:
        """With no tools, call markup stays content for whichever tool parser follows."""
        prompt = self._prompt()
        asked = Asked(prompt) if self.request is None else asked_by(self.request, prompt, with_tools=False)
        witness = CountingWitness(self.settings, self.request)
        return Choice(self.settings, asked, witness, split_reasoning=True, is_final=False)


class UnbraidToolParser(Adapter, ToolParser):
    """`prev_tool_call_arr` stays empty, because vLLM completes a cut call from it."""

    supports_required_and_named = False  # Forced calls are written in the model's format, not as bare JSON.
    structural_tag_model = "unbraid"  # vLLM asks for a tag only if this is set.

    follows_reasoning_parser = False
    """A reasoning parser has taken the reasoning out of the text, and keeps the grammar waiting for its end."""
    finish_reason: str | None = None
    """Set before the last piece of text, by a caller that knows it to be the last."""
    spellings: dict[int, str] | None = None
    """Those that its tag has to list. vLLM would drop the list, so `AfterReasoningParser` adds it afterwards."""

    _choice: Choice | None = None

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
        settings, constraint = self.settings, notes_on(request).constraint
        if self.follows_reasoning_parser:
            answer = constraint and answer_of(settings, constraint)
            settings, asked, self.spellings = by_ids(settings, asked, answer)
        return StructuralTag.model_validate(calls_tag(settings, asked))

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        message = self._new_choice(request).whole(model_output, self._take_ids(), self.finish_reason or "stop")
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
        return delta_message(self._choice.feed(delta_text, self._take_ids(), self.finish_reason))

    def finish_streaming(self) -> DeltaMessage | None:
        if self._choice is None:
            return None
        reason = finish_reason(self.settings, None, *self._latest)
        return delta_message(self._choice.feed("", self._take_ids(), reason))

    def _new_choice(self, request: Any) -> Choice:
        asked = asked_by(request, self._prompt_of_text(), with_tools=True)
        asked = replace(asked, follows_reasoning=self.follows_reasoning_parser)
        return Choice(self.settings, asked, CountingWitness(self.settings, request), split_reasoning=False)

    def _prompt_of_text(self) -> str:
        return past_reasoning(self.settings, self._prompt()) if self.follows_reasoning_parser else self._prompt()


def delta_message(deltas: list[Fields], *, with_reasoning: bool = True) -> DeltaMessage | None:
    """One step's deltas as the one message that vLLM takes."""
    fields: Fields = {}
    calls = []
    for delta in deltas:
        if "tool_calls" in delta:
            (call,) = delta["tool_calls"]
            call["function"] = _new_function(call["function"])
            calls.append(_new_call(call))
        elif "content" in delta:
            fields["content"] = fields.get("content", "") + delta["content"]
        elif with_reasoning:
            fields["reasoning"] = fields.get("reasoning", "") + delta["reasoning"]
    if calls:
        fields["tool_calls"] = calls
    elif not fields:
        return None
    message = _new_message(fields)
    message.__dict__["tool_calls"] = calls  # A list of its own even if empty, since vLLM may extend it.
    return message


def function_calls(message: Fields) -> list[FunctionCall]:
    return [FunctionCall(id=call["id"], **call["function"]) for call in message.get("tool_calls", ())]


def _unvalidated(model: Any) -> Callable[[Fields], Any]:
    """A constructor that restores a model's state as unpickling does.

    vLLM validates these models in Python, which costs ten times as much as parsing the token, and so does pydantic's
    `model_construct`. The fields are ours and need no check.
    """
    defaults = {name: field.default for name, field in model.model_fields.items()}
    keeps_extras = model.model_config.get("extra") == "allow"

    def construct(fields: Fields) -> Any:
        instance = object.__new__(model)
        _set_values(instance, defaults | fields)
        _set_given(instance, set(fields))
        _set_extras(instance, {} if keeps_extras else None)
        _set_private(instance, None)
        return instance

    return construct


_new_message, _new_call, _new_function = map(_unvalidated, (DeltaMessage, DeltaToolCall, DeltaFunctionCall))
