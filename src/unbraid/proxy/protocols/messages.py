"""Anthropic's Messages."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import ApiError, invalid
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.fields import (
    AnswerFormat,
    CommonFields,
    Name,
    OtherFields,
    Thinking,
    checked,
    effort_within,
    function_tool,
    hosted_tool_notice,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import BEFORE_SUMMARY, History
from unbraid.proxy.protocols.writers import (
    MessageSummaryWriter,
    MessageWriter,
    anthropic_error,
)
from unbraid.proxy.request import JsonObject, Notices, Request
from unbraid.wire.blocks import unsealed

_HINTS = (
    "betas billing_policy cache_control context_management diagnostics fallback_credit_token fallbacks inference_geo "
    "metadata server_timeout_minutes service_tier speed user_profile_id workspace_id"
)
_OTHER_FIELDS = OtherFields(
    hints=frozenset(_HINTS.split()), harmless={"mcp_servers": ([],), "resumption": ({"type": "disabled"},)}
)
# Claude Code's first system block is meant for Anthropic's billing. It varies, which would spoil the prompt's cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")


class Messages:
    path = "/v1/messages"

    def read(self, body: bytes) -> Request:
        return _read(body, may_compact=True)

    def default_hold(self, request: Request) -> int | None:
        return None  # The official client raises at spoiled arguments, and would complete those that only stop.

    def writer(self, request: Request, model: str) -> Writer:
        return MessageSummaryWriter(request, model) if request.purpose == "summary" else MessageWriter(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return json.dumps(anthropic_error(error)).encode()

    def belongs_in_stream(self, error: ApiError) -> bool:
        return False


class MessagesCount(Messages):
    path = "/v1/messages/count_tokens"

    def read(self, body: bytes) -> Request:
        return _read(body, may_compact=False)

    def counted(self, tokens: int) -> JsonObject:
        return {"input_tokens": tokens}


class _Source(Struct):
    type: str = ""
    data: str = ""
    media_type: str = ""
    url: str | None = None
    content: "str | list[_Block] | None" = None


class _ToolChange(Struct):
    name: str | None = None
    definition: JsonObject | None = None


class _Block(Struct):
    """The members that are read of any type of block."""

    type: str
    text: str | None = None
    thinking: str = ""
    signature: str | None = None
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    is_error: bool | None = None
    status: str | None = None
    content: "str | list[_Block] | JsonObject | None" = None
    source: _Source | str | None = None
    title: str | None = None
    tool_name: str = ""
    tool: _ToolChange | None = None
    tool_changes: "list[_Block] | None" = None


class _TurnConfig(Struct):
    effort: str | None = None


class _Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block] = ""
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: _TurnConfig | None = None

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content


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


class _Compaction(Struct):
    type: Literal["summarize"]
    instructions: str | None = None


class _Fields(CommonFields, kw_only=True):
    messages: Annotated[list[_Turn], Meta(min_length=1)]
    system: str | list[_Block] = ""
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    stop_sequences: tuple[str, ...] = ()
    tools: tuple[JsonObject, ...] = ()
    tool_choice: _ToolChoice = msgspec.field(default_factory=_ToolChoice)
    thinking: Thinking | None = None
    output_config: _OutputConfig = msgspec.field(default_factory=_OutputConfig)
    output_format: AnswerFormat | None = None
    compaction: _Compaction | None = None


def _read(body: bytes, *, may_compact: bool) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    choice = fields.tool_choice
    if choice.type == "tool" and not choice.name:
        raise invalid("tool_choice.name", "is required")
    tool_choice = {"type": choice.type, "name": choice.name}
    tools, removed = _tools(fields, notices)
    history = History(notices)
    _TurnReader(history).read([_Turn("system", fields.system), *fields.messages])
    if not history.messages:
        raise invalid("messages", "holds no message")
    answer_format = fields.output_config.format or fields.output_format or AnswerFormat()
    compaction = fields.compaction if may_compact else None
    if compaction:
        history.ask_for_summary(compaction.instructions or "")
        tool_choice, answer_format = {"type": "none"}, AnswerFormat()
    begun_reasoning, begun_answer = history.take_begun_turn() or ("", "")
    history.add_instruction(answer_format.instruction)
    thinking = fields.thinking or Thinking()
    return Request(
        model=fields.model,
        **history.request_fields(),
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
        stop=[text for text in fields.stop_sequences if text and not compaction],
        options=sampling_options(given),
        notices=notices,
        purpose="summary" if compaction else "cache" if fields.max_tokens == 0 else "answer",
        kept_with_summary=json.dumps(_tool_changes(given["messages"])) if compaction else "",
    )


def _tool_changes(turns: list[JsonObject]) -> list[JsonObject]:
    """As the client wrote them, so that a summary can carry them."""
    blocks = (block for turn in turns if isinstance(turn.get("content"), list) for block in turn["content"])
    return [change for block in blocks for change in block.get("tool_changes") or [block] if change.get("tool")]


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


class _TurnReader:
    def __init__(self, history: History) -> None:
        self._history = history

    def read(self, turns: list[_Turn]) -> None:
        last_of_user = max((position for position, turn in enumerate(turns) if turn.role == "user"), default=0)
        for position, turn in enumerate(turns):
            if turn.role == "assistant":
                self._add_assistant(turn.blocks)
            elif turn.role == "user":
                self._add_user(turn.blocks)
            elif turn.clear_at != "next_user_message" or position > last_of_user:
                self._add_system(turn.blocks)

    def _add_assistant(self, blocks: list[_Block]) -> None:
        if all(block.type != "compaction" for block in blocks):
            self._history.add_answer("")  # An empty turn is still one.
        for block in blocks:
            if block.type == "compaction":
                self._add_summary(self._text_of(block))
            elif block.type == "text":
                self._history.add_answer(self._text_of(block))
            elif block.type == "thinking":
                self._history.add_reasoning(block.thinking or unsealed(block.signature or "") or "")
            elif block.type == "tool_use":
                self._history.add_call(block.id, block.name, block.input)
            else:
                self._history.omit(block.type)

    def _add_summary(self, text: str) -> None:
        """It replaces all before it but instructions. As the assistant's last turn, the model would go on with it."""
        if text:
            messages = self._history.messages
            messages[:] = [message for message in messages if message["role"] == "system"]
            self._history.add("user", BEFORE_SUMMARY + text)

    def _add_user(self, blocks: list[_Block]) -> None:
        """Results come first, since templates want them right after their calls."""
        for block in blocks:
            if block.type == "tool_result":
                label = "Error: " if block.is_error or block.status == "failed" else ""
                self._history.add("tool", label + self._text(block.content), tool_call_id=block.tool_use_id)
        said = [block for block in blocks if block.type != "tool_result"]
        if said or not blocks:
            self._history.add("user", self._text(said))

    def _add_system(self, blocks: list[_Block]) -> None:
        texts = [_BILLING_LINE.sub("", self._text_of(block)) for block in blocks if block.tool is None]
        if any(texts):
            self._history.add("system", "\n\n".join(filter(None, texts)))

    def _text(self, content: str | list[_Block] | JsonObject | None) -> str:
        if isinstance(content, list):
            return "\n".join(map(self._text_of, content))
        return content if isinstance(content, str) else ""

    def _text_of(self, block: _Block) -> str:
        if block.type == "text":
            return block.text or ""
        if block.type == "image" and isinstance(source := block.source, _Source):
            return self._history.picture(
                f"data:{source.media_type};base64,{source.data}" if source.data else source.url
            )
        if block.type == "tool_reference":
            return f"The tool {block.tool_name} can now be called."
        if block.type == "compaction":
            return self._text(block.content)
        if block.type == "search_result":
            return f"{block.title} ({block.source})\n{self._text(block.content)}"
        if block.type == "document" and isinstance(block.source, _Source) and block.source.type in ("text", "content"):
            return "\n".join(filter(None, (block.title, block.source.data, self._text(block.source.content))))
        return self._history.note_in_place_of(block.type)
