"""An Anthropic Messages request, checked."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.fields import (
    AnswerFormat,
    CommonFields,
    Count,
    Name,
    OtherFields,
    Thinking,
    function_tool,
    hosted_tool_notice,
    read_fields,
    sampling_options,
    tools_and_policy,
)
from unbraid.proxy.protocols.messages_turns import ContentBlock, Turn, TurnReader
from unbraid.proxy.request import JsonObject, Notices, Request

_HINTS = (
    "betas billing_policy cache_control context_management diagnostics fallback_credit_token fallbacks inference_geo "
    "metadata server_timeout_minutes service_tier speed user_profile_id workspace_id"
)
_OTHER_FIELDS = OtherFields(hints=frozenset(_HINTS.split()), harmless={"mcp_servers": ([],)})


class _Tool(Struct):
    name: Name
    description: str | None = None
    input_schema: JsonObject | None = None
    strict: bool | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _OutputConfig(Struct):
    effort: str | None = None
    format: AnswerFormat | None = None


class _Fields(CommonFields, kw_only=True):
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: str | list[ContentBlock] = ""
    max_tokens: Count | None = None
    stop_sequences: tuple[str, ...] = ()
    tools: tuple[JsonObject, ...] = ()
    tool_choice: _ToolChoice = msgspec.field(default_factory=_ToolChoice)
    thinking: Thinking | None = None
    output_config: _OutputConfig = msgspec.field(default_factory=_OutputConfig)
    output_format: AnswerFormat | None = None


def read_request(body: bytes) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    choice = fields.tool_choice
    if choice.type == "tool" and not choice.name:
        raise invalid("tool_choice.name", "is required")
    tool_choice = {"type": choice.type, "name": choice.name}
    tools, policy = tools_and_policy(_tools(fields, notices), tool_choice, not choice.disable_parallel_tool_use)
    messages = TurnReader(notices).read([Turn("system", fields.system), *fields.messages])
    if not messages:
        raise invalid("messages", "holds no message")
    # A last turn of the assistant is the beginning of its answer.
    is_begun = len(messages) > 1 and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
    begun_answer = messages.pop()["content"] if is_begun else ""
    answer_format = fields.output_config.format or fields.output_format
    return Request(
        model=fields.model,
        messages=messages,
        begun_answer=begun_answer,
        tools=tools,
        policy=policy,
        answer_schema=None if answer_format is None else answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=fields.output_config.effort or (fields.thinking.effort if fields.thinking else None),
        thinking=fields.thinking.is_on if fields.thinking else None,
        stream=fields.stream,
        max_tokens=fields.max_tokens,
        stop=[text for text in fields.stop_sequences if text],
        options=sampling_options(given),
        notices=notices,
    )


def _tools(fields: _Fields, notices: Notices) -> list[JsonObject]:
    """Those of the request, as its system turns have changed them. Deferred tools are shown like the others."""
    declared: dict[str, JsonObject] = {}
    removed: set[str | None] = set()

    def declare(given: JsonObject, where: str) -> None:
        kind = checked(given.get("type") or "custom", str, f"{where}.type")
        if kind != "custom":
            notices.append(hosted_tool_notice(kind))
            return
        tool = checked(given, _Tool, where)
        declared[tool.name] = function_tool(tool.name, tool.description, tool.input_schema, tool.strict)
        removed.discard(tool.name)

    for position, given in enumerate(fields.tools):
        declare(given, f"tools[{position}]")
    for position, turn in enumerate(fields.messages):
        for block in turn.blocks:
            if block.tool is None:
                continue
            if block.tool.definition is not None:
                declare(block.tool.definition, f"messages[{position}].content")
            elif block.type == "tool_removal":
                removed.add(block.tool.name)
            else:
                removed.discard(block.tool.name)
    return [tool for name, tool in declared.items() if name not in removed]
