"""Make the model do what `tool_choice` and `response_format` ask: by a grammar, or by beginning its reply for it."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.grammar import structural_tag
from unbraid.proxy.dialects import Dialect
from unbraid.proxy.errors import invalid
from unbraid.proxy.prefill import answer_opening, call_opening, reasoning_closer
from unbraid.proxy.request import ChatRequest, Json, ToolPolicy


class Plan(Struct, frozen=True):
    """A prompt, with anything prefilled, and the fields that constrain what follows it."""

    prompt: str
    constraint: Json = {}


def plans(request: ChatRequest, prompt: str, format: Format, dialect: Dialect) -> list[Plan]:
    """The ways to serve a request, best first. An old engine refuses structural tags, and then the next is tried."""
    policy = request.policy
    if request.answer_schema is not None and not policy.required:
        return [_json_answer(request.answer_schema, policy, prompt, format, dialect)]
    found = list(_plans_for_calls(policy, prompt, format, dialect))
    if not found:
        raise invalid("tool_choice", f"must name one tool, as this upstream cannot be made to call in {format.name!r}")
    return found


def is_strict(policy: ToolPolicy) -> bool:
    return any(tool["function"].get("strict") for tool in policy.callable)


def _plans_for_calls(policy: ToolPolicy, prompt: str, format: Format, dialect: Dialect) -> Iterator[Plan]:
    if dialect.structural_tags and policy.tools and (policy.required or not policy.parallel or is_strict(policy)):
        with suppress(ValueError):  # A schema that has no grammar in this format can still be prefilled.
            yield Plan(prompt, {"response_format": _tag(policy, prompt, format, policy.required)})
    if not policy.required:
        yield Plan(prompt)
        return
    names = {tool["function"]["name"] for tool in policy.callable}
    prompt += reasoning_closer(format, prompt)
    if (opening := call_opening(format, prompt, names.pop() if len(names) == 1 else None)) is not None:
        yield Plan(prompt + opening)


def _json_answer(schema: Json, policy: ToolPolicy, prompt: str, format: Format, dialect: Dialect) -> Plan:
    if dialect.json_field is None:
        raise invalid("response_format", "needs vLLM, SGLang or llama.cpp as the upstream (see --upstream-kind)")
    # The constraint holds from the first token, which leaves no room for reasoning or for a header.
    prompt += reasoning_closer(format, prompt)
    opening = answer_opening(format, prompt)
    if policy.tools:
        if not dialect.structural_tags:
            raise invalid("response_format", "can be combined with `tools` only if the upstream is vLLM or SGLang")
        answer: Json = {"type": "json_schema", "json_schema": schema}
        if opening:
            answer = {"type": "sequence", "elements": [{"type": "const_string", "value": opening}, answer]}
        try:
            calls = _tag(policy, prompt, format, required=True)
        except ValueError as error:
            raise invalid("tools", f"cannot be combined with `response_format`: {error}") from None
        return Plan(
            prompt, {"response_format": {**calls, "format": {"type": "or", "elements": [answer, calls["format"]]}}}
        )
    if dialect.json_field == "json_schema":
        return Plan(prompt + opening, {"json_schema": schema})
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return Plan(prompt + opening, {"response_format": response_format})


def _tag(policy: ToolPolicy, prompt: str, format: Format, required: bool) -> Json:
    choice: str | Json = "required" if required else "auto"
    if required and policy.only is not None and len(policy.only) == 1:
        choice = {"type": "function", "function": {"name": min(policy.only)}}
    return structural_tag(
        format, policy.callable, tool_choice=choice, parallel_tool_calls=policy.parallel, prompt=prompt
    )
