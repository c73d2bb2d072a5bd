"""Give a request the grammar that its tools, its `response_format` and its model need."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs
from vllm import envs
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.abstract_parser import structured_outputs_to_format
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

from unbraid.grammar.answer import Node
from unbraid.plugins.asked import Asked
from unbraid.plugins.constraints import Constraints, needs_grammar
from unbraid.plugins.prompts import leaves_reasoning_open, may_open_reasoning, past_any_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.budgets import is_counting
from unbraid.plugins.vllm.requests import grammar_may_wait, notes_on
from unbraid.plugins.vllm.server import enforces_structural_tags
from unbraid.plugins.vllm.special_tokens import without_foreign_tokens

_KINDS_OF_CONSTRAINT = ("json", "json_object", "regex", "choice", "grammar", "structural_tag")


class Constraining:
    """`constraint` is the one that the request has without us. `prompt_ids` are the whole prompt's."""

    def __init__(
        self, settings: PluginSettings, request: Any, asked: Asked, constraint: Any, prompt_ids: Sequence[int]
    ) -> None:
        self._settings = settings
        self._request = request
        self._asked = asked
        self._constraint = constraint
        self._prompt_ids = prompt_ids

    def apply(self, *, always: bool, splits_reasoning: bool) -> None:
        """`always`: calls are constrained even if the request does not ask for that."""
        settings, request, asked = self._settings, self._request, self._asked
        has_answer = self._constraint is not None and not asked.policy.required
        with_calls = envs.VLLM_ENFORCE_STRICT_TOOL_CALLING and needs_grammar(asked, has_answer, always=always)
        if not (has_answer or with_calls):
            return
        answer = _answer(settings, self._constraint) if has_answer else None
        can_frame = answer is not None or not has_answer
        if answer is not None and not splits_reasoning:
            # Reasoning would stay in the content, which has to be the answer alone.
            asked = structs.replace(asked, prompt=past_any_reasoning(settings, asked.prompt))
        has_budget = splits_reasoning and request.thinking_token_budget is not None
        if has_budget:
            asked = self._as_budget_sees_it(asked, can_frame=can_frame)
        if not can_frame:
            return
        can_wait = grammar_may_wait(request) and not notes_on(request).implied_prompt
        tag = Constraints(settings, asked, has_budget=has_budget).tag(answer, with_calls=with_calls, can_wait=can_wait)
        if tag is not None:
            self._set_tag(without_foreign_tokens(settings, tag) if asked.answer_is_json else tag)

    def _as_budget_sees_it(self, asked: Asked, *, can_frame: bool) -> Asked:
        """Where the budget takes reasoning to be open and it is not, open it, or else do without the budget."""
        settings = self._settings
        if leaves_reasoning_open(settings.format, asked.prompt) or not is_counting(settings, self._prompt_ids):
            return asked
        if not (can_frame and settings.reasoning and may_open_reasoning(settings, asked.prompt)):
            self._request.thinking_token_budget = None
            return asked
        notes_on(self._request).implied_prompt = opener = settings.reasoning[0]
        return structs.replace(asked, prompt=asked.prompt + opener)

    def _set_tag(self, tag: Node) -> None:
        request, constraint = self._request, self._constraint
        fields = {**dict.fromkeys(_KINDS_OF_CONSTRAINT), "structural_tag": json.dumps(tag)}
        framed = StructuredOutputsParams(**fields) if constraint is None else replace(constraint, **fields)
        if isinstance(request, ResponsesRequest):
            request._parser_structured_outputs = framed
        else:
            request.structured_outputs = framed
            request.response_format = None
        request._grammar_from_parser = True  # It then applies from the first token.


def _answer(settings: PluginSettings, constraint: Any) -> Node | None:
    """`None` if xgrammar cannot enforce it. Left to another backend the answer is right, but nothing may precede it."""
    if not enforces_structural_tags():
        return None
    if constraint.structural_tag is not None and settings.format.messages is not None:
        return None  # Such a tag describes the messages itself.
    try:
        validate_xgrammar_grammar(SamplingParams(structured_outputs=replace(constraint)))  # It rewrites `choice`.
        answer: Node = structured_outputs_to_format(constraint).model_dump()
    except (TypeError, ValueError, VLLMValidationError):
        return None
    return answer
