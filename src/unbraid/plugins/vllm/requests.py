"""What a request asks of the parsers, on the Chat and the Responses routes alike."""

from typing import Any

from msgspec import Struct
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.tool_parsers.utils import get_function_tools

from unbraid.plugins.asked import Asked, policy_for


class Notes(Struct):
    """The parser that adjusts a request is not the one that reads its output, so these stay with the request."""

    constraint: Any
    """The client's own, which a tag may since have replaced."""
    implied_prompt: str = ""
    """What the grammar takes the prompt to end with, beyond its tokens."""


def notes_on(request: Any) -> Notes:
    if "_unbraid_notes" not in vars(request):
        request._unbraid_notes = Notes(request.extract_structured_outputs())
    notes: Notes = request._unbraid_notes
    return notes


def asked_by(request: Any, prompt: str, *, with_tools: bool) -> Asked:
    notes = notes_on(request)
    prompt += notes.implied_prompt
    constraint = notes.constraint
    is_json = constraint is not None and (constraint.json is not None or bool(constraint.json_object))
    if not with_tools or not request.tools or request.tool_choice in (None, "none"):
        return Asked(prompt, answer_is_json=is_json)
    tools = get_function_tools(request.tools)  # They are named as the prompt names them.
    policy = policy_for(tools, request.tool_choice, request.parallel_tool_calls)
    return Asked(prompt, tools, policy, answer_is_json=is_json and not policy.required)


def keep_special_tokens(request: Any) -> None:
    request.skip_special_tokens = False
    request.spaces_between_special_tokens = False


def grammar_may_wait(request: Any) -> bool:
    """Whether vLLM would keep a grammar waiting for the end of open reasoning, and not start it at the first token."""
    return isinstance(request, ResponsesRequest) or not request.resolve_reasoning_ended(None, [])
