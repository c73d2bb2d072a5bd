"""Give a request the grammar that its tools, its `response_format` and its model need."""

import functools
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

from unbraid.declaration.markers import SUFFIX, suffixes_in
from unbraid.declaration.properties import markup_of
from unbraid.grammar.answer import Node
from unbraid.plugins.constraints import listing, needs_grammar, request_tag
from unbraid.plugins.request import Asked, leaves_reasoning_open, may_open_reasoning, past_any_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.server import enforces_structural_tags, grammar_may_wait, notes_on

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
        answer = answer_of(settings, self._constraint) if has_answer else None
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
        tag = request_tag(settings, asked, answer, with_calls=with_calls, can_wait=can_wait, has_budget=has_budget)
        if tag is not None:
            self._set_tag(listing(_foreign_tokens(settings), tag) if asked.answer_is_json else tag)

    def _as_budget_sees_it(self, asked: Asked, *, can_frame: bool) -> Asked:
        """Where the budget takes reasoning to be open and it is not, open it, or else do without the budget."""
        settings = self._settings
        if leaves_reasoning_open(settings.format, asked.prompt) or not _budget_is_counting(settings, self._prompt_ids):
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


def answer_of(settings: PluginSettings, constraint: Any) -> Node | None:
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


def _budget_is_counting(settings: PluginSettings, prompt_ids: Sequence[int]) -> bool:
    """vLLM counts `thinking_token_budget` from the last opener that no closer follows, even one in a user's message.

    When the budget runs out it forces the closer, and fails the request if the grammar refuses that.
    """
    if settings.reasoning is None:
        return False
    tokenizer = settings.model.tokenizer
    opener, closer = (tokenizer.encode(marker, add_special_tokens=False) for marker in settings.reasoning)
    for start in reversed(range(len(prompt_ids))):
        for marker in (opener, closer):
            if prompt_ids[start] == marker[0] and list(prompt_ids[start : start + len(marker)]) == marker:
                return marker is opener
    return False


@functools.cache
def _foreign_tokens(settings: PluginSettings) -> dict[int, str]:
    """An empty spelling for each special token that is no part of the format, which keeps it out of a JSON answer.

    vLLM compiles a plain schema over a vocabulary without them, but a tag over one in which each counts as its text.
    """
    format, model = settings.format, settings.model
    markup = "\n".join([*markup_of(format), *format.stop])
    suffixes = {found[1] for found in suffixes_in("\n".join(model.added_tokens), SUFFIX + ">")}
    markup = "\n".join(markup.replace(SUFFIX, suffix) for suffix in {"", *suffixes})
    foreign = [token for token, is_special in model.added_tokens.items() if is_special and token not in markup]
    return dict.fromkeys(model.tokenizer.convert_tokens_to_ids(foreign), "")
