"""An Anthropic Messages request, checked."""

import json
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked
from unbraid.proxy.protocols.fields import (
    AnswerFormat,
    CommonFields,
    Name,
    OtherFields,
    Thinking,
    effort_within,
    function_tool,
    hosted_tool_notice,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import History
from unbraid.proxy.protocols.messages_turns import ContentBlock, Turn, TurnReader
from unbraid.proxy.request import JsonObject, Notices, Request

_HINTS = (
    "betas billing_policy cache_control context_management diagnostics fallback_credit_token fallbacks inference_geo "
    "metadata server_timeout_minutes service_tier speed user_profile_id workspace_id"
)
_OTHER_FIELDS = OtherFields(
    hints=frozenset(_HINTS.split()), harmless={"mcp_servers": ([],), "resumption": ({"type": "disabled"},)}
)
_OTHER_FIELDS_TO_COUNT = replace(_OTHER_FIELDS, hints=_OTHER_FIELDS.hints | {"compaction"})


class _Tool(Struct):
    name: Name
    description: str | None = None
    input_schema: JsonObject | None = None
    input_examples: list[JsonObject] | None = None
    strict: bool | None = None

    @property
    def description_with_examples(self) -> str | None:
        if not self.input_examples:
            return self.description
        examples = "\n".join(json.dumps(example, ensure_ascii=False) for example in self.input_examples)
        return f"{self.description or ''}\n\nExamples of its arguments:\n{examples}".lstrip()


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
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    stop_sequences: tuple[str, ...] = ()
    tools: tuple[JsonObject, ...] = ()
    tool_choice: _ToolChoice = msgspec.field(default_factory=_ToolChoice)
    thinking: Thinking | None = None
    output_config: _OutputConfig = msgspec.field(default_factory=_OutputConfig)
    output_format: AnswerFormat | None = None


def read_request(body: bytes) -> Request:
    return _read(body, _OTHER_FIELDS)


def read_request_to_count(body: bytes) -> Request:
    return _read(body, _OTHER_FIELDS_TO_COUNT)


def _read(body: bytes, others: OtherFields) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, others, notices)
    choice = fields.tool_choice
    if choice.type == "tool" and not choice.name:
        raise invalid("tool_choice.name", "is required")
    tool_choice = {"type": choice.type, "name": choice.name}
    tools, removed = _tools(fields, notices)
    history = History(notices)
    TurnReader(history).read([Turn("system", fields.system), *fields.messages])
    if not history.messages:
        raise invalid("messages", "holds no message")
    begun_reasoning, begun_answer = history.take_begun_turn() or ("", "")
    answer_format = fields.output_config.format or fields.output_format or AnswerFormat()
    history.add_instruction(answer_format.instruction)
    thinking = fields.thinking or Thinking()
    return Request(
        model=fields.model,
        messages=history.messages,
        begun_reasoning=begun_reasoning,
        begun_answer=begun_answer,
        **tool_fields(tools, tool_choice, parallel=not choice.disable_parallel_tool_use, some_removed=bool(removed)),
        answer_schema=answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=_effort(fields) or effort_within(thinking.budget_tokens),
        thinking=fields.thinking.is_on if fields.thinking else None,
        thinking_budget=fields.budget(thinking.budget_tokens),
        hides_reasoning=thinking.is_hidden,
        stream=fields.stream,
        max_tokens=1 if fields.max_tokens == 0 else fields.max_tokens,
        stop=[text for text in fields.stop_sequences if text],
        options=sampling_options(given),
        notices=notices,
        purpose="cache" if fields.max_tokens == 0 else "answer",
    )


def _effort(fields: _Fields) -> str | None:
    """That of the last system turn which has one, or else the request's."""
    efforts = (turn.output_config.effort for turn in reversed(fields.messages) if turn.output_config)
    return next(filter(None, efforts), fields.output_config.effort)


def _tools(fields: _Fields, notices: Notices) -> tuple[list[JsonObject], set[str | None]]:
    """Those on offer after system turns and summaries, deferred ones too; and the names of those that were removed."""
    declared: dict[str, JsonObject] = {}
    removed: set[str | None] = set()

    def declare(given: JsonObject, where: str) -> None:
        kind = checked(given.get("type") or "custom", str, f"{where}.type")
        if kind != "custom":
            notices.append(hosted_tool_notice(kind))
            return
        tool = checked(given, _Tool, where)
        declared[tool.name] = function_tool(tool.name, tool.description_with_examples, tool.input_schema, tool.strict)
        removed.discard(tool.name)

    for position, given in enumerate(fields.tools):
        declare(given, f"tools[{position}]")
    for position, turn in enumerate(fields.messages):
        for block in (change for each in turn.blocks for change in each.tool_changes or [each]):
            if block.tool is None:
                continue
            if block.tool.definition is not None:
                declare(block.tool.definition, f"messages[{position}].content")
            elif block.type == "tool_removal":
                removed.add(block.tool.name)
            else:
                removed.discard(block.tool.name)
    return [tool for name, tool in declared.items() if name not in removed], removed
