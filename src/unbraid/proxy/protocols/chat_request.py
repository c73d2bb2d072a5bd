"""A chat completion request, checked."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.chat_messages import add_message
from unbraid.proxy.protocols.fields import (
    OPENAI_HINTS,
    AnswerFormat,
    CommonFields,
    Count,
    InputGrammar,
    Limit,
    Name,
    OtherFields,
    Thinking,
    custom_tool,
    effort_within,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import History
from unbraid.proxy.request import JsonObject, Notices, Request
from unbraid.wire.responses import ToolOrigin

_OTHER_FIELDS = OtherFields(
    hints=OPENAI_HINTS | {"cache_control", "prediction", "reasoning_budget_message", "return_progress"},
    harmless={
        "logprobs": (False,),
        "top_logprobs": (0,),
        "modalities": (["text"],),
        "functions": ([],),
        "echo": (False,),
        "skip_special_tokens": (False,),
        "separate_reasoning": (True,),
        "stream_reasoning": (True,),
        "parse_tool_calls": (True,),
        "reasoning_format": ("auto", "deepseek"),
        "grammar": ("",),
    },
    advice={
        "functions": "use `tools`",
        "function_call": "use `tool_choice`",
        "documents": "use `chat_template_kwargs`",
    },
)


class _Function(Struct):
    name: Name
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None


class _InputFormat(Struct):
    grammar: InputGrammar | None = None


class _Custom(Struct):
    name: Name
    description: str | None = None
    format: _InputFormat | None = None


class _Tool(Struct):
    type: Literal["function", "custom"] = "function"
    function: _Function | None = None
    custom: _Custom | None = None


class _JsonSchema(Struct):
    schema: JsonObject = {}
    description: str | None = None


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None
    schema: JsonObject | None = None
    """Where llama.cpp's clients put it, with either type."""


class _StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Reasoning(Struct):
    """As OpenRouter's clients send it."""

    effort: str | None = None
    enabled: bool | None = None
    max_tokens: Limit | None = None
    exclude: bool | None = None


class _Fields(CommonFields, kw_only=True):
    messages: Annotated[list[JsonObject], Meta(min_length=1)]
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    max_tokens: Limit | None = None
    n_predict: Limit | None = None
    max_completion_tokens: Count | None = None
    stop: str | tuple[str, ...] = ()
    tools: tuple[_Tool, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat | None = None
    reasoning_effort: str | None = None
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    thinking: Thinking | bool | None = None
    enable_thinking: bool | None = None
    include_reasoning: bool = True
    json_schema: JsonObject | None = None
    """llama.cpp's other place for the answer's schema."""
    continue_final_message: bool = False
    add_generation_prompt: bool = True


def read_request(body: bytes) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    if fields.stream_options.continuous_usage_stats:
        raise invalid("stream_options.continuous_usage_stats", "is not supported")
    tools = _tools(fields, given, notices)
    history = History(notices)
    for position, message in enumerate(fields.messages):
        add_message(history, message, f"messages[{position}]")
    begun_reasoning, begun_answer = _begun_turn(fields, history)
    answer_format = _answer_format(fields)
    history.add_instruction(answer_format.instruction)
    thinking = fields.thinking if isinstance(fields.thinking, Thinking) else Thinking()
    budgets = thinking.budget_tokens, fields.reasoning.max_tokens
    return Request(
        model=fields.model,
        messages=history.messages,
        begun_reasoning=begun_reasoning,
        begun_answer=begun_answer,
        **tool_fields(tools, fields.tool_choice, parallel=fields.parallel_tool_calls),
        answer_schema=answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=fields.reasoning_effort or fields.reasoning.effort or effort_within(budgets[0] or budgets[1]),
        thinking=_thinking_switch(fields),
        thinking_budget=fields.budget(*budgets),
        hides_reasoning=thinking.is_hidden or bool(fields.reasoning.exclude) or not fields.include_reasoning,
        stream=fields.stream,
        include_usage=bool(fields.stream_options.include_usage),
        n=fields.n,
        max_tokens=_max_tokens(fields),
        # llama-server ignores a stop string that is not in a list.
        stop=[text for text in ([fields.stop] if isinstance(fields.stop, str) else fields.stop) if text],
        options=sampling_options(given),
        notices=notices,
        tool_origins={
            tool.custom.name: ToolOrigin("custom", tool.custom.name)
            for tool in fields.tools
            if tool.type == "custom" and tool.custom
        },
    )


def _tools(fields: _Fields, given: JsonObject, notices: Notices) -> list[JsonObject]:
    tools = []
    for position, tool in enumerate(fields.tools):
        if tool.type == "function" and tool.function:
            tools.append(given["tools"][position])  # With the members that we do not know, for the template.
        elif tool.type == "custom" and tool.custom:
            grammar = tool.custom.format.grammar if tool.custom.format else None
            tools.append(custom_tool(tool.custom.name, tool.custom.description, grammar, notices))
        else:
            raise invalid(f"tools[{position}].{tool.type}", "is required")
    return tools


def _begun_turn(fields: _Fields, history: History) -> tuple[str, str]:
    if not fields.continue_final_message:
        if not fields.add_generation_prompt:
            raise invalid("add_generation_prompt", "can be false only with `continue_final_message`")
        return "", ""
    turn = history.take_begun_turn()
    if turn is None:
        raise invalid("continue_final_message", "needs a question, and then an assistant's message without calls")
    return turn


def _max_tokens(fields: _Fields) -> int | None:
    limits = {"max_tokens": fields.max_tokens, "n_predict": fields.n_predict}
    for name, limit in limits.items():
        if limit == 0:
            raise invalid(name, "must be at least 1")
    return fields.max_completion_tokens or next((limit for limit in limits.values() if limit and limit > 0), None)


def _thinking_switch(fields: _Fields) -> bool | None:
    if isinstance(fields.thinking, Thinking):
        return fields.thinking.is_on
    switches = fields.thinking, fields.enable_thinking, fields.reasoning.enabled
    return next((switch for switch in switches if switch is not None), None)


def _answer_format(fields: _Fields) -> AnswerFormat:
    given = fields.response_format or _ResponseFormat("text")
    if given.type != "text" and given.json_schema is not None:
        return AnswerFormat(given.type, given.json_schema.schema, given.json_schema.description)
    if given.type != "text" and given.schema is not None:
        return AnswerFormat(given.type, given.schema)
    if fields.json_schema is not None:
        return AnswerFormat("json_schema", fields.json_schema)
    if given.type == "json_schema":
        raise invalid("response_format.json_schema", "is required")
    return AnswerFormat(given.type)
