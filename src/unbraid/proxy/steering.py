"""Make the model do what `tool_choice` and `response_format` ask: by a grammar, or by beginning its reply for it."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.grammar import tag_for
from unbraid.grammar.answer import answer_or_calls
from unbraid.proxy.errors import invalid
from unbraid.proxy.request import JsonObject, Plan, Request
from unbraid.proxy.upstream.dialects import Dialect
from unbraid.serving.prefill import answer_opening, call_opening, reasoning_closer
from unbraid.templates.conversation import Conversation
from unbraid.templates.template import TemplateError


def render_prompt(conversation: Conversation, request: Request) -> str:
    try:
        effort = conversation.effort_variables(request.reasoning_effort)
    except TemplateError as error:
        raise invalid("reasoning_effort", f"is not supported: {error}") from None
    try:
        return conversation.prompt(request.messages, request.tools, effort | request.template_variables)
    except TemplateError as error:
        raise invalid("messages", f"could not be rendered: {error}") from None


def plans(request: Request, prompt: str, format: Format, dialect: Dialect) -> list[Plan]:
    """The ways to serve a request, best first. An old engine refuses structural tags, and then the next is tried."""
    if request.answer_schema is not None and not request.policy.required:
        return [_json_answer(request, request.answer_schema, prompt, format, dialect)]
    found = list(_plans_for_calls(request, prompt, format, dialect))
    if not found:
        raise invalid("tool_choice", f"must name one tool, as this upstream cannot be made to call in {format.name!r}")
    return found


def _plans_for_calls(request: Request, prompt: str, format: Format, dialect: Dialect) -> Iterator[Plan]:
    policy = request.policy
    needs_grammar = policy.required or not policy.parallel or request.has_strict_tool
    if dialect.structural_tags and request.tools and needs_grammar:
        with suppress(ValueError):  # A schema that has no grammar in this format can still be prefilled.
            yield Plan(prompt, {"response_format": tag_for(format, request.tools, policy, prompt)})
    if not policy.required:
        yield Plan(prompt)
        return
    prompt += reasoning_closer(format, prompt)
    opening = call_opening(format, prompt, policy.names[0] if len(policy.names) == 1 else None)
    if opening is not None:
        yield Plan(prompt + opening)


def _json_answer(request: Request, schema: JsonObject, prompt: str, format: Format, dialect: Dialect) -> Plan:
    if dialect.json_field is None:
        raise invalid("response_format", "needs vLLM, SGLang or llama.cpp as the upstream (see --upstream-kind)")
    # The constraint holds from the first token, which leaves no room for reasoning or for a header.
    prompt += reasoning_closer(format, prompt)
    opening = answer_opening(format, prompt)
    if request.tools:
        if not dialect.structural_tags:
            raise invalid("response_format", "can be combined with `tools` only if the upstream is vLLM or SGLang")
        try:
            calls = tag_for(format, request.tools, replace(request.policy, mode="required"), prompt)
        except ValueError as error:
            raise invalid("tools", f"cannot be combined with `response_format`: {error}") from None
        return Plan(prompt, {"response_format": answer_or_calls(schema, opening, calls)})
    if dialect.json_field == "json_schema":
        return Plan(prompt + opening, {"json_schema": schema})
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return Plan(prompt + opening, {"response_format": response_format})
